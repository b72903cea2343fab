"""A count from 0 up, Poisson within each class, with rate (Σx + α) / (m_c + α)."""

import numpy as np

from streamnb.model.tables.arrays import Floats, Ints, log
from streamnb.model.tables.moments import Merged
from streamnb.model.tables.scoped import Counted, ScopedMoments, Values
from streamnb.model.tables.scopes import Scope
from streamnb.model.terms import term
from streamnb.model.terms.extractor import Extractor
from streamnb.model.terms.frequencies import SmoothedSpec
from streamnb.model.terms.normal import FINE
from streamnb.model.terms.term import Evidence
from streamnb.options import NUMBER_VIEWS, Amount


class Spec(SmoothedSpec):
    """The options of a count."""

    numeric = True
    offers = ("value", *NUMBER_VIEWS)

    p: Amount | None = None
    """The rate to expect before any label (default 1)."""


class Likelihood(term.Likelihood[Spec, Floats]):
    """The probability of a count at each class's rate."""

    def make_tables(self) -> Counted:
        context, specs = self.context, self.specs.values()
        self.moments = ScopedMoments(self.classes, "moments", self.specs, 1, FINE * context.weighed)
        strengths = ((spec.m, spec.alpha, context.alpha) for spec in specs)
        self._strength = np.array([[next(s for s in own if s is not None)] for own in strengths])
        self._expected = np.array([[1 if spec.p is None else spec.p] for spec in specs])
        return [self.moments]

    def read(self, batch: Extractor, fields: list[str]) -> Floats:
        column = batch.numbers(fields).copy()
        for index, place in np.argwhere((column < 0) | (column % 1 > 0)).tolist():
            problem = f"expected a whole number from 0, not {column[index, place]}"
            batch.problems.setdefault((index, fields[place]), problem)
            column[index, place] = np.nan
        return column

    def score(self, column: Floats, scope: Scope | None, values: Values = "all") -> Evidence:
        merged, groups = self.moments.read(len(column), scope, values)
        if scope and scope.strength:  # The tenant's values, and so many at the shared rate.
            held, means = (part[..., :-1] for part in self._by_group(merged))
            rates = (held * means + scope.strength * self._shared_rates()) / (held + scope.strength)
        else:
            rates = self._rates(merged)
        counts, own = column[:, :, None], groups if scope else [0]
        logs = np.zeros((len(column), *rates.shape[1:]))
        np.multiply(counts, log(rates)[own], out=logs, where=counts > 0)
        return Evidence(logs - rates[own] * (counts >= 0))

    def sample(self, slots: Ints, random: np.random.Generator) -> Floats:
        rates = np.minimum(self._shared_rates()[0], 1e15)[:, slots]
        return np.ascontiguousarray(random.poisson(rates).T, np.float64)

    def _shared_rates(self) -> Floats:
        return self._rates(self.moments.read(0, None)[0])

    def _by_group(self, merged: Merged) -> tuple[Floats, Floats]:
        """The weights and the means, each as (groups, features, slots + 1)."""
        shape = -1, len(self.specs), self.classes.slots + 1
        return merged.weights.reshape(shape), merged.means.reshape(shape)

    def _rates(self, merged: Merged) -> Floats:
        """(groups, features, slots)"""
        weights, means = self._by_group(merged)
        sums = weights * means + self._strength * self._expected
        # With no smoothing, a class that has no values takes the pooled rate.
        rates = np.broadcast_to(means[..., -1:], weights.shape).copy()
        np.divide(sums, weights + self._strength, out=rates, where=weights + self._strength > 0)
        return rates[..., :-1]
