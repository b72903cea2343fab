"""What only PostgreSQL has: a login, a connection to lose, and an index of subjects."""

import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from streamnb.errors import ConfigError, ConflictError, UnavailableError, UnsafeError
from streamnb.ledger.entry import ENTRIES, Entry, encode
from streamnb.stores.layout import FORMAT
from streamnb.stores.postgres import connection
from streamnb.stores.postgres import store as postgres
from streamnb.stores.protocol import Edit
from tests.servers.postgres import PASSWORD, PostgresServer
from tests.servers.proxy import Proxy
from tests.servers.support import free_port, make_certificates
from tests.stores.steps import contents, move, numbered, state, use_every_step, write
from tests.worker.rig import Rig, configured, erase

TEXT = {"text": "text"}


def told(raised):
    text = "".join(traceback.format_exception(raised.value))
    assert PASSWORD not in text
    return text


def test_without_create_a_missing_schema_is_empty_and_stays_missing(
    connect, postgres_url, postgres_server
):
    assert state(connect(postgres_url, create=False)) == (None, {}, {})
    assert not postgres_server.call("SELECT 1 FROM pg_namespace WHERE nspname = 'streamnb'")
    with ThreadPoolExecutor() as pool:
        stores = list(pool.map(connect, [postgres_url] * 4))
    assert write(stores[0]) == connect(postgres_url, create=False).head()


def test_a_user_needs_only_a_schema_and_its_password_may_be_rotated(
    connect, postgres_url, postgres_server, tmp_path
):
    url, file = f"postgres://{postgres_server.address}/postgres", tmp_path / "password"
    postgres_server.call("CREATE USER ann PASSWORD 'a/b@c'")
    file.write_text(f"{PASSWORD}\n")
    login = {"username": "ann", "password_file": file}
    with pytest.raises(ConfigError, match="refused the login") as raised:
        connect(url, **login)
    told(raised)
    with pytest.raises(ConfigError, match="permission denied for database"):
        connect(url.replace("//", "//ann:a%2Fb%40c@"))

    postgres_server.call("CREATE SCHEMA streamnb AUTHORIZATION ann")
    file.write_text("a/b@c")
    use_every_step(store := connect(url, **login))
    postgres_server.call("ALTER USER ann PASSWORD 'new'")
    file.write_text("new")
    postgres_server.hang_up()
    store.purge()
    assert contents(store) == {"b": {b"1": b"x"}}


def test_a_later_format_and_somebody_elses_schema_are_refused(
    connect, postgres_url, postgres_server
):
    store = connect(postgres_url)
    postgres_server.call(f"UPDATE streamnb.format SET version = {FORMAT + 1}")
    for step in (lambda: write(store), lambda: connect(postgres_url)):
        with pytest.raises(UnsafeError, match="upgrade streamnb"):
            step()
    postgres_server.call("DROP TABLE streamnb.format")
    with pytest.raises(ConfigError, match="not a streamnb store"):
        connect(postgres_url)


def test_a_missing_driver_is_named(connect, monkeypatch):
    monkeypatch.setitem(sys.modules, postgres.__name__, None)
    with pytest.raises(ConfigError, match=r"streamnb\[postgres\]"):
        connect("postgresql://127.0.0.1/none")


def test_the_first_host_that_answers_is_taken(connect, postgres_url, postgres_server):
    absent = f"127.0.0.1:{free_port()}"
    with pytest.raises(UnavailableError, match=f"PostgreSQL at {absent}") as raised:
        connect(postgres_url.replace(postgres_server.address, absent))
    told(raised)
    use_every_step(connect(postgres_url.replace("@", f"@{absent},")))


def test_a_silent_server_is_given_up_on_and_a_late_commit_is_not_doubled(
    connect, postgres_url, postgres_server, cleanup, monkeypatch
):
    proxy = cleanup.enter_context(closing(Proxy(postgres_server.port)))
    store = connect(postgres_url.replace(postgres_server.address, proxy.address))
    head, execute = write(store), connection.Connection.execute

    def lose_the_reply(self, query, *values):
        if query != "COMMIT":
            return execute(self, query, *values)
        self.allow(0.2)
        with proxy.cut(["from the server"]):
            return execute(self, query)

    step = head, head.following(), {}, Edit(sums={b"n": 1}), move(None, 1)
    with monkeypatch.context() as patch:
        patch.setattr(connection.Connection, "execute", lose_the_reply)
        with pytest.raises(UnavailableError, match="no reply"):
            store.commit(*step)
    with pytest.raises(ConflictError):
        store.commit(*step)
    assert (store.head(), contents(store)) == (step[1], {"window": {b"n": b"1"}})


