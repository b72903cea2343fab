"""What the stored counts mean, and whether a config may be used with them."""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest

from streamnb.errors import ConfigError, ConflictError, quote
from streamnb.fields.paths import Event
from streamnb.model.inputs import Inputs
from streamnb.model.likelihoods import from_fingerprint
from streamnb.model.likelihoods.text import Text
from streamnb.model.model import Model
from streamnb.model.plan import terms_of
from streamnb.model.tables.stored import SUMMARY, Tables
from streamnb.model.terms.extractor import NO_FIELD, Extractor
from streamnb.model.terms.meaning import MeaningSpec
from streamnb.model.terms.term import DerivedSpec, Term


class SchemaRow(msgspec.Struct):
    """The schema as a store keeps it."""

    half_life: float | timedelta | None = None
    features: dict[str, dict[str, Any]] = {}
    """The fingerprint of every feature that was ever counted. A dropped one keeps its counts."""
    folded: list[str] = []
    """The features that follow today's rules for text: all but those trained in format 1."""
    feature_sets: dict[str, list[str]] = {}
    """Each set of features that has counted labels together, by the name that the ledger uses."""
    tenant_field: str | None = None


class Schema:
    """How every stored term counts, including those that have left the config."""

    def __init__(self, model: Model) -> None:
        self._model = model
        features = {name: spec for term in model.terms for name, spec in term.specs.items()}
        self._own = {name: options.fingerprint(name) for name, options in features.items()}
        self._tenant_field = model.spec.tenants.field if model.spec.tenants else None
        self._stored, self._feature_sets = SchemaRow(), dict[str, list[str]]()
        self.feature_set = self.name_feature_set(features)
        """The name of the config's set of features."""
        self.format_1: set[str] = set()
        """The features that were trained in format 1, and keep its rules for text."""

    def name_feature_set(self, features: Iterable[str]) -> str:
        """A short name for a set of features, which the next commit stores."""
        names = sorted(features)
        name = xxh3_64_hexdigest(msgspec.json.encode(names))[:10]
        self._feature_sets[name] = names
        return name

    def retired(self, feature_sets: Iterable[str] | None = None) -> list[Term[Any, Any]]:
        """Empty terms for what has left the config: of these sets of features, or of any."""
        stored = self._stored.features
        sets = [list(stored)] if feature_sets is None else map(self._members, feature_sets)
        specs = {
            name: (MeaningSpec if "encoder" in stored[name] else DerivedSpec)(**stored[name])
            if "kind" in stored[name]
            else from_fingerprint(stored[name])
            for name in sorted({name for names in sets for name in names} - self._own.keys())
        }
        self._set_rules(retired := terms_of(specs, self._model.context))
        return retired

    def read_as_counted(
        self, events: Sequence[Event], feature_set: str, retired: list[Term[Any, Any]]
    ) -> Inputs:
        """Events as that set of features read them, and as missing for every other feature."""
        names, model, columns = set(self._members(feature_set)), self._model, []
        batch = Extractor(events, {}, derives=model.context.weighed)
        for term in (*model.terms, *retired):
            fields = [
                field if name in names else NO_FIELD
                for name, spec in term.specs.items()
                for field in spec.reads(name)
            ]
            columns.append(term.read(batch, fields))
        tenants = model.tenants.read(events, {}) if model.tenants else None
        return Inputs(columns, np.empty((len(events), 0)), tenants)

    def adopt(self) -> None:
        """Follow the stored rules, or refuse a config that would count something else."""
        stored, trained = self._stored, self._model.classes.clock > 0
        self.format_1 = stored.features.keys() - set(stored.folded) if trained else set()
        self._set_rules(self._model.likelihoods)
        if trained:
            self._check()

    def load(self, tables: Tables) -> None:
        if "schema" in tables:
            self._stored = msgspec.json.decode(tables["schema"][SUMMARY] or b"{}", type=SchemaRow)

    def changes(self) -> Tables:
        before, self._stored = self._stored, self._current()
        return {} if self._stored == before else self.whole_rows()

    def whole_rows(self) -> Tables:
        return {"schema": {SUMMARY: msgspec.json.encode(self._current())}}

    def _current(self) -> SchemaRow:
        features = self._stored.features | self._own
        folded = [name for name in features if name not in self.format_1]
        feature_sets = self._stored.feature_sets | self._feature_sets
        half_life = self._model.spec.model.half_life
        return SchemaRow(half_life, features, folded, feature_sets, self._tenant_field)

    def _members(self, feature_set: str) -> list[str]:
        if (names := (self._stored.feature_sets | self._feature_sets).get(feature_set)) is None:
            raise ConflictError("another worker has counted labels under a new config")
        return names

    def _set_rules(self, terms: Iterable[Term[Any, Any]]) -> None:
        for term in terms:
            if isinstance(term, Text):
                term.keep_to(format_1=not self.format_1.isdisjoint(term.specs))

    def _check(self) -> None:
        stored, half_life = self._stored, self._model.spec.model.half_life
        anew = "put it back, or start a new model under another model.name"
        if stored.half_life != half_life:
            was = f"the stored model was trained with {_shown(stored.half_life)}"
            raise ConfigError(f"model.half_life is {_shown(half_life)}, but {was}; {anew}")
        if stored.tenant_field not in (None, field := self._tenant_field):
            was = f"the stored model has tenants by {_shown(stored.tenant_field)}"
            raise ConfigError(f"tenants.field is {_shown(field)}, but {was}; {anew}")
        for name, fingerprint in self._own.items():
            trained = stored.features.get(name, fingerprint)
            keys = [*fingerprint, "clean"]  # A text has that one only if it is set.
            for key in (key for key in keys if fingerprint.get(key) != trained.get(key)):
                raise ConfigError(
                    f"features.{name}: {key} is {_shown(fingerprint.get(key))}, but the stored "
                    f"model was trained with {_shown(trained.get(key))}; put it back, or give "
                    "the feature a new name (and `field`), under which it starts empty"
                )


def _shown(value: object) -> str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():g}s"
    return "none" if value is None else f"{value:g}" if isinstance(value, float) else quote(value)
