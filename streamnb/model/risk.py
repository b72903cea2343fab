"""Risk: what an action is expected to cost, R(a|x) = Σ_c loss[a][c] · P(c|x). The least decides."""

from collections.abc import Iterator, Sequence

import numpy as np

from streamnb.fields.parsing import BadValues
from streamnb.model.spec import EventCost, Loss, ModelSpec
from streamnb.model.tables.arrays import Floats, Ints, kernel
from streamnb.model.tables.classes import Classes, class_key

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

    def regrets(self, probabilities: Floats, amounts: Floats) -> Floats:
        """What it is expected to cost to act on each event without knowing its class."""
        regrets: Floats = 1 - probabilities.max(axis=1, initial=0)
        return regrets

    def incurred(self, actions: Sequence[str | None], truths: list[str], amounts: Floats) -> Floats:
        """What each event's action cost, given its true class; NaN if that is not known."""
        pairs = zip(actions, truths, strict=True)
        return np.array([action != truth for action, truth in pairs], np.float64)

    def if_certain(self, believed: list[str | None], amounts: Floats) -> list[str | None]:
        """The best action for each event, were it surely of the believed class."""
        return believed

    def unusable(self, amounts: Floats) -> BadValues:
        """The values that leave an event's costs unknown, or negative."""
        return {}

    def with_tenants(self, fields: Floats, tenants: Sequence[str]) -> Floats:
        """The events' `amounts`, given their fields and their tenants."""
        return fields


class LossMatrix(ZeroOneLoss):
    """Declared actions. `amounts` is (events, fields): the fields that costs depend on."""

    def __init__(self, classes: Classes, loss: Loss, fields: list[str]) -> None:
        super().__init__(classes)
        self._fields = fields
        self._rows = {action: row for row, action in enumerate(loss)}
        self._columns = {key: column for column, key in enumerate(classes.declared)}
        self._fixed = np.zeros((len(self._rows), len(self._columns)))
        self._factors = np.zeros((*self._fixed.shape, len(self._fields)))
        self._defaults = np.zeros(self._factors.shape)
        """What a missing field adds to each cost; NaN where the cost has no default."""
        for action, costs in loss.items():
            for name, cost in costs.items():
                cell = self._rows[action], self._columns[class_key(name)]
                self._fixed[cell] = cost.plus if isinstance(cost, EventCost) else cost
                if isinstance(cost, EventCost):
                    place = (*cell, self._fields.index(cost.field))
                    self._factors[place] = cost.times
                    default = np.nan if cost.default is None else cost.default
                    self._defaults[place] = cost.times * default

    @property
    def actions(self) -> list[str]:
        return list(self._rows)

    def risks(self, probabilities: Floats, amounts: Floats) -> Floats:
        risks = probabilities @ self._fixed.T
        if self._fields:
            risks += np.einsum("ec,acf,ef->ea", probabilities, *self._terms(amounts))
        return risks

    def regrets(self, probabilities: Floats, amounts: Floats) -> Floats:
        costs = self._fixed[None]
        if self._fields:
            costs = costs + np.einsum("acf,ef->eac", *self._terms(amounts))
        least = costs.min(axis=1, keepdims=True)
        # An action that is best for no class, such as a review, only hedges, and settles nothing.
        risks = np.where((costs == least).any(axis=2), self.risks(probabilities, amounts), np.inf)
        regrets: Floats = risks.min(axis=1) - (probabilities * least[:, 0]).sum(axis=1)
        return regrets

    def incurred(self, actions: Sequence[str | None], truths: list[str], amounts: Floats) -> Floats:
        rows = np.array([self._rows.get(action or "", -1) for action in actions], np.int64)
        costs = self.costs(truths, amounts)[np.arange(len(rows)), rows]
        return np.where(rows >= 0, costs, np.nan)

    def if_certain(self, believed: list[str | None], amounts: Floats) -> list[str | None]:
        costs, actions = self.costs([name or "" for name in believed], amounts), self.actions
        return [actions[row] for row in costs.argmin(axis=1).tolist()]

    def unusable(self, amounts: Floats) -> BadValues:
        problems: BadValues = {}
        for column, field in enumerate(self._fields):
            factors = self._factors[:, :, column]
            costs = amounts[:, column, None] * factors[factors != 0] + self._fixed[factors != 0]
            for index in np.flatnonzero((costs < 0).any(axis=1)).tolist():
                problems[index, field] = "its value makes a cost negative"
            if np.isnan(self._defaults[:, :, column]).any():
                for index in np.flatnonzero(np.isnan(amounts[:, column])).tolist():
                    problems[index, field] = "a cost depends on it, and it is missing"
        return problems

    def _terms(self, amounts: Floats) -> tuple[Floats, Floats]:
        """Factors and values, in which each field comes twice: its amount, and 1 if it has none."""
        factors = np.concatenate([self._factors, np.nan_to_num(self._defaults)], axis=2)
        return factors, np.hstack([np.nan_to_num(amounts), np.isnan(amounts)])

    def costs(self, truths: list[str], amounts: Floats) -> Floats:
        """(events, actions), under each event's class."""
        columns = [self._columns.get(class_key(truth), 0) for truth in truths]
        costs = self._fixed.T[columns]
        if self._fields:
            factors, values = self._terms(amounts)
            costs += np.einsum("aef,ef->ea", factors[:, columns], values)
            costs[[index for index, _ in self.unusable(amounts)]] = np.nan
        return costs


