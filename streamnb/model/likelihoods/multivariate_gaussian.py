"""Several numbers, jointly normal within each class, with their full covariance."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from streamnb.model.families.normal import NARROWEST, Fit, Normal, NormalSpec
from streamnb.model.tables.arrays import Floats
from streamnb.model.tables.moments import MOST_FIELDS


class Spec(NormalSpec):
    """The options of several numbers that vary together."""

    fields: Annotated[list[str], Field(min_length=1, max_length=MOST_FIELDS)]

    def reads(self, name: str) -> list[str]:
        return self.fields

    @property
    def stands_alone(self) -> bool:
        return True

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if self.field is not None or len(set(self.fields)) < len(self.fields):
            raise ValueError("name each field once, in `fields`")
        return self


class Likelihood(Normal[Spec]):
    """The density of each class's distribution, over the fields that an event has."""

    def log_density(self, values: Floats, fit: Fit) -> Floats:
        origins, scales, means, covariances = (part[0] for part in fit)
        values = (values - origins) / np.where(scales > 0, scales, np.nan)
        logs = np.zeros((len(values), self.classes.slots))
        patterns, pattern_of = np.unique(~np.isnan(values), axis=0, return_inverse=True)
        for number, given in enumerate(patterns):
            events = pattern_of.ravel() == number
            marginal = means[:, given], covariances[:, given][:, :, given]
            logs[events] = _log_density(values[events][:, given], *marginal)
        return logs[:, None]


def _log_density(values: Floats, means: Floats, covariances: Floats) -> Floats:
    """(events, slots)"""
    variances, axes = np.linalg.eigh(covariances)
    variances = np.maximum(variances, NARROWEST)[:, None]  # This mends a singular covariance.
    distances = (values - means[:, None]) @ axes
    logs: Floats = -0.5 * (distances * distances / variances + np.log(variances)).sum(axis=2).T
    return logs
