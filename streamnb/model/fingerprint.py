"""Names for the parts of a config that decide the posterior, and the decision."""

import hashlib

import msgspec

from streamnb.model.spec import Loss, ModelSpec, cells
from streamnb.options import FeatureSpec

_SMOOTHING = ("alpha", "m", "p")
_UNSEEN = ("unseen", "case_sensitive", "max_vocabulary")
_ALWAYS_WRITTEN = {
    "bernoulli": _SMOOTHING,
    "categorical": (*_SMOOTHING, "values", *_UNSEEN),
    "gaussian": ("variance",),
    "histogram": (*_SMOOTHING, "edges"),
    "multivariate_gaussian": ("variance", "fields"),
    "poisson": _SMOOTHING,
    "text": (*_SMOOTHING, "tokenizer", "ngrams", "event_model", *_UNSEEN),
}
"""Stored fingerprints write out just these options, in this order, so the lists never change."""


def fingerprint(spec: ModelSpec) -> str:
    """The same for the same config in every release, however many options there come to be."""
    features = {name: _written(feature) for name, feature in spec.features.items()}
    tenants = [spec.tenants.strength, spec.tenants.shared] if spec.tenants else []
    parts = [features, spec.model.alpha, spec.model.prior, *tenants]
    text = msgspec.json.encode(parts, order="sorted")
    return hashlib.sha256(text).hexdigest()[:16]


def config_hash(spec: ModelSpec) -> str:
    """Names all that a decision depends on besides the counts: model, features and loss."""
    model = spec.model.model_dump(exclude_defaults=True, exclude={"name", "shadow"}, warnings=False)
    model.pop("weigh", None)
    model |= {"weigh": True} if spec.model.is_weighed else {}
    own = sorted(spec.tenants.loss.items()) if spec.tenants else []
    losses = [_costs(spec.loss or {}), *((name, _costs(table)) for name, table in own)]
    if spec.tenants and spec.tenants.min_sharing > 1:
        model["min_sharing"] = spec.tenants.min_sharing
    if spec.tenants and spec.tenants.descriptions:
        model["tenants' descriptions"] = spec.tenants.descriptions
    text = msgspec.json.encode([fingerprint(spec), model, *losses], order="sorted")
    return hashlib.sha256(text).hexdigest()[:12]


def _costs(table: Loss) -> list[object]:
    return [
        (action, name, cost if isinstance(cost, float) else cost.model_dump(exclude_defaults=True))
        for action, name, cost in cells(table)
    ]


def _written(feature: FeatureSpec) -> str:
    always = ("type", "field", *_ALWAYS_WRITTEN.get(feature.type, ()))
    others = sorted(feature.model_dump(exclude_defaults=True).keys() - set(always))
    return f"Spec({', '.join(f'{key}={getattr(feature, key)!r}' for key in (*always, *others))})"
