"""What a trained model knows: how much each feature tells of the class, and its top tokens."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from streamnb.model.head import SHARED
from streamnb.model.likelihoods.text import Text
from streamnb.model.model import Model
from streamnb.model.tables.arrays import Floats, log, log_sum
from streamnb.model.tables.scoped import ScopedMoments
from streamnb.model.tables.scopes import scope_of
from streamnb.model.tables.vectors import Scatter
from streamnb.model.terms.angles import SPHERE, Discriminant
from streamnb.model.terms.frequencies import Frequencies
from streamnb.model.terms.term import Likelihood

_DRAWS = 10_000
_DRAWS_AT_ONCE = 1_000
_TOP_TOKENS = 10
_IMAGINED_USES = 10
"""So many imagined uses, spread as all tokens are, keep a rare token from topping a list."""


class FeatureSummary(Struct, omit_defaults=True):
    """What one feature has learned."""

    type: str
    size: int
    """The tokens or values that it has seen; for moments, the fields; for a vector, its numbers."""
    mutual_information: float | None
    """In bits; null if nothing is counted. For Gaussians, Poisson and text it is estimated from
    10,000 seeded draws. Each feature is judged alone and on what it was trained on, so two copies
    both rank high, and a feature with very many values looks better than it is."""
    top_tokens: dict[str, list[str]] | None = None
    text_rules: str | None = None
    """`format 1` for a text that is still normalised and cut as it was trained to be."""


class Weight(Struct):
    """How much one output of a term counts."""

    feature: str | None
    view: str
    weight: float


class Overview(Struct, omit_defaults=True):
    """What `inspect` tells of a model."""

    model: str
    model_epoch: str | None
    model_version: int
    status: str
    classes: dict[str, int]
    class_entropy: float
    features: dict[str, FeatureSummary]
    weights: list[Weight] = []
    tenants: int | None = None
    tenant: str | None = None


def overview(model: Model, epoch: str, tenant: str | None = None) -> Overview:
    """Of the whole model or, with a `tenant`, of just that one's labels."""
    is_apart = tenant and model.tenants and not model.tenants.strength
    weights = _weights(model, scope_of(tenant) if tenant and is_apart else SHARED)
    model = _of_tenant(model, tenant) if tenant else model
    classes = model.classes
    return Overview(
        model.spec.model.name,
        epoch or None,
        classes.version,
        "warming_up" if classes.warming_up else "ok",
        classes.held(),
        entropy(classes.weights),
        summarise(model),
        weights,
        model.tenants.count if model.tenants and not tenant else None,
        tenant,
    )


def _of_tenant(model: Model, tenant: str) -> Model:
    assert model.tenants, "only a model with tenants has any"
    section: Any = model.spec.tenants
    own = section.model_copy(
        update={"descriptions": {tenant: section.descriptions.get(tenant, {})}}
    )
    alone = Model(model.spec.model_copy(update={"tenants": own}))
    alone.classes.load(model.classes.emptied())
    alone.classes.add_totals(*model.tenants.totals(scope_of(tenant)))
    alone.classes.version = model.classes.version
    for term, into in zip(model.likelihoods, alone.likelihoods, strict=True):
        for table, target in zip(term.counted, into.counted, strict=True):
            table.copy_tenant(scope_of(tenant), target, 1)  # type: ignore[arg-type]
    return alone


def _weights(model: Model, head: str) -> list[Weight]:
    """Once the head has weights, each output's, in the order of the features."""
    [weights], has_weights = model.head.weights([head], bool)
    places = ["", *model.spec.features]
    pairs = zip(model.head.layout.outputs if has_weights else (), weights.tolist(), strict=False)
    found = sorted(pairs, key=lambda pair: [*places, pair[0].owner].index(pair[0].owner))
    return [Weight(output.owner or None, output.kind, weight) for output, weight in found]


def summarise(model: Model) -> dict[str, FeatureSummary]:
    """Each feature by name, the most informative first."""
    summaries = {name: own for part in model.likelihoods for name, own in _summaries(part)}
    in_order = [(name, summaries[name]) for name in model.spec.features]
    return dict(sorted(in_order, key=lambda item: -(item[1].mutual_information or 0)))


def entropy(weights: NDArray[Any]) -> float:
    """In bits, of the distribution that is in proportion to these weights."""
    shares = weights[weights > 0] / (weights.sum() or 1)
    return abs(float(shares @ np.log2(shares)))


