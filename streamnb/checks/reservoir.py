"""A bounded sample of a file's records, drawn in one pass."""

import heapq
import random
from collections import Counter
from typing import Generic, TypeVar

_Item = TypeVar("_Item")
_OF_EACH_CLASS = 30


class Reservoir(Generic[_Item]):
    """Keeps the records with the highest random priorities, so a sorted file is sampled fairly.

    Up to a fifth of it is set aside for the first of each class, so that a rare one is there too.
    """

    def __init__(self, records: int, size: int) -> None:
        self._records, self._size = records, size
        self._kept: list[tuple[float, int, int, _Item]] = []
        self._chance, self._floor, self._held = random.Random(0), 0.0, 0
        self._firsts, self._set_aside = Counter[str](), 0.0

    def offer(self, place: int, label: str, size: int, item: _Item) -> None:
        priority = self._chance.random()
        if self._set_aside < 0.2 and self._firsts[label] < _OF_EACH_CLASS:
            self._firsts[label] += 1
            self._set_aside += max(1 / self._records, size / self._size)
            priority += 1
        if priority > self._floor:
            heapq.heappush(self._kept, (priority, place, size, item))
            self._held += size
            while len(self._kept) > self._records or self._held > self._size:
                self._floor, _, dropped, _ = heapq.heappop(self._kept)
                self._held -= dropped

    def in_order(self) -> list[tuple[int, _Item]]:
        """With their places in the file."""
        return sorted((place, item) for _, place, _, item in self._kept)
