"""What goes wrong with a Redis, on real ones."""

import signal

import pytest

from streamnb.errors import ConflictError, UnavailableError, UnsafeError
from streamnb.stores.layout import FORMAT
from streamnb.stores.protocol import Edit, Head, LogEndedError
from streamnb.stores.redis.link import Link
from tests.servers.support import free_port, freeze, wait_until
from tests.stores.steps import contents, move, numbered, state, use_every_step, write
from tests.worker.rig import Rig, configured

pytestmark = pytest.mark.slow

PREFIX = "streamnb:{default}:"


@pytest.fixture
def server(start_redis):
    return start_redis()


def test_an_unreachable_redis_is_named(connect):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(UnavailableError, match=f"^Redis at {address} is unavailable: .*refused$"):
        connect(f"redis://{address}")


def test_the_store_carries_on_after_an_outage(connect, server):
    store = connect(server.url)
    head = write(store, {"a": {b"k": b"1"}})
    server.stop()
    with pytest.raises(UnavailableError, match=server.address):
        store.follow(head)
    server.start()
    assert store.follow(head) == []
    server.restart()
    assert write(store).sequence == 2


def test_flushed_scripts_are_sent_again(connect, server):
    store = connect(server.url)
    write(store)
    server.call("SCRIPT FLUSH")
    assert write(store).sequence == 2


def test_an_older_dump_shows_as_a_lost_head_and_an_older_position(connect, server):
    store = connect(server.url)
    write(store, {"a": {b"k": b"1"}}, moves=move(None, 1))
    before, dump = state(store), server.dump()
    head = write(store, {"a": {b"k": b"2"}}, moves=move(1, 2))
    server.restart(dump)
    assert state(store) == before
    with pytest.raises(LogEndedError) as ended:
        store.follow(head)
    assert ended.value.lost
    with pytest.raises(ConflictError):
        store.advance(move(2, 3))


def test_a_scan_does_not_go_on_across_a_restart(connect, server):
    store = connect(server.url)
    write(store, {"a": numbered(10_000)})
    pages = store.scan("a")
    next(pages)
    server.restart()
    with pytest.raises(UnavailableError, match="while a table was being read"):
        next(pages)


def test_a_write_whose_reply_is_lost_is_sent_once(connect, server):
    store = connect(f"{server.url}?socket_timeout=3")
    first = write(store)
    second = first.following()
    server.call("CONFIG RESETSTAT")
    freeze(server.process)
    with pytest.raises(UnavailableError, match="Timeout"):
        store.commit(first, second, {"a": {b"k": b"1"}}, Edit(), move(None, 1))
    server.process.send_signal(signal.SIGCONT)
    with server.client() as client:
        wait_until(lambda: client.exists(PREFIX + "table:a"), "the write to arrive")
        assert client.info("commandstats")["cmdstat_evalsha"]["calls"] == 1
    assert [entry.head for entry in store.follow(first)] == [second]


def test_a_full_redis_refuses_writes_whole_and_can_be_read_and_emptied(connect, start_redis):
    server = start_redis("maxmemory 4mb")
    store = connect(server.url)
    assert store.memory()[1] == 4 << 20
    write(store, moves=move(None, 0))
    for written in range(100):
        try:
            write(store, {str(written): numbered(2_000)}, moves=move(written, written + 1))
        except UnavailableError:
            break
    assert 0 < written < 99
    server.call("CONFIG SET", "maxmemory", "2mb")
    with store.lock(), pytest.raises(UnavailableError, match="it is full"):
        write(store, {"more": {b"k": b"1"}})
    assert contents(store) == {str(table): numbered(2_000) for table in range(written)}
    assert store.positions()["events:0"].offset == written
    head = store.replace(None, [], {}, force=True)
    assert state(store) == (head, {}, {})


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (lambda: ("REPLICAOF", "127.0.0.1", free_port()), "read-only replica"),
        (lambda: ("CONFIG SET", "min-replicas-to-write", 1), "Not enough good replicas"),
    ],
)
def test_a_redis_that_takes_no_writes_says_why(connect, server, command, cause):
    store = connect(server.url)
    head = write(store)
    server.call(*command())
    with pytest.raises(UnavailableError, match=cause):
        write(store, {"a": {b"k": b"1"}}, moves=move(None, 1))
    assert state(store) == (head, {}, {})


def test_a_loading_redis_says_so(connect, start_redis, monkeypatch):
    server = start_redis("key-load-delay 20000", "loading-process-events-interval-bytes 1024")
    store = connect(server.url)
    server.call("MSET", *(part for key in range(500) for part in (key, f"{key}-{2**key}")))
    server.stop()
    monkeypatch.setattr(server, "_answers", lambda: server.call("INFO")["loading"])
    server.start()
    with pytest.raises(UnavailableError, match="still loading"):
        store.head()


@pytest.mark.parametrize("key", ["table:z", "log", "tables", "positions", "head"])
def test_a_key_of_the_wrong_type_stops_a_commit_before_it_writes(
    connect, redis_server, redis_url, key
):
    store = connect(redis_url)
    head = write(store)
    redis_server.call("SET", PREFIX + key, "foreign")
    before = everything(redis_server)
    with pytest.raises(UnsafeError, match="something else has written"):
        store.commit(
            head,
            head.following(),
            {"a": {b"k": b"1"}},
            Edit(rows={"z": {b"k": b"1"}}),
            move(None, 1),
        )
    assert everything(redis_server) == before