def _summaries(likelihood: Likelihood[Any, Any]) -> Iterator[tuple[str, FeatureSummary]]:
    kind, weights = likelihood.spec.type, likelihood.classes.weights
    # A feature tells nothing of the events that lack it, so each figure is scaled by its reach.
    labels = float(weights.sum()) or 1
    for place, (name, spec) in enumerate(likelihood.specs.items()):
        if isinstance(likelihood, Text):
            size, bits = int(likelihood.counts.shared.sizes[0]), _drawn(likelihood, 0, weights)
            rules = "format 1" if likelihood.format_1 else None
            yield name, FeatureSummary(kind, size, bits, _top_tokens(likelihood), rules)
        elif isinstance(likelihood, Frequencies):
            rows = likelihood.counts.shared.filled(place)
            keys, slots, counts = likelihood.counts.shared.at(rows).nonzero()
            apart = entropy(np.bincount(slots, counts)) + entropy(np.bincount(keys, counts))
            bits = max(apart - entropy(counts), 0.0)
            yield name, FeatureSummary(kind, len(rows), bits * float(counts.sum()) / labels)
        elif likelihood.counted and isinstance(moments := likelihood.counted[0], ScopedMoments):
            had = moments.read(0, None)[0].weights[place]
            bits = _drawn(likelihood, place, had[:-1]) * float(had[-1]) / labels
            yield name, FeatureSummary(kind, len(spec.reads(name)), bits)
        elif isinstance(likelihood, Discriminant) and (own := likelihood.scatters.get()):
            had = own.age(likelihood.classes).dense(likelihood.classes.slots)[:, -1]
            bits = _of_vectors(own, likelihood.classes.slots) * float(had.sum()) / labels
            yield name, FeatureSummary(kind, own.size, bits)
        else:
            yield name, FeatureSummary(kind, 0, None)


def _drawn(likelihood: Likelihood[Any, Any], feature: int, weights: Floats) -> float:
    """The mean divergence of posterior from prior, over values drawn from the model itself."""
    if np.count_nonzero(weights) < 2:
        return 0.0
    prior, random = weights / weights.sum(), np.random.default_rng(0)
    draws = np.ceil(prior * _DRAWS).astype(np.int64)
    slots = np.repeat(np.arange(len(prior)), draws)
    # A text is drawn as a bag of tokens, so it is scored as one.
    score = likelihood.score_as_bag if isinstance(likelihood, Text) else likelihood.score
    bits = 0.0
    for start in range(0, len(slots), _DRAWS_AT_ONCE):
        some = slots[start : start + _DRAWS_AT_ONCE]
        if (column := likelihood.sample(some, random)) is None:
            return 0.0
        # The floor stands for "impossible", which would otherwise give 0 · ∞.
        joint = np.maximum(score(column, None).logs[:, feature] + log(prior), -1e300)
        bits += float(_divergences(joint, prior) @ (prior[some] / draws[some]))
    return min(max(bits, 0.0), entropy(weights))


def _divergences(joint: Floats, prior: Floats) -> Floats:
    """In bits, of each row's posterior from the prior. `joint` has the logs of P(x, c)."""
    logs = joint - log_sum(joint)
    gains = np.exp(logs) * (logs - np.log(np.where(prior > 0, prior, 1)))
    return np.asarray(gains.sum(axis=1) / np.log(2))


def _of_vectors(own: Scatter, slots: int) -> float:
    """As `_drawn`, under Gaussians of one covariance. The term's cosines are no likelihood."""
    sums = (sums := own.dense(slots))[sums[:, -1] > 0]
    weights, means = sums[:, -1], sums[:, :-1] / sums[:, -1:]
    within = own.all_products() - means.T * weights @ means + SPHERE * np.eye(own.size)
    prior, random = weights / weights.sum(), np.random.default_rng(0)
    means = (means - prior @ means) @ np.linalg.inv(np.linalg.cholesky(within)).T
    means *= np.sqrt(weights.sum() + own.size)
    # A mean of few vectors lies far out by chance alone, so it is drawn in as by James and Stein.
    by_chance = own.size / weights / np.maximum((means**2).sum(axis=1), 1e-300)
    means *= np.sqrt(np.maximum(1 - by_chance, 0))[:, None]
    drawn = random.choice(len(prior), _DRAWS_AT_ONCE, p=prior)
    values = means[drawn] + random.normal(size=(len(drawn), own.size))
    joint = values @ means.T - (means**2).sum(axis=1) / 2 + np.log(prior)
    bits = float(_divergences(joint, prior).mean())
    return min(max(bits, 0.0), entropy(weights))


def _top_tokens(text: Text) -> dict[str, list[str]]:
    """For each class, the tokens whose use most surely points to it."""
    classes, rows = text.classes, text.counts.shared.filled()
    keys, slots, counts = text.counts.shared.at(rows).nonzero()
    uses = np.bincount(keys, counts)[keys]
    usual = np.bincount(slots, counts)[slots] / (counts.sum() or 1)
    lifts, top = (counts - uses * usual) / (uses + _IMAGINED_USES), {}
    for name, slot in zip(classes.listed, classes.order.tolist(), strict=True):
        own = np.flatnonzero(slots == slot)
        least = np.sort(lifts[own])[-_TOP_TOKENS:].min(initial=np.inf)
        best = own[lifts[own] >= max(least, 1e-12)]
        # Ties go by spelling, since the order of rows depends on the store.
        tokens = text.counts.shared.vocabulary.keys(rows[keys[best]]).to_bytes()
        ranked = sorted(zip((-lifts[best]).tolist(), tokens, strict=True))
        top[name] = [token.decode() for _, token in ranked[:_TOP_TOKENS]]
    return top
