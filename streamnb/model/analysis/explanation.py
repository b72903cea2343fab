"""Why a class won: its log odds against the runner-up, as a sum of shares."""

import math
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from streamnb.model.attribution import shares_of
from streamnb.model.inputs import Inputs
from streamnb.model.model import Model
from streamnb.model.predictions import Predictions
from streamnb.model.shares import Shares, odds


class Token(Struct):
    """One token's part in a feature's share."""

    token: str | None
    """Null stands for the known tokens that are absent, where the event model counts those."""
    count: int
    share: float


class Contribution(Struct, omit_defaults=True):
    """What the prior, a feature, a term of several or the calibration adds to the log odds."""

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
    """The runner-up; null while fewer than two classes are known."""
    log_odds: float | None
    contributions: list[Contribution]


def explain(model: Model, inputs: Inputs, made: Predictions) -> list[Explanation]:
    """Explain the predictions that the model, as it is now, made of these inputs."""
    if len(made.classes) < 2:
        return [Explanation(None, None, []) for _ in made.predicted]
    shares, classes = shares_of(model, inputs, made), made.classes
    own = {name: share.tolist() for name, share in shares.own.items()}
    sources: dict[str, Any] = dict.fromkeys(model.spec.features, "feature")
    sources |= {name: "view" for name in shares.features if name not in sources}
    final = odds(made.log_posterior, shares.pairs).tolist()
    tokens: Any = {name: _tokens(shares, name) for name in shares.tokens}

    explanations = []
    for event, against in enumerate(shares.pairs[:, 1].tolist()):
        if made.known is not None and made.known[event].sum() < 2:
            explanations.append(Explanation(None, None, []))
            continue
        parts = [
            Contribution(source, float(shares.features[name][event]), name)
            for name, source in sources.items()
        ]
        parts = [Contribution("prior", float(shares.prior[event])), *sorted(parts, key=_size)]
        for part in parts:
            part.tokens = tokens[part.feature][event] if part.feature in tokens else None
            part.own = own[part.feature][event] if own else None
        if model.has_head and not model.context.weighed:
            rest = final[event] - sum(part.share for part in parts)
            parts.append(Contribution("calibration", rest))
        explanations.append(Explanation(classes[against], final[event], parts))
    return explanations


def _tokens(shares: Shares, feature: str) -> list[list[Token]]:
    """For each event, the parts of a feature's share."""
    tokens, rest = shares.tokens[feature], shares.rest(feature).tolist()
    by_event: list[list[Token]] = [[] for _ in rest]
    order = np.argsort(tokens.places)
    counts, parts = tokens.counts[order].tolist(), tokens.shares[order].tolist()
    found = map(Token, tokens.texts(order), counts, parts)
    for event, token in zip(tokens.events[order].tolist(), found, strict=True):
        by_event[event].append(token)
    return [
        sorted([*own, Token(None, 0, left)] if left else own, key=_size)
        for own, left in zip(by_event, rest, strict=True)
    ]


def _size(part: Token | Contribution) -> float:
    return -math.inf if math.isnan(part.share) else -abs(part.share)
