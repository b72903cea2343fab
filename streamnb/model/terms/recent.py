"""Terms that forget quickly, whatever the model does, and so follow drift."""

import numpy as np

from streamnb.model.tables.arrays import Floats
from streamnb.model.tables.classes import MOST_HALVINGS, TICK, WEIGHT, with_rate
from streamnb.model.tables.scoped import Added, Counted, ScopedMoments
from streamnb.model.tables.scopes import Scope
from streamnb.model.terms.extractor import NO_FIELD, Extractor
from streamnb.model.terms.normal import FINE, log_density, shrunk_fit
from streamnb.model.terms.term import DerivedSpec, Evidence, Output, Term

_FEWEST = 0.1
"""Added to each class's recent labels."""


class RecentGaussians(Term[DerivedSpec, Floats]):
    """Each number's Gaussian among the latest labels."""

    kinds = {"recent gaussian": None}

    def make_tables(self) -> Counted:
        classes = with_rate(self.classes, 1 / self.spec.half_life)
        self.moments = ScopedMoments(classes, "moments", self.specs, bands=FINE)
        return [self.moments]

    @property
    def outputs(self) -> list[Output]:
        return [output._replace(role="extra") for output in super().outputs]

    def learn(self, column: Floats, added: Added) -> None:
        labels = added.labels.copy()
        halvings = (self.classes.clock - labels[:, TICK]) / self.spec.half_life
        labels[:, WEIGHT] = np.sign(labels[:, WEIGHT]) * 2.0 ** -np.minimum(halvings, MOST_HALVINGS)
        labels[:, WEIGHT] *= 1 if added.weights is None else added.weights
        self.moments.add(column, Added(labels, added.owned, added.scopes))

    def evidence(self, column: Floats, scope: Scope | None) -> Evidence:
        merged, groups = self.moments.read(len(column), scope, self.context.usual)
        return Evidence(self.squashed(log_density(column, groups, *shrunk_fit(merged)), scope))


class RecentPrior(RecentGaussians):
    """How much commoner each class is among the latest labels than among all.

    It keeps the moments of the number 1, whose weights are those labels.
    """

    kinds = {"latest label": None, "recent prior": None}

    def read(self, batch: Extractor, fields: list[str]) -> Floats:
        return np.full((len(batch.events), 1), np.nan if fields == [NO_FIELD] else 1.0)

    def evidence(self, column: Floats, scope: Scope | None) -> Evidence:
        merged, groups = self.moments.read(len(column), scope)
        recent, usual = merged.weights[groups, :-1], (scope or self.classes).weights
        logs = np.log((recent + _FEWEST) / (usual + 1)) * recent.any(axis=1, keepdims=True)
        return Evidence(logs[:, None])
