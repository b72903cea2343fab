"""What every store promises."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streamnb.errors import ConflictError
from streamnb.positions import Move, Position
from streamnb.stores import lock
from streamnb.stores.layout import LOG_BYTES
from streamnb.stores.protocol import Edit, Entry, Head, LogEndedError
from tests.stores.kinds import KINDS, empty_store
from tests.stores.steps import contents, move, numbered, state, use_every_step, write

shared = pytest.mark.parametrize("store_url", ["sqlite", "redis", "postgres"], indirect=True)


@pytest.fixture(params=KINDS)
def store_url(request, tmp_path):
    return empty_store(request, tmp_path)


@pytest.fixture
def store(connect, store_url):
    return connect(store_url)


def lost(store, head):
    with pytest.raises(LogEndedError) as ended:
        store.follow(head)
    return ended.value.lost


def test_a_new_store_is_empty(store):
    assert state(store) == (None, {}, {})
    assert store.read({"a": [b"k"], "b": None, "c": []}) == (
        None,
        {"a": {b"k": b""}, "b": {}, "c": {}},
    )
    assert list(store.scan("a")) == []
    assert not lost(store, Head.first())
    with pytest.raises(ConflictError, match="no model"):
        store.advance(move(None, 1))


def test_every_step(store):
    use_every_step(store)


names = st.sampled_from(["", "head", "log", "a", "A", "a\0b", "a b\r\n", "{x}*", "'; --", "西瓜"])
keys = st.sampled_from([b"", b"\0", b"\0\0", b"1", b"01", b"1e8", b"\xff\r\n"])
tables = st.dictionaries(names, st.dictionaries(keys, st.binary(max_size=4)), max_size=3)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(tables, tables), max_size=4))
def test_a_store_acts_as_a_dict_of_dicts(store, commits):
    start = previous = store.replace(None, [], {}, force=True)
    expected, entries = {}, []
    for rows, some in commits:
        bulk = {f"bulk {name}": changed for name, changed in some.items()}
        head = write(store, rows, bulk)
        entries.append(Entry(previous, head, rows, {name: list(bulk[name]) for name in bulk}))
        previous = head
        for name, changed in (*rows.items(), *bulk.items()):
            expected.setdefault(name, {}).update(changed)
    assert store.follow(start) == entries
    assert store.read({name: list(rows) for name, rows in expected.items()}) == (previous, expected)
    kept = {name: {k: v for k, v in rows.items() if v} for name, rows in expected.items()}
    assert store.read(dict.fromkeys(expected))[1] == kept
    assert contents(store) == {name: rows for name, rows in kept.items() if rows}


def test_large_commits_reads_and_scans(store):
    rows = numbered(20_001)
    write(store, {"a": rows})
    assert store.read({"a": [*rows, b"absent"]})[1] == {"a": rows | {b"absent": b""}}
    assert store.rows("a", [*rows, b"absent"]) == rows | {b"absent": b""}
    assert max(map(len, store.scan("a"))) < 5_000
    assert contents(store) == {"a": rows}
    write(store, bulk={"a": numbered(20_000, b"")})
    assert contents(store) == {"a": {b"20000": b"value"}}


def test_rows_of_any_length_and_any_bytes_come_back_whole(store):
    sizes = [1, 31, 32, 255, 256, 65_535, 65_536, 1 << 21]
    rows = {b"%d" % size: random.Random(size).randbytes(size) for size in sizes}
    write(store, {"a": rows | {b"": b"\0"}})
    assert store.read({"a": [b"", *rows]})[1] == {"a": rows | {b"": b"\0"}}


def test_long_keys_that_begin_alike_are_apart(store):
    start = random.Random(0).randbytes(5_000)
    rows = {start[:size] + end: end for size in (1_023, 1_024, 5_000) for end in (b"a", b"b")}
    write(store, {"a": rows})
    assert store.read({"a": list(rows)})[1] == contents(store) == {"a": rows}
    write(store, {"a": {start + b"a": b""}})
    assert contents(store)["a"].keys() == rows.keys() - {start + b"a"}


def test_a_scan_misses_no_lasting_row_while_the_table_grows(store):
    rows, seen = numbered(9_000), {}
    write(store, {"a": rows})
    for number, page in enumerate(store.scan("a")):
        seen |= page
        if number < 2:
            write(store, {"a": {b"%d+%s" % (number, key): b"new" for key in rows}})
    assert rows.items() <= seen.items()


@pytest.mark.parametrize(
    ("stale", "moves"),
    [
        (lambda head: None, move(5, 6)),
        (lambda head: Head(head.epoch, head.sequence, "other"), move(5, 6)),
        (lambda head: Head("other", head.sequence, head.token), move(5, 6)),
        (lambda head: head, move(None, 1, "events:1") | move(4, 6)),
        (lambda head: head, move(None, 6)),
        (lambda head: head, move(5, 6) | move(0, 1, "events:1")),
        (lambda head: head, {"events:0": Move(Position(5, "other"), Position(6, "id"))}),
    ],
)
def test_a_refused_commit_changes_nothing(store, stale, moves):
    head = write(store, {"a": {b"k": b"1"}}, moves=move(None, 5))
    before = state(store)
    with pytest.raises(ConflictError):
        store.commit(
            stale(head),
            head.following(),
            {"a": {b"k": b"2"}},
            Edit(rows={"b": {b"k": b"2"}}),
            moves,
        )
    assert state(store) == before
    assert store.follow(head) == []


def edit_with_commit(store, edit, moves):
    store.commit(head := store.head(), head.following(), {}, edit, moves)


def edit_with_advance(store, edit, moves):
    store.advance(moves, edit)


either_write = pytest.mark.parametrize("make", [edit_with_commit, edit_with_advance])


@either_write
def test_an_edit_inserts_deletes_adds_and_appends(store, make):
    write(store, bulk={"a": {b"1": b"x", b"2": b"y"}})
    many = numbered(9_000)
    make(store, Edit(new={"b": many}, sums={b"n": 10**12}, appended={"expiry": [b"first"]}), {})
    expected = {"a": {b"1": b"x", b"3": b""}, "b": many}
    rows = {"a": {b"1": b"z", b"2": b""}}
    make(
        store,
        Edit(expected, {}, rows, {b"n": -1}, {"expiry": [b"second", b"third"]}),
        move(None, 1),
    )
    assert contents(store) == {
        "a": {b"1": b"z"},
        "b": many,
        "window": {b"n": b"999999999999", b"next": b"3"},
        "expiry": {b"0": b"first", b"1": b"second", b"2": b"third"},
    }


@either_write
@pytest.mark.parametrize(
    ("expected", "new", "moves"),
    [
        ({b"k": b"2"}, {}, move(5, 6)),
        ({b"k": b""}, {}, move(5, 6)),
        ({b"other": b"1"}, {}, move(5, 6)),
        ({}, numbered(9_000) | {b"k": b"1"}, move(5, 6)),
        ({b"k": b"1"}, {b"other": b"1"}, move(4, 6)),
    ],
)
def test_a_refused_edit_changes_nothing(store, make, expected, new, moves):
    write(store, bulk={"a": {b"k": b"1"}}, moves=move(None, 5))
    before = state(store)
    with pytest.raises(ConflictError):
        make(
            store,
            Edit({"a": expected}, {"a": new}, {"b": {b"k": b"1"}}, {b"n": 1}, {"expiry": [b"x"]}),
            moves,
        )
    assert state(store) == before


def test_advance_moves_all_positions_or_none_and_leaves_the_head(store):
    head = write(store, moves=move(None, 5))
    with pytest.raises(ConflictError, match="events:0"):
        store.advance(move(None, 1, "events:1") | move(4, 6))
    assert store.positions(["events:0", "events:1"]) == {"events:0": Position(5, "id")}
    store.advance(move(None, 1, "events:1") | move(5, 6))
    assert store.positions(iter(["events:1"])) == {"events:1": Position(1, "id")}
    assert store.positions([]) == {}
    assert store.head() == head


def test_advance_can_rely_on_there_having_been_no_commit(store):
    first, second = write(store), write(store)
    with pytest.raises(ConflictError):
        store.advance(move(None, 1), Edit(rows={"a": {b"k": b"1"}}), first)
    assert state(store) == (second, {}, {})
    store.advance(move(None, 1), Edit(rows={"a": {b"k": b"1"}}), second)
    assert store.row("a", b"k") == b"1"


@pytest.mark.parametrize("number", [100_000_000, 2**62])
def test_large_offsets_are_exact(store, number):
    write(store, moves=move(None, number + 1))
    with pytest.raises(ConflictError):
        store.advance(move(number, number + 2))
    assert store.positions() == {"events:0": Position(number + 1, "id")}


def test_large_sequence_numbers_are_exact(store):
    store.commit(None, Head("epoch", 99_999_999, "token"), {}, Edit(), {})
    head = store.replace(None, [], None, force=True)
    assert head.sequence == 100_000_000
    assert write(store) == store.follow(head)[0].head


def test_the_log_is_trimmed_by_bytes_but_keeps_its_newest_entry(store):
    heads = [write(store, {"a": {b"k": bytes(LOG_BYTES // 3)}}) for _ in range(4)]
    assert not lost(store, heads[0])
    assert [entry.head for entry in store.follow(heads[1])] == heads[2:]
    newest = write(store, {"a": {b"k": bytes(LOG_BYTES + 1)}})
    assert not lost(store, heads[2])
    assert [entry.head for entry in store.follow(heads[3])] == [newest]


def test_a_head_that_the_store_never_kept_is_lost(store):
    first = write(store)
    unkept = first.following()
    assert lost(store, unkept)
    write(store)
    assert lost(store, unkept)
    write(store)
    assert lost(store, unkept)


def test_the_log_leads_into_a_new_epoch(store):
    first = write(store)
    store.commit(first, second := first.following(new_epoch=True), {}, Edit(), {})
    assert [entry.head for entry in store.follow(first)] == [second]


def test_replace_swaps_everything_under_a_new_epoch(store):
    old = write(store, {"a": {b"old": b"1"}, "gone": {b"k": b"1"}}, moves=move(None, 5))
    pages = [("a", numbered(9_000)), ("b", {b"": b"1", b"no": b""}), ("a", {b"0": b"2"}), ("c", {})]
    new = store.replace(old, pages, {"other:0": Position(1, "x y")}, force=False)
    tables = {"a": numbered(9_000) | {b"0": b"2"}, "b": {b"": b"1"}}
    assert state(store) == (new, tables, {"other:0": Position(1, "x y")})
    assert new.epoch != old.epoch
    assert not lost(store, old)
    write(store)
    assert not lost(store, old)


def test_replace_changes_nothing_if_its_pages_fail(store):
    def pages():
        yield "a", {b"k": b"2"}
        raise KeyError

    head = write(store, {"a": {b"k": b"1"}}, moves=move(None, 5))
    before = state(store)
    with pytest.raises(KeyError):
        store.replace(head, pages(), {}, force=True)
    assert state(store) == before


@shared
def test_only_force_replaces_what_was_written_meanwhile(store, connect, store_url):
    def pages():
        yield "a", {b"k": b"new"}
        write(connect(store_url), {"late": {b"k": b"1"}})

    head = write(store)
    with pytest.raises(ConflictError):
        store.replace(head, pages(), None, force=False)
    assert contents(store) == {"late": {b"k": b"1"}}
    store.replace(head, pages(), None, force=True)
    assert contents(store) == {"a": {b"k": b"new"}}
    assert store.read({"late": None})[1] == {"late": {}}


@shared
def test_models_in_one_database_are_apart(store, connect, store_url):
    head = write(store, {"a": {b"k": b"mine"}}, moves=move(None, 9))
    write(store)
    before = state(store)
    other = connect(store_url, "other")
    use_every_step(other)
    other.replace(None, [], {}, force=True)
    assert state(store) == before
    assert len(store.follow(head)) == 1


@shared
def test_writers_that_take_turns_are_never_refused(connect, store_url):
    def count(store):
        for _ in range(30):
            with store.lock():
                head, found = store.read({"a": [b"n"]})
                rows = {"a": {b"n": found["a"][b"n"] + b"."}}
                store.commit(head, head.following() if head else Head.first(), rows, Edit(), {})

    stores = [connect(store_url) for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(count, stores))
    assert contents(stores[0]) == {"a": {b"n": b"." * 90}}


@shared
def test_a_hot_writer_goes_behind_one_that_waits(store, connect, store_url, monkeypatch):
    monkeypatch.setattr(f"{store._take_lock.__module__}.CLAIM_SECONDS", 30)
    other, order, waiting, sleep = connect(store_url), [], threading.Event(), time.sleep
    monkeypatch.setattr(lock.time, "sleep", lambda seconds: (waiting.set(), sleep(seconds)))

    def take_a_turn(writer, name):
        with writer.lock():
            order.append(name)

    with ThreadPoolExecutor() as pool:
        with store.lock():
            pool.submit(take_a_turn, other, "waiting")
            assert waiting.wait(10)
            write(store)
        take_a_turn(store, "hot")
    assert order == ["waiting", "hot"]


@shared
def test_a_stalled_turn_lapses_and_the_next_is_longer(connect, store_url, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.05)
    slow, quick = connect(store_url), connect(store_url)
    head = write(slow)
    with slow.lock():
        with quick.lock():
            write(quick)
        time.sleep(0.06)
        with pytest.raises(ConflictError):
            slow.commit(head, head.following(), {}, Edit(), {})
    assert slow.lock._lease_seconds >= 2 * 0.06


@shared
def test_an_overrun_that_is_not_refused_lengthens_the_lease_too(connect, store_url, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.05)
    slow = connect(store_url)
    with slow.lock():
        time.sleep(0.06)
        write(slow)
    assert slow.lock._lease_seconds >= 2 * 0.06


@shared
def test_advance_does_not_wait_for_a_turn(store, connect, store_url, monkeypatch):
    write(store)
    other = connect(store_url)
    monkeypatch.setattr(lock.time, "sleep", lambda _: pytest.fail("it waited"))
    with store.lock():
        other.advance(move(None, 1))
        write(store, moves=move(1, 2))
        with other.lock():  # The commit has ended the first turn.
            assert other.positions() == {"events:0": Position(2, "id")}
