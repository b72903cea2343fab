"""A column of numbers: its shape, and whether they are names, such as postcodes."""

import math
from collections.abc import Sequence

import numpy as np

from streamnb.model.tables.arrays import Floats, Ints

_MOST_BINS = 10
_SPIKE_SHARE = 0.5
_SURE = 5
"""Standard errors."""
_LEAST_EFFECT = 0.03
"""The share of the label's variance that the codes must account for."""


def is_heavy_tailed(values: Floats) -> bool:
    """Whether a few far values, or one very common one, would distort a Gaussian."""
    centred = values - values.mean()
    centred /= np.abs(centred).max()  # Fourth powers of the values themselves may overflow.
    z = centred / centred.std()
    skew, excess_kurtosis = (z**3).mean(), (z**4).mean() - 3
    return bool(abs(skew) > 2 or excess_kurtosis > 4 or _spike(values) is not None)


def _spike(values: Floats) -> float | None:
    distinct, counts = np.unique(values, return_counts=True)
    is_spike = len(values) >= 20 and counts.max() > _SPIKE_SHARE * len(values)
    return float(distinct[counts.argmax()]) if is_spike else None


def histogram_edges(values: Floats) -> list[float]:
    """Round edges of bins that are about equally full. A very common value gets its own.

    >>> histogram_edges(np.array([0.0] * 30 + [103, 212, 323, 4090]))
    [100.0, 320.0]
    """
    edges: list[float] = []
    rest = values
    if (spike := _spike(values)) is not None:
        rest = values[values != spike]
        edges = [spike, *np.sort(rest[rest > spike])[:1]]
    bins = int(np.clip(np.sqrt(len(rest)), 2, _MOST_BINS))
    edges += [*np.quantile(rest, np.arange(1, bins) / bins, method="higher")]
    exact = sorted({float(edge) for edge in edges if edge > values.min()})
    exact = exact or [float(values[values > values.min()].min())]
    for digits in range(2, 17):
        rounded = sorted({float(f"{edge:.{digits}g}") for edge in exact})
        if len(np.unique(np.searchsorted(rounded, values, side="right"))) > len(exact):
            return rounded
    return exact


def are_codes(values: Floats, labels: Sequence[str]) -> bool:
    """Whether the class goes by the value and not by its size; if by neither, by their looks."""
    distinct, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    if not 3 <= len(distinct) <= 0.7 * len(values) or (distinct % 1).any() or distinct[0] < 0:
        return False
    # Amounts are mostly 0, or round, or end in 99.
    if (values == 0).mean() > 0.5 or ((values % 5 == 0) | (values % 100 == 99)).mean() > 0.7:
        return _has_one_width(distinct) and _likeness(places, counts, labels) == "value"
    # Among a few values, neighbours may agree by chance.
    if len(distinct) >= 7 and (goes_by := _likeness(places, counts, labels)):
        return goes_by == "value"
    is_sparse = len(distinct) * 10 <= np.ptp(distinct) and len(distinct) * 4 <= len(values)
    return bool(is_sparse and _has_one_width(distinct))


def _has_one_width(distinct: Floats) -> bool:
    """Of four digits or more. A spreadsheet may have dropped a few leading zeros."""
    width = len(str(int(distinct[-1])))
    return width >= 4 and (distinct >= 10.0 ** (width - 1)).mean() >= 0.85


def _likeness(places: Ints, counts: Ints, labels: Sequence[str]) -> str | None:
    """Whose labels surely agree: only those of one "value", or those of the next "size" too."""
    classes = np.unique(labels, return_inverse=True)[1]
    shares = np.bincount(classes) / len(classes)
    sums = -np.outer(counts, shares)  # (values, classes): the labels beyond what chance would give.
    np.add.at(sums, (places, classes), 1)
    squares = np.bincount(places, 1 - 2 * shares[classes] + shares @ shares)
    same = (((sums**2).sum(axis=1) - squares) / np.maximum(counts - 1, 1)).sum()
    same /= (repeated := counts[counts > 1].sum())
    around, rows = np.pad(sums, ((1, 1), (0, 0))), np.pad(counts, 1)
    near = ((sums * (around[:-2] + around[2:])).sum(axis=1) / (rows[:-2] + rows[2:])).sum()
    near /= len(classes)
    variance = 1 - shares @ shares
    error = variance * math.sqrt(2 * (counts > 1).sum() / max(len(shares) - 1, 1)) / repeated
    if same <= max(_SURE * error, _LEAST_EFFECT * variance):
        return None
    return "value" if near < same / 3 else "size" if near > 0.6 * same else None
