"""How the parts of a model pass to and from a store, as rows of bytes."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from msgspec import msgpack

from streamnb.model.tables.arrays import Bytes, Floats, Ints, inline, kernel
from streamnb.model.tables.keys import WORD, copy, write_word
from streamnb.model.tables.sparse import LENGTH, SLOT, START, VALUE, Contents, SparseRows, row_of

Rows = dict[bytes, bytes]
"""Whole values by key. An empty value means that there is no such row."""
Tables = dict[str, Rows]
Wanted = Mapping[str, Sequence[bytes] | None]
"""The keys to read, by table; None for the whole table."""

SUMMARY = b""
"""The key of the row, in JSON, that describes a table as a whole. No token is empty."""

_NUMBER = np.dtype([("column", "<u2"), ("value", "<f8")])
_MARKS = 2
"""The first columns are a row's marks. Then come `depth` columns for each class's slot."""
_BINARY, _MAP, _HEADER = 0xC6, 0xDF, 5
"""In MessagePack: the first byte of some bytes, that of a map, and the size of either's header."""
_decode = msgpack.Decoder(Rows).decode


class Stored(Protocol):
    """A part of a model that a store keeps."""

    def load(self, tables: Tables) -> None:
        """Take the rows of its own tables as they are in the store."""

    def changes(self) -> Tables:
        """The rows that have changed since the last call."""

    def whole_rows(self) -> Tables:
        """All of its rows."""


def packed_rows(matrix: SparseRows, rows: Ints, text: Bytes, bounds: Ints, cut: int) -> Rows:
    """These rows by their keys, which are a vocabulary's less the first `cut` bytes.

    A row is its numbers but the zeros, each as a 16-bit column and a 64-bit float, little-endian.
    """
    # A decoder makes the objects several times as fast as Python could cut them from a buffer.
    return _decode(_as_message(matrix.rows, matrix.cells, rows, text, bounds, cut).data)


def pack(contents: Contents) -> list[bytes]:
    """Each of these rows as it is stored."""
    matrix, rows = SparseRows(contents.values.shape[1]), np.arange(len(contents.marks))
    matrix.reserve(len(rows))
    matrix.put(rows, contents)
    keys = rows.view(np.uint8), np.arange(len(rows) + 1) * rows.itemsize
    return list(packed_rows(matrix, rows, *keys, 0).values())


def unpack(packed: list[bytes], depth: int) -> Contents:
    """What `pack` was given."""
    numbers = np.frombuffer(b"".join(packed), _NUMBER)
    lengths = np.fromiter(map(len, packed), np.int64, len(packed)) // _NUMBER.itemsize
    rows, columns = np.repeat(np.arange(len(packed)), lengths), numbers["column"].astype(np.int64)
    marks, is_mark = np.zeros((len(packed), _MARKS), np.int64), columns < _MARKS
    marks[rows[is_mark], columns[is_mark]] = numbers["value"][is_mark]
    rows, (slots, parts) = rows[~is_mark], np.divmod(columns[~is_mark] - _MARKS, depth)
    starts_cell = np.diff(rows << 16 | slots, prepend=-1) != 0
    values = np.zeros((starts_cell.sum(), depth))
    values[starts_cell.cumsum() - 1, parts] = numbers["value"][~is_mark]
    return Contents(marks, rows[starts_cell], slots[starts_cell], values)


@inline
def _write_header(kind: int, size: int, into: Bytes, at: int) -> None:
    into[np.uint64(at)] = kind
    for byte in range(1, _HEADER):
        into[np.uint64(at + byte)] = size >> 8 * (_HEADER - 1 - byte) & 0xFF


@inline
def _write_number(column: int, value: float, into: Bytes, at: int) -> int:
    """Returns where the next one goes, which is the same place after a zero."""
    write_word(column, into, at)
    write_word(np.float64(value).view(np.int64), into, at + 2)  # type: ignore[arg-type]
    return at + (2 + WORD) * int(value != 0)


@inline
def _sort_cells(cells: Floats, start: int, end: int) -> None:
    """By slot. They stay so in the pool, which leaves little to do the next time."""
    for cell in range(start + 1, end):
        at = cell
        while at > start and cells[at - 1, SLOT] > cells[at, SLOT]:
            for part in range(cells.shape[1]):
                cells[at - 1, part], cells[at, part] = cells[at, part], cells[at - 1, part]
            at -= 1


@kernel
def _as_message(
    table: Ints, cells: Floats, rows: Ints, text: Bytes, bounds: Ints, cut: int
) -> Bytes:
    depth, size = cells.shape[1] - VALUE, _HEADER + WORD
    for row in rows:
        numbers = _MARKS + table[row, LENGTH] * depth
        size += 2 * _HEADER + bounds[row + 1] - bounds[row] + numbers * (2 + WORD)
    message, at = np.empty(size, np.uint8), _HEADER
    _write_header(_MAP, len(rows), message, 0)
    for key in range(len(rows)):
        row, is_filled = row_of(table, cells, rows, key), False
        _write_header(_BINARY, bounds[row + 1] - bounds[row] - cut, message, at)
        at = first = copy(text, bounds[row] + cut, bounds[row + 1], message, at + _HEADER) + _HEADER
        for mark in range(_MARKS):
            at = _write_number(mark, table[row, mark], message, at)
        start, end = table[row, START], table[row, START] + table[row, LENGTH]
        _sort_cells(cells, start, end)
        for cell in range(start, end):
            column = _MARKS + int(cells[cell, SLOT]) * depth
            for part in range(depth if cells[cell, VALUE] else 0):
                at = _write_number(column + part, cells[cell, VALUE + part], message, at)
                is_filled = True
        at = at if is_filled else first
        _write_header(_BINARY, at - first, message, first - _HEADER)
    return message[:at]
