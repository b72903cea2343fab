"""Views that forget quickly, whatever the model does, and so follow drift."""

from collections.abc import Sequence

import numpy as np

from streamnb.fields.parsing import BadValues
from streamnb.fields.paths import Event
from streamnb.model.classes import MOST_HALVINGS, TICK, WEIGHT, Labels, paced
from streamnb.model.families.base import NO_FIELD, Evidence
from streamnb.model.tables.arrays import Floats
from streamnb.model.tables.moments import Moments
from streamnb.model.tables.table import Table
from streamnb.model.weighing.numbers import NumberViews, gaussians

_FEWEST = 0.1
"""Added to each class's recent labels."""


class RecentGaussians(NumberViews):
    """Each number's Gaussian among the latest labels."""

    kinds = {"recent gaussian": None}

    def make_tables(self) -> list[Table]:
        self.moments = Moments(paced(self.classes, 1 / self.spec.half_life), self.specs)
        return [self.moments]

    def learn(self, column: Floats, labels: Labels) -> None:
        halvings = (self.classes.clock - labels[:, TICK]) / self.spec.half_life
        faded = labels.copy()
        faded[:, WEIGHT] = np.sign(labels[:, WEIGHT]) * 2.0 ** -np.minimum(halvings, MOST_HALVINGS)
        self.moments.add(column, faded)

    def score(self, column: Floats) -> Evidence:
        return Evidence(gaussians(self.moments, column))


class RecentPrior(RecentGaussians):
    """How much commoner each class is among the latest labels than among all.

    It keeps the moments of the number 1, whose weights are those labels.
    """

    kinds = {"latest label": None, "recent prior": None}

    def read(self, events: Sequence[Event], fields: list[str], problems: BadValues) -> Floats:
        return np.full((len(events), 1), np.nan if fields == [NO_FIELD] else 1.0)

    def score(self, column: Floats) -> Evidence:
        recent = self.moments.merged().weights[0, :-1]
        logs = np.log((recent + _FEWEST) / (self.classes.weights + 1))
        return Evidence(np.tile(logs * recent.any(), (len(column), 1, 1)))
