"""The shape of a column of numbers."""

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

_MOST_BINS = 10
_SPIKE_SHARE = 0.5


def is_heavy_tailed(values: Numbers) -> bool:
    """Whether a few far values, or one very common one, would distort a Gaussian."""
    centred = values - values.mean()
    centred /= np.abs(centred).max()  # Fourth powers of the values themselves may overflow.
    z = centred / centred.std()
    skew, excess_kurtosis = (z**3).mean(), (z**4).mean() - 3
    return bool(abs(skew) > 2 or excess_kurtosis > 4 or _spike(values) is not None)


def _spike(values: Numbers) -> float | None:
    distinct, counts = np.unique(values, return_counts=True)
    is_spike = len(values) >= 20 and counts.max() > _SPIKE_SHARE * len(values)
    return float(distinct[counts.argmax()]) if is_spike else None


def histogram_edges(values: Numbers) -> list[float]:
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
