"""Values as the scripts take and give them.

A list goes as a number of chunks, and then each as an array in MessagePack. With an argument for
each item, a large write would take half as long again.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from streamnb.positions import Moves, Position
from streamnb.stores.layout import COUNTERS, QUEUES, parted, sums_of
from streamnb.stores.protocol import Edit, Head, Rows
from streamnb.stores.redis.link import Argument

_CHUNK = 3_996
"""Lua's `unpack` fails at 8,000 values. This number also keeps pairs and triples together."""


class _Headers(dict[int, bytes]):
    """By length, what precedes a string. msgspec writes bytes as a type that Lua cannot read."""

    def __missing__(self, length: int) -> bytes:
        return b"\xdb" + length.to_bytes(4)


_HEADERS = _Headers({length: bytes((0xD9, length)) for length in range(256)})


def listed(items: Sequence[bytes]) -> list[Argument]:
    if not items:  # Most lists of a small write are.
        return [0]
    chunks = [_array(items[at : at + _CHUNK]) for at in range(0, len(items), _CHUNK)]
    return [len(chunks), *chunks]


def _array(items: Sequence[bytes]) -> bytes:
    parts = [b"\xdc" + len(items).to_bytes(2)] * (1 + 2 * len(items))
    parts[1::2], parts[2::2] = map(_HEADERS.__getitem__, map(len, items)), items
    return b"".join(parts)


def texts(items: Iterable[str]) -> list[Argument]:
    return listed(list(map(str.encode, items)))


def pairs(rows: Rows) -> list[Argument]:
    """The list of each key and its value."""
    if not rows:
        return [0]
    items = [b""] * (2 * len(rows))
    items[::2], items[1::2] = rows, rows.values()
    return listed(items)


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
    return texts(part for stream, at in by_stream.items() for part in (stream, position(at)))


def moves(by_stream: Moves) -> list[Argument]:
    triples = ((stream, position(by.old), position(by.new)) for stream, by in by_stream.items())
    return texts(chain.from_iterable(triples))


def edit(edit: Edit) -> list[Argument]:
    arguments: list[Argument] = []
    for table in edit.tables():
        kept, gone = parted(edit.rows.get(table, {}))
        arguments += [table, QUEUES.get(table, b"")]
        for rows in (edit.expected.get(table, {}), edit.new.get(table, {}), kept):
            arguments += pairs(rows)
        arguments += listed(gone) + listed(edit.appended.get(table, []))
    sums = {key: b"%d" % amount for key, amount in sums_of(edit).items()}
    return [*arguments, COUNTERS, *pairs(sums)]


def read_values(keys: Iterable[bytes], values: Iterable[bytes | None]) -> Rows:
    return {key: value or b"" for key, value in zip(keys, values, strict=True)}


def read_pairs(flat: list[bytes]) -> Rows:
    items = iter(flat)
    return dict(zip(items, items, strict=True))
