"""What the model takes and gives, a batch at a time."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from msgspec import Struct, structs

from streamnb.model.arrays import Floats, Ints

LEAST_PROBABILITY = 1e-15
"""Where log loss clips."""


class Inputs(Struct):
    """A batch of events, read and checked."""

    columns: list[Any]
    """One for each feature."""
    amounts: Floats
    """(events, fields): the fields that costs depend on."""

    def __len__(self) -> int:
        return len(self.amounts)

    def take(self, events: Sequence[int]) -> Self:
        """The events at these indices."""
        rows = np.fromiter(events, np.int64, len(events))
        columns = [
            [column[event] for event in events] if isinstance(column, list) else column[rows]
            for column in self.columns
        ]
        return type(self)(columns, self.amounts[rows])


class Predictions(Struct):
    classes: list[str]
    slots: Ints
    """The slot of each of those classes."""
    actions: list[str]
    log_posterior: Floats
    """(events, classes), before any calibration."""
    probabilities: Floats
    """(events, classes)"""
    risks: Floats
    """(events, actions)"""
    predicted: list[str | None]
    decisions: list[str | None]
    expected_loss: Floats
    """The risk of each decision."""
    warming_up: bool
    lookups: dict[str, tuple[int, int]] = {}
    """By feature: how many tokens or values were looked up, and how many were unseen."""

    def __len__(self) -> int:
        return len(self.decisions)

    def take(self, events: list[int]) -> Self:
        """The events at these indices. `lookups` stays that of them all."""
        return structs.replace(
            self,
            log_posterior=self.log_posterior[events],
            probabilities=self.probabilities[events],
            risks=self.risks[events],
            predicted=[self.predicted[event] for event in events],
            decisions=[self.decisions[event] for event in events],
            expected_loss=self.expected_loss[events],
        )

    def probability_dicts(self) -> list[dict[str, float]]:
        return by_name(self.classes, self.probabilities)

    def risk_dicts(self) -> list[dict[str, float]]:
        return by_name(self.actions, self.risks)


class Verdicts(Struct):
    """Predictions held against their labels, an item for each event."""

    truths: list[str]
    predicted: list[str | None]
    decisions: list[str | None]
    confidence: Floats
    """The probability that was given to the predicted class."""
    log_loss: Floats
    realised_loss: Floats
    """This and the next two are NaN together, where an event's costs are not known."""
    expected_loss: Floats
    most_probable_loss: Floats
    """What it would have cost to act as if the most probable class were certain."""


def by_name(names: list[str], matrix: Floats) -> list[dict[str, float]]:
    """Each row as a dict."""
    if len(names) == 2:  # The commonest case, and a literal is three times as fast.
        first, second = names
        return [{first: a, second: b} for a, b in zip(*matrix.T.tolist(), strict=True)]
    return [dict(zip(names, row)) for row in matrix.tolist()]  # noqa: B905 - a keyword is slow
