"""Fitting normal distributions to moments, for one field or several."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Generic, Literal, NamedTuple, TypeVar

import numpy as np

from streamnb.fields.parsing import BadValues, read_numbers
from streamnb.fields.paths import Event
from streamnb.model.classes import Labels
from streamnb.model.families.base import Evidence, Likelihood
from streamnb.model.tables.arrays import Bools, Floats, Ints, kernel
from streamnb.model.tables.moments import Merged, Moments
from streamnb.model.tables.table import Table
from streamnb.options import NUMBER_VIEWS, FeatureSpec

NARROWEST = 1e-9
"""The least variance of a class, as a share of the pooled one."""


class NormalSpec(FeatureSpec):
    """The options of a feature that is normal within each class."""

    numeric = True
    offers = ("gaussian", *NUMBER_VIEWS)

    variance: Literal["mle", "sample"] = "mle"


class Fit(NamedTuple):
    """Each class's normal distribution, of values that are standardised over all classes."""

    origins: Floats
    """(features, fields): the pooled means, and then the pooled deviations."""
    scales: Floats
    """0 for a field that does not vary, which decides nothing."""
    means: Floats
    """(features, slots, fields)"""
    covariances: Floats
    """(features, slots, fields, fields)"""


_Spec = TypeVar("_Spec", bound=NormalSpec)


class Normal(Likelihood[_Spec, Floats], Generic[_Spec]):
    """Features that keep the moments of their fields, and fit normal distributions to them."""

    def make_tables(self) -> list[Table]:
        self.moments = Moments(self.classes, self.specs, len(self.fields) // len(self.specs))
        self._unbiased = np.array([spec.variance == "sample" for spec in self.specs.values()])
        self._fitted: tuple[Merged, Fit] | None = None
        return [self.moments]

    def read(self, events: Sequence[Event], fields: list[str], problems: BadValues) -> Floats:
        return read_numbers(events, fields, problems)

    def learn(self, column: Floats, labels: Labels) -> None:
        self.moments.add(column, labels)

    def fit(self) -> Fit:
        merged = self.moments.merged()
        if self._fitted is None or self._fitted[0] is not merged:
            self._fitted = merged, self.fit_to(merged)
        return self._fitted[1]

    def fit_to(self, merged: Merged) -> Fit:
        """`merged` may hold the features several times over."""
        groups = len(merged.weights) // len(self.specs)
        return Fit(
            *_fit(*merged, np.tile(self._unbiased, groups) if groups > 1 else self._unbiased)
        )

    def score(self, column: Floats) -> Evidence:
        return Evidence(self.log_density(column, self.fit()))

    @abstractmethod
    def log_density(self, values: Floats, fit: Fit) -> Floats:
        """(events, features, slots)"""

    def sample(self, slots: Ints, random: np.random.Generator) -> Floats:
        origins, scales, means, covariances = self.fit()
        variances, axes = np.linalg.eigh(covariances)
        roots = axes * np.sqrt(np.maximum(variances, NARROWEST))[:, :, None]
        # One draw serves every feature, so that each gets the same values as it would alone.
        noise = roots[:, slots] @ random.standard_normal((len(slots), means.shape[2], 1))
        values = origins[:, None] + scales[:, None] * (means[:, slots] + noise[..., 0])
        return np.hstack(list(values))


@kernel
def _fit(
    weights: Floats, means: Floats, remainders: Floats, products: Floats, unbiased: Bools
) -> tuple[Floats, Floats, Floats, Floats]:
    features, pool, fields = means.shape[0], means.shape[1] - 1, means.shape[2]
    origins, scales = np.empty((features, fields)), np.zeros((features, fields))
    centres = np.zeros((features, pool, fields))
    covariances = np.zeros((features, pool, fields, fields))
    divisors = np.empty(pool + 1)
    for f in range(features):
        for slot, weight in enumerate(weights[f]):
            divisors[slot] = max(weight - (unbiased[f] and weight > 1), 1e-300)
        for i in range(fields):
            origins[f, i] = means[f, pool, i]
            scale = math.sqrt(max(products[f, pool, i, i] / divisors[pool], 0))
            scales[f, i] = scale if scale > 1e-12 * abs(origins[f, i]) and scale >= 1e-30 else 0
        for slot, i, j in np.ndindex((pool, fields, fields)):
            if scales[f, i] and scales[f, j]:
                # A class with too few values to show its spread, or its place, borrows the pool's.
                spread = slot if weights[f, slot] > fields else pool
                place = slot if weights[f, slot] >= 1e-3 else pool
                centre = means[f, place, i] - origins[f, i] + remainders[f, place, i]
                covariance = products[f, spread, i, j] / divisors[spread]
                centres[f, slot, i] = centre / scales[f, i]
                covariances[f, slot, i, j] = covariance / scales[f, j] / scales[f, i]
    return origins, scales, centres, covariances
