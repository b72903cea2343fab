"""A batch's tokens or values as spans of one buffer, with no Python object for each."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from msgspec import Struct

from streamnb.model.tables.arrays import Bools, Bytes, Ints, inline, kernel

END = 0xFF
"""Ends each text in a buffer. UTF-8 never holds this byte."""
WORD = 8
"""The bytes that a kernel reads or writes at once."""
_END, _BYTE = bytearray((END,)), np.dtype(np.uint8)


def join(texts: Sequence[bytes]) -> Bytes:
    joined = _END.join([*texts, b""])
    return np.ndarray(len(joined), _BYTE, joined)


class Keys(Struct):
    """The keys of each value in a batch. The values go event by event, then feature by feature."""

    data: Bytes
    spans: Ints
    """(keys, 2): where each key starts and ends in `data`."""
    offsets: Ints
    """(values + 1,): value v has the keys from offsets[v] up to offsets[v + 1]."""
    present: Bools
    """(events, features): the values that are not missing. A text may be there and have no key."""

    @classmethod
    def of(cls, values: Sequence[bytes], features: int = 1) -> Self:
        """Each value as its own key, or as missing if it is empty."""
        data, present = join(values), np.empty((len(values) // features, features), np.bool_)
        spans, offsets = np.empty((len(values), 2), np.int64), np.empty(len(values) + 1, np.int64)
        keys = _split(data, spans, offsets, present)
        return cls(data, spans if keys == len(values) else spans[:keys], offsets, present)

    def repeated(self, events: int) -> Self:
        """All of these keys as one value, for each of so many events."""
        offsets, present = np.arange(events + 1) * len(self.spans), np.ones((events, 1), np.bool_)
        return type(self)(self.data, np.tile(self.spans, (events, 1)), offsets, present)

    def __getitem__(self, events: Ints) -> Self:
        taken = _take(self.spans, self.offsets, events, self.present.shape[1])
        return type(self)(self.data, *taken, self.present[events])

    def followed_by(self, other: Self) -> Self:
        return type(self)(
            np.concatenate([self.data, other.data]),
            np.concatenate([self.spans, other.spans + len(self.data)]),
            np.concatenate([self.offsets, other.offsets[1:] + len(self.spans)]),
            np.concatenate([self.present, other.present]),
        )

    def events(self) -> Ints:
        """The event of each key."""
        per_event = np.diff(self.offsets[:: self.present.shape[1]])
        return np.repeat(np.arange(len(self.present)), per_event)

    def values(self) -> Ints:
        """The value of each key."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def replaced(self, keys: Sequence[bytes]) -> Self:
        """The same values, with another key in the place of each."""
        other = self.of(keys)
        return type(self)(other.data, other.spans, self.offsets, self.present)

    def only(self, places: Ints) -> Self:
        """These keys, each as an event of its own."""
        return type(self)(self.data, self.spans[places], self.offsets, self.present).apart()

    def apart(self) -> Self:
        """Each key as an event of its own."""
        keys = len(self.spans)
        return type(self)(self.data, self.spans, np.arange(keys + 1), np.ones((keys, 1), np.bool_))

    def to_bytes(self) -> list[bytes]:
        return _gather(self.data, self.spans).tobytes().split(_END)[:-1]


@inline
def word_of(data: Bytes, start: int, end: int) -> int:
    """The first eight bytes of a span as one number, filled up with END."""
    word: Any = 0
    length = max(min(end - start, WORD), 0)
    if 0 <= start <= len(data) - WORD:
        for byte in range(WORD):  # This compiles to one load.
            word |= np.int64(data[np.uint64(start) + np.uint64(byte)]) << 8 * byte
    else:
        for byte in range(length):
            word |= np.int64(data[start + byte]) << 8 * byte
    filling = np.int64(-1) << 4 * length << 4 * length  # One shift by 64 would be undefined.
    return int(word | filling)


@inline
def write_word(word: int, into: Bytes, at: int) -> None:
    for byte in range(WORD):  # This compiles to one store.
        into[np.uint64(at) + np.uint64(byte)] = word >> 8 * byte & 0xFF


@inline
def copy(data: Bytes, start: int, end: int, into: Bytes, at: int) -> int:
    """Copy a span, and return where the copy ends. A WORD beyond that may be overwritten."""
    write_word(word_of(data, start, end), into, at)
    done = WORD
    while done < end - start:
        write_word(word_of(data, start + done, end), into, at + done)
        done += WORD
    return at + end - start


@kernel
def _split(data: Bytes, spans: Ints, offsets: Ints, present: Bools) -> int:
    """Fill in the other three from the joined values. Returns the number of keys."""
    events, features = present.shape
    start = keys = offsets[0] = 0
    for event in range(events):
        for feature in range(features):
            end = start
            while data[end] != END:
                end += 1
            spans[keys, 0], spans[keys, 1], present[event, feature] = start, end, end > start
            keys += end > start
            offsets[event * features + feature + 1] = keys
            start = end + 1
    return keys


@kernel
def _take(spans: Ints, offsets: Ints, events: Ints, features: int) -> tuple[Ints, Ints]:
    new_offsets = np.zeros(len(events) * features + 1, np.int64)
    for place, event in enumerate(events):
        for feature in range(features):
            old, new = event * features + feature, place * features + feature
            new_offsets[new + 1] = new_offsets[new] + offsets[old + 1] - offsets[old]
    new_spans = np.empty((new_offsets[-1], 2), np.int64)
    keys = 0
    for event in events:
        own = spans[offsets[event * features] : offsets[(event + 1) * features]]
        into, keys = new_spans[keys:], keys + len(own)
        for key in range(len(own)):
            into[key, 0], into[key, 1] = own[key, 0], own[key, 1]
    return new_spans, new_offsets


@kernel
def _gather(data: Bytes, spans: Ints) -> Bytes:
    size = 0
    for key in range(len(spans)):
        size += spans[key, 1] - spans[key, 0] + 1
    joined, at = np.empty(size + WORD, np.uint8), 0
    for key in range(len(spans)):
        at = copy(data, spans[key, 0], spans[key, 1], joined, at) + 1
        joined[at - 1] = END
    return joined[:size]
