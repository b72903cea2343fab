"""The weights, learned by Newton's method from evidence that was given before its label came.

They are a logistic regression's, with a normal belief about them. Each step moves its mean, and
narrows its covariance by what the labels have shown.
"""

import math
from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np

from streamnb.model.classes import Classes
from streamnb.model.predictions import Predictions
from streamnb.model.tables.arrays import Bools, Floats, Ints
from streamnb.model.tables.stored import SUMMARY, Tables
from streamnb.model.weighing.numbers import Linear
from streamnb.model.weighing.recent import RecentGaussians, RecentPrior
from streamnb.model.weighing.views import Output

MOST_WEIGHTS = 96
"""Past so many, all the outputs of a kind share one weight."""

_DRIFT = 1e-6
"""Added to each weight's variance with each label, so that it never stops learning."""
_LONGEST_STEP = 3.0
"""The most that one step may change any log odds of the events that it learns from."""
_MOST_AT_ONCE = 256
_FEWEST_LABELS = 2
"""A class with fewer has hardly any counts, so its labels say nothing of the views."""
_MOST_SURPRISE = math.log(1e9)


class WeightsRow(msgspec.Struct):
    """The weights as a store keeps them."""

    basis: str
    since: int
    labels: int
    run: tuple[str, int]
    weights: list[float]
    matrices: list[bytes]
    """The upper triangles, as little-endian floats, of the covariance and each `Linear`'s sums."""


