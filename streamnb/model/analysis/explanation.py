"""Why a class won: its log odds against the runner-up, as a sum of shares."""

import math
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from streamnb.model.analysis.shares import Shares, odds
from streamnb.model.inputs import Inputs
from streamnb.model.naive_bayes import Model
from streamnb.model.predictions import Predictions
from streamnb.model.tables.arrays import Floats, log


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
    own: float | None = None
    """With tenants: how much of `share` the shared model alone would not have given."""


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
    prior, own = _prior(model, inputs, shares), _own(model, inputs, made, shares)
    sources: dict[str, Any] = dict.fromkeys(model.spec.features, "feature")
    sources |= {name: "view" for name in shares.features if name not in sources}
    plain = odds(made.log_posterior, shares.pairs).tolist()
    final = odds(log(made.probabilities), shares.pairs).tolist() if model.calibration else plain
    tokens = {name: _tokens(shares, name) for name in shares.terms}

    explanations = []
    for event, against in enumerate(shares.pairs[:, 1].tolist()):
        if made.known is not None and made.known[event].sum() < 2:
            explanations.append(Explanation(None, None, []))
            continue
        features = [
            Contribution(
                source,
                float(shares.features[name][event]),
                name,
                tokens[name][event] if name in tokens else None,
                own[name][event] if own else None,
            )
            for name, source in sources.items()
        ]
        first = Contribution("prior", float(prior[event]), own=own[None][event] if own else None)
        parts = [first, *sorted(features, key=_size)]
        if model.calibration:
            parts.append(Contribution("calibration", final[event] - plain[event]))
        explanations.append(Explanation(made.classes[against], final[event], parts))
    return explanations


def _prior(model: Model, inputs: Inputs, shares: Shares) -> Floats:
    logs = model.log_prior(inputs)
    logs = model.weighing.weighed_prior(logs) if model.weighing else logs
    return odds(np.broadcast_to(logs, (len(inputs), logs.shape[-1])), shares.pairs)


def _own(model: Model, inputs: Inputs, made: Predictions, shares: Shares) -> dict[Any, list[float]]:
    """By feature, and under None for the prior: each share less the shared model's."""
    if not model.tenants or inputs.tenants is None:
        return {}
    shared = model.rivals()["shared_alone"]
    logs = np.concatenate([part.log_likelihood for part in shared.evidence(inputs)], axis=1)
    pairs: dict[Any, Any] = {None: (_prior(model, inputs, shares), _prior(shared, inputs, shares))}
    for place, name in enumerate(model.features):
        pairs[name] = shares.features[name], odds(logs[:, place], made.slots[shares.pairs])
    with np.errstate(invalid="ignore"):
        return {
            name: np.where(
                inputs.tenants != "", ours - (theirs if model.tenants.strength else 0), 0
            ).tolist()
            for name, (ours, theirs) in pairs.items()
        }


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
