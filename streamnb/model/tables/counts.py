"""How often each key came with each class."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from msgspec import Struct

from streamnb.model.tables.arrays import Bools, Floats, Ints, inline, kernel
from streamnb.model.tables.classes import CLASS, RESIDUE, TICK, WEIGHT, Classes, Labels
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.sparse import (
    BORN,
    LENGTH,
    SLOT,
    STAMP,
    START,
    VALUE,
    contents_of,
    row_of,
)
from streamnb.model.tables.table import AS_OF, PRUNED, SIZE, TOTALS, Placed, Room, Table, place

DECAYED = 1e-3
"""Under forgetting, a key whose weight over all classes is less than this is removed."""
_MOST_REMOVED = 200_000
"""At once, which bounds one write to the store."""


class Lookup(Struct, gc=False):
    """The counts of a batch's keys, which a formula's kernel reads as a tuple."""

    table: Ints
    cells: Floats
    """This and `table` are those of `SparseRows`."""
    rows: Ints
    """The row of each key, or −1."""
    summaries: Floats
    """A row for each feature or, where events differ in their counts, one for each value."""
    slots: int
    now: int
    rate: float

    def dense(self) -> Floats:
        """(keys, slots): the counts as of now."""
        return _dense(self.table, self.cells, self.rows, self.slots, self.now, self.rate)

    def sums(self) -> Floats:
        """For each key, its count over all slots as it was last stored, before any decay."""
        return _dense(self.table, self.cells, self.rows, 1, 0, 0.0)[:, 0]

    def nonzero(self) -> tuple[Ints, Ints, Floats]:
        """The counts as of now, each with the place of its key and its slot."""
        found = np.flatnonzero(self.rows >= 0)
        marks, owners, slots, values = contents_of(self.table, self.cells, self.rows[found])
        decay = np.exp2((marks[owners, STAMP] - self.now) * self.rate)
        return found[owners], slots, values[:, 0] * decay

    def totals(self) -> Floats:
        """(summaries, slots): the count over all keys, as of now."""
        decay = np.exp2((self.summaries[:, AS_OF, None] - self.now) * self.rate)
        return self.summaries[:, TOTALS : TOTALS + self.slots] * decay


class Counts(Table):
    """Counts, bounded by removing the keys that have decayed and, past a limit, the rarest.

    A removed key may come back. Its row then notes when, so that undoing an older label, whose
    count went with the first row, takes nothing from the second.
    """

    def __init__(self, classes: Classes, role: str, limits: Mapping[str, int | None]) -> None:
        """`limits` gives, for each feature, the most keys to keep; None never removes any."""
        super().__init__(classes, role, limits)
        self._limits = {place: most for place, most in enumerate(limits.values()) if most}
        self._least_limit = min(self._limits.values(), default=math.inf)
        self._work = 0
        self.on_resize: Callable[[Keys, int], None] | None = None
        """It is told of keys that get their first count, with 1, or lose their last, with −1."""

    @property
    def sizes(self) -> Floats:
        """For each feature, the keys that have counts."""
        return self.summaries[:, SIZE]

    @property
    def pruned(self) -> Floats:
        """For each feature, the keys that were ever removed."""
        return self.summaries[:, PRUNED]

    def look_up(self, keys: Keys) -> Lookup:
        return self.at(self.vocabulary.find(keys))

    def at(self, rows: Ints) -> Lookup:
        classes, matrix = self.classes, self.matrix
        self._widen(slots := classes.slots)
        now, rate = classes.now, classes.rate
        return Lookup(matrix.rows, matrix.cells, rows, self.summaries, slots, now, rate)

    def totals(self) -> Floats:
        """(features, slots): the count over all keys."""
        return self.at(np.empty(0, np.int64)).totals()

    def add(self, keys: Keys, labels: Labels) -> None:
        """Count each event's keys under its label, or take them away."""
        classes = self.classes
        self._widen(classes.slots)
        growth, most = self._update(_add, keys, labels, self.summaries, classes.now, classes.rate)
        if self.on_resize:
            for sign in (1, -1):
                if len(changed := np.flatnonzero(growth == sign)):
                    self.on_resize(keys.only(changed), sign)
        # A pass over the table waits until as much work was done, so it adds a constant to each.
        self._work += len(keys.spans) + len(labels)
        has_decayed = classes.rate and self._work >= self.vocabulary.size
        if self.whole and (has_decayed or most > self._least_limit):
            for feature, limit in self._limits.items():
                if has_decayed or self.sizes[feature] > limit:
                    self._prune(feature, limit)
                    self._work = 0

    def add_each(self, keys: Keys, slots: Ints, amounts: Floats, ticks: Floats | int) -> None:
        """Change the count of each key under its own slot, by its own amount."""
        features, changes = len(self.names), np.empty((len(slots), 3))
        changes[:, CLASS], changes[:, WEIGHT], changes[:, TICK] = slots, amounts, ticks
        owners = keys.data[keys.spans[:, 0]] if features > 1 else np.zeros(len(slots), np.int64)
        present = owners[:, None] == np.arange(features)
        offsets = np.concatenate([[0], present.cumsum()])
        self.add(Keys(keys.data, np.ascontiguousarray(keys.spans), offsets, present), changes)

    def move(
        self, rows: Ints, sources: list[int], target: int | None, part: Lookup | None = None
    ) -> None:
        """Give these rows' counts under some slots to another, or with None to none.

        With a `part`, which has a key for each row, no more is moved than that holds.
        """
        places, slots, counts = self.at(rows).nonzero()
        going = np.flatnonzero(np.isin(slots, sources))
        if part is not None:
            its_places, its_slots, most = part.nonzero()
            cells = (places * part.slots + slots)[going], its_places * part.slots + its_slots
            _, ours, theirs = np.intersect1d(*cells, return_indices=True)
            going = going[ours]
            counts[going] = np.minimum(counts[going], most[theirs])
        rows, slots, amounts = rows[places[going]], slots[going], -counts[going]
        if target is not None:
            # Adding comes first, so that no row is empty in between and forgets when it was made.
            rows, amounts = np.tile(rows, 2), np.concatenate([-amounts, amounts])
            slots = np.concatenate([np.full(len(slots), target), slots])
        self.add_each(self.vocabulary.keys(rows), slots, amounts, self.classes.clock)

    def tally(self, keys: Keys, amount: int) -> None:
        """Add the same amount to each key's count in the first slot, in a table of no classes."""
        features, spans = len(self.names), keys.spans
        owners = keys.data[spans[:, 0]] * (features > 1)
        offsets = np.concatenate([[0], np.bincount(owners, minlength=features).cumsum()])
        by_feature = spans[np.argsort(owners, kind="stable")]
        as_one_event = Keys(keys.data, by_feature, offsets, np.ones((1, features), np.bool_))
        self.add(as_one_event, np.array([[0.0, amount, 0]]))

    def has(self, keys: Keys) -> Bools:
        """For each key, whether any class has a count of it."""
        return self.look_up(keys).sums() > 0

    def _prune(self, feature: int, limit: int) -> None:
        rows = self.filled(feature)
        owners, slots, counts = self.at(rows).nonzero()
        weights = np.bincount(owners, counts, len(rows))
        decayed = int((weights < DECAYED).sum())
        # Go well under the limit, or the next batch would need another pass.
        excess = len(rows) - limit + min(limit // 10, _MOST_REMOVED) if len(rows) > limit else 0
        if removals := max(min(decayed, _MOST_REMOVED), excess):
            rarest = np.argsort(weights, kind="stable")[:removals]
            self.matrix.rows[rows[rarest]] = 0
            kept = ~np.isin(owners, rarest)
            summary = self.summaries[feature]
            summary[TOTALS:] = np.bincount(slots[kept], counts[kept], len(summary) - TOTALS)
            summary[SIZE] -= removals
            summary[PRUNED] += removals
            self.revision += 1
            self._touched += [rows[rarest]] * self.tracked
            if self.on_resize:
                self.on_resize(self.vocabulary.keys(rows[rarest]), -1)


@kernel
def _dense(table: Ints, cells: Floats, rows: Ints, slots: int, clock: int, rate: float) -> Floats:
    """(rows, slots). The last slot also takes the counts of any that come after it."""
    dense = np.zeros((len(rows), slots))
    for key in range(len(rows)):
        row = row_of(table, cells, rows, key)
        if row >= 0 and slots:
            decay = 2.0 ** ((table[row, STAMP] - clock) * rate) if rate else 1.0
            for cell in range(table[row, START], table[row, START] + table[row, LENGTH]):
                dense[key, min(int(cells[cell, SLOT]), slots - 1)] += cells[cell, VALUE] * decay
    return dense


@inline
def _is_empty(cells: Floats, start: int, length: int) -> bool:
    for cell in range(start, start + length):  # noqa: SIM110 - a kernel has no generators
        if cells[cell, VALUE]:
            return False
    return True


@inline
def _plus(count: float, weight: float) -> float:
    total = count + weight
    return 0.0 if weight < 0 and total < min(RESIDUE * max(count, 1.0), DECAYED / 2) else total


@kernel
def _add(
    room: Room, keys: Any, labels: Labels, summaries: Floats, clock: int, rate: float
) -> tuple[Placed, float]:
    """Count in place, as `Table._update` expects. Its result is the size of the largest feature.

    Each key's place in its row gives way to what the key has added to the table's size.
    """
    (_, spans, offsets), (_, (table, cells, _), (rows, places), _) = keys, room
    placed = place(room, keys, labels)
    if placed[2][1] < len(spans):
        return placed, 0.0
    now, features, largest = clock if rate else 0, len(summaries), 0.0
    for feature in range(features):
        summary = summaries[feature]
        if summary[AS_OF] != now:
            decay = 2.0 ** ((summary[AS_OF] - now) * rate)
            for column in range(TOTALS, len(summary)):
                summary[column] *= decay
            summary[AS_OF] = now
        for event in range(len(labels)):
            value, total = event * features + feature, TOTALS + int(labels[event, CLASS])
            weight, tick = labels[event, WEIGHT], int(labels[event, TICK])
            for key in range(offsets[value], offsets[value + 1]):
                row, own = np.uint64(row_of(table, cells, rows, key)), np.uint64(key)
                start, length = table[row, START], table[row, LENGTH]
                cell, places[own] = np.uint64(start + places[own]), 0
                if weight < 0 and table[row, BORN] > tick:
                    continue
                if not cells[cell, VALUE] and _is_empty(cells, start, length):
                    summary[SIZE] += 1
                    places[own] += 1
                    table[row, BORN] = tick if summary[PRUNED] else 0
                if table[row, STAMP] != now:
                    decay = 2.0 ** ((table[row, STAMP] - now) * rate)
                    for other in range(start, start + length):
                        cells[other, VALUE] *= decay
                    table[row, STAMP] = now
                before = cells[cell, VALUE]
                cells[cell, VALUE] = _plus(before, weight)
                summary[total] = _plus(summary[total], cells[cell, VALUE] - before)
                if not cells[cell, VALUE] and _is_empty(cells, start, length):
                    summary[SIZE] -= 1
                    places[own] -= 1
                    table[row, STAMP] = table[row, BORN] = 0
        largest = max(largest, summary[SIZE])
    return placed, largest