class TenantLosses(LossMatrix):
    """A loss matrix for each tenant that has one. The last of an event's `amounts` says which."""

    def __init__(
        self, classes: Classes, loss: Loss, fields: list[str], own: dict[str, Loss]
    ) -> None:
        super().__init__(classes, loss, fields)
        self._numbers = {tenant: number for number, tenant in enumerate(own, 1)}
        self._matrices = [
            LossMatrix(classes, loss | table, fields) for table in ({}, *own.values())
        ]

    def with_tenants(self, fields: Floats, tenants: Sequence[str]) -> Floats:
        numbers = np.array([self._numbers.get(tenant, 0) for tenant in tenants], np.float64)
        return np.hstack([fields, numbers[:, None]])

    def risks(self, probabilities: Floats, amounts: Floats) -> Floats:
        risks = np.empty((len(amounts), len(self.actions)))
        for matrix, events, own in self._parts(amounts):
            risks[events] = matrix.risks(probabilities[events], own)
        return risks

    def regrets(self, probabilities: Floats, amounts: Floats) -> Floats:
        regrets = np.empty(len(amounts))
        for matrix, events, own in self._parts(amounts):
            regrets[events] = matrix.regrets(probabilities[events], own)
        return regrets

    def unusable(self, amounts: Floats) -> BadValues:
        return {
            (int(events[place]), field): why
            for matrix, events, own in self._parts(amounts)
            for (place, field), why in matrix.unusable(own).items()
        }

    def costs(self, truths: list[str], amounts: Floats) -> Floats:
        costs = np.empty((len(amounts), len(self.actions)))
        for matrix, events, own in self._parts(amounts):
            costs[events] = matrix.costs([truths[event] for event in events], own)
        return costs

    def _parts(self, amounts: Floats) -> Iterator[tuple[LossMatrix, Ints, Floats]]:
        for number in np.unique(amounts[:, -1]):
            events = np.flatnonzero(amounts[:, -1] == number)
            yield self._matrices[int(number)], events, amounts[events, :-1]


def loss_of(spec: ModelSpec, classes: Classes) -> ZeroOneLoss:
    if spec.loss and spec.tenants and spec.tenants.loss:
        return TenantLosses(classes, spec.loss, spec.cost_fields, spec.tenants.loss)
    return LossMatrix(classes, spec.loss, spec.cost_fields) if spec.loss else ZeroOneLoss(classes)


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
