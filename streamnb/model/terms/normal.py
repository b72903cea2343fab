"""Fitting normal distributions to moments, for one field or several."""

import math
from abc import abstractmethod
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np

from streamnb.model.tables.arrays import Bools, Floats, Ints, kernel
from streamnb.model.tables.moments import Merged
from streamnb.model.tables.scoped import Counted, ScopedMoments, Values
from streamnb.model.tables.scopes import Scope
from streamnb.model.terms.term import Evidence, Likelihood
from streamnb.options import NUMBER_VIEWS, FeatureSpec

NARROWEST = 1e-9
"""The least variance of a class, as a share of the pooled one."""
FINE = 2
"""The bands in each doubling that keep an outlier apart from one number's other values."""
IMAGINED_MEANS, IMAGINED_SPREADS = 2, 4
"""So many imagined values draw a class's mean, and its spread, to those of all classes."""

_ALL_BIASED = np.zeros(1, np.bool_)


class NormalSpec(FeatureSpec):
    """The options of a feature that is normal within each class."""

    numeric = True
    offers = ("gaussian", *NUMBER_VIEWS)

    variance: Literal["mle", "sample"] = "mle"

    def is_shaped(self, alpha: float) -> bool:
        return self.variance != "mle"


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

    def make_tables(self) -> Counted:
        fields = len(self.fields) // len(self.specs)
        bands = (FINE if fields == 1 else 1) * self.context.weighed
        self.moments = ScopedMoments(self.classes, "moments", self.specs, fields, bands)
        self._unbiased = np.array([spec.variance == "sample" for spec in self.specs.values()])
        return [self.moments]

    def score(self, column: Floats, scope: Scope | None, values: Values = "all") -> Evidence:
        merged, groups = self.moments.read(len(column), scope, values)
        if scope and scope.strength:
            fit = _blended(merged, self._fit(self.moments.read(0, None)[0]), scope.strength)
        else:
            fit = self._fit(merged)
        return Evidence(self.log_density(column, groups, fit))

    def _fit(self, merged: Merged) -> Fit:
        return self.derive(merged, lambda: Fit(*_fit(merged[:], self._unbiased, 0)))

    @abstractmethod
    def log_density(self, values: Floats, groups: Ints, fit: Fit) -> Floats:
        """(events, features, slots), each event under the fit of its group."""

    def sample(self, slots: Ints, random: np.random.Generator) -> Floats:
        origins, scales, means, covariances = self._fit(self.moments.read(0, None)[0])
        variances, axes = np.linalg.eigh(covariances)
        roots = axes * np.sqrt(np.maximum(variances, NARROWEST))[:, :, None]
        # One draw serves every feature, so that each gets the same values as it would alone.
        noise = roots[:, slots] @ random.standard_normal((len(slots), means.shape[2], 1))
        values = origins[:, None] + scales[:, None] * (means[:, slots] + noise[..., 0])
        return np.hstack(list(values))


def shrunk_fit(merged: Merged, imagined: int = IMAGINED_SPREADS) -> Fit:
    """Each class's mean and spread, drawn towards those of all classes while it has few values."""
    return Fit(*_fit(merged[:], _ALL_BIASED, imagined))


def _blended(own: Merged, shared: Fit, strength: float) -> Fit:
    """Each tenant's moments, merged with so many observations that have the shared fit."""
    features = np.arange(len(own.means)) % len(shared.means)
    origins, scales, means, covariances = (part[features] for part in shared)
    units, held = np.where(scales > 0, scales, np.inf)[:, None], own.weights[:, :-1, None]
    gaps = (own.means[:, :-1] - origins[:, None] + own.remainders[:, :-1]) / units - means
    gaps, share = np.where(held > 0, gaps, 0), held / (held + strength)
    within = own.products[:, :-1] / units[..., None] / units[..., None, :]
    between = gaps[..., None] * gaps[..., None, :] * (share * strength)[..., None]
    merged = (within + strength * covariances + between) / (held + strength)[..., None]
    return Fit(origins, scales, means + share * gaps, merged)


def joint_log_density(
    values: Floats, groups: Ints, means: Floats, variances: Floats, axes: Floats
) -> Floats:
    """(events, slots), for standardised values and each group's normal distributions."""
    variances = np.maximum(variances, NARROWEST)[:, :, None]  # This mends a singular covariance.
    if len(means) == 1:
        distances, variances = (values - means[0, :, None]) @ axes[0], variances[0]
    else:
        distances = ((values[:, None] - means[groups])[:, :, None] @ axes[groups])[:, :, 0]
        distances, variances = distances.swapaxes(0, 1), variances[groups, :, 0].swapaxes(0, 1)
    logs: Floats = -0.5 * (distances * distances / variances + np.log(variances)).sum(axis=2).T
    return logs


@kernel
def log_density(
    values: Floats, groups: Ints, origins: Floats, scales: Floats, means: Floats, spreads: Floats
) -> Floats:
    """(events, features, slots), for features of one field each."""
    features, slots = values.shape[1], means.shape[1]
    logs, log_variances = np.zeros((len(values), features, slots)), np.empty(means.shape[:2])
    for own, slot in np.ndindex(log_variances.shape):
        log_variances[own, slot] = math.log(max(spreads[own, slot, 0, 0], NARROWEST))
    for event, feature in np.ndindex(values.shape):
        own = groups[event] * features + feature
        if scales[own, 0] and not math.isnan(values[event, feature]):
            value = (values[event, feature] - origins[own, 0]) / scales[own, 0]
            for slot in range(slots):
                variance = max(spreads[own, slot, 0, 0], NARROWEST)
                square = (value - means[own, slot, 0]) ** 2 / variance
                logs[event, feature, slot] = -0.5 * (square + log_variances[own, slot])
    return logs


@kernel
def _fit(merged: Any, unbiased: Bools, imagined: int) -> tuple[Floats, Floats, Floats, Floats]:
    weights, means, remainders, products = merged
    features, pool, fields = means.shape[0], means.shape[1] - 1, means.shape[2]
    origins, scales = np.empty((features, fields)), np.zeros((features, fields))
    centres = np.zeros((features, pool, fields))
    covariances = np.zeros((features, pool, fields, fields))
    divisors = np.empty(pool + 1)
    for f in range(features):
        for slot, weight in enumerate(weights[f]):
            divisors[slot] = max(weight - (unbiased[f % len(unbiased)] and weight > 1), 1e-300)
        for i in range(fields):
            origins[f, i] = means[f, pool, i]
            scale = math.sqrt(max(products[f, pool, i, i] / divisors[pool], 0))
            scales[f, i] = scale if scale > 1e-12 * abs(origins[f, i]) and scale >= 1e-30 else 0
        for slot, i, j in np.ndindex((pool, fields, fields)):
            if scales[f, i] and scales[f, j]:
                # A class with too few values to show its spread, or its place, borrows the pool's.
                held = weights[f, slot]
                place = slot if held >= 1e-3 or imagined else pool
                centre = means[f, place, i] - origins[f, i] + remainders[f, place, i]
                covariance = products[f, pool, i, j] / divisors[pool]
                if imagined:
                    centre *= held / (held + IMAGINED_MEANS)
                    covariance = products[f, slot, i, j] + imagined * covariance
                    covariance /= held + imagined
                elif held > fields:
                    covariance = products[f, slot, i, j] / divisors[slot]
                centres[f, slot, i] = centre / scales[f, i]
                covariances[f, slot, i, j] = covariance / scales[f, j] / scales[f, i]
    return origins, scales, centres, covariances
