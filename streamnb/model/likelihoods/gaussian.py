"""A number, normal within each class."""

import math

import numpy as np

from streamnb.model.arrays import Floats, kernel
from streamnb.model.feature import Evidence
from streamnb.model.normal import NARROWEST, Normal, NormalSpec


class Spec(NormalSpec):
    pass


class Feature(Normal[Spec]):
    def score(self, column: Floats) -> Evidence:
        fit = self.fit()
        return Evidence(_log_density(column, fit.origins, fit.scales, fit.means, fit.covariances))


@kernel
def _log_density(
    values: Floats, origins: Floats, scales: Floats, means: Floats, covariances: Floats
) -> Floats:
    logs = np.zeros((len(values), len(means)))
    for slot in range(len(means) if len(scales) else 0):  # A constant field decides nothing.
        variance = max(covariances[slot, 0, 0], NARROWEST)
        log_variance = math.log(variance)
        for event in range(len(values)):
            if not math.isnan(values[event, 0]):
                distance = (values[event, 0] - origins[0]) / scales[0] - means[slot, 0]
                logs[event, slot] = -0.5 * (distance * distance / variance + log_variance)
    return logs
