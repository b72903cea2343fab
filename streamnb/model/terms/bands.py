"""Terms that count cells: the band that a number is in, or the values of two fields together.

A band is a range of magnitudes. It needs no edges, so its counts merge and subtract exactly.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from streamnb.model.tables.arrays import Bytes, Floats, Ints, inline, kernel
from streamnb.model.tables.keys import WORD, Keys, write_word
from streamnb.model.tables.vocabulary import mix
from streamnb.model.terms.extractor import Extractor, Sources
from streamnb.model.terms.lift import CountedKeys, Rule
from streamnb.model.terms.term import Context, DerivedSpec

MOST_PAIRS = 200

_DIGIT, _BASE = ord("0"), 64
_KEY = WORD - 1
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

    def __init__(self, specs: dict[str, DerivedSpec], context: Context) -> None:
        super().__init__(specs, context)
        pairs, grains, features = list[tuple[int, int, int, int]](), list[Grain](), list[Any]()
        for feature, spec in enumerate(self.specs.values()):
            own, place = enumerate(pairs_of(len(spec.sources))), len(features)
            pairs += [(feature, number, place + i, place + j) for number, (i, j) in own]
            features += map(context.feature_of, spec.sources)
            grains += [self.kinds[spec.kind]] * len(spec.sources)
        self._pairs, self._sources = np.array(pairs), Sources(features)
        self._grains = np.array(grains, np.float64)[self._sources.numbers]

    def rule(self, spec: DerivedSpec) -> Rule:
        return Rule(self.kinds[spec.kind].smoothing, several=len(spec.sources) > 1)

    def named(self, spec: DerivedSpec, keys: Keys) -> Keys | None:
        if len(fields := spec.reads("")) == 1:
            return None
        names = [f"{fields[i]} × {fields[j]}".encode() for i, j in pairs_of(len(fields))]
        high, low = (keys.data[keys.spans[:, 0] + at].astype(np.int64) - _DIGIT for at in (0, 1))
        return Keys.of(names).only(high * _BASE + low)

    def read(self, batch: Extractor, fields: list[str]) -> Keys:
        codes, sources = np.empty((len(batch.events), len(fields)), np.int64), self._sources
        numbers, codes[:, sources.categories] = batch.mixed(fields, sources)
        codes[:, sources.numbers] = _bands(numbers, self._grains)
        data, spans, offsets = _write_keys(codes, self._pairs, len(self.specs))
        return Keys(data, spans, offsets, np.diff(offsets).reshape(-1, len(self.specs)) > 0)


@inline
def in_base_64(number: int, digits: int) -> int:
    """A word whose bytes are the number's digits, the highest first."""
    word = 0
    for digit in range(digits):
        word |= _DIGIT + (number >> 6 * (digits - 1 - digit) & 63) << 8 * digit
    return word


@kernel
def _bands(numbers: Floats, grains: Floats) -> Ints:
    """Each number's band and sign; 1 for zero, and 0 if it is missing."""
    codes = np.zeros(numbers.shape, np.int64)
    for event in range(len(numbers)):
        for place in range(len(grains)):
            value, bands, shift = numbers[event, place], grains[place, 0], grains[place, 2]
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
    data, spans = np.empty((most + 1) * WORD, np.uint8), np.empty((most, 2), np.int64)
    offsets = np.zeros(len(codes) * features + 1, np.int64)
    for event in range(len(codes)):
        for pair in range(len(pairs)):
            feature, number, i, j = pairs[pair, 0], pairs[pair, 1], pairs[pair, 2], pairs[pair, 3]
            if codes[event, i] and codes[event, j]:
                cell = codes[event, i] if i == j else mix(mix(codes[event, i]) + codes[event, j])
                digits, at = in_base_64(number << 30 | cell & (1 << 30) - 1, _KEY), count * WORD
                write_word(feature | digits << 8, data, at)
                spans[np.uint64(count), 0], spans[np.uint64(count), 1] = at + 1 - prefix, at + WORD
                count += 1
            offsets[event * features + feature + 1] = count
    return data, spans[:count], offsets
