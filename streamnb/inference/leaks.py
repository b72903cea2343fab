"""Noticing a field that gives the label away."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from streamnb.inference.columns import Column, as_number
from streamnb.inference.sample import class_of

_FEWEST = 10
_TOLERANCE = 0.05
"""A leak makes at most this share of the mistakes of always guessing the commonest class."""


def gives_away(column: Column, values: Sequence[Any], classes: Sequence[str]) -> bool:
    numeric = column.type in ("gaussian", "histogram")
    keys = map(_number_or_none if numeric else lambda value: class_of(value) or None, values)
    pairs = [(key, c) for key, c in zip(keys, classes, strict=True) if c and key is not None]
    counts = Counter(c for _, c in pairs)
    if len(pairs) < _FEWEST or len(counts) < 2:
        return False
    mistakes = _by_thresholds(pairs) - len(counts) + 1 if numeric else _by_lookup(pairs)
    return mistakes <= _TOLERANCE * (len(pairs) - max(counts.values()))


def _number_or_none(value: object) -> float | None:
    number = as_number(value)
    return None if number is None or math.isnan(number) else number


def _by_lookup(pairs: list[tuple[Any, str]]) -> int:
    """Mistakes in guessing each value's commonest class. A value seen once proves nothing."""
    groups: defaultdict[Any, Counter[str]] = defaultdict(Counter)
    for key, name in pairs:
        groups[key][name] += 1
    return sum(
        group.total() - max(group.values()) if group.total() > 1 else 1 for group in groups.values()
    )


def _by_thresholds(pairs: list[tuple[Any, str]]) -> int:
    """How often the class changes along the sorted values."""
    random.Random(0).shuffle(pairs)  # Or ties would keep the order of a file sorted by label.
    pairs.sort(key=lambda pair: pair[0])
    return sum(before[1] != after[1] for before, after in pairwise(pairs))
