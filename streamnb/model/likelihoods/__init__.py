"""One file for each feature type, named after it.

Each holds a `Spec` (its options) and a `Likelihood` (see `terms.term`).
"""

import pkgutil
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from streamnb.errors import unknown
from streamnb.options import FeatureSpec

TYPES = sorted(module.name for module in pkgutil.iter_modules(__path__))


def module_of(feature_type: str) -> ModuleType:
    return import_module(f"{__name__}.{feature_type}")


def parse_feature(definition: object) -> FeatureSpec:
    """Read `"text"` or `{type = "text", ...}` as the options of that type."""
    if isinstance(definition, FeatureSpec):
        return definition
    if isinstance(definition, str):
        definition = {"type": definition}
    if not isinstance(definition, Mapping) or "type" not in definition:
        raise ValueError(
            f"give a type ({', '.join(TYPES)}) or a table with a `type`; "
            "a name with a dot goes in quotes"
        )
    given = str(definition["type"])
    if given not in TYPES:
        raise ValueError(unknown(given, f"one of the types ({', '.join(TYPES)})", TYPES))
    spec: FeatureSpec = module_of(given).Spec.model_validate(definition)
    return spec


def from_fingerprint(fingerprint: Mapping[str, Any]) -> FeatureSpec:
    """Options that count just as the feature with this fingerprint did."""
    options = dict(fingerprint)
    if options["type"] != "multivariate_gaussian":
        [options["field"]] = options.pop("fields")
    return parse_feature(options)
