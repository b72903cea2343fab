"""What the stored counts mean, and whether a config may be used with them."""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest

from streamnb.errors import ConfigError, ConflictError, quote
from streamnb.fields.paths import Event
from streamnb.model.families.base import NO_FIELD, Likelihood
from streamnb.model.families.grouping import likelihoods_of
from streamnb.model.inputs import Inputs
from streamnb.model.likelihoods import from_fingerprint
from streamnb.model.likelihoods.text import Text
from streamnb.model.naive_bayes import Model
from streamnb.model.tables.stored import SUMMARY, Tables
from streamnb.model.weighing.plan import views_of
from streamnb.model.weighing.views import ViewSpec
from streamnb.options import FeatureSpec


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
    """How every stored feature and view counts, including those that have left the config."""

    def __init__(self, model: Model) -> None:
        self._model = model
        features = {name: spec for part in model.likelihoods for name, spec in part.specs.items()}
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

    def retired(self, feature_sets: Iterable[str]) -> list[Likelihood[Any, Any]]:
        """Empty likelihoods for those features of these sets that have left the config."""
        names = {name for one in feature_sets for name in self._members(one)} - self._own.keys()
        stored = {name: self._stored.features[name] for name in sorted(names)}
        views = {name: ViewSpec(**stored.pop(name)) for name in [*stored] if "kind" in stored[name]}
        specs = {name: from_fingerprint(fingerprint) for name, fingerprint in stored.items()}
        classes = self._model.classes
        retired = [*likelihoods_of(specs, classes, 0), *views_of(views, classes)]
        self._set_rules(retired)
        if self._model.tenants:
            self._model.tenants.adopt(part for part in retired if part.spec.type != "view")
        return retired

    def read_as_counted(
        self, events: Sequence[Event], feature_set: str, retired: list[Likelihood[Any, Any]]
    ) -> Inputs:
        """Events as that set of features read them, and as missing for every other feature."""
        names = self._members(feature_set)
        columns = []
        for part in (*self._model.likelihoods, *retired):
            fields = [
                field if name in names else NO_FIELD
                for name, spec in part.specs.items()
                for field in spec.reads(name)
            ]
            columns.append(part.read(events, fields, {}))
        tenants = self._model.tenants.read(events, {}) if self._model.tenants else None
        return Inputs(columns, np.empty((len(events), 0)), tenants)

    def every_feature(self) -> dict[str, FeatureSpec]:
        """The config's features, and those that have left it."""
        stored = ((name, one) for name, one in self._stored.features.items() if "kind" not in one)
        return {name: from_fingerprint(one) for name, one in stored} | self._model.spec.features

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

    def _set_rules(self, likelihoods: list[Likelihood[Any, Any]]) -> None:
        for likelihood in likelihoods:
            if isinstance(likelihood, Text):
                likelihood.keep_to(format_1=not self.format_1.isdisjoint(likelihood.specs))

    def _check(self) -> None:
        stored, half_life = self._stored, self._model.spec.model.half_life
        if stored.half_life != half_life:
            raise ConfigError(
                f"model.half_life is {_shown(half_life)}, but the stored model was trained "
                f"with {_shown(stored.half_life)}; put it back, or start a new model under "
                "another model.name"
            )
        if stored.tenant_field not in (None, self._tenant_field):
            raise ConfigError(
                f"tenants.field is {_shown(self._tenant_field)}, but the stored model has tenants "
                f"by {_shown(stored.tenant_field)}; put it back, or start a new model under "
                "another model.name"
            )
        for name, fingerprint in self._own.items():
            trained = stored.features.get(name, fingerprint)
            for key in (key for key in fingerprint if fingerprint[key] != trained.get(key)):
                raise ConfigError(
                    f"features.{name}: {key} is {_shown(fingerprint[key])}, but the stored model "
                    f"was trained with {_shown(trained.get(key))}; put it back, or give the "
                    "feature a new name (and `field`), under which it starts empty"
                )


def _shown(value: object) -> str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():g}s"
    return "none" if value is None else f"{value:g}" if isinstance(value, float) else quote(value)
