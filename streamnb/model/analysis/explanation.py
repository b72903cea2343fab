"""Why a class won: its log odds against the runner-up, as a sum of shares."""

import math
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from streamnb.model.analysis.shares import Shares, odds
from streamnb.model.inputs import Inputs
from streamnb.model.naive_bayes import Model
from streamnb.model.predictions import Predictions
from streamnb.model.tables.arrays import log


class Token(Struct):
    """One token's part in a feature's share."""

    token: str | None
    """None stands for the known tokens that are absent, where the event model counts those."""
    count: int
    share: float


class Contribution(Struct, omit_defaults=True):
    """What the prior, a feature, a view of several or the calibration adds to the log odds."""

    source: Literal["prior", "feature", "view", "calibration"]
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
    shares = model.shares(inputs, model.evidence(inputs), made)
    logs = model.weighing.weighed_prior(model.log_prior()) if model.weighing else model.log_prior()
    prior = odds(np.tile(logs, (len(made), 1)), shares.pairs).tolist()
    sources: dict[str, Any] = dict.fromkeys(model.spec.features, "feature")
    sources |= {name: "view" for name in shares.features if name not in sources}
    plain = odds(made.log_posterior, shares.pairs).tolist()
    final = odds(log(made.probabilities), shares.pairs).tolist() if model.calibration else plain
    tokens = {name: _tokens(shares, name) for name in shares.terms}

    explanations = []
    for event, against in enumerate(shares.pairs[:, 1].tolist()):
        features = [
            Contribution(
                source, float(shares.features[name][event]), name, own[event] if own else None
            )
            for name, source in sources.items()
            for own in [tokens.get(name)]
        ]
        parts = [Contribution("prior", prior[event]), *sorted(features, key=_size)]
        if model.calibration:
            parts.append(Contribution("calibration", final[event] - plain[event]))
        explanations.append(Explanation(made.classes[against], final[event], parts))
    return explanations


def _tokens(shares: Shares, feature: str) -> list[list[Token]]:
    """For each event, the parts of a feature's share."""
    terms, rest = shares.terms[feature], shares.rest(feature).tolist()
    by_event: list[list[Token]] = [[] for _ in rest]
    order = np.argsort(terms.places)
    found = map(
        Token, terms.tokens(order), terms.counts[order].tolist(), terms.shares[order].tolist()
    )
    for event, token in zip(terms.events[order].tolist(), found, strict=True):
        by_event[event].append(token)
    return [
        sorted([*own, Token(None, 0, left)] if left else own, key=_size)
        for own, left in zip(by_event, rest, strict=True)
    ]


def _size(part: Token | Contribution) -> float:
    return -math.inf if math.isnan(part.share) else -abs(part.share)
