"""A count from 0 up, Poisson within each class, with rate (Σx + α) / (m_c + α)."""

import numpy as np

from streamnb.errors import quote
from streamnb.model import feature
from streamnb.model.arrays import Floats, Ints, log
from streamnb.model.classes import Labels
from streamnb.model.feature import Evidence
from streamnb.model.frequencies import SmoothedSpec
from streamnb.model.moments import Moments
from streamnb.model.options import Amount
from streamnb.model.parsing import Problems, read_numbers
from streamnb.model.table import Table
from streamnb.model.values import Fields


class Spec(SmoothedSpec):
    numeric = True

    p: Amount | None = None
    """The rate to expect before any label (default 1)."""


class Feature(feature.Feature[Spec, Floats]):
    def make_tables(self) -> dict[str, Table]:
        self.moments = Moments(self.classes)
        return {"moments": self.moments}

    def read(self, fields: Fields, problems: Problems) -> Floats:
        column = read_numbers(fields, [self.field], problems)
        for index in np.flatnonzero((column < 0) | (column % 1 > 0)).tolist():
            problem = f"expected a whole number from 0, not {column[index, 0]}"
            problems.setdefault(index, f"field {quote(self.field)}: {problem}")
            column[index] = np.nan
        return column

    def learn(self, column: Floats, labels: Labels) -> None:
        self.moments.add(column, labels)

    def score(self, column: Floats) -> Evidence:
        rates = self._rates()
        logs = np.zeros((len(column), len(rates)))
        np.multiply(column, log(rates), out=logs, where=column > 0)
        return Evidence(logs - rates * (column >= 0))

    def sample(self, slots: Ints, random: np.random.Generator) -> Floats:
        return random.poisson(np.minimum(self._rates(), 1e15)[slots, None]).astype(np.float64)

    def _rates(self) -> Floats:
        spec, (weights, means, *_) = self.spec, self.moments.merged()
        strength = next(given for given in (spec.m, spec.alpha, self.alpha) if given is not None)
        sums = weights * means[:, 0] + strength * (1 if spec.p is None else spec.p)
        # With no smoothing, a class that has no values takes the pooled rate.
        rates = np.full(len(weights), means[-1, 0])
        np.divide(sums, weights + strength, out=rates, where=weights + strength > 0)
        return rates[:-1]