def everything(server):
    return {key: server.call("DUMP", key) for key in server.call("KEYS", "*")}


def test_a_later_format_is_refused_by_every_step(connect, redis_server, redis_url):
    store = connect(redis_url)
    head = write(store)
    redis_server.call("HSET", PREFIX + "head", "format", FORMAT + 1)
    for step in (
        lambda: connect(redis_url),
        lambda: store.follow(head),
        lambda: store.commit(head, head.following(), {}, Edit(), {}),
        lambda: store.advance(move(None, 1)),
        lambda: store.replace(head, [], {}, force=True),
        store.positions,
    ):
        with pytest.raises(UnsafeError, match="upgrade streamnb"):
            step()


def test_no_model_is_begun_on_the_remains_of_another(connect, redis_server, redis_url):
    store = connect(redis_url)
    write(store, {"a": {b"k": b"1"}})
    redis_server.call("DEL", PREFIX + "head")
    with pytest.raises(UnsafeError, match="only part of the model"):
        store.commit(None, Head.first(), {}, Edit(), {})
    head = store.replace(None, [], {}, force=False)
    assert state(store) == (head, {}, {})


def test_staged_tables_expire_and_an_expired_one_is_noticed(connect, redis_server, redis_url):
    def pages():
        yield "a", {b"1": b"new"}
        (staged,) = redis_server.call("KEYS", PREFIX + "staged:*")
        assert redis_server.call("PTTL", staged) > 0
        redis_server.call("PEXPIRE", staged, 0)
        yield "a", {b"2": b"new"}

    store = connect(redis_url)
    head = write(store, {"a": {b"k": b"old"}})
    before = everything(redis_server)
    with pytest.raises(UnavailableError, match="lost part of the new contents"):
        store.replace(head, pages(), None, force=False)
    assert everything(redis_server) == before


def test_replace_also_removes_a_table_made_at_the_last_moment(connect, redis_url, monkeypatch):
    store = connect(redis_url)
    write(store, {"late": {b"k": b"1"}})
    listings = iter([[], ["late"]])
    monkeypatch.setattr(store, "_table_names", lambda: next(listings))
    store.replace(None, [], None, force=True)
    assert list(listings) == []
    assert store.read({"late": None})[1] == {"late": {}}


def test_the_layout_is_as_documented_and_lasts(connect, redis_server, redis_url):
    use_every_step(store := connect(redis_url))
    write(store)
    lifetimes = {key.decode(): redis_server.call("PTTL", key) for key in everything(redis_server)}
    names = ("head", "log", "positions", "tables", "table:b")
    assert lifetimes == {PREFIX + name: -1 for name in names}


@pytest.mark.parametrize(
    ("policy", "warnings"), [("noeviction", 0), ("volatile-lru", 0), ("allkeys-lru", 1)]
)
def test_an_evicting_policy_is_warned_of_once(connect, start_redis, caplog, policy, warnings):
    server = start_redis(f"maxmemory-policy {policy}", 'rename-command CONFIG ""')
    use_every_step(connect(server.url))
    assert caplog.text.count(f"maxmemory-policy {policy}") == warnings


@pytest.mark.parametrize("key", ["table:a", "positions", "tables"])
def test_a_key_that_has_vanished_is_an_error_until_a_replacement(connect, server, key):
    store = connect(server.url)
    write(store, {"a": {b"k": b"1"}, "emptied": {b"k": b"1"}}, moves=move(None, 1))
    head = write(store, {"emptied": {b"k": b""}})
    assert contents(store) == {"a": {b"k": b"1"}}
    server.call("DEL", PREFIX + key)
    for step in (state, lambda _: write(store, {"a": {b"j": b"1"}})):
        with pytest.raises(UnsafeError, match="only part of the model"):
            step(store)
    store.replace(head, [("a", {b"k": b"2"})], {}, force=True)
    assert state(store)[1:] == ({"a": {b"k": b"2"}}, {})


def test_a_rotated_password_is_read_on_reconnecting(connect, start_redis, tmp_path):
    server = start_redis("requirepass first", password="first")
    (secret := tmp_path / "password").write_text("first")
    store = connect(server.url, password_file=secret)
    head = write(store)
    with server.client() as admin:
        admin.config_set("requirepass", "second")
        admin.client_kill_filter(_type="normal")
    with pytest.raises(UnavailableError, match="refused the login"):
        store.head()
    secret.write_text("second")
    assert store.head() == head


def test_the_append_only_file_keeps_every_commit_through_a_kill(connect, start_redis):
    server = start_redis("appendonly yes")
    store = connect(server.url)
    use_every_step(store)
    write(store, {"b": numbered(10_000)}, moves=move(2, 3))
    before = state(store)
    server.kill()
    server.start()
    assert state(store) == before


@pytest.mark.parametrize("hidden", [b"used_memory", b"maxmemory", b"redis_version", b""])
def test_a_managed_redis_may_leave_fields_out_of_info(connect, server, monkeypatch, hidden):
    real = Link.call

    def call(link, *command):
        reply = real(link, *command)
        if command[0] != "INFO":
            return reply
        return b"\r\n".join(line for line in reply.splitlines() if not line.startswith(hidden))

    monkeypatch.setattr(Link, "call", call)
    rig = Rig(configured(server.url), connect(server.url))
    assert len(rig.feed({"text": "a", "label": "x"}, {"text": "a"})) == 1
    assert (rig.last_state.totals["store_used_bytes"] is None) == (hidden in b"used_memory")
