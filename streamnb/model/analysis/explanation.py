"""Why a class won: its log odds against the runner-up, as a sum of shares."""

import math
from collections import Counter, defaultdict
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from streamnb.model.families.base import Likelihood
from streamnb.model.inputs import Inputs
from streamnb.model.naive_bayes import Model
from streamnb.model.predictions import Predictions
from streamnb.model.tables.arrays import Floats, Ints, log

_ROUNDING = 1e-9


class Token(Struct):
    """One token's part in a feature's share."""

    token: str | None
    """None stands for the known tokens that are absent, where the event model counts those."""
    count: int
    share: float


class Contribution(Struct, omit_defaults=True):
    """What the prior, a feature or the calibration adds to the log odds."""

    source: Literal["prior", "feature", "calibration"]
    share: float
    feature: str | None = None
    tokens: list[Token] | None = None
    """The parts of `share`, the largest in size first."""


class Explanation(Struct):
    """One prediction's log odds and their causes. Without smoothing, a share may be infinite."""

    against: str | None
    log_odds: float | None
    contributions: list[Contribution]


def explain(model: Model, inputs: Inputs, made: Predictions) -> list[Explanation]:
    """Explain the predictions that the model, as it is now, made of these inputs."""
    if len(made.classes) < 2:
        return [Explanation(None, None, []) for _ in made.predicted]
    prior = model.log_prior()
    evidence = np.concatenate([part.log_likelihood for part in model.evidence(inputs)], axis=1)
    # If no class is possible, the posterior is the prior, and the features have had no say.
    possible = np.isfinite(evidence[:, :, made.slots].sum(axis=1) + prior).any(axis=1)
    likelihoods = {
        name: (likelihood, column)
        for likelihood, column in zip(model.likelihoods, inputs.columns, strict=True)
        for name in likelihood.specs
    }
    final = log(made.probabilities) if model.calibration else made.log_posterior

    explanations = []
    for event, predicted in enumerate(made.predicted):
        first = made.classes.index(predicted or "")
        ranked = np.argsort(-final[event], kind="stable").tolist()
        pair = np.array([first, next(place for place in ranked if place != first)])
        slots = made.slots[pair]
        shares = dict(zip(model.features, evidence[event], strict=True))
        features = [
            _contribution(name, *likelihoods[name], event, shares[name], slots)
            if possible[event]
            else Contribution("feature", 0.0, name)
            for name in model.spec.features
        ]
        parts = [Contribution("prior", _odds(prior, pair)), *sorted(features, key=_size)]
        log_odds = _odds(final[event], pair)
        if model.calibration:
            shift = log_odds - _odds(made.log_posterior[event], pair)
            parts.append(Contribution("calibration", shift))
        explanations.append(Explanation(made.classes[pair[1]], log_odds, parts))
    return explanations


def _contribution(
    feature: str,
    likelihood: Likelihood[Any, Any],
    column: Any,
    event: int,
    log_likelihood: Floats,
    slots: Ints,
) -> Contribution:
    share = _odds(log_likelihood, slots)
    if (terms := likelihood.terms(column[np.array([event])])) is None:
        return Contribution("feature", share, feature)
    names, logs = terms
    shares: defaultdict[str, float] = defaultdict(float)
    for name, (ours, theirs) in zip(names, logs[:, slots].tolist(), strict=True):
        shares[name] += ours - theirs
    tokens = [Token(name, count, shares[name]) for name, count in Counter(names).items()]
    present = sum(shares.values())
    if math.isfinite(present) and abs(share - present) > _ROUNDING * max(abs(present), 1):
        tokens.append(Token(None, 0, share - present))
    return Contribution("feature", share, feature, sorted(tokens, key=_size))


def _odds(logs: Floats, pair: Ints) -> float:
    ours, theirs = logs[pair].tolist()
    return float(ours - theirs)


def _size(part: Token | Contribution) -> float:
    return -math.inf if math.isnan(part.share) else -abs(part.share)
