"""Means and centred products of numbers by class, from which any value can be taken out again.

One running variance cannot forget a wild value: subtracting its square leaves a rounding error
larger than the rest. So values are kept apart in bands of magnitude, each a factor of 256 wide,
which are merged on reading and vanish when empty. Within a band, each moment is a pair of floats
(about 32 digits), which keeps a spread of 1 among values of 1e9 whatever comes and goes.
"""

import math
from typing import NamedTuple

import numpy as np

from streamnb.model.arrays import Bytes, Floats, Ints, inline, kernel
from streamnb.model.classes import RESIDUE, Classes, Labels
from streamnb.model.keys import Keys
from streamnb.model.table import FIRST, STAMP, Table

MOST_FIELDS = 64

Wide = tuple[float, float]
"""A number as the sum of two floats, the second being the rounding error of the first."""

_DEPTH = 7
"""Weight; then as Wide numbers the mean of x, the mean of y and Σ (x − mean)(y − mean)."""
_KEY = 16
"""A key is the two fields and their two bands, as in `000 001 135 136 `."""
_ZERO, _SPACE = b"0 "
_LIGHTEST = 1e-250
"""A weight that has faded below this is dropped before it can underflow."""


class Merged(NamedTuple):
    """The moments of each slot and, last, of all classes' values taken together."""

    weights: Floats
    """(slots + 1,)"""
    means: Floats
    """(slots + 1, fields)"""
    remainders: Floats
    """What rounding took from each mean."""
    products: Floats
    """(slots + 1, fields, fields): Σ (x − mean)(y − mean)."""


class Moments(Table):
    """One row for each pair of fields, a field with itself included, and each pair of bands."""

    depth = _DEPTH

    def __init__(self, classes: Classes, fields: int = 1) -> None:
        super().__init__(classes)
        self._fields = fields
        self._merged: tuple[tuple[int, int, int], Merged] | None = None

    def add(self, values: Floats, labels: Labels) -> None:
        """Add or take away (events, fields) values. A row with a missing one is left out."""
        data, spans, pairs, events = _pairs(values)
        rows = self._rows_for(Keys(data, spans, events))
        classes = self.classes
        now = float(classes.clock) if classes.rate else 0.0
        update = (pairs, events, labels.slots, labels.weights)
        _add(self.cells, classes.slots, rows, *update, now, classes.rate)
        self.touch(rows)

    def merged(self) -> Merged:
        """The same object until the moments change."""
        classes = self.classes
        state = (self.revision, classes.clock, classes.slots)
        if self._merged is None or self._merged[0] != state:
            table = (self.cells, self.vocabulary.text, self.vocabulary.size)
            fading = (float(classes.clock), classes.rate)
            self._merged = (
                state,
                Merged(*_merge_bands(*table, self._fields, classes.slots, *fading)),
            )
        return self._merged[1]


@inline
def _sum(a: float, b: float) -> Wide:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@inline
def _halves(a: float) -> Wide:
    """Veltkamp's split into two floats of 26 bits, whose products are exact."""
    scaled = a * (2.0**27 + 1)
    high = scaled - (scaled - a)
    return high, a - high


@kernel
def _plus(a: Wide, b: Wide) -> Wide:
    total, error = _sum(a[0], b[0])
    return _sum(total, error + a[1] + b[1])


@kernel
def _times(a: Wide, b: Wide) -> Wide:
    (a1, a2), (b1, b2), product = _halves(a[0]), _halves(b[0]), a[0] * b[0]
    error = ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2
    return _sum(product, error + a[0] * b[1] + a[1] * b[0])


@kernel
def _merge(into: Floats, at: int, weight: float, x: Wide, y: Wide, product: Wide) -> None:
    """Merge a group into the cell at `at`, as Chan and others do. A negative weight undoes it."""
    before, after = into[at], into[at] + weight
    if after < (RESIDUE * max(min(before, 1e6), 1.0) if weight < 0 else _LIGHTEST):
        for column in range(at, at + _DEPTH):
            into[column] = 0.0
        return
    rough = weight / after
    missed = _plus((weight, 0.0), _times((-rough, 0.0), _sum(before, weight)))
    share = _sum(rough, missed[0] / after)
    dx = _plus(x, (-into[at + 1], -into[at + 2]))
    dy = _plus(y, (-into[at + 3], -into[at + 4]))
    between = _times(_times(dx, dy), _times(share, (before, 0.0)))
    into[at] = after
    into[at + 1], into[at + 2] = _plus((into[at + 1], into[at + 2]), _times(dx, share))
    into[at + 3], into[at + 4] = _plus((into[at + 3], into[at + 4]), _times(dy, share))
    into[at + 5], into[at + 6] = _plus(_plus((into[at + 5], into[at + 6]), product), between)


