"""Which terms a config has."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from streamnb.encoder import load_encoder
from streamnb.errors import ConfigError, quote
from streamnb.model.likelihoods import from_fingerprint, module_of, text
from streamnb.model.spec import ModelSpec
from streamnb.model.tables.moments import MOST_FIELDS
from streamnb.model.tables.table import MOST_FEATURES
from streamnb.model.terms.bands import MOST_PAIRS, Bands
from streamnb.model.terms.discriminants import TOGETHER, Correlations, Linear, Quadratic
from streamnb.model.terms.meaning import Meaning, MeaningSpec
from streamnb.model.terms.recent import RecentGaussians, RecentPrior
from streamnb.model.terms.term import MOST_KEYS, Context, DerivedSpec, Term
from streamnb.model.terms.trees import OWNER, Trees
from streamnb.model.terms.words import Words
from streamnb.options import FeatureSpec

FEW_NUMBERS = 8
"""Up to so many, each pair of numbers is also cut into grids, and all are fitted together."""

_ALONE = (Correlations, Quadratic, RecentPrior, Meaning, Trees)
"""Terms that have an object each."""
_DERIVED = (Words, Bands, Linear, RecentGaussians, *_ALONE)
_BY_KIND: dict[str, Any] = {kind: term for term in _DERIVED for kind in term.kinds}


def terms_of(specs: Mapping[str, FeatureSpec], context: Context) -> list[Any]:
    """Like terms share one object, so that a wide table costs no more calls than a narrow one."""
    groups = defaultdict[tuple[Any, ...], list[Any]](list)
    for name, spec in specs.items():
        if isinstance(spec, DerivedSpec):
            kind = _BY_KIND[spec.kind]
            alone = kind in _ALONE and name
            groups[kind, alone, spec.half_life, kind is Words and spec.owner].append((name, spec))
        else:
            groups[module_of(spec.type).Likelihood, spec.stands_alone and name].append((name, spec))
    terms: list[Term[Any, Any]] = [
        kind(dict(group[at : at + MOST_FEATURES]), context)
        for (kind, *_), group in groups.items()
        for at in range(0, len(group), MOST_FEATURES)
    ]
    blocks = {term.fields[0]: term for term in terms if isinstance(term, Correlations | Quadratic)}
    for term in (term for term in terms if isinstance(term, Linear)):
        term.blocks = [(at, blocks[f]) for at, f in enumerate(term.fields) if f in blocks]
    return terms


def derived(spec: ModelSpec) -> dict[str, DerivedSpec]:
    """The terms that a config implies. A name says what is counted, so a changed one is empty."""
    named = {}
    for term in _implied(spec):
        if spec.model.is_weighed or term.half_life:
            digest = xxh3_64_hexdigest(msgspec.json.encode(term.fingerprint(""), order="sorted"))
            named[name := f"{term.owner}#{term.kind}#{digest[:10]}"] = term
            if name in spec.features:
                raise ConfigError(f"features: {quote(name)} names a derived term; choose another")
    # This name has no digest, so that the store refuses another encoder in the place of its own.
    for owner, encoder in spec.encoders.items():
        counted = spec.features[owner].fingerprint(owner)
        source = [{key: counted[key] for key in counted if key in ("type", "fields", "clean")}]
        named[f"{owner}#meaning"] = MeaningSpec(
            kind="meaning",
            owner=owner,
            sources=source,
            encoder=load_encoder(encoder).digest,
            name=encoder,
            descriptions=spec.descriptions,
        )
    return named


def _implied(spec: ModelSpec) -> Iterator[DerivedSpec]:
    recent = spec.model.recent
    for name, feature in spec.features.items():
        if isinstance(feature, text.Spec):
            sources, limit = [feature.fingerprint(name)], min(feature.limit, MOST_KEYS)
            for kind in filter(feature.has_view, Words.kinds):
                yield DerivedSpec(kind=kind, owner=name, sources=sources, limit=limit)
        for number in _sources(name, feature) if feature.numeric else ():
            for kind in ("coarse bands", "fine bands") * feature.has_view("bands"):
                yield DerivedSpec(kind=kind, owner=name, sources=[number])
            if recent and feature.has_view("recent"):
                kind = "recent gaussian"
                yield DerivedSpec(kind=kind, owner=name, sources=[number], half_life=recent)
    paired, numbers, in_trees = (_together(spec, view) for view in ("pairs", "joint", "trees"))
    if spec.tenants and spec.tenants.shared and spec.tenants.min_sharing > 1:
        # Nodes share short hashes, so a tenant's own category could show through a common node.
        in_trees = [source for source in in_trees if from_fingerprint(source).numeric]
    yield from _joint(paired, numbers, in_trees)
    for kind, half_life in (("latest label", 1), ("recent prior", 30)) if recent else ():
        yield DerivedSpec(kind=kind, owner="recent labels", half_life=half_life)


def _sources(name: str, feature: FeatureSpec) -> list[dict[str, Any]]:
    """A number is read in the same way whatever its feature's type."""
    if feature.numeric:
        return [{"type": "gaussian", "fields": [field]} for field in feature.reads(name)]
    return [feature.fingerprint(name)]


def _together(spec: ModelSpec, view: str) -> list[dict[str, Any]]:
    """The sources of a view of several fields."""
    found: list[dict[str, Any]] = []
    for name, feature in spec.features.items():
        if feature.has_view(view) and not isinstance(feature, text.Spec):
            found += [s for s in _sources(name, feature) if not (feature.numeric and s in found)]
    # In the order of their fields, so that moving a line of the config changes no term.
    return sorted(found, key=lambda source: (source["fields"], str(source)))


def _joint(paired: list[Any], numbers: list[Any], in_trees: list[Any]) -> Iterator[DerivedSpec]:
    if len(paired) > 1:
        kind = "pairs of fields"
        yield DerivedSpec(kind=kind, owner=kind, sources=paired[:MOST_PAIRS])
    # Correlations grow with the square of a block, so a very wide table has smaller blocks.
    block = MOST_FIELDS if len(numbers) <= MOST_FIELDS else MOST_FIELDS // 2
    for place, number in enumerate(numbers if len(numbers) > 1 else ()):
        yield DerivedSpec(kind="linear", owner=TOGETHER, sources=[number])
        if len(numbers) > FEW_NUMBERS and place % MOST_FEATURES % block == 0:
            size = min(block, MOST_FEATURES - place % MOST_FEATURES)  # Within one linear term.
            yield DerivedSpec(kind="correlations", owner=TOGETHER, sources=numbers[place:][:size])
    if 1 < len(numbers) <= FEW_NUMBERS:
        for kind in ("coarse grid", "medium grid", "fine grid", "quadratic"):
            yield DerivedSpec(kind=kind, owner=TOGETHER, sources=numbers)
    # Without two numbers, the pairs of fields say nearly all that trees would, for less work.
    if sum(from_fingerprint(source).numeric for source in in_trees) > 1:
        yield DerivedSpec(kind="trees", owner=OWNER, sources=in_trees)
