"""Which of the shared counts and classes reach a tenant: see `[tenants] min_sharing`.

A key's shared counts do once enough other tenants have used it. Until then a tenant sees only its
own counts of it and the public ones, which are those of the labels that had no tenant.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec import structs

from streamnb.model.tables.arrays import Bools, Floats, Ints, inline, kernel
from streamnb.model.tables.classes import RESIDUE, Classes, with_rate
from streamnb.model.tables.counts import DECAYED, Counts, Lookup
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.scopes import unscoped
from streamnb.model.tables.sparse import LENGTH, SLOT, STAMP, START, VALUE, row_of
from streamnb.model.tables.stored import Wanted
from streamnb.model.tables.table import BANDS

_AT_ONCE = 20_000
_USERS, _PUBLIC = b"users", b"public"


class Sharing:
    """For one table of counts: how many tenants have used each key, and its public counts."""

    def __init__(self, classes: Classes, name: str, limits: Mapping[str, int | None]) -> None:
        self.users = Counts(with_rate(classes, 0), f"{name}-users", dict.fromkeys(limits))
        self.public = Counts(classes, f"{name}-public", limits)
        self.tables = [self.users, self.public]

    def seen(self, keys: Keys, shared: Lookup, own: Lookup, least: int, boost: Floats) -> Lookup:
        """The shared counts as each event's tenant may see them, plus `boost` times its own.

        `least` is `min_sharing`. The result has no summaries.
        """
        hidden, public = np.zeros(len(keys.spans), np.bool_), np.full(len(keys.spans), -1)
        if least > 1:
            hidden = self.users.look_up(keys).sums() - (own.sums() > 0) < least
        if self.public.vocabulary.size and hidden.any():
            public[hidden] = self.public.vocabulary.find(keys.only(np.flatnonzero(hidden)))
        parts = tuple(map(structs.astuple, (shared, self.public.at(public), own)))
        table, cells = _combined(parts, hidden, keys.offsets, boost)
        return Lookup(
            table, cells, np.arange(len(table)), np.empty((0, 0)), own.slots, own.now, 0.0
        )

    def recount(self, shared: Counts, own: Counts, public_slots: Bools) -> None:
        """Fill the empty tables from those that were counted without them."""
        keys = unscoped(own, own.vocabulary.keys(rows := own.filled()))
        self.users.tally(keys, 1)
        if not public_slots.any():
            return
        width, every = len(public_slots), np.arange(shared.vocabulary.size)
        places, slots, counts = shared.at(every).nonzero()
        owners, own_slots, own_counts = own.at(rows).nonzero()
        theirs = shared.vocabulary.find(keys)[owners] * width + own_slots
        cells = np.unique(np.concatenate([places * width + slots, theirs]), return_inverse=True)[1]
        rest = np.bincount(cells, np.concatenate([counts, -own_counts]))[cells[: len(counts)]]
        # What has decayed may have left a tenant's table, and still be in the shared one.
        least = np.maximum(RESIDUE * counts, 2 * DECAYED * bool(shared.classes.rate))
        kept = np.flatnonzero(public_slots[slots] & (rest > least))
        for some in np.split(kept, range(_AT_ONCE, len(kept), _AT_ONCE)):
            some_keys = shared.vocabulary.keys(places[some])
            self.public.add_each(some_keys, slots[some], rest[some].astype(float), 0)


class ClassSharing:
    """For each class: how many tenants have labels of it, and how many public labels it has."""

    def __init__(self, classes: Classes) -> None:
        self.table = Counts(with_rate(classes, 0), "tenants", {"classes": None})

    @property
    def public_until(self) -> int:
        """Up to this tick, a label that is in no tenant's counts is public. It is −1 until set.

        It is stored in a column of the summary for which counts have no other use.
        """
        return int(self.table.summaries[0, BANDS]) - 1

    @public_until.setter
    def public_until(self, tick: int) -> None:
        self.table.summaries[0, BANDS] = tick + 1

    def read(self) -> Floats:
        """(2, slots): the tenants, and then the public labels."""
        return self.table.look_up(Keys.of([_USERS, _PUBLIC])).dense()

    def add_users(self, by_slot: Ints | Floats) -> None:
        self._add(_USERS, by_slot)

    def add_public(self, by_slot: Ints | Floats) -> None:
        self._add(_PUBLIC, by_slot)

    def wanted(self) -> Wanted:
        return self.table.wanted([_USERS, _PUBLIC])

    def _add(self, row: bytes, by_slot: Ints | Floats) -> None:
        slots = np.flatnonzero(by_slot)
        self.table.add_each(Keys.of([row] * len(slots)), slots, by_slot[slots].astype(float), 0)


@inline
def _add_row(part: Any, key: int, factors: Floats, feature: int, into: Any, used: int) -> int:
    """Add a key's counts in one part, each times its slot's factor. Returns the cells in use."""
    theirs, pool, rows, _, _, now, rate = part
    table, cells, places = into
    row = row_of(theirs, pool, rows, key)
    if row >= 0:
        decay = 2.0 ** ((theirs[row, STAMP] - now) * rate) if rate else 1.0
        for cell in range(theirs[row, START], theirs[row, START] + theirs[row, LENGTH]):
            slot = int(pool[cell, SLOT])
            if places[slot] < table[key, START]:
                places[slot], cells[used, SLOT], used = used, slot, used + 1
            cells[places[slot], VALUE] += pool[cell, VALUE] * decay * factors[feature, slot]
    return used


@kernel
def _combined(parts: Any, hidden: Bools, offsets: Ints, boost: Floats) -> tuple[Ints, Floats]:
    """A row for each key, as `SparseRows` has them, from the shared, public and own counts.

    A hidden key has the public and the own in place of the shared. Then `boost` · own is added.
    """
    shared, public, own = parts
    most = 1
    for theirs, _, rows, _, _, _, _ in parts:
        for row in rows:
            most += theirs[row, LENGTH] if row >= 0 else 0
    table, cells = np.zeros((len(hidden), 4), np.int64), np.zeros((most, 2))
    into, once, more = (table, cells, np.full(boost.shape[1], -1)), np.ones_like(boost), boost + 1
    used = 0
    for value in range(len(offsets) - 1):
        feature = value % len(boost)
        for key in range(offsets[value], offsets[value + 1]):
            table[key, START] = used
            if hidden[key]:
                used = _add_row(public, key, once, feature, into, used)
                used = _add_row(own, key, more, feature, into, used)
            else:
                used = _add_row(shared, key, once, feature, into, used)
                used = _add_row(own, key, boost, feature, into, used)
            table[key, LENGTH] = used - table[key, START]
    return table, cells
