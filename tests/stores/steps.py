"""Short ways to write to a store and to see all that it holds."""

from streamnb.positions import Move, Position
from streamnb.stores.protocol import Edit, Head


def write(store, rows=None, bulk=None, moves=None):
    previous = store.head()
    head = previous.following() if previous else Head.first()
    store.commit(previous, head, rows or {}, Edit(rows=bulk or {}), moves or {})
    return head


def move(old, new, stream="events:0"):
    return {stream: Move(None if old is None else Position(old, "id"), Position(new, "id"))}


def contents(store):
    tables = {
        table: {key: value for page in store.scan(table) for key, value in page.items()}
        for table in store.tables()
    }
    return {table: rows for table, rows in tables.items() if rows}


def state(store):
    return store.head(), contents(store), store.positions()


def numbered(count, value=b"value"):
    return {b"%d" % number: value for number in range(count)}


def use_every_step(store):
    """Run every method of an empty store, and check what comes back."""
    with store.lock():
        first = write(store, {"a": {b"1": b"x", b"2": b"y"}}, moves=move(None, 1))
    with store.lock():
        store.advance(move(1, 2))
    second = write(store, {"a": {b"2": b""}})
    assert [entry.head for entry in store.follow(first)] == [second]
    assert store.read({"a": [b"1"], "b": None}) == (second, {"a": {b"1": b"x"}, "b": {}})
    third = store.replace(second, (("b", page) for page in store.scan("a")), None, force=False)
    assert state(store) == (third, {"b": {b"1": b"x"}}, {"events:0": Position(2, "id")})
    assert store.memory()[0] > 0
