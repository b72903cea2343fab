"""Means and centred products of numbers by class, from which any value can be taken out again.

One running variance cannot forget a wild value: subtracting its square leaves a rounding error
larger than the rest. So values are kept apart in bands of magnitude, which are merged on reading
and vanish when empty. Within a band, each moment is a pair of floats (about 32 digits), which keeps
a spread of 1 among values of 1e9 whatever comes and goes.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from streamnb.model.tables.arrays import Bytes, Floats, Ints, inline, kernel
from streamnb.model.tables.classes import RESIDUE, WEIGHT, Classes, Labels
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.sparse import LENGTH, SLOT, STAMP, START, VALUE, Contents
from streamnb.model.tables.table import BANDS, Placed, Room, Table, place

MOST_FIELDS = 64

Wide = tuple[float, float]
"""A number as the sum of two floats, the second being the rounding error of the first."""

_DEPTH = 7
"""Weight; then as Wide numbers the mean of x, the mean of y and Σ (x − mean)(y − mean)."""
_KEY = 15
"""The bytes of a key: the two fields and their two bands, as in `000 001 135 136`."""
_ZERO, _SPACE, _LETTER = b"0 A"
_NO_SCOPES, _UNREAD = np.empty((0, 0), np.uint8), np.empty((0, 0), np.bool_)
_LIGHTEST = 1e-250
"""A weight that has decayed below this is dropped before it can underflow."""


class Merged(NamedTuple):
    """For each feature, the moments of each slot and, last, of all classes' values together."""

    weights: Floats
    """(features, slots + 1)"""
    means: Floats
    """(features, slots + 1, fields)"""
    remainders: Floats
    """What rounding took from each mean."""
    products: Floats
    """(features, slots + 1, fields, fields): Σ (x − mean)(y − mean)."""


class Moments(Table):
    """One row for each pair of fields, a field with itself included, and each pair of bands."""

    depth = _DEPTH

    def __init__(
        self, classes: Classes, role: str, features: Iterable[str], fields: int, bands: int
    ) -> None:
        """Each feature has so many `fields`. With 0 `bands`, a band is a factor of 256 wide."""
        self.fields, self.bands = fields, bands
        super().__init__(classes, role, features)

    def add(
        self, values: Floats, labels: Labels, like: "Moments", scopes: Bytes = _NO_SCOPES
    ) -> None:
        """Add or take away (events, features × fields) values, in the bands of the table `like`.

        A feature leaves out the events that lack any of its fields. With `scopes`, each event's
        keys have that row of it after their feature's number.
        """
        data, spans, offsets, pairs = _pairs(values, scopes, self.fields, like.summaries)
        keys, classes = Keys(data, spans, offsets, _UNREAD), self.classes
        self._update(_add, keys, labels, pairs, classes.now, classes.rate)

    def add_groups(self, keys: Keys, contents: Contents, sign: int) -> None:
        """Merge in, or take out, what the rows of these keys hold in another table."""
        rows, rate = self.vocabulary.add(keys), self.classes.rate
        self.matrix.reserve(len(self.vocabulary.bounds))
        merged: dict[tuple[int, int], Floats] = defaultdict(lambda: np.zeros(_DEPTH))
        for way, (marks, owners, slots, values) in ((1, self.matrix.get(rows)), (sign, contents)):
            decays = way * np.exp2((marks[owners, STAMP] - self.classes.now) * rate)
            for owner, slot, decay, cell in zip(owners, slots, decays, values, strict=True):
                product = _times((cell[5], cell[6]), (decay, 0.0))
                means = (cell[1], cell[2]), (cell[3], cell[4])
                _merge(merged[owner, slot], 0, cell[0] * decay, *means, product)
        places = np.array(sorted(merged), np.int64).reshape(-1, 2)
        values = np.array([merged[row, slot] for row, slot in places]).reshape(-1, _DEPTH)
        marks = np.tile([self.classes.now if rate else 0, 0], (len(rows), 1))
        self.matrix.put(rows, Contents(marks, places[:, 0], places[:, 1], values))
        self._touched += [rows] * self.tracked
        self.revision += 1

    def move(self, keys: Keys, contents: Contents, sources: list[int], target: int | None) -> None:
        """Move what these contents have under some slots to another, or with None take it out."""
        marks, owners, slots, values = contents
        going = np.isin(slots, sources)
        used, owners = np.unique(owners[going], return_inverse=True)
        part = Contents(marks[used], owners, slots[going], values[going])
        self.add_groups(keys := keys.only(used), part, -1)
        if target is not None:
            self.add_groups(keys, part._replace(slots=np.full(len(owners), target)), 1)

    def keys(self) -> Bytes:
        """(rows, bytes). The keys of the shared table are all of one length."""
        size, length = self.vocabulary.size, _KEY + len(self.prefixes[0])
        return self.vocabulary.text[: size * length].reshape(size, length)

    def merged(self, rows: Ints, keys: Bytes, slots: int) -> Merged:
        """The moments of several groups, one after the other.

        `rows` is (groups, keys): each group's row for that key of the shared table, or −1.
        """
        return Merged(*_merge_bands(self.stored, rows, keys, len(self.names), self.fields, slots))

    @property
    def stored(self) -> tuple[Ints, Floats, int, float]:
        """For a kernel: the rows, their cells, and the time and the rate to decay them by."""
        return self.matrix.rows, self.matrix.cells, self.classes.now, self.classes.rate


