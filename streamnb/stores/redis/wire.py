"""Values as the scripts take and give them. A list of arguments is its length, then its items."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from streamnb.positions import Moves, Position
from streamnb.stores.layout import COUNTERS, QUEUES, sums_of
from streamnb.stores.protocol import Edit, Head, Rows
from streamnb.stores.redis.link import Argument


def listed(items: Sequence[Argument]) -> list[Argument]:
    return [len(items), *items]


def head(head: Head | None) -> list[Argument]:
    return [head.epoch, head.sequence, head.token] if head else ["", "", ""]


def read_head(fields: list[bytes]) -> Head | None:
    epoch, sequence, token = fields
    return Head(epoch.decode(), int(sequence), token.decode()) if epoch else None


def position(at: Position | None) -> str:
    return f"{at.offset} {at.identity}" if at else ""


def read_position(value: bytes) -> Position:
    offset, _, identity = value.decode().partition(" ")
    return Position(int(offset), identity)


def positions(by_stream: Mapping[str, Position]) -> list[Argument]:
    return listed([part for stream, at in by_stream.items() for part in (stream, position(at))])


def moves(by_stream: Moves) -> list[Argument]:
    triples = ((stream, position(by.old), position(by.new)) for stream, by in by_stream.items())
    return listed(list(chain.from_iterable(triples)))


def edit(edit: Edit) -> list[Argument]:
    arguments: list[Argument] = []
    for table in edit.tables():
        rows = edit.rows.get(table, {})
        arguments += [table, QUEUES.get(table, b"")]
        for part in (
            list(chain.from_iterable(edit.expected.get(table, {}).items())),
            list(chain.from_iterable(edit.new.get(table, {}).items())),
            _flat(rows),
            [key for key, value in rows.items() if not value],
            edit.appended.get(table, []),
        ):
            arguments += listed(part)
    amounts: list[Argument] = [part for pair in sums_of(edit).items() for part in pair]
    return [*arguments, COUNTERS, *listed(amounts)]


def parts(rows: Rows, most_rows: int) -> Iterator[list[Argument]]:
    """The rows to set, in lists short enough for one script each."""
    flat = _flat(rows)
    for start in range(0, len(flat), 2 * most_rows):
        yield listed(flat[start : start + 2 * most_rows])


def read_pairs(flat: list[bytes]) -> Rows:
    items = iter(flat)
    return dict(zip(items, items, strict=True))


def _flat(rows: Rows) -> list[bytes]:
    return [part for row in rows.items() if row[1] for part in row]