@inline
def _write(data: Bytes, at: int, number: int) -> None:
    data[at], data[at + 1] = _ZERO + number // 100, _ZERO + number // 10 % 10
    data[at + 2], data[at + 3] = _ZERO + number % 10, _SPACE


@inline
def _band(value: float) -> int:
    return (math.frexp(value)[1] + 1079) // 8 if value else 0


@kernel
def _pairs(values: Floats) -> tuple[Bytes, Ints, Floats, Ints]:
    """Keys, values and events of every pair of fields in every complete row."""
    fields = values.shape[1]
    most = len(values) * fields * (fields + 1) // 2
    data, spans = np.empty(most * _KEY, np.uint8), np.empty((most, 2), np.int64)
    pairs, events = np.empty((most, 2)), np.empty(most, np.int64)
    count = 0
    for event in range(len(values)):
        total = 0.0
        for i in range(fields):
            total += values[event, i]
        for i in range(0 if math.isnan(total) else fields):
            for j in range(i, fields):
                x, y, at = values[event, i], values[event, j], count * _KEY
                for part, number in enumerate((i, j, _band(x), _band(y))):
                    _write(data, at + 4 * part, number)
                spans[count, 0], spans[count, 1] = at, at + _KEY - 1
                pairs[count, 0], pairs[count, 1], events[count] = x, y, event
                count += 1
    return data, spans[:count], pairs, events


@kernel
def _add(
    cells: Floats,
    width: int,
    rows: Ints,
    pairs: Floats,
    events: Ints,
    slots: Ints,
    weights: Floats,
    now: float,
    rate: float,
) -> None:
    for pair in range(len(rows)):
        row, event = cells[rows[pair]], events[pair]
        if row[STAMP] != now:
            fading = 2.0 ** ((row[STAMP] - now) * rate)
            for at in range(FIRST, FIRST + width * _DEPTH, _DEPTH):
                row[at] *= fading
                row[at + 5], row[at + 6] = _times((row[at + 5], row[at + 6]), (fading, 0.0))
            row[STAMP] = now
        x, y = (pairs[pair, 0], 0.0), (pairs[pair, 1], 0.0)
        _merge(row, FIRST + slots[event] * _DEPTH, weights[event], x, y, (0.0, 0.0))


@kernel
def _merge_bands(
    cells: Floats, keys: Bytes, rows: int, fields: int, slots: int, now: float, rate: float
) -> tuple[Floats, Floats, Floats, Floats]:
    merged = np.zeros((fields, fields, (slots + 1) * _DEPTH))
    for index in range(rows):
        row, key = cells[index], index * (_KEY - 1)
        i = (keys[key + 1] - _ZERO) * 10 + keys[key + 2] - _ZERO
        j = (keys[key + 5] - _ZERO) * 10 + keys[key + 6] - _ZERO
        fading = 2.0 ** ((row[STAMP] - now) * rate)
        for slot in range(slots if 0 <= i <= j < fields else 0):
            at = FIRST + slot * _DEPTH
            if row[at] * fading >= _LIGHTEST:
                x, y = (row[at + 1], row[at + 2]), (row[at + 3], row[at + 4])
                product = _times((row[at + 5], row[at + 6]), (fading, 0.0))
                _merge(merged[i, j], slot * _DEPTH, row[at] * fading, x, y, product)
                _merge(merged[i, j], slots * _DEPTH, row[at] * fading, x, y, product)
    weights, means = np.empty(slots + 1), np.empty((slots + 1, fields))
    remainders, products = np.empty((slots + 1, fields)), np.empty((slots + 1, fields, fields))
    for slot in range(slots + 1):
        weights[slot] = merged[0, 0, slot * _DEPTH]
        for i in range(fields):
            means[slot, i] = merged[i, i, slot * _DEPTH + 1]
            remainders[slot, i] = merged[i, i, slot * _DEPTH + 2]
            for j in range(i, fields):
                products[slot, i, j] = products[slot, j, i] = merged[i, j, slot * _DEPTH + 5]
    return weights, means, remainders, products
