"""A number, normal within each class."""

from streamnb.model.tables.arrays import Floats, Ints
from streamnb.model.tables.scopes import Scope
from streamnb.model.terms.normal import Fit, Normal, NormalSpec, log_density, shrunk_fit
from streamnb.model.terms.term import Evidence


class Spec(NormalSpec):
    """The options of a normally distributed number."""


class Likelihood(Normal[Spec]):
    """The density of each class's normal distribution."""

    kind = "gaussian"

    def log_density(self, values: Floats, groups: Ints, fit: Fit) -> Floats:
        return log_density(values, groups, *fit)

    def steadied(self, column: Floats, scope: Scope | None) -> Evidence:
        merged, groups = self.moments.read(len(column), scope, self.context.usual)
        return Evidence(self.squashed(log_density(column, groups, *shrunk_fit(merged)), scope))
