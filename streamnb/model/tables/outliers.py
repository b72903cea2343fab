"""Finding the few values of a table of moments that lie far from all the others.

One such value would decide a mean and a variance alone. It has a band of magnitude to itself, so it
can be left out on reading, while the table stays an exact function of the labels.
"""

import math
from typing import Any

import numpy as np

from streamnb.model.tables.arrays import Bools, Bytes, Floats, Ints, kernel
from streamnb.model.tables.moments import Moments, band_of, place_of
from streamnb.model.tables.sparse import LENGTH, STAMP, START, VALUE

_DEVIATIONS = 10.0
"""An outlier lies further than this from the mean of the other values."""
_FEWEST_VALUES = 20
_MOST_VALUES, _MOST_SHARE = 2.5, 0.002
"""Outliers together weigh no more than the larger of these."""


def outliers(moments: Moments, rows: Ints, keys: Bytes) -> Bools:
    """Which of the rows that `Moments.merged` takes hold an outlier."""
    return _outliers(moments.stored, rows, keys, moments.fields, len(moments.names))


@kernel
def _outliers(stored: Any, rows: Ints, keys: Bytes, fields: int, features: int) -> Bools:
    (table, cells, now, rate), columns = stored, features * fields
    # The rows that pair a field with itself hold its bands. Each field's are linked in a list.
    first, following = np.full(columns, -1), np.full(len(keys), -1)
    for key in range(len(keys)):
        feature, i, j = place_of(keys[key])
        if i == j:
            following[key], first[feature * fields + i] = first[feature * fields + i], key
    found, bands = np.zeros(rows.shape, np.bool_), np.empty((len(keys), 4))
    for group, column in np.ndindex((len(rows), columns)):
        key, count = first[column], 0
        while key >= 0:
            row = rows[group, key]
            if row >= 0:
                own = cells[table[row, START] : table[row, START] + table[row, LENGTH]]
                _pool_classes(own, 2.0 ** ((table[row, STAMP] - now) * rate), bands[count])
                bands[count, _KEY] = key
                count += bands[count, _WEIGHT] > 0
            key = following[key]
        for band in range(_sort_out(bands[:count])):
            code = band_of(keys[int(bands[band, _KEY])], 0)
            for key in range(len(keys)):
                feature, i, j = place_of(keys[key])
                for side, field in enumerate((i, j)):
                    if feature * fields + field == column and band_of(keys[key], side) == code:
                        found[group, key] = True
    return found


_WEIGHT, _MEAN, _SQUARES, _KEY = range(4)
"""The columns that describe one band of one field, over all classes."""


@kernel
def _pool_classes(cells: Floats, decay: float, band: Floats) -> None:
    weight = mean = squares = 0.0
    for cell in cells:
        own = cell[VALUE] * decay
        if own > 0:
            gap, weight = cell[VALUE + 1] - mean, weight + own
            squares += cell[VALUE + 5] * decay + gap * gap * own * (1 - own / weight)
            mean += gap * own / weight
    band[_WEIGHT], band[_MEAN], band[_SQUARES] = weight, mean, squares


@kernel
def _sort_out(bands: Floats) -> int:
    """Move the bands of outliers to the front, and return how many there are."""
    weight = mean = heaviest = centre = 0.0
    for band in bands:
        weight += band[_WEIGHT]
        if (band[_WEIGHT], band[_MEAN]) > (heaviest, centre):
            heaviest, centre = band[_WEIGHT], band[_MEAN]
    # Set the farthest bands aside, as long as they are light enough to be outliers.
    allowed, aside = max(_MOST_VALUES, _MOST_SHARE * weight) * (weight >= _FEWEST_VALUES), 0
    while aside < len(bands):
        farthest = aside
        for place in range(aside, len(bands)):
            if abs(bands[place, _MEAN] - centre) > abs(bands[farthest, _MEAN] - centre):
                farthest = place
        allowed -= bands[farthest, _WEIGHT]
        if allowed < 0:
            break
        for part in range(4):
            bands[aside, part], bands[farthest, part] = bands[farthest, part], bands[aside, part]
        weight, aside = weight - bands[aside, _WEIGHT], aside + 1
    variance = 0.0
    for band in bands[aside:]:
        mean += band[_MEAN] * band[_WEIGHT] / weight
    for band in bands[aside:]:
        variance += (band[_SQUARES] + band[_WEIGHT] * (band[_MEAN] - mean) ** 2) / weight
    while aside and abs(bands[aside - 1, _MEAN] - mean) <= _DEVIATIONS * math.sqrt(variance):
        aside -= 1
    return aside
