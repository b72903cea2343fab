"""What a trained model knows: how much each feature tells of the class, and its telling tokens."""

from typing import Any

import numpy as np
from msgspec import Struct

from streamnb.model.arrays import Floats, Ints, log, log_sum
from streamnb.model.feature import Feature
from streamnb.model.frequencies import Frequencies
from streamnb.model.likelihoods.text import Text
from streamnb.model.moments import Moments
from streamnb.model.naive_bayes import Model
from streamnb.model.tokenizer import tokenize

_DRAWS = 10_000
_DRAWS_AT_ONCE = 1_000
_TOP_TOKENS = 10
_DOUBT = 10
"""So many imagined uses, spread as all tokens are, keep a rare token from topping a list."""


class FeatureSummary(Struct, omit_defaults=True):
    type: str
    size: int
    """The tokens or values that it has seen; for moments, the fields."""
    mutual_information: float | None
    """In bits. None if nothing is counted."""
    top_tokens: dict[str, list[str]] | None = None


def summarise(model: Model) -> dict[str, FeatureSummary]:
    """Each feature by name, the most informative first."""
    summaries = {feature.name: _summary(feature) for feature in model.features}
    return dict(sorted(summaries.items(), key=lambda item: -(item[1].mutual_information or 0)))


def entropy(weights: Floats) -> float:
    """In bits, of the distribution that is in proportion to these weights."""
    shares = weights[weights > 0] / (weights.sum() or 1)
    return abs(float(shares @ np.log2(shares)))


def _summary(feature: Feature[Any, Any]) -> FeatureSummary:
    kind, weights = feature.spec.type, feature.classes.weights
    if isinstance(feature, Text):
        size = feature.counts.summary.size
        return FeatureSummary(kind, size, _drawn(feature, weights), _top_tokens(feature))
    # A feature tells nothing of the events that lack it, so each figure is scaled by its reach.
    labels = float(weights.sum()) or 1
    if isinstance(feature, Frequencies):
        counts = feature.counts.of_rows(feature.counts.filled())
        bits = entropy(counts.sum(axis=0)) + entropy(counts.sum(axis=1)) - entropy(counts.ravel())
        return FeatureSummary(kind, len(counts), max(bits, 0.0) * float(counts.sum()) / labels)
    if isinstance(moments := feature.tables.get("moments"), Moments):
        had = moments.merged().weights
        size = len(feature.spec.reads(feature.name))
        return FeatureSummary(kind, size, _drawn(feature, had[:-1]) * float(had[-1]) / labels)
    return FeatureSummary(kind, 0, None)


def _drawn(feature: Feature[Any, Any], weights: Floats) -> float:
    """The mean divergence of posterior from prior, over values drawn from the model itself."""
    if np.count_nonzero(weights) < 2:
        return 0.0
    prior, random = weights / weights.sum(), np.random.default_rng(0)
    draws = np.ceil(prior * _DRAWS).astype(np.int64)
    slots = np.repeat(np.arange(len(prior)), draws)
    bits = 0.0
    for start in range(0, len(slots), _DRAWS_AT_ONCE):
        some = slots[start : start + _DRAWS_AT_ONCE]
        if (logs := _scored_sample(feature, some, random)) is None:
            return 0.0
        # The floor stands for "impossible", which would otherwise give 0 · ∞.
        joint = np.maximum(logs + log(prior), -1e300)
        joint -= log_sum(joint)
        gains = (np.exp(joint) * (joint - np.log(np.where(prior > 0, prior, 1)))).sum(axis=1)
        bits += float(gains @ (prior[some] / draws[some]) / np.log(2))
    return min(max(bits, 0.0), entropy(weights))


def _scored_sample(
    feature: Feature[Any, Any], slots: Ints, random: np.random.Generator
) -> Floats | None:
    if (column := feature.sample(slots, random)) is None:
        return None
    if isinstance(feature, Text):  # It is drawn as a bag of tokens, so it is scored as one.
        return feature.score_keys(tokenize(column)).log_likelihood
    return feature.score(column).log_likelihood


def _top_tokens(feature: Text) -> dict[str, list[str]]:
    """For each class, the tokens whose use most surely points to it."""
    classes, rows = feature.classes, feature.counts.filled()
    counts = feature.counts.of_rows(rows)
    uses, usual = counts.sum(axis=1), counts.sum(axis=0) / (counts.sum() or 1)
    top = {}
    for name, slot in zip(classes.listed, classes.order.tolist(), strict=True):
        lift = (counts[:, slot] - uses * usual[slot]) / (uses + _DOUBT)
        least = np.sort(lift)[-_TOP_TOKENS:].min(initial=np.inf)
        best = np.flatnonzero(lift >= max(least, 1e-12))
        # Ties go by spelling, since the order of rows depends on the store.
        tokens = feature.counts.vocabulary.keys(rows[best]).to_bytes()
        ranked = sorted(zip((-lift[best]).tolist(), tokens, strict=True))
        top[name] = [token.decode() for _, token in ranked[:_TOP_TOKENS]]
    return top
