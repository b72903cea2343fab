"""Terms that count cells: the band that a number is in, or the values of two fields together.

A band is a range of magnitudes. It needs no edges, so its counts merge and subtract exactly.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from streamnb.fields.parsing import CachedParser, parse_cells
from streamnb.fields.paths import cells_of
from streamnb.model.tables.arrays import Bytes, Floats, Ints, kernel
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.vocabulary import mix
from streamnb.model.terms.extractor import Extractor
from streamnb.model.terms.lift import CountedKeys, Rule
from streamnb.model.terms.term import Context, DerivedSpec

MOST_PAIRS = 200

DIGIT, _BASE = ord("0"), 64
_KEY = 7
"""Digits in base 64: two for the pair's number, and five for a band or a hash of two values."""


class Grain(NamedTuple):
    """How a kind of term cuts numbers."""

    bands: int
    """In each doubling."""
    smoothing: float = 5.0
    shift: float = 0.0
    """Added to the magnitude. With 1, the bands near zero are equally wide, and not ever finer."""


@cache
def pairs_of(fields: int) -> list[tuple[int, int]]:
    """Every pair, or in a wide table the nearest neighbours. One field is paired with itself."""
    steps = range(1, fields // 2 + 1)
    ring = (sorted((i, (i + step) % fields)) for step in steps for i in range(fields))
    return list(dict.fromkeys((i, j) for i, j in ring))[:MOST_PAIRS] or [(0, 0)]


class Bands(CountedKeys):
    """A key for each pair of a term's fields, or for its only one."""

    kinds = {
        "coarse bands": Grain(2),
        "fine bands": Grain(16),
        "pairs of fields": Grain(2),
        "coarse grid": Grain(2, 2.0, 1.0),
        "medium grid": Grain(4, 2.0, 1.0),
        "fine grid": Grain(8, 2.0, 1.0),
    }

    def __init__(
        self, specs: dict[str, DerivedSpec], context: Context, feature_of: Callable[[Any], Any]
    ) -> None:
        """`feature_of` gives the options of the feature that has a fingerprint."""
        super().__init__(specs, context)
        pairs, grains = list[tuple[int, int, int, int]](), list[tuple[float, float]]()
        self._numbers, self._categories, self._parsers = list[int](), list[int](), list[Any]()
        place = 0
        for feature, spec in enumerate(self.specs.values()):
            own = enumerate(pairs_of(len(spec.sources)))
            pairs += [(feature, number, place + i, place + j) for number, (i, j) in own]
            for source in map(feature_of, spec.sources):
                if source.numeric:
                    self._numbers.append(place)
                    grains.append((self.kinds[spec.kind].bands, self.kinds[spec.kind].shift))
                else:
                    self._categories.append(place)
                    self._parsers.append(CachedParser(partial(category_code, source)))
                place += 1
        self._pairs, self._grains = np.array(pairs), np.array(grains, np.float64).reshape(-1, 2)

    def rule(self, spec: DerivedSpec) -> Rule:
        return Rule(self.kinds[spec.kind].smoothing, several=len(spec.sources) > 1)

    def named(self, spec: DerivedSpec, keys: Keys) -> Keys | None:
        if len(fields := spec.reads("")) == 1:
            return None
        names = [f"{fields[i]} × {fields[j]}".encode() for i, j in pairs_of(len(fields))]
        high, low = (keys.data[keys.spans[:, 0] + at].astype(np.int64) - DIGIT for at in (0, 1))
        return Keys.of(names).only(high * _BASE + low)

    def read(self, batch: Extractor, fields: list[str]) -> Keys:
        codes = np.zeros((len(events := batch.events), len(fields)), np.int64)
        if own := [fields[place] for place in self._numbers]:
            codes[:, self._numbers] = _bands(batch.numbers(own), self._grains)
        if own := [fields[place] for place in self._categories]:
            parsed = parse_cells(cells_of(events, own), self._parsers, own, {})
            codes[:, self._categories] = np.array(parsed, np.int64).reshape(-1, len(own))
        data, spans, offsets = _write_keys(codes, self._pairs, len(self.specs))
        return Keys(data, spans, offsets, np.diff(offsets).reshape(-1, len(self.specs)) > 0)


def category_code(spec: Any, value: object) -> int:
    """A category as a number; 0 if it is missing."""
    return xxh3_64_intdigest(key) >> 2 | 1 if (key := spec.key(value)) else 0


@kernel
def _bands(numbers: Floats, grains: Floats) -> Ints:
    """Each number's band and sign; 1 for zero, and 0 if it is missing."""
    codes = np.zeros(numbers.shape, np.int64)
    for event in range(len(numbers)):
        for place in range(len(grains)):
            value, bands, shift = numbers[event, place], grains[place, 0], grains[place, 1]
            if not math.isnan(value):
                # A logarithm may round differently on another machine, and this cannot.
                fraction, exponent = math.frexp(abs(value) + shift)
                band = (exponent + 1100) * int(bands) + int((2 * fraction - 1) * bands)
                codes[event, place] = 2 * band + (value < 0) if fraction else 1
    return codes


@kernel
def _write_keys(codes: Ints, pairs: Ints, features: int) -> tuple[Bytes, Ints, Ints]:
    """Write out the keys, as `Keys` has them. `pairs` has a feature, a number and two fields."""
    most, prefix, count = len(codes) * len(pairs), int(features > 1), 0
    data, spans = np.empty(most * (_KEY + 1), np.uint8), np.empty((most, 2), np.int64)
    offsets = np.zeros(len(codes) * features + 1, np.int64)
    for event in range(len(codes)):
        for pair in range(len(pairs)):
            feature, number, i, j = pairs[pair, 0], pairs[pair, 1], pairs[pair, 2], pairs[pair, 3]
            if codes[event, i] and codes[event, j]:
                cell = codes[event, i] if i == j else mix(mix(codes[event, i]) + codes[event, j])
                digits, at = number << 30 | cell & (1 << 30) - 1, np.uint64(count * (_KEY + 1))
                data[at] = feature
                for digit in range(1, _KEY + 1):
                    data[at + np.uint64(digit)] = DIGIT + (digits >> 6 * (_KEY - digit) & 63)
                spans[count, 0], spans[count, 1] = at + 1 - prefix, at + 1 + _KEY
                count += 1
            offsets[event * features + feature + 1] = count
    return data, spans[:count], offsets
