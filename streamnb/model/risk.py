"""Risk: what an action is expected to cost, R(a|x) = Σ_c loss[a][c] · P(c|x). The least decides."""

from collections.abc import Sequence

import numpy as np

from streamnb.errors import quote
from streamnb.fields.parsing import Problems
from streamnb.model.classes import Classes, class_key
from streamnb.model.spec import EventCost, ModelSpec
from streamnb.model.tables.arrays import Floats, Ints, kernel

_TIE = 1e-12
"""Values this close, as a share of their size, differ only by rounding, and the first wins."""


class ZeroOneLoss:
    """One action for each class, which costs 1 unless it is the true one."""

    def __init__(self, classes: Classes) -> None:
        self._classes = classes

    @property
    def actions(self) -> list[str]:
        return self._classes.listed

    def risks(self, probabilities: Floats, amounts: Floats) -> Floats:
        """(events, actions): Σ_c loss[a][c] · P(c|x)."""
        return 1 - probabilities

    def incurred(self, actions: Sequence[str | None], truths: list[str], amounts: Floats) -> Floats:
        """What each event's action cost, given its true class; NaN if that is not known."""
        pairs = zip(actions, truths, strict=True)
        return np.array([action != truth for action, truth in pairs], np.float64)

    def if_certain(self, believed: list[str | None], amounts: Floats) -> list[str | None]:
        """The best action for each event, were it surely of the believed class."""
        return believed

    def unusable(self, amounts: Floats) -> Problems:
        """The events whose costs cannot be worked out."""
        return {}


class LossMatrix(ZeroOneLoss):
    """Declared actions. `amounts` is (events, fields): the fields that costs depend on."""

    def __init__(self, classes: Classes, spec: ModelSpec) -> None:
        super().__init__(classes)
        self._fields = spec.cost_fields
        self._rows = {action: row for row, action in enumerate(spec.loss or {})}
        self._columns = {key: column for column, key in enumerate(classes.declared)}
        self._fixed = np.zeros((len(self._rows), len(self._columns)))
        self._factors = np.zeros((*self._fixed.shape, len(self._fields)))
        for action, costs in (spec.loss or {}).items():
            for name, cost in costs.items():
                cell = self._rows[action], self._columns[class_key(name)]
                self._fixed[cell] = cost.plus if isinstance(cost, EventCost) else cost
                if isinstance(cost, EventCost):
                    self._factors[cell][self._fields.index(cost.field)] = cost.times

    @property
    def actions(self) -> list[str]:
        return list(self._rows)

    def risks(self, probabilities: Floats, amounts: Floats) -> Floats:
        risks = probabilities @ self._fixed.T
        if self._fields:
            risks += np.einsum("ec,acf,ef->ea", probabilities, self._factors, amounts)
        return risks

    def incurred(self, actions: Sequence[str | None], truths: list[str], amounts: Floats) -> Floats:
        rows = np.array([self._rows.get(action or "", -1) for action in actions], np.int64)
        costs = self._costs(truths, amounts)[np.arange(len(rows)), rows]
        return np.where(rows >= 0, costs, np.nan)

    def if_certain(self, believed: list[str | None], amounts: Floats) -> list[str | None]:
        costs, actions = self._costs([name or "" for name in believed], amounts), self.actions
        return [actions[row] for row in costs.argmin(axis=1).tolist()]

    def unusable(self, amounts: Floats) -> Problems:
        problems: Problems = {}
        for column, field in enumerate(self._fields):
            factors = self._factors[:, :, column]
            costs = amounts[:, column, None] * factors[factors != 0] + self._fixed[factors != 0]
            for index in np.flatnonzero((costs < 0).any(axis=1)).tolist():
                problems[index] = f"field {quote(field)}: its value makes a cost negative"
            for index in np.flatnonzero(np.isnan(amounts[:, column])).tolist():
                problems[index] = f"field {quote(field)}: a cost depends on it, and it is missing"
        return problems

    def _costs(self, truths: list[str], amounts: Floats) -> Floats:
        """(events, actions), under each event's class."""
        columns = [self._columns.get(class_key(truth), 0) for truth in truths]
        costs = self._fixed.T[columns]
        if self._fields:
            costs += np.einsum("aef,ef->ea", self._factors[:, columns], amounts)
            costs[list(self.unusable(amounts))] = np.nan
        return costs


def first_least(names: list[str], values: Floats) -> list[str | None]:
    """For each row, the name of its least value; at a tie, the first."""
    if not names:
        return [None] * len(values)
    return list(map(names.__getitem__, _first_least(values).tolist()))


@kernel
def _first_least(values: Floats) -> Ints:
    places = np.zeros(len(values), np.int64)
    for event in range(len(values)):
        for place in range(1, values.shape[1]):
            least = values[event, places[event]]
            if values[event, place] < least - _TIE * abs(least):
                places[event] = place
    return places
