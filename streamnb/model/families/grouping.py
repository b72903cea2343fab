"""Putting features of one type together, so that a wide table costs no more calls than a narrow."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from streamnb.model.classes import Classes
from streamnb.model.families.base import Likelihood
from streamnb.model.likelihoods import module_of
from streamnb.model.tables.table import MOST_FEATURES
from streamnb.options import FeatureSpec


def likelihoods_of(
    features: Mapping[str, FeatureSpec], classes: Classes, alpha: float
) -> list[Likelihood[Any, Any]]:
    groups = defaultdict(list)
    for name, spec in features.items():
        groups[spec.type, spec.stands_alone and name].append((name, spec))
    return [
        module_of(kind).Likelihood(dict(group[start : start + MOST_FEATURES]), classes, alpha)
        for (kind, _), group in groups.items()
        for start in range(0, len(group), MOST_FEATURES)
    ]
