"""The tables that terms use: a shared one and, under `[tenants]`, each tenant's part of it.

A term adds and reads through these, and so needs no code for tenants.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

import numpy as np
from msgspec import Struct, structs

from streamnb.model.tables.arrays import Bools, Bytes, Floats, Ints
from streamnb.model.tables.classes import CLASS, TICK, WEIGHT, Classes, Labels, with_rate
from streamnb.model.tables.counts import Counts, Lookup
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.moments import Merged, Moments
from streamnb.model.tables.outliers import outliers
from streamnb.model.tables.scopes import WIDTH, Scope, as_keys, rows_of, scoped, unscoped
from streamnb.model.tables.sharing import Sharing
from streamnb.model.tables.stored import Wanted
from streamnb.model.tables.table import AS_OF, SIZE, TOTALS, Table

ONLY_DECAYED = 10**15
"""As a limit: nothing is removed for being rare, or a tenant could no longer be erased exactly."""


NO_MOMENTS = Merged(*[np.empty(0)] * 4)
Values = Literal["all", "usual", "outliers"]


class Added(Struct, gc=False):
    """Labels to add or take away, and whose they are."""

    labels: Labels
    owned: Ints | None = None
    """Under `[tenants]`, the events that count for their tenant too; then those tenants' scopes."""
    scopes: Bytes = np.empty((0, WIDTH), np.uint8)
    weights: Floats | None = None
    """The labels' own weights, before any decay."""
    public: Ints = np.empty(0, np.int64)
    """Under `[tenants]`, the events whose labels are no tenant's, and so reach them all."""


