"""From the posterior to the action of least risk."""

import numpy as np

from streamnb.model.attribution import shares_of
from streamnb.model.inputs import Inputs
from streamnb.model.model import Model, Posterior
from streamnb.model.predictions import Predictions
from streamnb.model.risk import first_least


def predict(model: Model, inputs: Inputs, reasons: int = 0, *, keep: bool = False) -> Predictions:
    """Each event's prediction, with so many reasons, and with `keep` its evidence.

    A model that forgets always keeps it: the evidence cannot be had again once the label comes.
    """
    made = decide(model, inputs, model.posterior(inputs, keep=keep or model.forgets))
    start, made.novelty = 0, model.novelty(inputs)
    for part in model.split(inputs) if reasons and len(made.classes) > 1 else ():
        own, start = made.take(list(range(start, start + len(part)))), start + len(part)
        made.reasons = [*made.reasons, *shares_of(model, part, own).largest(reasons)]
    return made


def rivals(model: Model, inputs: Inputs) -> dict[str, Predictions]:
    """What simpler models over the same counts predict."""
    found = {}
    if model.context.weighed:
        found["plain"] = decide(model, inputs, model.posterior(inputs, textbook=True))
    if model.tenants:
        unnamed = Inputs(inputs.columns, inputs.amounts, np.full(len(inputs), "", object))
        shared = model.posterior(unnamed, only="shared")
        found["shared_alone"] = decide(model, inputs, shared, hides=False)
        found["each_alone"] = decide(model, inputs, model.posterior(inputs, only="own"))
    return found


def decide(
    model: Model, inputs: Inputs, posterior: Posterior, *, hides: bool = True
) -> Predictions:
    """With `hides`, an event is offered only the classes that reach its tenant."""
    classes, probabilities, known = model.classes, posterior.probabilities, None
    predicted = first_least(classes.listed, -probabilities)
    warming_up = np.zeros(len(inputs), np.bool_)
    warming_up.fill(classes.warming_up)
    if hides and model.tenants and model.tenants.differ_in_classes:
        held = model.tenants.within_reach(inputs.names)[:, classes.order]
        warming_up = (held >= max(classes.min_labels, not classes.declared)).sum(axis=1) < 2
        if not (classes.declared or held.all()):
            probabilities *= (known := held > 0)
            for event in np.flatnonzero(~known.any(axis=1)).tolist():
                predicted[event] = None
    actions, risks = model.loss.actions, model.loss.risks(probabilities, inputs.amounts)
    decisions = first_least(actions, risks) if model.spec.loss else predicted
    if np.count_nonzero(warming_up):
        pairs = zip(decisions, warming_up.tolist(), strict=True)
        decisions = [model.spec.model.fallback if waits else own for own, waits in pairs]
    lookups = {
        name: (keys, unseen)
        for term, counts in zip(model.likelihoods, posterior.lookups)
        if counts is not None
        for name, (keys, unseen) in zip(term.specs, counts.tolist())
    }
    about = classes.listed, classes.order, actions, posterior.logs, probabilities, risks
    answers = predicted, decisions, warming_up, classes.version, lookups
    return Predictions(*(about + answers), posterior.evidence, known, shares=posterior.shares)
