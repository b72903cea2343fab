"""Risk: what an action is expected to cost, R(a|x) = Σ_c loss[a][c] · P(c|x). The least decides."""

from collections.abc import Sequence

import numpy as np

from streamnb.fields.parsing import BadValues
from streamnb.model.spec import EventCost, ModelSpec, cells
from streamnb.model.tables.arrays import Floats, Ints, kernel
from streamnb.model.tables.classes import Classes, class_key

_TIE = 1e-12
"""Values this close, as a share of their size, differ only by rounding, and the first wins."""


class ZeroOneLoss:
    """One action for each class, which costs 1 unless it is the true one; then any of fixed cost.

    Where tenants have costs of their own, the last of an event's `amounts` is its table's number.
    """

    def __init__(self, classes: Classes, spec: ModelSpec) -> None:
        self._classes, loss = classes, spec.loss or {}
        own = spec.tenants.loss.values() if spec.tenants else ()
        self._tables = [loss, *(loss | table for table in own)]
        self.fixed = list(loss) if spec.classes_are_actions else []
        """The actions beside the classes, such as a review, whose cost is the same for all."""
        self._fixed_costs = np.array([[one[name] for name in self.fixed] for one in self._tables])

    @property
    def actions(self) -> list[str]:
        return [*self._classes.listed, *self.fixed]

    def risks(self, probabilities: Floats, amounts: Floats) -> Floats:
        """(events, actions): Σ_c loss[a][c] · P(c|x)."""
        missed = 1 - probabilities
        return np.hstack([missed, self._fixed_for(amounts)]) if self.fixed else missed

    def regrets(self, probabilities: Floats, amounts: Floats) -> Floats:
        """What it is expected to cost to act on each event without knowing its class."""
        return np.asarray(1 - probabilities.max(axis=1, initial=0))

    def costs(self, actions: Sequence[str | None], amounts: Floats) -> Floats:
        """(events, listed classes): what each event's action costs under each class."""
        under = [
            self.incurred(actions, [name] * len(actions), amounts) for name in self._classes.listed
        ]
        return np.array(under).reshape(len(under), len(actions)).T

    def incurred(self, actions: Sequence[str | None], truths: list[str], amounts: Floats) -> Floats:
        """What each event's action cost, given its true class; NaN if that is not known."""
        pairs = zip(actions, truths, strict=True)
        costs = np.array([action != truth for action, truth in pairs], np.float64)
        for name, own in zip(self.fixed, self._fixed_for(amounts).T, strict=True):
            costs = np.where([action == name for action in actions], own, costs)
        return costs

    def if_certain(self, believed: list[str | None], amounts: Floats) -> list[str | None]:
        """The best action for each event, were it surely of the believed class."""
        return believed

    def unusable(self, amounts: Floats) -> BadValues:
        """The values that leave an event's costs unknown."""
        return {}

    def _fixed_for(self, amounts: Floats) -> Floats:
        """(events, fixed actions)"""
        tables = amounts[:, -1] if len(self._tables) > 1 else np.zeros(len(amounts))
        return np.asarray(self._fixed_costs[tables.astype(np.int64)])


class LossMatrix(ZeroOneLoss):
    """Declared actions, with a matrix of costs for each tenant that has one, and one for the rest.

    An event's `amounts` begin with the fields that costs depend on.
    """

    def __init__(self, classes: Classes, spec: ModelSpec) -> None:
        super().__init__(classes, spec)
        loss = self._tables[0]
        self._fields, self._rows = spec.cost_fields, {name: row for row, name in enumerate(loss)}
        fields = len(self._fields)
        self._columns = {key: column for column, key in enumerate(classes.declared)}
        self._parts = np.zeros((len(self._tables), len(self._columns), len(loss), 3, fields + 1))
        """By matrix, class and action: the constant, each field's factor, and each default."""
        for matrix, table in zip(self._parts, self._tables, strict=True):
            for action, name, cost in cells(table, spec.classes or ()):
                cell = matrix[self._columns[class_key(name)], self._rows[action]]
                cell[0, 0] = cost.plus if isinstance(cost, EventCost) else cost
                if isinstance(cost, EventCost):
                    default = np.nan if cost.default is None else cost.default * cost.times
                    cell[1:, self._fields.index(cost.field)] = cost.times, default

    @property
    def actions(self) -> list[str]:
        return list(self._rows)

    def risks(self, probabilities: Floats, amounts: Floats) -> Floats:
        return np.asarray((probabilities[:, None] @ self._costs(amounts))[:, 0])

    def regrets(self, probabilities: Floats, amounts: Floats) -> Floats:
        least = (costs := self._costs(amounts)).min(axis=2, keepdims=True)
        # An action that is best for no class, such as a review, only hedges, and settles nothing.
        risks = np.where((costs == least).any(axis=1), self.risks(probabilities, amounts), np.inf)
        return np.asarray(risks.min(axis=1) - (probabilities * least[:, :, 0]).sum(axis=1))

    def incurred(self, actions: Sequence[str | None], truths: list[str], amounts: Floats) -> Floats:
        rows = np.array([self._rows.get(action or "", -1) for action in actions], np.int64)
        return np.where(rows >= 0, self._under(truths, amounts)[range(len(rows)), rows], np.nan)

    def if_certain(self, believed: list[str | None], amounts: Floats) -> list[str | None]:
        costs, actions = self._under([name or "" for name in believed], amounts), self.actions
        return [actions[row] for row in costs.argmin(axis=1).tolist()]

    def unusable(self, amounts: Floats) -> BadValues:
        problems: BadValues = {}
        for place, field in enumerate(self._fields):
            parts, values = self._parts_for(amounts), amounts[:, place]
            is_needed = np.isnan(parts[..., 2, place]).any((1, 2))
            for index in np.flatnonzero(np.isnan(values) & is_needed):
                problems[int(index), field] = "a cost depends on it, and it is missing"
        return problems

    def _parts_for(self, amounts: Floats) -> Floats:
        return self._parts[amounts[:, -1].astype(np.int64)] if len(self._parts) > 1 else self._parts

    def _costs(self, amounts: Floats) -> Floats:
        """(1 or events, classes, actions)"""
        costs = (parts := self._parts_for(amounts))[..., 0, 0]
        for place in range(len(self._fields)):
            values, default = amounts[:, place, None, None], np.nan_to_num(parts[..., 2, place])
            costs = costs + np.where(np.isnan(values), default, values * parts[..., 1, place])
        return costs

    def _under(self, truths: list[str], amounts: Floats) -> Floats:
        """(events, actions): the costs under each event's class, or NaN if they are not known."""
        costs, columns = self._costs(amounts), [self._columns.get(class_key(y), 0) for y in truths]
        costs = costs[np.arange(len(truths)) % max(len(costs), 1), columns]
        costs[[index for index, _ in self.unusable(amounts)]] = np.nan
        return np.asarray(costs)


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
