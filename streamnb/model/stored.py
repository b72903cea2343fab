"""How the parts of a model pass to and from a store, as rows of bytes."""

from typing import Protocol

import numpy as np

from streamnb.model.arrays import Floats

Rows = dict[bytes, bytes]
"""Whole values by key. An empty value means that there is no such row."""

SUMMARY = b""
"""The key of the row, in JSON, that describes a table as a whole. No token is empty."""

_CELL = np.dtype([("column", "<u2"), ("value", "<f8")])


class Stored(Protocol):
    def clear(self) -> None:
        """Forget everything, without that being a change to store."""

    def load(self, rows: Rows) -> None:
        """Take these rows as they are in the store."""

    def changes(self) -> Rows:
        """The rows that have changed since the last call."""


def pack(matrix: Floats) -> list[bytes]:
    """Each row's cells that are not zero, as a 16-bit column and a 64-bit float, little-endian."""
    rows, columns = np.nonzero(matrix)
    cells = np.empty(len(rows), _CELL)
    cells["column"], cells["value"] = columns, matrix[rows, columns]
    data = cells.tobytes()
    ends = (np.cumsum(np.bincount(rows, minlength=len(matrix))) * _CELL.itemsize).tolist()
    return [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def unpack(values: list[bytes], columns: int) -> Floats:
    """The matrix that `pack` was given, with at least so many columns."""
    cells = np.frombuffer(b"".join(values), _CELL)
    lengths = np.fromiter(map(len, values), np.int64, len(values)) // _CELL.itemsize
    matrix = np.zeros((len(values), max(int(cells["column"].max(initial=0)) + 1, columns)))
    matrix[np.repeat(np.arange(len(values)), lengths), cells["column"]] = cells["value"]
    return matrix