class ScopedCounts:
    """Counts of keys by class."""

    def __init__(
        self, classes: Classes, role: str, limits: Mapping[str, int | None], sizes: bool = False
    ) -> None:
        """With `sizes`, it also counts how many keys each tenant has."""
        self.shared = Counts(classes, role, limits)
        name = "tenant" if role == "counts" else f"tenant-{role}"
        kept = dict.fromkeys(limits, ONLY_DECAYED)
        self._own = Counts(classes, f"{name}-counts", kept)
        self._totals = Counts(classes, f"{name}-totals", kept)
        self._sizes = Counts(with_rate(classes, 0), f"{name}-sizes", dict.fromkeys(limits))
        self._by_tenant = [self._own, self._totals, *[self._sizes] * sizes] * classes.scoped
        self.sharing = Sharing(classes, name, limits)
        self._by_key = [self.shared, *self.sharing.tables * classes.scoped]
        self.tables: list[Table] = [*self._by_key, *self._by_tenant]
        self._own.on_resize = self._note_use

    def add(self, keys: Keys, added: Added) -> None:
        self.shared.add(keys, added.labels)
        if added.owned is None:
            return
        if len(added.public):
            self.sharing.public.add(keys[added.public], added.labels[added.public])
        keys, labels = scoped(self._own, keys[added.owned], added.scopes), added.labels[added.owned]
        wholes = as_keys(added.scopes, features := len(self._own.names))
        self._own.add(keys, labels)
        values = np.flatnonzero(lengths := np.diff(keys.offsets))
        own = labels[values // features]
        amounts, slots = own[:, WEIGHT] * lengths[values], own[:, CLASS].astype(np.int64)
        self._totals.add_each(wholes.only(values), slots, amounts, own[:, TICK])

    def read(self, keys: Keys, scope: Scope | None, boost: Floats | None = None) -> Lookup:
        """The shared counts; a tenant's alone; or the shared ones plus `boost` times a tenant's.

        `boost` is (features, slots), and is used where the scope has a strength.
        """
        if scope is None:
            return self.shared.look_up(keys)
        own = self._own.look_up(scoped(self._own, keys, scope.tenants))
        if scope.is_shared:
            shared, none = self.shared.look_up(keys), np.zeros((1, own.slots))
            seen = self.sharing.seen(keys, shared, own, scope.min_sharing, none)
            seen.summaries = shared.summaries[:, : TOTALS + own.slots].copy()
            seen.summaries[:, AS_OF], seen.summaries[:, TOTALS:] = own.now, shared.totals()
            return seen
        wholes = as_keys(scope.tenants, features := len(self._own.names))
        summaries = np.zeros((len(wholes.spans), TOTALS + own.slots))
        summaries[:, AS_OF], summaries[:, TOTALS:] = own.now, self._totals.look_up(wholes).dense()
        if boost is None or not scope.strength:
            summaries[:, SIZE] = self._sizes.look_up(wholes).dense().sum(axis=1)
            return structs.replace(own, summaries=summaries)
        shared = self.shared.look_up(keys)
        by_feature = summaries.reshape(-1, features, TOTALS + own.slots)
        by_feature[:, :, TOTALS:] = shared.totals() + boost * by_feature[:, :, TOTALS:]
        by_feature[:, :, SIZE] = self.shared.sizes
        seen = self.sharing.seen(keys, shared, own, scope.min_sharing, boost)
        return structs.replace(seen, summaries=summaries)

    def wanted(self, keys: Keys, scopes: Bytes | None) -> Wanted:
        """The stored rows that adding or reading these keys needs."""
        wanted, given = dict[str, Any](), keys.to_bytes()
        for table in self._by_key:
            wanted |= table.wanted(given)
        if scopes is None:
            return wanted
        for table in self._by_tenant:
            is_own = table is self._own
            own = scoped(table, keys, scopes) if is_own else as_keys(scopes, len(table.names))
            wanted |= table.wanted(own.to_bytes())
        return wanted

    def copy_tenant(self, scope: str, into: Self, sign: int) -> None:
        """Add a tenant's counts to some shared ones, or take them away."""
        rows, keys = rows_of(self._own, scope)
        owners, slots, counts = self._own.at(rows).nonzero()
        into.shared.add_each(keys.only(owners), slots, sign * counts, into.shared.classes.clock)

    def drop_tenant(self, scope: str) -> None:
        for table in self._by_tenant:
            drop_rows(table, scope)

    def recount_sharing(self, public_slots: Bools) -> None:
        self.sharing.recount(self.shared, self._own, public_slots)

    def _note_use(self, keys: Keys, sign: int) -> None:
        """Count the keys that tenants have begun, or have ceased, to have counts of."""
        self.sharing.users.tally(unscoped(self._own, keys), sign)
        if self._sizes in self._by_tenant:
            wholes = keys.spans[:, :1] + np.array([0, len(self._own.prefixes[0]) + WIDTH])
            self._sizes.tally(structs.replace(keys, spans=wholes), sign)

    def move(self, sources: list[int], target: int | None, scope: str) -> None:
        """Give some slots' counts to another, or with None to none: all, or just a tenant's."""
        rows = rows_in(own := self._own, scope)
        if scope:  # The shared row may have been pruned since, so it may hold less.
            shared = self.shared.vocabulary.find(rows_of(own, scope)[1])
            self.shared.move(shared, sources, target, own.at(rows))
        else:
            for table in (self.shared, self.sharing.public):
                table.move(table.filled(), sources, target)
        own.move(rows, sources, target)
        self._totals.move(rows_in(self._totals, scope), sources, target)


def rows_in(table: Table, scope: str) -> Ints:
    """A tenant's rows, or with no scope all."""
    return rows_of(table, scope)[0] if scope else table.filled()


def drop_rows(table: Counts, scope: str) -> None:
    owners, slots, counts = table.at(rows := rows_of(table, scope)[0]).nonzero()
    table.add_each(table.vocabulary.keys(rows[owners]), slots, -counts, table.classes.clock)


class ScopedMoments:
    """Moments of numbers by class or, if it is `pooled`, of all classes together."""

    def __init__(
        self, classes: Classes, role: str, features: Iterable[str], fields: int = 1, bands: int = 0
    ) -> None:
        self.shared = Moments(classes, role, features, fields, bands)
        self._own = Moments(classes, f"tenant-{role}", features, fields, bands)
        self.tables: list[Table] = [self.shared, *[self._own] * classes.scoped]
        self.pooled = False
        self._merged: dict[str, tuple[object, Merged]] = {}

    def add(self, values: Floats, added: Added) -> None:
        labels = added.labels
        if self.pooled:
            labels = labels.copy()
            labels[:, CLASS] = 0
        self.shared.add(values, labels, self.shared)
        if (owned := added.owned) is not None:
            self._own.add(values[owned], labels[owned], self.shared, added.scopes)

    def read(self, events: int, scope: Scope | None, values: Values = "all") -> tuple[Merged, Ints]:
        """The shared moments, or each tenant's alone: of `all` values, `usual` ones or `outliers`.

        Then the group of each event. The moments go group by group, and within one by feature.
        The shared ones are the same object until they change.
        """
        shared, classes = self.shared, self.shared.classes
        if scope is not None and not scope.is_shared:
            rows, groups = self._rows(scope.tenants)
            return self._merge(self._own, rows, values), groups
        state = shared.revision, classes.now * bool(classes.rate), classes.slots
        if self._merged.get(values, (None,))[0] != state:
            rows = np.arange(shared.vocabulary.size)[None]
            self._merged[values] = state, self._merge(shared, rows, values)
        return self._merged[values][1], np.zeros(events, np.int64)

    def wanted(self, values: Floats, scopes: Bytes | None) -> Wanted:
        """The whole shared table, and for these tenants the keys that it is known to have."""
        wanted: Wanted = dict.fromkeys(self.shared.names)
        if scopes is None:
            return wanted
        return {**wanted, **self._own.wanted(self._keys(scopes)[0].to_bytes())}

    def copy_tenant(self, scope: str, into: Self, sign: int) -> None:
        """Add a tenant's moments to some shared ones, or take them away."""
        rows, keys = rows_of(self._own, scope)
        into.shared.add_groups(keys, self._own.matrix.get(rows), sign)

    def drop_tenant(self, scope: str) -> None:
        table, (rows, _) = self._own, rows_of(self._own, scope)
        table.add_groups(table.vocabulary.keys(rows), table.matrix.get(rows), -1)

    def move(self, sources: list[int], target: int | None, scope: str) -> None:
        """As for `ScopedCounts`. A pooled table has no classes to move between."""
        if self.pooled:
            return
        shared, own, rows = self.shared, self._own, rows_in(self._own, scope)
        if scope:
            shared.move(rows_of(own, scope)[1], own.matrix.get(rows), sources, target)
        else:
            every = shared.filled()
            shared.move(shared.vocabulary.keys(every), shared.matrix.get(every), sources, target)
        own.move(own.vocabulary.keys(rows), own.matrix.get(rows), sources, target)

    def _merge(self, table: Moments, rows: Ints, values: Values) -> Merged:
        keys = self.shared.keys()
        if values != "all" and np.count_nonzero(wild := outliers(table, rows, keys)):
            rows = np.where(wild == (values == "outliers"), rows, -1)
        elif values == "outliers":
            return NO_MOMENTS
        return table.merged(rows, keys, 1 if self.pooled else table.classes.slots)

    def _keys(self, scopes: Bytes) -> tuple[Keys, Ints]:
        """A tenant's keys are among those of the shared table, so just those are looked for."""
        tenants, groups = np.unique(scopes.view(f"S{WIDTH}").ravel(), return_inverse=True)
        vocabulary = self.shared.vocabulary
        each = vocabulary.keys(np.arange(vocabulary.size)).repeated(len(tenants))
        return scoped(self._own, each, tenants.view(np.uint8).reshape(-1, WIDTH)), groups

    def _rows(self, scopes: Bytes) -> tuple[Ints, Ints]:
        keys, groups = self._keys(scopes)
        shape = len(keys.present), self.shared.vocabulary.size
        return self._own.vocabulary.find(keys).reshape(shape), groups


Counted = list[ScopedCounts | ScopedMoments]