def test_a_pinned_store_makes_no_new_connection(connect, postgres_url, postgres_server):
    head = write(store := connect(postgres_url))
    with store.pin():
        store.purge()
        postgres_server.hang_up()
        with pytest.raises(UnavailableError, match="may have lost writes"):
            write(store)
    assert store.head() == head


def test_an_import_that_loses_its_connection_changes_nothing(
    connect, postgres_url, postgres_server
):
    def pages():
        yield "a", {b"k": b"2"}
        postgres_server.hang_up()

    write(store := connect(postgres_url), {"a": {b"k": b"1"}})
    before = state(store)
    with pytest.raises(UnavailableError):
        store.replace(None, pages(), {}, force=True)
    assert state(store) == before


def test_tls_is_verified_and_a_crash_loses_no_commit_whatever_the_server_is_set_to(
    connect, tmp_path
):
    own, other = make_certificates(tmp_path), make_certificates(tmp_path / "other")
    with PostgresServer("synchronous_commit = off", "wal_writer_delay = 10s") as server:
        server.give("data/server.crt", own.server_cert.read_bytes())
        server.give("data/server.key", own.server_key.read_bytes())
        server.call("ALTER SYSTEM SET ssl = on")
        with pytest.raises(UnavailableError, match="does not support SSL"):
            connect(server.url, ssl_ca_file=own.ca)
        server.stop()
        server.start()
        with pytest.raises(UnavailableError, match="certificate verify failed"):
            connect(server.url, ssl_ca_file=other.ca)

        store = connect(server.url, ssl_ca_file=own.ca)
        head = write(store, {"a": numbered(10)})
        server.kill()
        with pytest.raises(UnavailableError) as raised:
            store.head()
        told(raised)
        server.start()
        assert (store.head(), contents(store)) == (head, {"a": numbered(10)})


def mail(count, start=0):
    numbers = range(start, start + count)
    return [
        {"id": n, "text": f"word{n}x", "user": f"u{n % 50}", "shop": f"s{n % 7}"} for n in numbers
    ]


def rig_for(url, subject="user", **feedback):
    sections = {"feedback": {"subject": subject, **feedback}, "model": {"weigh": False}}
    return Rig(configured(url, TEXT | {"shop": "categorical"}, **sections))


def test_erase_reads_only_its_own_entries_and_leaves_no_trace(
    postgres_url, postgres_server, monkeypatch
):
    rig = rig_for(postgres_url, window="1d")
    rig.feed(*mail(100), {"id": 7, "label": "ham"})
    rig.now += 90_000  # That one leaves a receipt.
    rig.feed()
    rig.feed(*mail(100, 100), {"id": 157, "label": "spam"}, {"id": 120, "label": "ham"})
    postgres_server.call("ANALYZE")
    scan, read, keys = rig.store.scan, rig.store.read, set()
    monkeypatch.setattr(
        rig.store, "scan", lambda table: pytest.fail("scanned") if table == ENTRIES else scan(table)
    )
    monkeypatch.setattr(
        rig.store, "read", lambda asked: keys.update(asked.get(ENTRIES, ())) or read(asked)
    )

    found = erase(rig.config, rig.store, subject="u7")
    assert (len(found.keys), found.receipts, found.changes["retracted"]) == (3, 1, 1)
    assert erase(rig.config, rig.store, "120").changes == {"retracted": 1}
    assert len(keys) == 4
    files = b"".join(postgres_server.files())
    assert [n for n in (107, 120, 157, 158) if b"word%dx" % n in files] == [158]
    sampled = "SELECT attname FROM pg_stats WHERE schemaname = 'streamnb' AND tablename ~ 'rows'"
    assert postgres_server.call(sampled) == [("table_id",)]


@pytest.mark.parametrize("most_found", [postgres.MOST_FOUND, 1])
def test_the_index_finds_what_a_scan_does_whatever_the_subject_was(
    postgres_url, monkeypatch, most_found
):
    monkeypatch.setattr(postgres, "MOST_FOUND", most_found)
    for number, subject in enumerate((None, "user", "shop")):
        rig = rig_for(postgres_url, subject)
        rig.stream += str(number)
        rig.feed(*mail(50, 50 * number), {"id": 50 * number + 7, "label": "ham"})
    earlier = Entry({"text": "old", "shop": "s1"}, counted="ham")
    rig.store.advance({}, Edit(rows={ENTRIES: {b"earlier": encode(earlier)}}))

    for subject, value, events, unattributed in (("shop", "s0", 22, 0), ("user", "u7", 1, 101)):
        rig = rig_for(postgres_url, subject)
        found = erase(rig.config, rig.store, subject=value, dry_run=True)
        assert (len(found.keys), found.unattributed) == (events, unattributed)
    assert any(b"earlier" in page for page in rig.store.search(""))
