"""How the parts of a model pass to and from a store, as rows of bytes."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from streamnb.model.tables.sparse import Contents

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


class Stored(Protocol):
    """A part of a model that a store keeps."""

    def load(self, tables: Tables) -> None:
        """Take the rows of its own tables as they are in the store."""

    def changes(self) -> Tables:
        """The rows that have changed since the last call."""

    def whole_rows(self) -> Tables:
        """All of its rows."""


def pack(contents: Contents) -> list[bytes]:
    """Each row's numbers but the zeros, as a 16-bit column and a 64-bit float, little-endian."""
    marks, owners, slots, values = contents
    filled = np.bincount(owners, minlength=len(marks)) > 0
    marked, mark = np.nonzero(marks * filled[:, None])
    cell, part = np.nonzero(values)
    rows = np.concatenate([marked, owners[cell]])
    numbers = np.empty(len(rows), _NUMBER)
    numbers["column"] = np.concatenate([mark, _MARKS + slots[cell] * values.shape[1] + part])
    numbers["value"] = np.concatenate([marks[marked, mark], values[cell, part]])
    data = numbers[np.argsort(rows << 16 | numbers["column"], kind="stable")].tobytes()
    ends = (np.bincount(rows, minlength=len(marks)).cumsum() * _NUMBER.itemsize).tolist()
    return [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]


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
