"""Judging predictions by the labels that came after them."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct, structs

from streamnb.model.inputs import Inputs
from streamnb.model.learning import Changes, Evaluation
from streamnb.model.model import Model
from streamnb.model.predictions import Predictions
from streamnb.model.risk import first_least
from streamnb.model.tables.arrays import Floats

LEAST_PROBABILITY = 1e-15
"""Where log loss clips."""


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
    weights: Floats
    """How many events each stands for."""


def judge(model: Model, made: Predictions, labels: Sequence[str], inputs: Inputs) -> Verdicts:
    """Hold predictions against labels that they were made without."""
    truths, loss, amounts = model.classes.normalised(labels), model.loss, inputs.amounts
    hits = model.classes.slots_of(labels)[:, None] == made.slots
    given = (made.probabilities * hits).sum(axis=1)
    decisions = actions_taken(model, made)
    realised = loss.incurred(decisions, truths, amounts)
    naive = loss.if_certain(made.predicted, amounts)
    unknown = realised * 0
    return Verdicts(
        truths,
        made.predicted,
        made.decisions,
        confidence=made.probabilities.max(axis=1, initial=0),
        log_loss=-np.log(np.maximum(given, LEAST_PROBABILITY)),
        realised_loss=realised,
        expected_loss=_expected_loss(made, decisions) + unknown,
        most_probable_loss=loss.incurred(naive, truths, amounts) + unknown,
        weights=inputs.each_weight,
    )


def actions_taken(model: Model, made: Predictions) -> list[str | None]:
    """The decisions. An event that got none is taken to have had the action of least risk."""
    if None not in made.decisions:
        return made.decisions
    least = first_least(made.actions, made.risks) if model.spec.loss else made.predicted
    return [own or best for own, best in zip(made.decisions, least, strict=True)]


def judged(model: Model, changes: Changes, evaluations: list[Evaluation]) -> list[Verdicts]:
    """What `apply` returned, held against the labels."""
    labels, inputs = changes.labels, structs.replace(changes.inputs, columns=[])
    if unsettled := changes.unsettled:
        evaluations = [
            one.take([at for at, change in enumerate(one.changes) if change not in unsettled])
            for one in evaluations
        ]
    return [
        judge(model, one.predictions, [labels[i] for i in one.changes], inputs.take(one.changes))
        for one in evaluations
        if one.changes
    ]


def _expected_loss(made: Predictions, decisions: list[str | None]) -> Floats:
    """The risk of each decision. A decision that is no action, as a fallback may be, risks 1."""
    columns = {action: column for column, action in enumerate(made.actions)}
    chosen = [columns.get(decision or "", -1) for decision in decisions]
    return np.hstack([made.risks, np.ones((len(made), 1))])[np.arange(len(made)), chosen]
