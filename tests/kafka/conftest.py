from contextlib import ExitStack, closing

import pytest

from tests.kafka.rig import CLIENTS, DELIVERIES, Rig


@pytest.fixture(params=CLIENTS)
def client(request):
    return request.param


@pytest.fixture(params=DELIVERIES)
def delivery(request):
    return request.param


@pytest.fixture
def new_rig(kafka_server, tmp_path):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing(Rig(kafka_server, tmp_path, **options)))


@pytest.fixture
def rig(new_rig, client):
    return new_rig(client=client)
