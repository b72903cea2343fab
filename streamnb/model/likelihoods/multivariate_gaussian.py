"""Several numbers, jointly normal within each class, with their full covariance."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from streamnb.model.tables.arrays import Floats, Ints
from streamnb.model.tables.moments import MOST_FIELDS
from streamnb.model.terms.normal import Fit, Normal, NormalSpec, joint_log_density


class Spec(NormalSpec):
    """The options of several numbers that vary together."""

    fields: Annotated[list[str], Field(min_length=1, max_length=MOST_FIELDS)]
    """Up to 64, in place of `field`. Only complete rows are learned, but any are scored."""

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

    kind = "multivariate gaussian"

    def log_density(self, values: Floats, groups: Ints, fit: Fit) -> Floats:
        scales = np.where(fit.scales > 0, fit.scales, np.nan)
        values = (values - fit.origins[groups]) / scales[groups]
        logs = np.zeros((len(values), self.classes.slots))
        patterns, pattern_of = np.unique(~np.isnan(values), axis=0, return_inverse=True)
        for number, given in enumerate(patterns):
            events = pattern_of.ravel() == number
            used, own = np.unique(groups[events], return_inverse=True)
            axes = np.linalg.eigh(fit.covariances[used][..., given, :][..., given])
            marginal = values[events][:, given], own, fit.means[used][..., given]
            logs[events] = joint_log_density(*marginal, *axes)
        return logs[:, None]
