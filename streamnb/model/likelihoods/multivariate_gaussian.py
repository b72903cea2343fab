"""Several numbers, jointly normal within each class, with their full covariance."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from streamnb.model.arrays import Bools, Floats
from streamnb.model.feature import Evidence
from streamnb.model.moments import MOST_FIELDS
from streamnb.model.normal import NARROWEST, Fit, Normal, NormalSpec


class Spec(NormalSpec):
    fields: Annotated[list[str], Field(min_length=1, max_length=MOST_FIELDS)]

    def reads(self, name: str) -> list[str]:
        return self.fields

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if self.field is not None or len(set(self.fields)) < len(self.fields):
            raise ValueError("name each field once, in `fields`")
        return self


class Feature(Normal[Spec]):
    def score(self, column: Floats) -> Evidence:
        fit = self.fit()
        logs = np.zeros((len(column), self.classes.slots))
        if len(fit.fields):
            values = fit.standardise(column)
            patterns, pattern_of = np.unique(~np.isnan(values), axis=0, return_inverse=True)
            for number, given in enumerate(patterns):
                events = pattern_of.ravel() == number
                logs[events] = _log_density(fit, given, values[events][:, given])
        return Evidence(logs)


def _log_density(fit: Fit, given: Bools, values: Floats) -> Floats:
    """(events, slots), under the marginal distribution of the given fields."""
    variances, axes = np.linalg.eigh(fit.covariances[:, given][:, :, given])
    variances = np.maximum(variances, NARROWEST)[:, None]  # This mends a singular covariance.
    distances = (values - fit.means[:, None, given]) @ axes
    logs: Floats = -0.5 * (distances * distances / variances + np.log(variances)).sum(axis=2).T
    return logs
