"""Numbers the keys of a table, a whole batch at a time.

This is a dict from bytes to row, without the cost of making a Python object of each token. Keys
are compared in full, so two tokens never share a row as they can under the hashing trick.
"""

import secrets
from typing import Any

import numpy as np

from streamnb.model.tables.arrays import AHEAD, Bytes, Ints, grown, inline, kernel, prefetch
from streamnb.model.tables.keys import END, Keys

SEED = secrets.randbits(63)  # So that nobody can prepare keys that collide.
_WORD = 8
_MARK, _NUMBER = 0, 1
"""The columns of the index: a key's mark (see `_mark`), and its row + 1, or 0 in a free place."""


Index = tuple[int, Ints, Bytes, Ints, int]
"""A vocabulary as a kernel takes it: the seed, the index, the text, the bounds and the size."""


class Vocabulary:
    """A hash index from keys to row numbers, which count up from 0."""

    def __init__(self) -> None:
        self.size = 0
        self.text: Bytes = np.zeros(256, np.uint8)
        """The keys, end to end, in the order of their rows."""
        self.bounds: Ints = np.zeros(17, np.int64)
        self.index: Ints = np.zeros((32, 2), np.int64)  # Open addressing, at most half full.

    def find(self, keys: Keys, *, adding: bool = False) -> Ints:
        """The row of each key, or −1."""
        rows, done = np.empty(len(keys.spans), np.int64), 0
        while True:
            index = SEED, self.index, self.text, self.bounds, self.size
            done, self.size = look_up(keys.data, keys.spans, rows, done, adding, index)
            if done == len(rows):
                return rows
            self.grow()

    def add(self, keys: Keys) -> Ints:
        """The row of each key. New keys take the next rows, in the order in which they come."""
        return self.find(keys, adding=True)

    def keys(self, rows: Ints) -> Keys:
        spans = np.stack([self.bounds[rows], self.bounds[rows + 1]], axis=1)
        return Keys(self.text, spans, np.arange(len(rows) + 1), np.ones((len(rows), 1), np.bool_))

    def grow(self) -> None:
        """Make more room for what ran out: keys, or else their text."""
        if self.size + 1 < len(self.bounds):
            self.text = grown(self.text, 2 * len(self.text))
            return
        self.bounds = grown(self.bounds, 2 * self.size + 1)
        index, self.index = self.index, np.zeros((4 * self.size, 2), np.int64)
        _spread(index, self.index, SEED)


def distinct(keys: Keys) -> Keys:
    """Each key once in each value."""
    return Keys(keys.data, *_first_uses(keys.data, keys.spans, keys.offsets, SEED), keys.present)


def digests(keys: Keys) -> Ints:
    """A hash of each event's keys, which is the same in every process."""
    return _digests(keys.data, keys.spans, keys.offsets, keys.present.shape[1])


@inline
def mix(value: Any) -> int:
    """The stored keys of pairs of fields are made with this too, so it must never change."""
    mixed: Any = np.int64(value) * 0x2545F4914F6CDD1D
    mixed = (mixed ^ (mixed >> 32)) * 0x5851F42D4C957F2D
    return int(mixed ^ (mixed >> 32))


@inline
def _word(data: Bytes, start: int, end: int) -> int:
    """The first eight bytes of a span as one number, filled up with END."""
    word: Any = 0
    length = min(end - start, _WORD)
    if 0 <= start <= len(data) - _WORD:
        for byte in range(_WORD):  # This compiles to one load.
            word |= np.int64(data[np.uint64(start) + np.uint64(byte)]) << 8 * byte
    else:
        for byte in range(length):
            word |= np.int64(data[start + byte]) << 8 * byte
    filling = np.int64(-1) << 4 * length << 4 * length  # One shift by 64 would be undefined.
    return int(word | filling)


@inline
def _mark(data: Bytes, start: int, end: int, seed: int) -> int:
    """A short key itself, so that finding it reads nothing but the index; else a hash.

    A hash starts with END, as no key does.
    """
    if end - start <= _WORD:
        return _word(data, start, end)
    for at in range(start, end, _WORD):
        seed = mix(seed ^ _word(data, at, end))
    return seed | END


