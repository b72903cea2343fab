"""Fitting normal distributions to moments, for one field or several."""

from typing import Generic, Literal, NamedTuple, TypeVar

import numpy as np

from streamnb.model.arrays import Floats, Ints
from streamnb.model.classes import Labels
from streamnb.model.feature import Feature
from streamnb.model.moments import Merged, Moments
from streamnb.model.options import FeatureSpec
from streamnb.model.parsing import Problems, read_numbers
from streamnb.model.table import Table
from streamnb.model.values import Fields

NARROWEST = 1e-9
"""The least variance of a class, as a share of the pooled one."""


class NormalSpec(FeatureSpec):
    numeric = True

    variance: Literal["mle", "sample"] = "mle"


class Fit(NamedTuple):
    fields: Ints
    """The fields that vary. The others decide nothing, and are left out of what follows."""
    origins: Floats
    """(fields,): the pooled means, and then the pooled deviations."""
    scales: Floats
    means: Floats
    """(slots, fields). This and the next are of standardised values."""
    covariances: Floats
    """(slots, fields, fields)"""

    def standardise(self, column: Floats) -> Floats:
        return (column[:, self.fields] - self.origins) / self.scales


_Spec = TypeVar("_Spec", bound=NormalSpec)


class Normal(Feature[_Spec, Floats], Generic[_Spec]):
    def make_tables(self) -> dict[str, Table]:
        self._fields = self.spec.reads(self.name)
        self.moments = Moments(self.classes, len(self._fields))
        self._fitted: tuple[Merged, Fit] | None = None
        return {"moments": self.moments}

    def read(self, fields: Fields, problems: Problems) -> Floats:
        return read_numbers(fields, self._fields, problems)

    def learn(self, column: Floats, labels: Labels) -> None:
        self.moments.add(column, labels)

    def fit(self) -> Fit:
        merged = self.moments.merged()
        if self._fitted is None or self._fitted[0] is not merged:
            self._fitted = merged, _fit(merged, sample=self.spec.variance == "sample")
        return self._fitted[1]

    def sample(self, slots: Ints, random: np.random.Generator) -> Floats:
        fit = self.fit()
        variances, axes = np.linalg.eigh(fit.covariances)
        roots = axes * np.sqrt(np.maximum(variances, NARROWEST))[:, None]
        noise = roots[slots] @ random.standard_normal((len(slots), len(fit.fields), 1))
        values = np.full((len(slots), len(self._fields)), np.nan)
        values[:, fit.fields] = fit.origins + fit.scales * (fit.means[slots] + noise[:, :, 0])
        return values


def _fit(merged: Merged, *, sample: bool) -> Fit:
    weights, means, remainders, products = merged
    divisors = np.maximum(weights - (weights > 1) if sample else weights, 1e-300)
    covariances = products / divisors[:, None, None]
    origins, scales = means[-1], np.sqrt(np.maximum(covariances[-1].diagonal(), 0))
    fields = np.flatnonzero((scales > 1e-12 * np.abs(origins)) & (scales >= 1e-30))
    means = means - origins + remainders
    # A class with too few values to show its own spread, or even its place, borrows the pool's.
    covariances[weights <= len(scales)] = covariances[-1]
    means[weights < 1e-3] = means[-1]
    if len(fields) < len(scales):
        origins, scales, means = origins[fields], scales[fields], means[:, fields]
        covariances = covariances[:, fields][:, :, fields]
    return Fit(
        fields, origins, scales, means[:-1] / scales, covariances[:-1] / scales / scales[:, None]
    )
