"""Which tenants there are, and how many labels each has."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamnb.fields.parsing import BadValues, parse_each, tenant_name
from streamnb.fields.paths import Event, field_values
from streamnb.model.spec import ModelSpec
from streamnb.model.tables.arrays import Bools, Bytes, Floats, Ints
from streamnb.model.tables.classes import CLASS, TICK, WEIGHT, Labels, with_rate
from streamnb.model.tables.counts import Counts
from streamnb.model.tables.scoped import ONLY_DECAYED, Added, ScopedCounts, drop_rows, rows_in
from streamnb.model.tables.scopes import Scope, as_keys, scopes_of
from streamnb.model.tables.sharing import ClassSharing
from streamnb.model.tables.sparse import BORN
from streamnb.model.tables.stored import Wanted
from streamnb.model.tables.table import PRUNED
from streamnb.model.terms.term import Context, Term

Names = NDArray[np.object_]
"""Each event's tenant; empty for one that has none."""


class Tenants:
    """Says which labels count for their tenant too, and gives each event its scope."""

    def __init__(self, spec: ModelSpec, context: Context) -> None:
        assert spec.tenants, "only a model with tenants has any"
        self._section, self._classes = section, classes = spec.tenants, context.classes
        self._described_for_all, self._own_descriptions = (
            spec.descriptions,
            context.own_descriptions,
        )
        self.strength = section.strength if section.shared else 0.0
        """0 stands for tenants that share nothing."""
        self.matrices = {name: number for number, name in enumerate(section.loss, 1)}
        """For the tenants that have costs of their own: see `LossMatrix`."""
        self._labels = Counts(with_rate(classes, 0), "tenants", {"labels": None})
        """Each tenant's, by class. A row notes when the tenant's first was counted."""
        self._weights = Counts(classes, "tenants", {"weights": ONLY_DECAYED})
        self._sharing = ClassSharing(classes)
        self._by_tenant = [self._labels, self._weights]
        self.tables = [*self._by_tenant, self._sharing.table]
        self._hides_classes = section.min_sharing > 1 and not classes.declared
        self.differ_in_classes = (
            self._hides_classes or not section.shared or bool(self._own_descriptions)
        )
        self._latest: tuple[object, Bytes] = (), scopes_of([])

    @property
    def count(self) -> int:
        return int(self._labels.sizes[0])

    @property
    def turned_away(self) -> int:
        """The labels that only the shared model has, as there was no room for their tenant."""
        return max(int(self._labels.pruned[0]) - 1, 0)

    def read(self, events: Sequence[Event], problems: BadValues) -> Names:
        values = field_values(events, field := self._section.field)
        return np.array(parse_each(values, tenant_name, field, problems), object)

    def scopes(self, names: Names) -> Bytes:
        """Several parts of the model ask for those of the same events in turn."""
        if self._latest[0] is not names:
            self._latest = names, scopes_of(names.tolist())
        return self._latest[1]

    def scope(self, names: Names, *, alone: bool = False) -> Scope:
        classes, scopes, least = self._classes, self.scopes(names), self._section.min_sharing
        weights, known, shared = self._weights.look_up(as_keys(scopes)).dense(), None, None
        if not classes.declared and (alone or self.differ_in_classes):
            known = self.within_reach(names, alone=alone) > 0
        if least > 1 or self._own_descriptions:
            everyones = np.tile(classes.weights, (len(names), 1))
            shared = Scope(scopes, 0, everyones, known, least, is_shared=True)
        if self.strength and not alone:
            return Scope(scopes, self.strength, weights, known, least, shared=shared)
        weights = np.where(names[:, None] == "", classes.weights, weights)
        return Scope(scopes, 0, weights, known, shared=shared)

    def within_reach(self, names: Names, *, alone: bool = False) -> Floats:
        """(events, slots): the labels that reach each event's tenant, a description being one."""
        classes, own = self._classes, self._labels.look_up(as_keys(self.scopes(names))).dense()
        reach = np.broadcast_to(classes.labels, own.shape)
        if self._hides_classes:
            users, public = self._sharing.read()
            reach = np.where(users - (own > 0) >= self._section.min_sharing, reach, own + public)
        if alone or not self.strength:
            reach = np.where(names[:, None] == "", reach, own)
        return np.asarray(reach + self._described(names), np.float64)

    def _described(self, names: Names) -> Bools:
        """(events, slots): the classes that have a description for each event's tenant."""
        classes, own = self._classes, self._own_descriptions
        found = np.zeros((len(names), classes.slots), np.bool_)
        found[:, [slot for slot in map(classes.slot, self._described_for_all) if slot >= 0]] = True
        for scope, events in own.events_by_tenant(self.scopes(names)).items() if own else ():
            found[np.ix_(events, list(own.by_slot(scope)))] = True
        return found

    def held(self, names: Names) -> Floats:
        """(events, slots): the labels of each event's tenant, or all labels if it has none."""
        own = self._labels.look_up(as_keys(self.scopes(names))).dense()
        return np.where(names[:, None] == "", self._classes.labels, own)

    def has_room(self, names: Names) -> Bools:
        """Whether each event's tenant is known, or would be if these events were learned."""
        is_there = self._labels.has(as_keys(self.scopes(names)))
        new = list(dict.fromkeys(filter(None, names[~is_there].tolist())))
        refused = set(new[max(self._section.max - self.count, 0) :])
        return ~np.fromiter(map(refused.__contains__, names), np.bool_, len(names))

    def learn(self, names: Names, labels: Labels) -> Added:
        """Count the labels that go into their tenants' own counts or, if undone, went there."""
        table, sharing, keys = self._labels, self._sharing, as_keys(scopes := self.scopes(names))
        if len(labels) and labels[0, WEIGHT] < 0:
            born = table.matrix.rows[table.vocabulary.find(keys), BORN]
            owned = np.flatnonzero(is_owned := table.has(keys) & (born <= labels[:, TICK]))
            is_public = (names == "") | (~is_owned & (labels[:, TICK] <= sharing.public_until))
        else:
            has_room = self.has_room(names)
            # This starts at 1, since a table notes when rows were made only once it has pruned.
            table.summaries[0, PRUNED] = 1 + self.turned_away + (~has_room).sum()
            owned, is_public = np.flatnonzero((names != "") & has_room), names == ""
            sharing.public_until = max(sharing.public_until, 0)
        keys, whole = as_keys(scopes[owned]), labels[owned]
        self._weights.add(keys, whole)
        whole[:, WEIGHT] = np.sign(whole[:, WEIGHT])
        once = as_keys(scopes[owned][np.unique(names[owned], return_index=True)[1]])
        before = np.count_nonzero(table.look_up(once).dense(), axis=0)
        table.add(keys, whole)
        sharing.add_users(np.count_nonzero(table.look_up(once).dense(), axis=0) - before)
        slots, signs = labels[is_public, CLASS].astype(np.int64), np.sign(labels[is_public, WEIGHT])
        sharing.add_public(np.bincount(slots, signs))
        return Added(labels, owned, scopes[owned], public=np.flatnonzero(is_public))

    @property
    def needs_recount(self) -> bool:
        """Whether its labels were counted in format 2, or before tenants were switched on."""
        return self._sharing.public_until < 0 < self._classes.clock

    def recount(self, terms: Sequence[Term[Any, Any]]) -> None:
        """Work out from whole tables who has used what, and which counts are no tenant's."""
        public = self._classes.labels - self._labels.totals()[0]
        if public.sum() <= self.turned_away:
            public[:] = 0
        for table in _counts_of(terms):
            table.recount_sharing(public > 0)
        self._sharing.add_public(public)
        self._recount_users()
        self._sharing.public_until = self._classes.clock if public.any() else 0

    def discard_recount(self, terms: Sequence[Term[Any, Any]]) -> None:
        for table in (table for counts in _counts_of(terms) for table in counts.sharing.tables):
            table.clear()
        self._sharing.table.clear()

    def _recount_users(self) -> None:
        slots, before = self._labels.at(self._labels.filled()).nonzero()[1], self._sharing.read()[0]
        self._sharing.add_users(np.bincount(slots, minlength=len(before)) - before)

    def needs(self, names: Names) -> Wanted:
        keys = as_keys(self.scopes(names)).to_bytes()
        return {**self._labels.wanted(keys), **self._weights.wanted(keys), **self._sharing.wanted()}

    def totals(self, scope: str) -> tuple[Ints, Floats]:
        """A tenant's labels by slot, and what they weigh."""
        key = as_keys(np.frombuffer(scope.encode(), np.uint8)[None])
        labels, weights = (table.look_up(key).dense()[0] for table in self._by_tenant)
        return labels.astype(np.int64), weights

    def first_tick(self, scope: str) -> int:
        """That of the first label that went into a tenant's own counts, or would if it came now."""
        rows = rows_in(self._labels, scope)
        return (
            int(self._labels.matrix.rows[rows[0], BORN]) if len(rows) else self._classes.clock + 1
        )

    def move(self, sources: list[int], target: int | None, scope: str) -> None:
        """Give some slots' labels to another, or with None to none: every tenant's, or one's."""
        for table in self._by_tenant if scope else self.tables:
            table.move(rows_in(table, scope), sources, target)
        self._recount_users()

    def erase(self, scope: str, terms: Sequence[Term[Any, Any]]) -> None:
        """Take a tenant's counts out of the shared tables, and drop its own."""
        labels, weights = self.totals(scope)
        for table in (table for term in terms for table in term.counted):
            table.copy_tenant(scope, table, -1)  # type: ignore[arg-type]
            table.drop_tenant(scope)
        for own in self._by_tenant:
            drop_rows(own, scope)
        self._sharing.add_users(-np.sign(labels))
        self._classes.add_totals(-labels, -weights)


def _counts_of(terms: Sequence[Term[Any, Any]]) -> list[ScopedCounts]:
    return [table for term in terms for table in term.counted if isinstance(table, ScopedCounts)]