class Weights:
    """A weight for each output of the views, or for each kind of them."""

    since: int
    """The model version from which predictions count."""
    labels: int
    """Those that it has learned from."""
    values: Floats
    _covariance: Floats
    _run: tuple[str, int]
    """The latest label, and how many in a row were of that class."""

    def __init__(
        self, basis: str, outputs: list[Output], own: int, classes: Classes, linear: list[Linear]
    ) -> None:
        """The first output is the prior, and so many as `own` come from the textbook's counts."""
        self._basis, self._classes, self._linear = basis, classes, linear
        self._kinds = np.array([output.kind for output in outputs])
        self._is_recent = np.isin(self._kinds, [*RecentGaussians.kinds, *RecentPrior.kinds])
        self._is_own = np.arange(len(outputs)) < own
        self.columns = _pooled(list(self._kinds))
        """For each output, the place of its weight."""
        self._clear()

    def observe(self, made: Predictions, labels: Sequence[str]) -> None:
        """Learn from predictions that were made without these labels."""
        if not labels or made.views is None:
            return
        slots = self._classes.slots_of(labels)
        hits = (slots[:, None] == made.slots) & self._telling(slots, labels[-1])[:, None]
        events, truths = np.nonzero(hits)
        start, self._stored_at = 0, -1
        while start < len(events):
            some = slice(start, start + min(self.labels // 16 + 1, _MOST_AT_ONCE))
            self._step(made.views[events[some]], truths[some])
            start = some.stop

    def _step(self, views: Floats, truths: Ints) -> None:
        size, logits = len(self.values), views @ self.values
        chances = np.exp(logits - logits.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        centred = views - chances[:, None] @ views
        roots = (centred * np.sqrt(chances)[:, :, None]).reshape(-1, size)
        covariance = self._covariance + np.eye(size) * (_DRIFT * len(truths))
        covariance = np.linalg.solve(np.eye(size) + covariance @ (roots.T @ roots), covariance)
        self._covariance = (covariance + covariance.T) / 2
        step = self._covariance @ centred[np.arange(len(truths)), truths].sum(axis=0)
        change = np.ptp(views @ step, axis=1).max()
        self.values = self.values + step / max(change / _LONGEST_STEP, 1)
        self.labels += len(truths)

    def _telling(self, slots: Ints, latest: str) -> Bools:
        """The labels to learn from: not a class's first, nor a run too long for chance.

        A file sorted by label would teach that its latest class is right whatever the evidence.
        """
        (last, carried), places = self._run, np.arange(len(slots))
        before = np.concatenate([[self._classes.slot(last)], slots[:-1]])
        starts = np.maximum.accumulate(np.where(slots != before, places, -carried))
        self._run = latest, int(len(slots) - starts[-1])
        # A class that has no slot yet takes the last, which is empty.
        held, in_run = np.append(self._classes.labels, 0), carried * (starts < 0)
        before, total = np.maximum(held[slots] - in_run, 0), np.maximum(held.sum() - in_run, 0)
        surprise = (places - starts) * np.log((total + 2) / (before + 1))
        is_usual = surprise <= _MOST_SURPRISE * (10 if self._is_recent.any() else 1)
        telling: Bools = is_usual & (before >= _FEWEST_LABELS)
        return telling if (held >= _FEWEST_LABELS).sum() > 1 else np.zeros_like(telling)

    def restart(self) -> None:
        """Start afresh, and take no notice of predictions made so far."""
        self._clear()
        self.since, self._stored_at = self._classes.version, -1

    def _clear(self, *, views_are_new: bool = False) -> None:
        """Each kind starts with an equal say, and its outputs are taken to overlap."""
        self.since, self.labels, self._run = 0, 0, ("", 0)
        self._stored_at = self._classes.version
        alike = self._kinds[:, None] == self._kinds
        sizes = alike.sum(axis=1)
        # A sorted file would leave the recent views all for its last class, so they earn their say.
        # Over a trained model, so do all but the features' own counts.
        share = self._is_own if views_are_new else 1 / len(set(self._kinds[~self._is_recent][1:]))
        values = share * ~self._is_recent / np.sqrt(sizes)
        values[0] = 1
        covariance = np.diag(0.4 / sizes) + alike * 0.2 / sizes**1.5
        means = self.columns == np.arange(self.columns.max() + 1)[:, None]
        means = means / means.sum(axis=1, keepdims=True)
        self.values, self._covariance = means @ values, means @ covariance @ means.T
        for view in self._linear:
            view.products = np.zeros_like(view.products)

    def load(self, tables: Tables) -> None:
        if "weights" not in tables:
            return
        stored = tables["weights"][SUMMARY]
        row = msgspec.json.decode(stored, type=WeightsRow) if stored else None
        if row is None:
            self._clear(views_are_new=self._classes.clock > 0)
        elif row.basis != self._basis:
            self.restart()
        else:
            self.since, self.labels, self._run = row.since, row.labels, row.run
            self.values, self._stored_at = np.array(row.weights), self._classes.version
            for matrix, numbers in zip(self._matrices(), row.matrices, strict=True):
                upper = np.triu_indices(len(matrix))
                matrix[upper] = matrix.T[upper] = np.frombuffer(numbers, "<f8")

    def changes(self) -> Tables:
        if self._stored_at == self._classes.version:
            return {}
        self._stored_at = self._classes.version
        return self.whole_rows()

    def whole_rows(self) -> Tables:
        matrices = [m[np.triu_indices(len(m))].astype("<f8").tobytes() for m in self._matrices()]
        state = self.since, self.labels, self._run, self.values.tolist(), matrices
        return {"weights": {SUMMARY: msgspec.json.encode(WeightsRow(self._basis, *state))}}

    def _matrices(self) -> list[Floats]:
        return [self._covariance, *(view.products for view in self._linear)]


def _pooled(kinds: list[str]) -> Ints:
    """A place for each output. While there are too many, the commonest kind shares one."""
    pooled, count = set(), len(kinds)
    for kind, size in Counter(reversed(kinds)).most_common():
        if count > MOST_WEIGHTS:
            pooled.add(kind)
            count -= size - 1
    places: dict[str | int, int] = {}
    keys = (kind if kind in pooled else place for place, kind in enumerate(kinds))
    return np.array([places.setdefault(key, len(places)) for key in keys])
