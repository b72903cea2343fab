"""What a model's decisions cost, though some of them keep the labels from coming.

The estimate is doubly robust: each event counts at the cost that the model expected, and one that
has a label adds the error of that, over the chance of its having one. Where no label could come,
the cost is only known to lie between the least and the greatest over the classes.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Self, get_args

import numpy as np
from msgspec import Struct

from streamnb.choice import Choice
from streamnb.config import Config
from streamnb.model.model import Model
from streamnb.model.predictions import Predictions
from streamnb.model.tables.arrays import Bools, Floats

Quantity = Literal["loss", "difference", "exploring"]
"""The model's loss; how far that is above the live model's; and what exploring has added."""
Summand = Literal["cost", "gain", "variance", "below", "above", "unknown", "events"]
EstimateSums = dict[tuple[str, ...], float]
"""By quantity and part. They add up over batches and workers, and none is negative."""

DEVIATIONS = 1.96
_DOUBT = 0.5
"""The variance takes the probabilities this far towards equal ones, as the model may be wrong."""


class Observed(NamedTuple):
    """An event at the end of its window."""

    choice: Choice
    label: str
    """Empty if it has none."""
    weight: float
    is_own: bool
    """Whether this model served it."""


class Estimate(Struct):
    """A mean for each event, with its 95% interval, which spans whatever cannot be known."""

    mean: float
    low: float
    high: float
    unknown_share: float
    """Of the events: those whose label would matter, and could not come."""

    @classmethod
    def of(cls, sums: Mapping[tuple[str, ...], float], quantity: Quantity) -> Self | None:
        part = {name: sums.get((quantity, name), 0.0) for name in get_args(Summand)}
        if not (events := part["events"]):
            return None
        total, margin = part["cost"] - part["gain"], DEVIATIONS * math.sqrt(part["variance"])
        low, high = total - margin - part["below"], total + margin + part["above"]
        return cls(total / events, low / events, high / events, min(part["unknown"] / events, 1))

    @property
    def verdict(self) -> Literal["better", "worse", "cannot tell"]:
        """Of a difference."""
        return "better" if self.high < 0 else "worse" if self.low > 0 else "cannot tell"


def estimate(
    config: Config, model: Model, made: Predictions, amounts: Floats, events: Sequence[Observed]
) -> EstimateSums:
    choices, labels, weights, is_own = zip(*events, strict=True)
    slots, chance = model.classes.order, np.array([choice.propensity for choice in choices])
    by_slot = np.zeros((len(made), model.classes.slots))
    by_slot[:, made.slots] = made.probabilities
    believed = by_slot[:, slots]
    believed += (1 - believed.sum(axis=1, keepdims=True)) / max(len(slots), 1)
    truth = (
        np.array([model.classes.slot(label) if label else -1 for label in labels])[:, None] == slots
    )

    # Only where exploring is the one way to a label do the explored events stand for the rest.
    is_explored = np.array([bool(choice.instead_of) for choice in choices])
    is_drawn = (chance < 1) & ~np.array([config.brings_label(one.intended) for one in choices])
    seen = np.where(is_drawn, np.where(is_explored, chance, 1 - chance), 1.0)
    evidence = _Evidence(believed, truth, np.where(is_drawn, is_explored / seen, 1.0), 1 / seen - 1)

    own, live, served = (
        model.loss.costs(actions, amounts)
        for actions in (
            made.decisions,
            [c.intended for c in choices],
            [c.decision for c in choices],
        )
    )
    exact = evidence._replace(stands_for=np.ones(len(made)), odds=np.zeros(len(made)))
    each, mine = np.array(weights), np.array(is_own)[:, None]
    exploring = np.nan_to_num(served - live)
    added = exact.sums(np.where(mine, exploring, 0), each)
    loss = evidence.sums(np.where(mine, live, own), each)
    parts = {
        "loss": loss
        | {name: loss[name] + added[name] for name in ("cost", "gain", "below", "above")},
        "exploring": exact.sums(exploring, each),
        "difference": evidence.sums(np.where(mine, 0, own - live), each, is_comparison=True),
    }
    return {(of, name): total for of, sums in parts.items() for name, total in sums.items()}


class _Evidence(NamedTuple):
    """What is known of some events' classes."""

    believed: Floats
    """This and the next are (events, classes)."""
    truth: Bools
    stands_for: Floats
    odds: Floats
    """Against its having been given the chance of a label."""

    def sums(
        self, costs: Floats, weights: Floats, *, is_comparison: bool = False
    ) -> dict[str, float]:
        weights = np.where(np.isnan(costs).any(axis=1), 0, weights)
        costs = np.nan_to_num(costs)
        expected = (self.believed * costs).sum(axis=1)
        errors = costs - expected[:, None]
        each = expected + self.stands_for * (self.truth * errors).sum(axis=1)
        doubted = (1 - _DOUBT) * self.believed + _DOUBT / max(costs.shape[1], 1)
        variance = self.odds * (doubted * errors**2).sum(axis=1)
        if is_comparison:  # A model is better only if it would be on other such events too.
            variance += np.where(self.odds > 0, expected, each) ** 2
        unknown = self.stands_for * ~self.truth.any(axis=1) * weights
        below, above = -errors.min(axis=1, initial=0), errors.max(axis=1, initial=0)
        return {
            "cost": float(weights @ each.clip(0)),
            "gain": float(weights @ (-each).clip(0)),
            "variance": float(weights**2 @ variance),
            "below": float(unknown @ below),
            "above": float(unknown @ above),
            "unknown": float(unknown @ (costs != costs[:, :1]).any(axis=1)),
            "events": float(weights.sum()),
        }
