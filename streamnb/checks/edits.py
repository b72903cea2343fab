"""Texts that are an earlier one with a few words changed, as augmentation and resending make."""

import heapq
from collections import Counter
from itertools import chain, pairwise

from xxhash import xxh3_64_intdigest

_WORDS, _PAIRS = 300, 32
"""Of a text's first so many words, it goes by the pairs that have the lowest hashes."""
_COMMON = 20
"""A pair in so many texts is the language's or a template's, and says nothing of copying."""
_FEWEST_SHARED, _LEAST_SHARE = 8, 0.6
_MOST_PAIRS = 500_000


class Originals:
    """Finds the earlier text that has most of a new one's rare pairs of words."""

    def __init__(self) -> None:
        self._originals: dict[int, int] = {}
        self._users: dict[int, list[int]] = {}

    def of(self, key: int, text: str) -> int:
        """The key of the text that this one was made from, or else its own."""
        if key in self._originals:
            return self._originals[key]
        words = text.lower().encode(errors="replace").split(maxsplit=_WORDS)[:_WORDS]
        hashes = set(map(xxh3_64_intdigest, map(b" ".join, pairwise(words))))
        if len(hashes) < _FEWEST_SHARED:
            return key
        users = {pair: self._users.get(pair, []) for pair in heapq.nsmallest(_PAIRS, hashes)}
        rare = {pair: own for pair, own in users.items() if len(own) < _COMMON}
        [(nearest, shared)] = Counter(chain(*rare.values())).most_common(1) or [(key, 0)]
        is_copy = shared >= max(_FEWEST_SHARED, _LEAST_SHARE * len(rare))
        original = self._originals[nearest] if is_copy else key
        if len(self._users) < _MOST_PAIRS:
            self._originals[key] = original
            self._users |= {pair: [*own, key] for pair, own in rare.items()}
        return original