@inline
def _same(data: Bytes, start: int, end: int, text: Bytes, first: int, last: int) -> bool:
    difference = (end - start) ^ (last - first)
    for at in range(0, min(end - start, last - first), _WORD):
        difference |= _word(data, start + at, end) ^ _word(text, first + at, last)
    return not difference


@kernel
def look_up(
    data: Bytes, spans: Ints, rows: Ints, first: int, adding: bool, vocabulary: Index
) -> tuple[int, int]:
    """Fill in rows until there is no room to add. Returns the keys done and the new size."""
    seed, index, text, bounds, size = vocabulary
    mask = len(index) - 1
    for key in range(first - AHEAD, len(spans)):
        later = key + AHEAD
        if later < len(spans):  # Its mark waits where its row will go.
            rows[later] = _mark(data, spans[later, 0], spans[later, 1], seed)
            prefetch(index, mix(rows[later] ^ seed) & mask, _MARK)
        if key < first:
            continue
        start, end, mark = spans[key, 0], spans[key, 1], rows[key]
        place = mix(mark ^ seed) & mask
        while index[place, _NUMBER]:
            row = index[place, _NUMBER] - 1
            if index[place, _MARK] == mark and (
                end - start <= _WORD or _same(data, start, end, text, bounds[row], bounds[row + 1])
            ):
                break
            place = (place + 1) & mask
        if adding and not index[place, _NUMBER]:
            if size + 1 == len(bounds) or bounds[size] + end - start > len(text):
                return key, size
            for at in range(start, end):
                text[bounds[size] + at - start] = data[at]
            bounds[size + 1] = bounds[size] + end - start
            size += 1
            index[place, _MARK], index[place, _NUMBER] = mark, size
        rows[key] = index[place, _NUMBER] - 1
    return len(spans), size


@kernel
def _digests(data: Bytes, spans: Ints, offsets: Ints, features: int) -> Ints:
    hashes = np.zeros((len(offsets) - 1) // features, np.int64)
    for event in range(len(hashes)):
        for key in range(offsets[event * features], offsets[(event + 1) * features]):
            hashes[event] = mix(hashes[event] ^ _mark(data, spans[key, 0], spans[key, 1], 0))
    return hashes


@kernel
def _spread(index: Ints, larger: Ints, seed: int) -> None:
    mask = len(larger) - 1
    for old in range(len(index)):
        if index[old, _NUMBER]:
            place = mix(index[old, _MARK] ^ seed) & mask
            while larger[place, _NUMBER]:
                place = (place + 1) & mask
            larger[place, _MARK], larger[place, _NUMBER] = index[old, _MARK], index[old, _NUMBER]


@kernel
def _first_uses(data: Bytes, spans: Ints, offsets: Ints, seed: int) -> tuple[Ints, Ints]:
    kept, kept_offsets = np.empty(spans.shape, np.int64), np.zeros(len(offsets), np.int64)
    mask = 63
    for value in range(len(offsets) - 1):
        while mask < 4 * (offsets[value + 1] - offsets[value]):
            mask = 2 * mask + 1
    # The index is never cleared: a place is free if its key belongs to an earlier value.
    index, count = np.zeros((mask + 1, 2), np.int64), 0
    for value in range(len(offsets) - 1):
        for key in range(offsets[value], offsets[value + 1]):
            start, end = spans[key, 0], spans[key, 1]
            mark = _mark(data, start, end, seed)
            place = mix(mark ^ seed) & mask
            while index[place, _NUMBER] > kept_offsets[value]:
                old = index[place, _NUMBER] - 1
                if index[place, _MARK] == mark and (
                    end - start <= _WORD
                    or _same(data, start, end, data, kept[old, 0], kept[old, 1])
                ):
                    break
                place = (place + 1) & mask
            if index[place, _NUMBER] <= kept_offsets[value]:
                kept[count, 0], kept[count, 1] = start, end
                count += 1
                index[place, _MARK], index[place, _NUMBER] = mark, count
        kept_offsets[value + 1] = count
    return kept[:count], kept_offsets
