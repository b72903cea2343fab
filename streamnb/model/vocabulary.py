"""Numbers the keys of a table, a whole batch at a time.

This is a dict from bytes to row, without the cost of making a Python object of each token. Keys
are compared in full, so two tokens never share a row as they can under the hashing trick.
"""

import secrets

import numpy as np

from streamnb.model.arrays import Bytes, Ints, grown, inline, kernel
from streamnb.model.keys import Keys

UNKNOWN = -1

_SEED = secrets.randbits(63)  # So that nobody can prepare keys that collide.
_ROW = (1 << 32) - 1


class Vocabulary:
    def __init__(self) -> None:
        self.size = 0
        self.text: Bytes = np.zeros(256, np.uint8)
        """The keys, end to end, in the order of their rows."""
        self._bounds: Ints = np.zeros(17, np.int64)
        # Open addressing, at most half full. An entry is the top of a hash over its row + 1.
        self._index: Ints = np.zeros(32, np.int64)

    def find(self, keys: Keys) -> Ints:
        """The row of each key, or UNKNOWN."""
        return _find(keys.data, keys.spans, _SEED, self._index, self.text, self._bounds)

    def add(self, keys: Keys) -> Ints:
        """The row of each key. New keys take the next rows, in the order in which they come."""
        rows, done = np.empty(len(keys.spans), np.int64), 0
        while True:
            table = (self._index, self.text, self._bounds)
            done, self.size = _add(keys.data, keys.spans, _SEED, *table, rows, done, self.size)
            if done == len(rows):
                return rows
            self._grow(int(keys.spans[done, 1] - keys.spans[done, 0]))

    def keys(self, rows: Ints) -> Keys:
        spans = np.stack([self._bounds[rows], self._bounds[rows + 1]], axis=1)
        return Keys(self.text, spans, np.arange(len(rows) + 1))

    def _grow(self, key_bytes: int) -> None:
        if (needed := int(self._bounds[self.size]) + key_bytes) > len(self.text):
            self.text = grown(self.text, 2 * needed)
        if self.size + 1 == len(self._bounds):
            self._bounds = grown(self._bounds, 2 * self.size + 1)
            self._index = _spread(self._index)


@inline
def _hash(data: Bytes, start: int, end: int, seed: int) -> int:
    """FNV-1a, mixed, with the low half cleared for the row."""
    value = seed
    for at in range(start, end):
        value = (value ^ data[at]) * 0x100000001B3
    return ((value ^ (value >> 29)) * 0x2545F4914F6CDD1D) & ~_ROW


@inline
def _place(
    data: Bytes, start: int, end: int, hashed: int, index: Ints, text: Bytes, bounds: Ints
) -> int:
    """Where in the index a key is, or else where it would go."""
    mask = len(index) - 1
    place = (hashed >> 32) & mask
    while index[place]:
        if index[place] & ~_ROW == hashed:
            row = (index[place] & _ROW) - 1
            shift, at = bounds[row] - start, start
            if bounds[row + 1] - shift == end:
                while at < end and data[at] == text[at + shift]:
                    at += 1
                if at == end:
                    break
        place = (place + 1) & mask
    return place


@kernel
def _find(data: Bytes, spans: Ints, seed: int, index: Ints, text: Bytes, bounds: Ints) -> Ints:
    rows = np.empty(len(spans), np.int64)
    for key in range(len(spans)):
        start, end = spans[key, 0], spans[key, 1]
        place = _place(data, start, end, _hash(data, start, end, seed), index, text, bounds)
        rows[key] = (index[place] & _ROW) - 1
    return rows


@kernel
def _add(
    data: Bytes,
    spans: Ints,
    seed: int,
    index: Ints,
    text: Bytes,
    bounds: Ints,
    rows: Ints,
    first: int,
    size: int,
) -> tuple[int, int]:
    """Fill in rows until there is no room. Returns the keys done and the new size."""
    for key in range(first, len(spans)):
        start, end = spans[key, 0], spans[key, 1]
        hashed = _hash(data, start, end, seed)
        place = _place(data, start, end, hashed, index, text, bounds)
        if not index[place]:
            if size + 1 == len(bounds) or bounds[size] + end - start > len(text):
                return key, size
            for at in range(start, end):
                text[bounds[size] + at - start] = data[at]
            bounds[size + 1] = bounds[size] + end - start
            size += 1
            index[place] = hashed | size
        rows[key] = (index[place] & _ROW) - 1
    return len(spans), size


@kernel
def _spread(index: Ints) -> Ints:
    """The same entries in an index of twice the size."""
    larger = np.zeros(2 * len(index), np.int64)
    mask = len(larger) - 1
    for entry in index:
        if entry:
            place = (entry >> 32) & mask
            while larger[place]:
                place = (place + 1) & mask
            larger[place] = entry
    return larger
