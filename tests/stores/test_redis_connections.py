"""Every way to reach a Redis, on real ones."""

import re
import subprocess
import tempfile
import traceback
from pathlib import Path

import pytest

from streamnb.errors import ConfigError, StreamnbError, UnavailableError
from streamnb.stores.protocol import Edit
from tests.servers.support import free_port, make_certificates, wait_until
from tests.stores.steps import move, state, use_every_step, write

pytestmark = pytest.mark.slow

SECRET = "hunter2"
_MANUAL = (Path(__file__).parents[2] / "docs" / "operations.md").read_text("utf-8")
KEYS, READING, WRITING = map(str.split, re.search(r">PASSWORD (.*)\n(.*)\n(.*)", _MANUAL).groups())


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def client_tls(pems):
    return {
        "ssl_ca_file": pems.ca,
        "ssl_cert_file": pems.client_cert,
        "ssl_key_file": pems.client_key,
    }


@pytest.fixture
def start_tls(start_redis, pems):
    """Start a Redis that demands a client's certificate."""
    lines = [f'tls-cert-file "{pems.server_cert}"', f'tls-key-file "{pems.server_key}"']
    lines += [f'tls-ca-cert-file "{pems.ca}"', "tls-replication yes", "tls-cluster yes"]
    ours = {"ssl_ca_certs": pems.ca, "ssl_certfile": pems.client_cert}
    ours |= {"ssl_keyfile": pems.client_key, "ssl": True}
    return lambda *options, **keys: start_redis(*lines, *options, **ours, **keys)


def refusal(kind, step, *args, **keys):
    """The message with which a step fails: one line, with no secret even in its traceback."""
    with pytest.raises(kind) as raised:
        step(*args, **keys)
    assert SECRET not in "".join(traceback.format_exception(raised.value))
    assert str(raised.value).isprintable()
    return str(raised.value)


def allow(server, *rules):
    server.call("ACL SETUSER", "worker", "reset", "on", f">{SECRET}", *rules)
    return f"redis://worker:{SECRET}@{server.address}"


@pytest.mark.parametrize("place", ["/2", "/2?protocol=3", "?db=2&protocol=2"])
def test_database_and_protocol(connect, redis_server, redis_url, place):
    use_every_step(connect(f"redis://{redis_server.address}{place}"))
    assert list(redis_server.call("INFO", "keyspace")) == ["db2"]


def test_unix_socket(connect, start_redis):
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        start_redis(f"unixsocket {folder}/redis.sock")
        use_every_step(connect(f"unix://{folder}/redis.sock"))


def test_passwords(connect, start_redis, tmp_path):
    server = start_redis(f"requirepass {SECRET}", password=SECRET)
    (tmp_path / "password").write_text(f"{SECRET}\n")
    use_every_step(connect(server.url, password_file=tmp_path / "password"))
    assert SECRET not in connect(f"redis://:{SECRET}@{server.address}").name
    for keys in ({}, {"password": f"not-{SECRET}"}, {"username": "nobody", "password": SECRET}):
        message = refusal(ConfigError, connect, server.url, **keys)
        assert f"{server.address} refused the login" in message


def test_a_password_that_redis_echoes_is_not_shown(connect, start_redis):
    server = start_redis('rename-command AUTH ""')
    assert "unknown command" in refusal(StreamnbError, connect, server.url, password=SECRET)


def test_the_documented_acl_is_enough_and_the_least(connect, start_redis):
    server = start_redis()
    use_every_step(connect(allow(server, *KEYS, *READING, *WRITING)))
    for grant in READING + WRITING:
        url = allow(server, *KEYS, *READING, *WRITING, grant.replace("+", "-"))
        server.call("SCRIPT FLUSH")
        message = refusal(ConfigError, connect, url)
        assert "denied permission" in message
        assert grant[1:] in message
    url = allow(server, *KEYS, *READING, *WRITING)
    assert "denied permission" in refusal(ConfigError, connect, url, "another-model")


def test_a_reader_needs_no_right_to_write(connect, start_redis):
    server = start_redis()
    writer = connect(server.url)
    first = write(writer)
    write(writer, {"a": {b"k": b"1"}}, moves=move(None, 1))
    reader = connect(allow(server, *KEYS, *READING), create=False)
    assert state(reader) == state(writer)
    assert reader.follow(first) == writer.follow(first)


def test_a_permission_lost_later_never_leaves_part_of_a_write(connect, start_redis):
    def commit():
        with store.lock():
            write(store, {"a": {b"k": b"2", b"gone": b""}, "b": {b"k": b"2"}}, moves=move(None, 1))

    def replace():
        store.replace(None, [("b", {b"k": b"2"})], {}, force=True)

    server = start_redis()
    store = connect(allow(server, *KEYS, *READING, *WRITING))
    write(store, {"a": {b"k": b"1", b"gone": b"1"}})
    before = state(store)
    for step, commands in (
        (commit, ["hset", "hdel", "sadd", "rpush", "lpop", "unlink"]),
        (replace, ["hset", "pexpire", "rename", "persist", "sadd", "unlink"]),
    ):
        for command in commands:
            allow(server, *KEYS, *READING, *WRITING, f"-{command}")
            refusal(UnavailableError, step)
            assert state(store) == before


