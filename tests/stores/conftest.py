from contextlib import ExitStack, closing

import pytest

from streamnb.config import Config
from streamnb.stores import open_store
from tests.servers.redis import RedisServer


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def connect(cleanup):
    """Open a store by its URL and further keys of `[store]`."""

    def connect(url, model="default", create=True, **keys):
        config = Config.parse(
            {"model": {"name": model}, "features": {"text": "text"}, "store": {"url": url, **keys}}
        )
        return cleanup.enter_context(closing(open_store(config, create=create)))

    return connect


@pytest.fixture
def start_redis(cleanup, tmp_path):
    return lambda *args, **kwargs: cleanup.enter_context(RedisServer(tmp_path, *args, **kwargs))
