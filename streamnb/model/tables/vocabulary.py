"""Numbers the keys of a table, a whole batch at a time.

This is a dict from bytes to row, without the cost of making a Python object of each token. Keys
are compared in full, so two tokens never share a row as they can under the hashing trick.
"""

import secrets
from typing import Any

import numpy as np

from streamnb.model.tables.arrays import Bytes, Ints, grown, inline, kernel, prefetch
from streamnb.model.tables.keys import END, WORD, Keys, copy, word_of

SEED = secrets.randbits(63)  # So that nobody can prepare keys that collide.
_BLOCK = 128
"""So many keys go through each step of a lookup together, and their waits for memory overlap."""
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
        self._latest: tuple[Keys | None, Ints] = None, self.bounds[:0]

    def find(self, keys: Keys, *, adding: bool = False) -> Ints:
        """The row of each key, or −1. New keys take the next rows, in the order that they come."""
        rows, done = self.known_rows(keys), 0
        while True:
            done, self.size = look_up(keys.data, keys.spans, rows, done, adding, self.stored)
            if done == len(rows):
                return rows
            self.grow()

    def add(self, keys: Keys) -> Ints:
        return self.find(keys, adding=True)

    def known_rows(self, keys: Keys) -> Ints:
        """An array for the keys' rows to be filled in. Those that were just looked up are there.

        Events are mostly scored and then learned, and a key's row never changes.
        """
        latest, rows = self._latest
        if latest is keys:
            rows = rows.copy()
        else:
            (rows := np.empty(len(keys.spans), np.int64)).fill(-1)
        self._latest = keys, rows
        return rows

    @property
    def stored(self) -> Index:
        return SEED, self.index, self.text, self.bounds, self.size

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


def distinct(keys: Keys, *, in_place: bool = False) -> Keys:
    """Each key once in each value."""
    spans = keys.spans if in_place else keys.spans.copy()
    offsets = _keep_first_uses(keys.data, spans, keys.offsets, SEED)
    return Keys(keys.data, spans[: offsets[-1]], offsets, keys.present)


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
def _mark(data: Bytes, start: int, end: int, seed: int) -> int:
    """A short key itself, so that finding it reads nothing but the index; else a hash.

    A hash starts with END, as no key does.
    """
    first, at = word_of(data, start, end), start + 2 * WORD
    if end - start <= WORD:
        return first
    seed = mix(mix(seed ^ first) ^ word_of(data, start + WORD, end))
    while at < end:
        seed, at = mix(seed ^ word_of(data, at, end)), at + WORD
    return seed | END


@inline
def _same(data: Bytes, start: int, end: int, text: Bytes, first: int, last: int) -> bool:
    difference, at = (end - start) ^ (last - first), 0
    while at < 2 * WORD or at < min(end - start, last - first):
        difference |= word_of(data, start + at, end) ^ word_of(text, first + at, last)
        at += WORD
    return not difference


@inline
def _probe(index: Ints, place: int, mark: int) -> int:
    """The first place from this one on that is free or has this mark."""
    while (index[np.uint64(place), _NUMBER] != 0) & (index[np.uint64(place), _MARK] != mark):
        place = (place + 1) & (len(index) - 1)
    return place


@kernel
def look_up(
    data: Bytes, spans: Ints, rows: Ints, first: int, adding: bool, vocabulary: Index
) -> tuple[int, int]:
    """Fill in the rows that are −1, until there is no room to add.

    Returns the keys done and the new size.
    """
    seed, index, text, bounds, size = vocabulary
    mask, work = len(index) - 1, np.empty((3, _BLOCK), np.int64)
    keys, marks, places = work[0], work[1], work[2]
    for block in range(first, len(spans), _BLOCK):
        wanted = unsure = 0
        for key in range(block, min(block + _BLOCK, len(spans))):
            keys[np.uint64(wanted)] = key
            wanted += rows[np.uint64(key)] < 0
        for at in range(wanted):
            own = np.uint64(keys[at])
            marks[at] = _mark(data, spans[own, 0], spans[own, 1], seed)
            places[at] = mix(marks[at] ^ seed) & mask
            prefetch(index, places[at], _MARK)
        # That settles a short key, unless it must be added. The others move up in `work`.
        for at in range(wanted):
            key, mark, place = keys[at], marks[at], _probe(index, places[at], marks[at])
            row, own = index[np.uint64(place), _NUMBER] - 1, np.uint64(unsure)
            is_unsure = adding if row < 0 else mark & END == END
            rows[np.uint64(key)] = -1 if is_unsure else row
            keys[own], marks[own], places[own] = key, mark, place
            prefetch(bounds, row * is_unsure, 0)
            unsure += is_unsure
        for at in range(unsure):
            prefetch(text, bounds[max(index[np.uint64(places[at]), _NUMBER] - 1, 0)], 0)
        for at in range(unsure):
            key, mark, place = keys[at], marks[at], _probe(index, places[at], marks[at])
            start, end, row = spans[key, 0], spans[key, 1], index[place, _NUMBER] - 1
            while row >= 0 and not _same(data, start, end, text, bounds[row], bounds[row + 1]):
                place = _probe(index, (place + 1) & mask, mark)
                row = index[place, _NUMBER] - 1
            if adding and row < 0:
                if size + 1 == len(bounds) or bounds[size] + end - start + WORD > len(text):
                    return key, size
                bounds[size + 1], row = copy(data, start, end, text, bounds[size]), size
                index[place, _MARK], index[place, _NUMBER], size = mark, size + 1, size + 1
            rows[key] = row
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
def _keep_first_uses(data: Bytes, spans: Ints, offsets: Ints, seed: int) -> Ints:
    """Move those up in `spans`, and return their offsets."""
    kept_offsets, mask = np.zeros(len(offsets), np.int64), 63
    for value in range(len(offsets) - 1):
        while mask < 8 * (offsets[value + 1] - offsets[value]):
            mask = 2 * mask + 1
    # The index is never cleared: a place is free if its key belongs to an earlier value.
    index, marks, count = np.zeros(mask + 1, np.int32), np.empty(mask // 8 + 2, np.int64), 0
    for value in range(len(offsets) - 1):
        before = count
        for key in range(offsets[value], offsets[value + 1]):
            start, end = spans[np.uint64(key), 0], spans[np.uint64(key), 1]
            mark = _mark(data, start, end, seed)
            place = mix(mark ^ seed) & mask
            while True:
                old = index[np.uint64(place)] - 1
                is_old, is_alike = old >= before, marks[np.uint64(max(old - before, 0))] == mark
                # A new key and a repeated short one leave alike, as no processor can foresee which.
                if not is_old & ((end - start > WORD) | (not is_alike)):
                    break
                if is_alike and _same(data, start, end, data, spans[old, 0], spans[old, 1]):
                    break
                place = (place + 1) & mask
            spans[np.uint64(count), 0], spans[np.uint64(count), 1] = start, end
            marks[np.uint64(count - before)] = mark
            index[np.uint64(place)] = (old if is_old else count) + 1
            count += not is_old
        kept_offsets[value + 1] = count
    return kept_offsets
