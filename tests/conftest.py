import os
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from streamnb.cli import main
from tests.programs import program
from tests.servers.postgres import PostgresServer
from tests.servers.redis import plain_redis
from tests.servers.support import unavailable
from tests.stores.kinds import empty_store

pytest_plugins = ["tests.servers.kafka", "tests.servers.registry", "tests.tiers"]

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=50,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_configure():
    """Keep the developer's own settings, such as a real store's URL, out of every test."""
    for variable in list(os.environ):
        if variable.startswith("STREAMNB_") and "__" in variable:
            del os.environ[variable]


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """The shared Redis. A test that stops or reconfigures one starts its own RedisServer."""
    with plain_redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    redis_server.call("FLUSHALL")
    return redis_server.url


@pytest.fixture(scope="session")
def postgres_server():
    with PostgresServer("autovacuum = off") as server:  # It would hold deleted rows now and then.
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    postgres_server.empty()
    return postgres_server.url


@pytest.fixture(params=os.environ.get("STORES", "memory,sqlite,redis").split(","))
def store_url(request, tmp_path):
    """An empty store of each kind. `make test-postgres` runs the same tests on PostgreSQL."""
    return empty_store(request, tmp_path)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program("chromium"), args=quiet)
        with closing(chromium):
            yield chromium


@pytest.fixture(scope="session")
def data_dir():
    if not (folder := os.environ.get("STREAMNB_DATA")):
        unavailable("set STREAMNB_DATA to the folder of public data sets to run this test")
    return Path(folder).absolute()


@pytest.fixture
def streamnb(tmp_path, monkeypatch, capsys):
    """Run a command in this process, in an empty folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert (stop.value.code or 0) == status, output.err
        return output

    return call
