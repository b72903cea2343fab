"""How well the probabilities rank each class's events above the rest, in bounded memory."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamnb.model.tables.arrays import Floats

_BINS, _WIDEST = 4_096, 7.5
"""Of the arcsinh of the log odds, which is within ±7.5 for any probability that a float holds."""


class Ranks(NamedTuple):
    """Means over the classes, each against the rest. Of two, they are the rarer one's."""

    auc: float
    average_precision: float
    error: float
    """A bound on the standard error of the AUC."""


class Ranking:
    """For each class, histograms of its log odds: over the other events, and over its own."""

    def __init__(self) -> None:
        self._counts = defaultdict[str, Floats](lambda: np.zeros((_BINS, 2)))

    def add(
        self, classes: list[str], probabilities: Floats, truths: Sequence[str], weights: Floats
    ) -> None:
        if len(classes) < 2:
            return
        # One less a probability near 1 would round to 0, so the others are added up.
        is_top = probabilities > 0.5
        rest = np.where(is_top, (probabilities * ~is_top).sum(1, keepdims=True), 1 - probabilities)
        odds = np.log(np.maximum(probabilities, 1e-300)) - np.log(np.maximum(rest, 1e-300))
        bins = ((np.arcsinh(odds) / _WIDEST + 1) * (_BINS / 2)).astype(np.int64)
        columns = {name: column for column, name in enumerate(classes)}
        own = np.array([columns.get(truth, -1) for truth in truths])
        for name, column in columns.items():
            np.add.at(self._counts[name].ravel(), 2 * bins[:, column] + (own == column), weights)

    def ranks(self, labels: dict[str, float]) -> Ranks | None:
        """`labels` counts every event. One that came before a class was known ranks last for it."""
        total, names = sum(labels.values()), [name for name, count in labels.items() if count]
        if len(names) < 2:
            return None
        if len(names) == 2:
            names = [min(sorted(names, reverse=True), key=labels.__getitem__)]
        each = []
        for name in names:
            counts = self._counts[name].copy()
            sizes = np.array([total - labels[name], labels[name]])
            counts[0] += np.maximum(sizes - counts.sum(axis=0), 0)
            others, own = counts[::-1].T
            auc = own @ (sizes[0] - others.cumsum() + others / 2) / sizes.prod()
            precision = own.cumsum() / np.maximum((own + others).cumsum(), 1e-300)
            each.append((auc, own @ precision / sizes[1], (1 / sizes).sum() / 12))
        auc, precision, variance = np.mean(each, axis=0).tolist()
        return Ranks(auc, precision, (variance / len(each)) ** 0.5)
