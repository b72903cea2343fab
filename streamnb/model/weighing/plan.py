"""Which views a config has."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from streamnb.errors import ConfigError, quote
from streamnb.model.classes import Classes
from streamnb.model.likelihoods import text
from streamnb.model.spec import ModelSpec
from streamnb.model.tables.table import MOST_FEATURES
from streamnb.model.weighing.cells import MOST_PAIRS, CellViews
from streamnb.model.weighing.numbers import TOGETHER, Linear, Quadratic
from streamnb.model.weighing.recent import RecentGaussians, RecentPrior
from streamnb.model.weighing.text import TextViews
from streamnb.model.weighing.views import MOST_KEYS, View, ViewSpec

FEW_NUMBERS = 8
"""Up to so many, each pair of numbers is also cut into grids, and all are fitted together."""

_CLASSES = (TextViews, CellViews, Linear, Quadratic, RecentGaussians, RecentPrior)
_BY_KIND: dict[str, type[View[Any]]] = {kind: view for view in _CLASSES for kind in view.kinds}


def planned(spec: ModelSpec) -> dict[str, ViewSpec]:
    """The views by name. A name stands for what is counted, so a view that changes starts empty."""
    views = {}
    for view in _views(spec) if spec.model.weigh else ():
        digest = xxh3_64_hexdigest(msgspec.json.encode(view.fingerprint(""), order="sorted"))
        views[name := f"{view.owner}#{view.kind}#{digest[:10]}"] = view
        if name in spec.features:
            raise ConfigError(f"features: {quote(name)} is the name of a view; choose another")
    return views


def views_of(specs: Mapping[str, ViewSpec], classes: Classes) -> list[View[Any]]:
    groups = defaultdict(list)
    for name, spec in specs.items():
        view = _BY_KIND[spec.kind]
        alone = view in (Quadratic, RecentPrior) and name
        groups[view, alone, spec.half_life, view is TextViews and spec.owner].append((name, spec))
    return [
        view(dict(group[start : start + MOST_FEATURES]), classes, 0)
        for (view, *_), group in groups.items()
        for start in range(0, len(group), MOST_FEATURES)
    ]


def _views(spec: ModelSpec) -> Iterator[ViewSpec]:
    paired, joint, recent = [], [], spec.model.recent
    for name, feature in spec.features.items():
        if isinstance(feature, text.Spec):
            sources, limit = [feature.fingerprint(name)], min(feature.limit, MOST_KEYS)
            for kind in filter(feature.has_view, TextViews.kinds):
                yield ViewSpec(kind=kind, owner=name, sources=sources, limit=limit)
        elif not feature.numeric:
            paired += [feature.fingerprint(name)] * feature.has_view("pairs")
        for field in feature.reads(name) if feature.numeric else ():
            number = [{"type": "gaussian", "fields": [field]}]
            for kind in ("coarse bands", "fine bands") * feature.has_view("bands"):
                yield ViewSpec(kind=kind, owner=name, sources=number)
            if recent and feature.has_view("recent"):
                yield ViewSpec(kind="recent gaussian", owner=name, sources=number, half_life=recent)
            paired += number * (feature.has_view("pairs") and number[0] not in paired)
            joint += number * (feature.has_view("joint") and number[0] not in joint)
    yield from _joint_views(paired, joint)
    for kind, half_life in (("latest label", 1), ("recent prior", 30)) if recent else ():
        yield ViewSpec(kind=kind, owner="recent labels", half_life=half_life)


def _joint_views(paired: list[Any], numbers: list[Any]) -> Iterator[ViewSpec]:
    # In the order of their fields, so that moving a line of the config changes no view.
    paired, numbers = (
        sorted(some, key=lambda s: (s["fields"], str(s))) for some in (paired, numbers)
    )
    if len(paired) > 1:
        yield ViewSpec(kind="pairs of fields", owner="pairs of fields", sources=paired[:MOST_PAIRS])
    for number in numbers if len(numbers) > 1 else ():
        yield ViewSpec(kind="linear", owner=TOGETHER, sources=[number])
    if 1 < len(numbers) <= FEW_NUMBERS:
        for kind in ("coarse grid", "medium grid", "fine grid", "quadratic"):
            yield ViewSpec(kind=kind, owner=TOGETHER, sources=numbers)
