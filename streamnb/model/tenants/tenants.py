"""Which tenants there are, their priors, and their parts of every likelihood."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamnb.fields.parsing import BadValues, parse_each, tenant_name
from streamnb.fields.paths import Event, field_values
from streamnb.model.classes import TICK, WEIGHT, Classes, Labels, paced
from streamnb.model.families.base import Evidence, Likelihood
from streamnb.model.families.frequencies import Frequencies
from streamnb.model.inputs import Inputs
from streamnb.model.prior import log_prior
from streamnb.model.spec import ModelSection, TenantsSection
from streamnb.model.tables.arrays import Bools, Bytes, Floats, Ints, log, log_sum
from streamnb.model.tables.counts import Counts
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.sparse import BORN
from streamnb.model.tables.stored import Wanted
from streamnb.model.tables.table import PRUNED
from streamnb.model.tenants.counts import ONLY_FADED, TenantCounts, erase_rows
from streamnb.model.tenants.moments import TenantMoments
from streamnb.model.tenants.scopes import as_keys, scopes_of


class Tenants:
    """Counts each label for its tenant too, and scores each event by its tenant's model."""

    def __init__(self, section: TenantsSection, model: ModelSection, classes: Classes) -> None:
        self._section, self._model, self._classes = section, model, classes
        self.strength = section.strength if section.shared else 0.0
        """0 stands for tenants that share nothing."""
        self._labels = Counts(paced(classes, 0), "tenants", {"labels": None})
        """Each tenant's, by class. A row notes when the tenant's first was counted."""
        self._weights = Counts(classes, "tenants", {"weights": ONLY_FADED})
        self.tables = [self._labels, self._weights]
        self._latest: tuple[object, Bytes] = (), scopes_of([])

    @property
    def count(self) -> int:
        return int(self._labels.sizes[0])

    @property
    def turned_away(self) -> int:
        """The labels that only the shared model has, as there was no room for their tenant."""
        return max(int(self._labels.pruned[0]) - 1, 0)

    def adopt(self, likelihoods: Iterable[Likelihood[Any, Any]]) -> None:
        for part in (part for part in likelihoods if part.tables):
            kind: Any = TenantCounts if isinstance(part, Frequencies) else TenantMoments
            part.by_tenant = kind(part)
            part.tables = [*part.tables, *part.by_tenant.tables]

    def read(self, events: Sequence[Event], problems: BadValues) -> NDArray[np.object_]:
        field = self._section.field
        return np.array(
            parse_each(field_values(events, field), tenant_name, field, problems), object
        )

    def learn(self, parts: Sequence[Likelihood[Any, Any]], inputs: Inputs, labels: Labels) -> None:
        scopes = self._scopes(inputs)
        events = np.flatnonzero(self._are_theirs(_names(inputs), scopes, labels))
        scopes, labels, whole = scopes[events], labels[events], labels[events]
        whole[:, WEIGHT] = np.sign(whole[:, WEIGHT])
        self._labels.add(as_keys(scopes), whole)
        self._weights.add(as_keys(scopes), labels)
        for part, column in zip(parts, inputs.columns, strict=True):
            if part.by_tenant:
                part.by_tenant.learn(column[events], labels, scopes)

    def needs(self, part: Likelihood[Any, Any] | None, column: Any, inputs: Inputs) -> Wanted:
        """The stored rows of the tenants' part of a likelihood or, with none, of the prior."""
        scopes = self._scopes(inputs)
        if part is None:
            keys = as_keys(scopes).to_bytes()
            return {**self._labels.wanted(keys), **self._weights.wanted(keys)}
        return part.by_tenant.needs(column, scopes) if isinstance(part, Frequencies) else {}

    def log_prior(self, inputs: Inputs) -> Floats:
        """(events, listed classes): P_t(c) = (n_tc + s·P(c)) / (n_t + s), unless it is fixed."""
        classes, shared = self._classes, log_prior(self._classes, self._model)
        own = self._weights.of_keys(as_keys(self._scopes(inputs)))[:, classes.order]
        if not self.strength:
            known = self.known(inputs)
            alone = log_prior(classes, self._model, own)
            if known is not None:
                alone = np.where(known | ~known.any(axis=1, keepdims=True), alone, -np.inf)
            return np.where(_is_named(inputs)[:, None], alone, shared)
        if self._model.prior in ("smoothed", "empirical") and len(shared):
            return log(own + self.strength * np.exp(shared - log_sum(shared[None])))
        return np.tile(shared, (len(own), 1))

    def score(self, part: Likelihood[Any, Any], column: Any, inputs: Inputs) -> Evidence:
        if part.by_tenant is None:
            return part.score(column)
        evidence: Evidence = part.by_tenant.score(column, self._scopes(inputs), self.strength)
        if not self.strength and len(unnamed := np.flatnonzero(~_is_named(inputs))):
            evidence.log_likelihood[unnamed] = part.score(column[unnamed]).log_likelihood
        return evidence

    def terms(
        self, part: Likelihood[Any, Any], keys: Keys, shared: Floats, inputs: Inputs
    ) -> Floats:
        """Each key's evidence, given what it is in the shared model."""
        own, _ = part.by_tenant.per_key(keys, self._scopes(inputs), self.strength)
        return np.where(_is_named(inputs)[keys.events(), None], own, shared)

    def known(self, inputs: Inputs) -> Bools | None:
        """(events, listed classes): where tenants find classes apart, those that each has found."""
        return None if self.strength or self._classes.declared else self._held(inputs) > 0

    def warming_up(self, inputs: Inputs) -> Bools | None:
        if self.strength:
            return None
        least = max(self._model.min_labels, not self._classes.declared)
        return np.asarray((self._held(inputs) >= least).sum(axis=1) < 2)

    def totals(self, tenant: str) -> tuple[Ints, Floats]:
        """A tenant's labels by slot, and what they weigh."""
        key = as_keys(scopes_of([tenant]))
        return self._labels.of_keys(key)[0].astype(np.int64), self._weights.of_keys(key)[0]

    def erase(self, tenant: str, parts: Sequence[Likelihood[Any, Any]]) -> None:
        """Take a tenant's counts out of the shared model, and drop its own."""
        labels, weights = self.totals(tenant)
        for part in (part for part in parts if part.by_tenant):
            part.by_tenant.copy(tenant, part, -1)
            part.by_tenant.erase(tenant)
        for table in self.tables:
            erase_rows(table, tenant)
        self._classes.add_totals(-labels, -weights)

    def _scopes(self, inputs: Inputs) -> Bytes:
        """Each part of the model asks for those of the same inputs in turn."""
        if self._latest[0] is not inputs.tenants:
            self._latest = inputs.tenants, scopes_of(_names(inputs).tolist())
        return self._latest[1]

    def _held(self, inputs: Inputs) -> Floats:
        own, classes = self._labels.of_keys(as_keys(self._scopes(inputs))), self._classes
        return np.where(_is_named(inputs)[:, None], own, classes.labels)[:, classes.order]

    def _are_theirs(self, names: NDArray[np.object_], scopes: Bytes, labels: Labels) -> Bools:
        """Which labels go into their tenants' own counts or, when they are undone, went there."""
        table, keys = self._labels, as_keys(scopes)
        is_there = table.has(keys)
        if len(labels) and labels[0, WEIGHT] < 0:
            born = table.matrix.rows[table.vocabulary.find(keys), BORN]
            return np.asarray(is_there & (born <= labels[:, TICK]))
        new = list(dict.fromkeys(filter(None, names[~is_there].tolist())))
        refused = set(new[max(self._section.max - self.count, 0) :])
        is_refused = np.fromiter(map(refused.__contains__, names), np.bool_, len(names))
        # A table notes when its rows were made only once it has removed some, so this starts at 1.
        table.summaries[0, PRUNED] = 1 + self.turned_away + is_refused.sum()
        return np.asarray((names != "") & ~is_refused)


def _names(inputs: Inputs) -> NDArray[np.object_]:
    assert inputs.tenants is not None, "a model with tenants reads them"
    return inputs.tenants


def _is_named(inputs: Inputs) -> Bools:
    return np.asarray(_names(inputs) != "")
