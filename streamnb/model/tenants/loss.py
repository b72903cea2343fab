"""Costs that differ by tenant."""

from collections.abc import Iterator, Sequence

import numpy as np

from streamnb.fields.parsing import BadValues
from streamnb.model.classes import Classes
from streamnb.model.risk import LossMatrix
from streamnb.model.spec import Loss
from streamnb.model.tables.arrays import Floats, Ints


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

    def amounts(self, fields: Floats, tenants: Sequence[str]) -> Floats:
        numbers = np.array([self._numbers.get(tenant, 0) for tenant in tenants], np.float64)
        return np.hstack([fields, numbers[:, None]])

    def risks(self, probabilities: Floats, amounts: Floats) -> Floats:
        risks = np.empty((len(amounts), len(self.actions)))
        for matrix, events, own in self._parts(amounts):
            risks[events] = matrix.risks(probabilities[events], own)
        return risks

    def doubts(self, probabilities: Floats, amounts: Floats) -> Floats:
        doubts = np.empty(len(amounts))
        for matrix, events, own in self._parts(amounts):
            doubts[events] = matrix.doubts(probabilities[events], own)
        return doubts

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
