"""Which tenants there are, and how many labels each has."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamnb.fields.parsing import BadValues, parse_each, tenant_name
from streamnb.fields.paths import Event, field_values
from streamnb.model.spec import TenantsSection
from streamnb.model.tables.arrays import Bools, Bytes, Floats, Ints
from streamnb.model.tables.classes import TICK, WEIGHT, Classes, Labels, with_rate
from streamnb.model.tables.counts import Counts
from streamnb.model.tables.scoped import ONLY_DECAYED, Added, drop_rows, rows_in
from streamnb.model.tables.scopes import Scope, as_keys, scopes_of
from streamnb.model.tables.sparse import BORN
from streamnb.model.tables.stored import Wanted
from streamnb.model.tables.table import PRUNED
from streamnb.model.terms.term import Term

Names = NDArray[np.object_]
"""Each event's tenant; empty for one that has none."""


class Tenants:
    """Says which labels count for their tenant too, and gives each event its scope."""

    def __init__(self, section: TenantsSection, classes: Classes) -> None:
        self._section, self._classes = section, classes
        self.strength = section.strength if section.shared else 0.0
        """0 stands for tenants that share nothing."""
        self.matrices = {name: number for number, name in enumerate(section.loss, 1)}
        """For the tenants that have costs of their own: see `LossMatrix`."""
        self._labels = Counts(with_rate(classes, 0), "tenants", {"labels": None})
        """Each tenant's, by class. A row notes when the tenant's first was counted."""
        self._weights = Counts(classes, "tenants", {"weights": ONLY_DECAYED})
        self.tables = [self._labels, self._weights]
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
        scopes = self.scopes(names)
        weights = self._weights.look_up(as_keys(scopes)).dense()
        if self.strength and not alone:
            return Scope(scopes, self.strength, weights)
        weights = np.where(names[:, None] == "", self._classes.weights, weights)
        return Scope(scopes, 0, weights, None if self._classes.declared else self.held(names) > 0)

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
        table, keys = self._labels, as_keys(scopes := self.scopes(names))
        if len(labels) and labels[0, WEIGHT] < 0:
            born = table.matrix.rows[table.vocabulary.find(keys), BORN]
            owned = np.flatnonzero(table.has(keys) & (born <= labels[:, TICK]))
        else:
            has_room = self.has_room(names)
            # This starts at 1, since a table notes when rows were made only once it has pruned.
            table.summaries[0, PRUNED] = 1 + self.turned_away + (~has_room).sum()
            owned = np.flatnonzero((names != "") & has_room)
        keys, whole = as_keys(scopes[owned]), labels[owned]
        self._weights.add(keys, whole)
        whole[:, WEIGHT] = np.sign(whole[:, WEIGHT])
        self._labels.add(keys, whole)
        return Added(labels, owned, scopes[owned])

    def needs(self, names: Names) -> Wanted:
        keys = as_keys(self.scopes(names)).to_bytes()
        return {**self._labels.wanted(keys), **self._weights.wanted(keys)}

    def totals(self, scope: str) -> tuple[Ints, Floats]:
        """A tenant's labels by slot, and what they weigh."""
        key = as_keys(np.frombuffer(scope.encode(), np.uint8)[None])
        labels, weights = (table.look_up(key).dense()[0] for table in self.tables)
        return labels.astype(np.int64), weights

    def first_tick(self, scope: str) -> int:
        """That of the first label that went into a tenant's own counts, or would if it came now."""
        rows = rows_in(self._labels, scope)
        return (
            int(self._labels.matrix.rows[rows[0], BORN]) if len(rows) else self._classes.clock + 1
        )

    def move(self, sources: list[int], target: int | None, scope: str) -> None:
        """Give some slots' labels to another, or with None to none: every tenant's, or one's."""
        for table in self.tables:
            table.move(rows_in(table, scope), sources, target)

    def erase(self, scope: str, terms: Sequence[Term[Any, Any]]) -> None:
        """Take a tenant's counts out of the shared tables, and drop its own."""
        labels, weights = self.totals(scope)
        for table in (table for term in terms for table in term.counted):
            table.copy_tenant(scope, table, -1)  # type: ignore[arg-type]
            table.drop_tenant(scope)
        for own in self.tables:
            drop_rows(own, scope)
        self._classes.add_totals(-labels, -weights)