def test_tls(connect, start_tls, pems):
    server = start_tls("tls-auth-clients no")
    use_every_step(connect(server.url, ssl_ca_file=pems.ca))
    assert "certificate verify failed" in refusal(UnavailableError, connect, server.url)
    assert server.address in refusal(UnavailableError, connect, f"redis://{server.address}")


def test_mutual_tls_with_an_encrypted_key(connect, start_tls, pems, client_tls, tmp_path):
    server, key = start_tls(), tmp_path / "encrypted.key"
    encrypt = ["openssl", "pkey", "-aes256", "-in", pems.client_key, "-out", key]
    subprocess.run([*encrypt, "-passout", f"pass:{SECRET}"], check=True)
    keys = client_tls | {"ssl_key_file": key}
    use_every_step(connect(server.url, **keys, ssl_key_password=SECRET))
    assert server.address in refusal(UnavailableError, connect, server.url, ssl_ca_file=pems.ca)
    for wrong in ({}, {"ssl_key_password": f"not-{SECRET}"}):
        assert "ssl_key_password" in refusal(ConfigError, connect, server.url, **keys, **wrong)
    assert "ssl_ca_file" in refusal(ConfigError, connect, server.url, ssl_ca_file=key)
    assert "rediss" in refusal(ConfigError, connect, f"redis://{server.address}", **client_tls)


@pytest.mark.parametrize("scheme", ["redis", "rediss"])
def test_sentinel_with_a_failover(connect, start_redis, start_tls, client_tls, scheme):
    start, tls = (start_tls, client_tls) if scheme == "rediss" else (start_redis, {})
    lines = [f"requirepass {SECRET}", f"masterauth {SECRET}", "repl-diskless-sync-delay 0"]
    primary = start(*lines, password=SECRET)
    replica = start(*lines, f"replicaof 127.0.0.1 {primary.port}", password=SECRET)
    wait_until(lambda: replica.call("INFO")["master_link_status"] == "up", "the replica")
    sentinel = start(
        f"sentinel monitor main 127.0.0.1 {primary.port} 1",
        f"sentinel auth-pass main {SECRET}",
        "sentinel down-after-milliseconds main 600000",
        "sentinel failover-timeout main 2000",
        f"requirepass other-{SECRET}",
        sentinel=True,
        password=f"other-{SECRET}",
    )
    url = f"{scheme}+sentinel://127.0.0.1:{free_port()},{sentinel.address}"
    keys = {"password": SECRET, "sentinel_password": f"other-{SECRET}", **tls}
    assert "no service" in refusal(UnavailableError, connect, f"{url}/absent", **keys)
    wrong = keys | {"sentinel_password": SECRET}
    assert "sentinel_password" in refusal(ConfigError, connect, f"{url}/main", **wrong)

    use_every_step(store := connect(f"{url}/main/1", **keys))
    before, copy = state(store), connect(f"{scheme}://{replica.address}/1", **keys)
    wait_until(lambda: copy.head() == before[0], "replication")
    wait_until(lambda: sentinel.call("INFO")["master0"]["slaves"], "Sentinel to see the replica")
    primary.kill()
    # Any sooner, and a moment's stall of the primary would start a failover.
    sentinel.call("SENTINEL SET main down-after-milliseconds 500")
    assert wait_until(lambda: state(store), "the failover", ignoring=UnavailableError) == before
    assert write(store) == copy.head()


@pytest.mark.parametrize("scheme", ["redis", "rediss"])
def test_cluster_with_a_slot_that_moves(connect, start_redis, start_tls, client_tls, scheme):
    start, tls = (start_tls, client_tls) if scheme == "rediss" else (start_redis, {})
    buses = [free_port(), free_port()]
    lines = ["cluster-enabled yes", f"requirepass {SECRET}"]
    seed, owner = nodes = [start(*lines, f"cluster-port {bus}", password=SECRET) for bus in buses]
    slot = seed.call("CLUSTER", "KEYSLOT", "{default}")
    seed.call("CLUSTER", "ADDSLOTSRANGE", 0, slot - 1)
    owner.call("CLUSTER", "ADDSLOTSRANGE", slot, 16_383)
    seed.call("CLUSTER", "MEET", "127.0.0.1", owner.port, buses[1])
    wait_until(lambda: all(b"state:ok" in node.call("CLUSTER", "INFO") for node in nodes))

    keys = {"password": SECRET, **tls}
    assert "redis+cluster://" in refusal(UnavailableError, connect, seed.url, **keys)
    store = connect(f"{scheme}+cluster://127.0.0.1:{free_port()},{seed.address}", **keys)
    use_every_step(store)
    before, names = state(store), owner.call("KEYS", "*")

    seed_id, owner_id = (node.call("CLUSTER", "MYID") for node in nodes)
    seed.call("CLUSTER", "SETSLOT", slot, "IMPORTING", owner_id)
    owner.call("CLUSTER", "SETSLOT", slot, "MIGRATING", seed_id)
    for name in names:
        owner.call("MIGRATE", "127.0.0.1", seed.port, name, 0, 5_000, "AUTH", SECRET)
        refusal(UnavailableError, store.commit, before[0], before[0].following(), {}, Edit(), {})
    for node in nodes:
        node.call("CLUSTER", "SETSLOT", slot, "NODE", seed_id)
    assert wait_until(lambda: state(store), "the new owner", ignoring=UnavailableError) == before
    assert write(store) == connect(seed.url, **keys).head()