@inline
def place_of(key: Bytes) -> tuple[int, int, int]:
    """The feature and the two fields that a key of the shared table stands for."""
    at = len(key) - _KEY
    i = (int(key[at + 1]) - _ZERO) * 10 + int(key[at + 2]) - _ZERO
    j = (int(key[at + 5]) - _ZERO) * 10 + int(key[at + 6]) - _ZERO
    return int(key[0]) * at, i, j


@inline
def band_of(key: Bytes, side: int) -> int:
    """The band of a key's first or second field, as a number that tells it from the others."""
    at = len(key) - 7 + 4 * side
    return int(key[at]) << 16 | int(key[at + 1]) << 8 | int(key[at + 2])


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
def _write_band(data: Bytes, at: int, value: float, bands: int) -> None:
    fraction, exponent = math.frexp(abs(value))
    _write(data, at, (exponent + 1079) // 8 if value else 0)
    if bands and value:
        band = 2 * ((exponent + 1100) * bands + int((2 * fraction - 1) * bands)) + int(value < 0)
        for letter in range(3):
            data[at + letter] = _LETTER + (band >> 5 * (2 - letter) & 31)


@kernel
def _pairs(
    values: Floats, scopes: Bytes, fields: int, summaries: Floats
) -> tuple[Bytes, Ints, Ints, Floats]:
    """The keys of every pair of a feature's fields, as `Keys` has them, and each pair's values."""
    features = values.shape[1] // fields
    most, prefix = values.size * (fields + 1) // 2, int(features > 1)
    width = scopes.shape[1]
    data, spans = np.empty(most * (_KEY + 2 + width), np.uint8), np.empty((most, 2), np.int64)
    offsets, pairs = np.zeros(len(values) + 1, np.int64), np.empty((most, 2))
    count, written = 0, np.empty((fields, 8), np.uint8)
    for event in range(len(values)):
        for feature in range(features):
            own, total = values[event, feature * fields :], 0.0
            for i in range(fields):
                total += own[i]
            for i in range(0 if math.isnan(total) else fields):
                _write(written[i], 0, i)
                _write_band(written[i], 4, own[i], int(summaries[feature, BANDS]))
            for i in range(0 if math.isnan(total) else fields):
                for j in range(i, fields):
                    at = count * (_KEY + 2 + width) + 1
                    data[at - 1] = feature
                    for byte in range(width):
                        data[at + byte] = scopes[event, byte]
                    for byte in range(4):
                        start = at + width + byte
                        data[start], data[start + 4] = written[i, byte], written[j, byte]
                        data[start + 8] = written[i, byte + 4]
                        data[start + 12] = written[j, byte + 4]
                    spans[count, 0], spans[count, 1] = at - prefix, at + width + _KEY
                    pairs[count, 0], pairs[count, 1] = own[i], own[j]
                    count += 1
        offsets[event + 1] = count
    return data, spans[:count], offsets, pairs


@kernel
def _add(
    room: Room, keys: Any, labels: Labels, pairs: Floats, now: int, rate: float
) -> tuple[Placed, int]:
    """Merge in place, as `Table._update` expects."""
    (_, spans, offsets), (_, (table, cells, _), (rows, places), _) = keys, room
    placed = place(room, keys, labels)
    for event in range(len(labels) if placed[2][1] == len(spans) else 0):
        for pair in range(offsets[event], offsets[event + 1]):
            row, start = rows[pair], table[rows[pair], START]
            if rate and table[row, STAMP] != now:
                decay = 2.0 ** ((table[row, STAMP] - now) * rate)
                for cell in cells[start : start + table[row, LENGTH]]:
                    product = _times((cell[VALUE + 5], cell[VALUE + 6]), (decay, 0.0))
                    cell[VALUE + 5], cell[VALUE + 6] = product
                    cell[VALUE] *= decay
                table[row, STAMP] = now
            x, y = (pairs[pair, 0], 0.0), (pairs[pair, 1], 0.0)
            _merge(cells[start + places[pair]], VALUE, labels[event, WEIGHT], x, y, (0.0, 0.0))
    return placed, 0


@kernel
def _merge_bands(
    stored: Any, rows: Ints, keys: Bytes, features: int, fields: int, slots: int
) -> tuple[Floats, Floats, Floats, Floats]:
    table, cells, clock, rate = stored
    each, features = features, features * len(rows)
    merged = np.zeros((features, fields, fields, (slots + 1) * _DEPTH))
    for group, number in np.ndindex(rows.shape):
        row = rows[group, number]
        if row < 0:
            continue
        feature, i, j = place_of(keys[number])
        feature += group * each
        decay = 2.0 ** ((table[row, STAMP] - clock) * rate)
        for at in range(table[row, LENGTH] if 0 <= i <= j < fields else 0):
            cell = cells[table[row, START] + at]
            weight = cell[VALUE] * decay
            if weight >= _LIGHTEST:
                x, y = (cell[VALUE + 1], cell[VALUE + 2]), (cell[VALUE + 3], cell[VALUE + 4])
                product = _times((cell[VALUE + 5], cell[VALUE + 6]), (decay, 0.0))
                _merge(merged[feature, i, j], int(cell[SLOT]) * _DEPTH, weight, x, y, product)
    for feature, i, j, slot in np.ndindex((features, fields, fields, slots)):
        own = merged[feature, i, j, slot * _DEPTH :]
        if own[0]:
            x, y, product = (own[1], own[2]), (own[3], own[4]), (own[5], own[6])
            _merge(merged[feature, i, j], slots * _DEPTH, own[0], x, y, product)
    weights, means = np.empty((features, slots + 1)), np.empty((features, slots + 1, fields))
    remainders, products = np.empty(means.shape), np.empty((features, slots + 1, fields, fields))
    for feature, slot, i in np.ndindex(means.shape):
        weights[feature, slot] = merged[feature, 0, 0, slot * _DEPTH]
        means[feature, slot, i] = merged[feature, i, i, slot * _DEPTH + 1]
        remainders[feature, slot, i] = merged[feature, i, i, slot * _DEPTH + 2]
        for j in range(i, fields):
            products[feature, slot, i, j] = merged[feature, i, j, slot * _DEPTH + 5]
            products[feature, slot, j, i] = products[feature, slot, i, j]
    return weights, means, remainders, products
