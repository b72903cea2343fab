"""A number, normal within each class."""

import math

import numpy as np

from streamnb.model.families.normal import NARROWEST, Fit, Normal, NormalSpec
from streamnb.model.tables.arrays import Floats, kernel


class Spec(NormalSpec):
    """The options of a normally distributed number."""


class Likelihood(Normal[Spec]):
    """The density of each class's normal distribution."""

    def log_density(self, values: Floats, fit: Fit) -> Floats:
        return _log_density(values, *fit)


@kernel
def _log_density(
    values: Floats, origins: Floats, scales: Floats, means: Floats, covariances: Floats
) -> Floats:
    logs = np.zeros((len(values), means.shape[0], means.shape[1]))
    for feature in range(means.shape[0]):
        origin, scale = origins[feature, 0], scales[feature, 0]
        for slot in range(means.shape[1] if scale else 0):
            variance = max(covariances[feature, slot, 0, 0], NARROWEST)
            log_variance = math.log(variance)
            for event in range(len(values)):
                distance = (values[event, feature] - origin) / scale - means[feature, slot, 0]
                if not math.isnan(distance):
                    logs[event, feature, slot] = -0.5 * (distance**2 / variance + log_variance)
    return logs
