"""Sharing out the log odds of predictions among the prior, the features and their tokens."""

from collections import defaultdict
from typing import Any

import numpy as np

from streamnb.model.inputs import Inputs
from streamnb.model.model import Model
from streamnb.model.predictions import Predictions
from streamnb.model.shares import Shares, Tokens, TokenShares, odds
from streamnb.model.tables.arrays import Bools, Floats, Ints
from streamnb.model.tables.scopes import Scope
from streamnb.model.terms.meaning import levelling

Parts = tuple[dict[str | None, Floats], dict[str, list[Tokens]]]
"""By owner, with None for the prior: its whole share of each event, and its tokens' shares."""


def shares_of(model: Model, inputs: Inputs, made: Predictions) -> Shares:
    """For each event, of the predicted class against the runner-up. Calibration is left out."""
    places = {name: place for place, name in enumerate(made.classes)}
    first = np.array([places.get(name or "", 0) for name in made.predicted], np.int64)
    others = np.maximum(made.log_posterior, -1e308)
    if made.known is not None:
        others[~made.known] = -np.inf
    others[np.arange(len(first)), first] = -np.inf
    pairs = np.stack([first, others.argmax(axis=1)], axis=1)

    scope = model.scope(inputs)
    wholes, tokens = _parts(model, inputs, pairs, scope)
    own: dict[str | None, Floats] = {}
    if scope:
        shared = _parts(model, inputs, pairs, scope.shared)[0] if scope.strength else {}
        with np.errstate(invalid="ignore"):
            named = inputs.names != ""
            own = {key: np.where(named, wholes[key] - shared.get(key, 0), 0) for key in wholes}
    prior, merged = wholes.pop(None), {key: TokenShares.of(*some) for key, some in tokens.items()}
    return Shares(pairs, {key or "": share for key, share in wholes.items()}, merged, prior, own)


def _parts(model: Model, inputs: Inputs, pairs: Ints, scope: Scope | None) -> Parts:
    zeros = {name: np.zeros(len(inputs)) for name in (None, *model.features)}
    parts: Parts = defaultdict(lambda: np.zeros(len(inputs)), zeros), defaultdict(list)
    weights, weighed = model.weights(inputs)
    weighed = (some := np.ones(len(inputs), np.bool_)) & weighed & model.context.weighed
    if scope and scope.known is not None:  # With no runner-up, nothing has had a say.
        some = scope.known.sum(axis=1) > 1
    unnamed = inputs.names == "" if scope and scope.is_alone else ~np.ones_like(some)
    for own, events in ((scope, some & ~unnamed), (scope and scope.shared, some & unnamed)):
        if (events & ~weighed).any():
            _add_textbook(parts, model, inputs, pairs, own, events & ~weighed)
        if (events & weighed).any():
            _add_weighed(parts, model, inputs, pairs, own, weights * (events & weighed)[:, None])
    return parts


def _add_textbook(
    parts: Parts, model: Model, inputs: Inputs, pairs: Ints, scope: Scope | None, events: Bools
) -> None:
    wholes, tokens = parts
    order, prior = model.classes.order, model.prior.log_prior(scope)
    logs = np.hstack([one.logs for one in model.log_likelihoods(inputs, scope)])
    wholes[None] += np.where(events, odds(prior + np.zeros((len(inputs), 1)), pairs), 0)
    # If no class is possible, the posterior is the prior, and the features have had no say.
    events = events & np.isfinite(logs[:, :, order].sum(axis=1) + prior).any(axis=1)
    for place, name in enumerate(model.features):
        wholes[name] += np.where(events, odds(logs[:, place], order[pairs]), 0)
    for term, column in zip(model.likelihoods, inputs.columns, strict=False):
        if (each := term.per_token(column, scope)) is not None:
            found = Tokens(column, owners := column.events(), odds(each, order[pairs][owners]))
            tokens[next(iter(term.specs))].append(found.where(events))


def _add_weighed(
    parts: Parts, model: Model, inputs: Inputs, pairs: Ints, scope: Scope | None, weights: Floats
) -> None:
    """`weights` is (events, outputs), and zero for the events that are not meant."""
    (wholes, tokens), rivals = parts, model.classes.order[pairs]
    events = np.asarray(weights.any(axis=1))
    wholes[None] += np.where(events, odds(model.prior.shift(scope) + 0 * weights[:, :1], pairs), 0)
    scopes: list[tuple[Scope | None, Any]] = [(scope, weights)]
    if scope and scope.strength:
        shared, own = np.split(weights, 2, axis=1)
        own = own * model.trust(scope)[:, None]
        scopes = [(scope.shared, shared - own), (scope._replace(strength=0), own)]
    for whose, weighed in scopes:
        start, level = 0, levelling(model.terms, inputs.columns, whose)
        for term, column in zip(model.terms, inputs.columns, strict=True):
            logs, outputs = level(term, term.evidence(column, whose).logs), term.outputs
            own, start = weighed[:, start : start + len(outputs)], start + len(outputs)
            for place, output in enumerate(outputs):
                wholes[output.owner or None] += own[:, place] * odds(logs[:, place], rivals)
            for owner, found in term.tokens(column, whose, rivals, own):
                tokens[owner].append(found.where(events))
