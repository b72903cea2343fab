"""A number, normal within each class."""

import numpy as np

from streamnb.model.arrays import Floats
from streamnb.model.feature import Evidence
from streamnb.model.normal import NARROWEST, Normal, NormalSpec


class Spec(NormalSpec):
    pass


class Feature(Normal[Spec]):
    def score(self, column: Floats) -> Evidence:
        fit = self.fit()
        if not len(fit.fields):
            return Evidence(np.zeros((len(column), self.classes.slots)))
        variances = np.maximum(fit.covariances[:, 0, 0], NARROWEST)
        distances = fit.standardise(column) - fit.means[:, 0]
        logs = -0.5 * (distances * distances / variances + np.log(variances))
        logs[np.isnan(column[:, 0])] = 0
        return Evidence(logs)
