"""A count from 0 up, Poisson within each class, with rate (Σx + α) / (m_c + α)."""

from collections.abc import Sequence

import numpy as np

from streamnb.fields.parsing import BadValues, read_numbers
from streamnb.fields.paths import Event
from streamnb.model.classes import Labels
from streamnb.model.families import base
from streamnb.model.families.base import Evidence
from streamnb.model.families.frequencies import SmoothedSpec
from streamnb.model.tables.arrays import Floats, Ints, log
from streamnb.model.tables.moments import Moments
from streamnb.model.tables.table import Table
from streamnb.options import NUMBER_VIEWS, Amount


class Spec(SmoothedSpec):
    """The options of a count."""

    numeric = True
    offers = ("value", *NUMBER_VIEWS)

    p: Amount | None = None
    """The rate to expect before any label (default 1)."""


class Likelihood(base.Likelihood[Spec, Floats]):
    """The probability of a count at each class's rate."""

    def make_tables(self) -> list[Table]:
        self.moments = Moments(self.classes, self.specs)
        strengths = ((spec.m, spec.alpha, self.alpha) for spec in self.specs.values())
        self._strength = np.array([[next(s for s in own if s is not None)] for own in strengths])
        self._expected = np.array([[1 if s.p is None else s.p] for s in self.specs.values()])
        return [self.moments]

    def read(self, events: Sequence[Event], fields: list[str], problems: BadValues) -> Floats:
        column = read_numbers(events, fields, problems)
        for index, place in np.argwhere((column < 0) | (column % 1 > 0)).tolist():
            problem = f"expected a whole number from 0, not {column[index, place]}"
            problems.setdefault((index, fields[place]), problem)
            column[index, place] = np.nan
        return column

    def learn(self, column: Floats, labels: Labels) -> None:
        self.moments.add(column, labels)

    def score(self, column: Floats) -> Evidence:
        return Evidence(log_chances(column, self.rates(*self.moments.merged()[:2])))

    def sample(self, slots: Ints, random: np.random.Generator) -> Floats:
        rates = np.minimum(self.rates(*self.moments.merged()[:2]), 1e15)[:, slots]
        return np.ascontiguousarray(random.poisson(rates).T, np.float64)

    def rates(self, weights: Floats, means: Floats) -> Floats:
        """(features, slots), from those parts of `Merged`, which may have an axis before."""
        sums = weights * means[..., 0] + self._strength * self._expected
        # With no smoothing, a class that has no values takes the pooled rate.
        rates = np.broadcast_to(means[..., -1, :], weights.shape).copy()
        np.divide(sums, weights + self._strength, out=rates, where=weights + self._strength > 0)
        return rates[..., :-1]


def log_chances(column: Floats, rates: Floats) -> Floats:
    counts = column[:, :, None]
    logs = np.zeros((len(column), *rates.shape[-2:]))
    np.multiply(counts, log(rates), out=logs, where=counts > 0)
    chances: Floats = logs - rates * (counts >= 0)
    return chances
