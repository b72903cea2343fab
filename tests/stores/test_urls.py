import traceback

import pytest

from streamnb.config import StoreSection
from streamnb.errors import ConfigError
from streamnb.stores.redis.address import Address

SECRET = "hunter2"


@pytest.mark.parametrize(
    ("url", "nodes", "db", "password"),
    [
        ("redis://", [("localhost", 6379)], 0, ""),
        ("REDIS://:a%2Fb%40@db:1/3", [("db", 1)], 3, "a/b@"),
        ("rediss://me:[a]@,b@[::1]:7/?db=2&protocol=3", [("::1", 7)], 2, "[a]@,b"),
        ("unix://:pw@/run/a%20b.sock?db=1", [("/run/a b.sock", 0)], 1, "pw"),
        ("redis+sentinel://a,b:2/main/4", [("a", 26379), ("b", 2)], 4, ""),
        ("rediss+cluster://[::1]:1,[::1]:2", [("::1", 1), ("::1", 2)], 0, ""),
    ],
)
def test_urls_are_read(url, nodes, db, password):
    address = Address(StoreSection.parse({"url": url}))
    assert address.nodes == nodes
    assert (address.options["db"], address.options["password"]) == (db, password)


@pytest.mark.parametrize(
    "url",
    [
        "mysql://me:{}@db",
        "postgresql://me:{}",
        "postgresql://me:1/{}@db",
        "postgresql://me:x@{}@db",
        "postgresql://me:{}%zz@db",
        "postgresql://me:{}%ff@db",
        "postgresql://me:{}@[::1",
        "postgresql://db?password=x@{}",
        "postgresql://db/a?password=x&{}",
        "postgresql://db/a?connect_timeout={}",
        "me:{}@db:6379",
        "redis",
        "sqlite://a.db",
        "sqlite:///",
        "memory://name",
        "redis://me:{}",
        "redis://:{}/x@db",
        "redis://me:1/{}@db",
        "redis://me:1?{}=@db",
        "redis://me:1#{}@db",
        "redis://:{}@db:99999",
        "redis://:{}@a..b",
        "redis://:{}@db/first",
        "redis://:{}@a,b",
        "redis://db?password={}",
        "redis://db?retry_on_timeout=true",
        "redis://db?socket_timeout=nan",
        "unix://:{}/x@/run/redis.sock",
        "redis+sentinel://:{}@a,b",
        "redis+cluster://:{}@a,b/1",
    ],
)
def test_a_bad_url_is_refused_without_being_shown(connect, url, monkeypatch):
    monkeypatch.setattr("streamnb.stores.redis.link.Link.call", lambda *_: pytest.fail("accepted"))
    monkeypatch.setattr("psycopg.Connection.connect", lambda *_, **__: pytest.fail("accepted"))
    with pytest.raises(ConfigError, match=r"^store\.url: ") as raised:
        connect(url.format(SECRET))
    assert SECRET not in "".join(traceback.format_exception(raised.value))
