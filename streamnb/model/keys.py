"""A batch's tokens or values as spans of one buffer, with no Python object for each."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from streamnb.model.arrays import Bools, Bytes, Ints, kernel

END = 0xFF
"""Ends each text in a buffer. UTF-8 never holds this byte."""


def join(texts: Sequence[bytes]) -> bytearray:
    return bytearray((END,)).join([*texts, b""])


class Keys(NamedTuple):
    data: Bytes
    spans: Ints
    """(keys, 2): where each key starts and ends in `data`."""
    offsets: Ints
    """(events + 1,): event e has the keys from offsets[e] up to offsets[e + 1]."""

    @classmethod
    def of(cls, values: Sequence[bytes]) -> Self:
        """One event for each UTF-8 value, with that value as its key, or no key if it is empty."""
        data = np.frombuffer(join(values), np.uint8)
        return cls(data, *_split(data, len(values)))

    def events(self) -> Ints:
        """The event of each key."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def where(self, kept: Bools) -> Self:
        before = np.concatenate([[0], np.cumsum(kept)])
        return type(self)(self.data, self.spans[kept], before[self.offsets])

    def apart(self) -> Self:
        """Each key as an event of its own."""
        return type(self)(self.data, self.spans, np.arange(len(self.spans) + 1))

    def to_bytes(self) -> list[bytes]:
        return _gather(self.data, self.spans).tobytes().split(bytes((END,)))[:-1]


@kernel
def _split(data: Bytes, events: int) -> tuple[Ints, Ints]:
    spans = np.empty((events, 2), np.int64)
    offsets = np.zeros(events + 1, np.int64)
    start = keys = 0
    for event in range(events):
        end = start
        while data[end] != END:
            end += 1
        if end > start:
            spans[keys, 0], spans[keys, 1] = start, end
            keys += 1
        offsets[event + 1] = keys
        start = end + 1
    return spans[:keys], offsets


@kernel
def _gather(data: Bytes, spans: Ints) -> Bytes:
    size = 0
    for key in range(len(spans)):
        size += spans[key, 1] - spans[key, 0] + 1
    joined = np.empty(size, np.uint8)
    size = 0
    for key in range(len(spans)):
        for at in range(spans[key, 0], spans[key, 1]):
            joined[size] = data[at]
            size += 1
        joined[size] = END
        size += 1
    return joined
