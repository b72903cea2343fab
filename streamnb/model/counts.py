"""How often each key came with each class."""

import math
from typing import NamedTuple

import numpy as np

from streamnb.model.arrays import AHEAD, Bools, Floats, Ints, inline, kernel, prefetch
from streamnb.model.classes import RESIDUE, Classes, Labels
from streamnb.model.keys import Keys
from streamnb.model.table import BORN, FIRST, STAMP, Table

FADED = 1e-3
"""Under forgetting, a key whose weight over all classes is less than this is removed."""
_MOST_REMOVED = 200_000
"""At once, which bounds one write to the store."""


class Smoothing(NamedTuple):
    size: int
    """K, the number of keys."""
    pseudo: Floats
    """The pseudo-count of the keys in hand: one for all, or one for each."""
    mass: float
    """The sum of the pseudo-counts of all K."""


class Counts(Table):
    """Counts, bounded by removing the keys that have faded and, past `limit`, the rarest.

    A removed key may come back. Its row then notes when, so that undoing an older label, whose
    count went with the first row, takes nothing from the second.
    """

    def __init__(self, classes: Classes, limit: int | None = None) -> None:
        super().__init__(classes)
        self._limit = limit
        self._work = 0

    def totals(self) -> Floats:
        """Each slot's count over all keys."""
        summary, classes = self.summary, self.classes
        totals = np.array(summary.totals + [0.0] * (classes.slots - len(summary.totals)))
        if classes.rate:
            totals *= 2.0 ** ((summary.stamp - classes.clock) * classes.rate)
        return totals

    def of_rows(self, rows: Ints) -> Floats:
        """(rows, slots): the counts as of now. An UNKNOWN row has zeros."""
        cells, classes = self.cells[rows], self.classes
        fading = np.exp2((cells[:, STAMP] - classes.clock) * classes.rate) * (rows >= 0)
        counts: Floats = cells[:, FIRST : FIRST + classes.slots] * fading[:, None]
        return counts

    def of_keys(self, keys: Keys) -> Floats:
        return self.of_rows(self.vocabulary.find(keys))

    def add(self, keys: Keys, labels: Labels) -> None:
        """Count each event's keys under its label, or take them away."""
        rows = self._rows_for(keys)
        summary, classes, totals = self.summary, self.classes, self.totals()
        now = float(classes.clock) if classes.rate else 0.0
        summary.size += _add(
            self.cells, totals, rows, keys.offsets, *labels, now, classes.rate, summary.pruned > 0
        )
        summary.totals, summary.stamp = totals.tolist(), now
        self.touch(rows)
        if self._limit is None or not self.whole:
            return
        # A pass over the table waits until as much work was done, so it adds a constant to each.
        self._work += len(rows) + len(labels.slots)
        if summary.size > self._limit or (classes.rate and self._work >= self.vocabulary.size):
            self._prune(self._limit)

    def log_sums(self, keys: Keys, smoothing: Smoothing, always: Bools) -> tuple[Floats, int]:
        """Σ log P(key|c) over each event's keys, as (events, slots), and how many were unseen.

        A key that no class has counted is skipped unless `always` holds: for all, or for that key.
        """
        rows, classes = self.vocabulary.find(keys), self.classes
        fading = (float(classes.clock), classes.rate)
        return _log_sums(self.cells, self.totals(), rows, keys.offsets, *smoothing, always, *fading)

    def _prune(self, limit: int) -> None:
        self._work = 0
        rows = self.filled()
        counts = self.of_rows(rows)
        weights = counts.sum(axis=1)
        faded = int((weights < FADED).sum())
        # Go well under the limit, or the next batch would need another pass.
        excess = len(rows) - limit + min(limit // 10, _MOST_REMOVED) if len(rows) > limit else 0
        if removals := max(min(faded, _MOST_REMOVED), excess):
            rarest = np.argsort(weights, kind="stable")[:removals]
            self.cells[rows[rarest]] = 0
            counts[rarest] = 0
            self.summary.totals = counts.sum(axis=0).tolist()
            self.summary.size -= removals
            self.summary.pruned += removals
            self.touch(rows[rarest])


@inline
def _is_empty(cells: Floats, row: int, slots: int) -> bool:
    for column in range(FIRST, FIRST + slots):  # noqa: SIM110 - a kernel has no generators
        if cells[row, column]:
            return False
    return True


@inline
def _plus(count: float, weight: float) -> float:
    total = count + weight
    return 0.0 if weight < 0 and total < min(RESIDUE * max(count, 1.0), FADED / 2) else total


@kernel
def _add(
    cells: Floats,
    totals: Floats,
    rows: Ints,
    offsets: Ints,
    slots: Ints,
    weights: Floats,
    ticks: Floats,
    now: float,
    rate: float,
    note_births: bool,
) -> int:
    """Update cells and totals in place. Returns the change in the number of filled rows."""
    filled = 0
    for event in range(len(slots)):
        column, weight = FIRST + slots[event], weights[event]
        for key in range(offsets[event], offsets[event + 1]):
            row, later = rows[key], rows[min(key + AHEAD, len(rows) - 1)]
            prefetch(cells, later, STAMP)
            prefetch(cells, later, column)
            if weight < 0 and cells[row, BORN] > ticks[event]:
                continue
            if not cells[row, column] and _is_empty(cells, row, len(totals)):
                filled += 1
                cells[row, BORN] = ticks[event] if note_births else 0.0
            if cells[row, STAMP] != now:
                fading = 2.0 ** ((cells[row, STAMP] - now) * rate)
                for other in range(FIRST, FIRST + len(totals)):
                    cells[row, other] *= fading
                cells[row, STAMP] = now
            before = cells[row, column]
            cells[row, column] = _plus(before, weight)
            totals[slots[event]] = _plus(totals[slots[event]], cells[row, column] - before)
            if not cells[row, column] and _is_empty(cells, row, len(totals)):
                filled -= 1
                cells[row, STAMP] = cells[row, BORN] = 0.0
    return filled


@kernel
def _log_sums(
    cells: Floats,
    totals: Floats,
    rows: Ints,
    offsets: Ints,
    size: int,
    pseudo: Floats,
    mass: float,
    always: Bools,
    now: float,
    rate: float,
) -> tuple[Floats, int]:
    slots = len(totals)
    sums = np.zeros((len(offsets) - 1, slots))
    # A logarithm costs many multiplications, so one is taken only when a product nears its range.
    products, divisors = np.empty(slots), np.empty(slots)
    for slot in range(slots):
        products[slot], divisors[slot] = 1.0, math.log(totals[slot] + mass or size)
    unseen = 0
    for event in range(len(offsets) - 1):
        used = 0
        for key in range(offsets[event], offsets[event + 1]):
            prefetch(cells, rows[min(key + AHEAD, len(rows) - 1)], FIRST)
            row, own = rows[key], min(key, len(pseudo) - 1)
            seen = row >= 0 and not _is_empty(cells, row, slots)
            unseen += not seen
            if not (seen or always[own]):
                continue
            fading = 2.0 ** ((cells[row, STAMP] - now) * rate) if seen and rate else 1.0
            for slot in range(slots):
                factor = pseudo[own] + (cells[row, FIRST + slot] * fading if seen else 0.0)
                product = products[slot] * factor
                if not 1e-250 < product < 1e250:
                    sums[event, slot] += math.log(products[slot]) + math.log(factor)
                    product = 1.0
                products[slot] = product
            used += 1
        for slot in range(slots):
            # With no counts and no smoothing, a class gives each key 1 / K.
            above = sums[event, slot] + math.log(products[slot]) if totals[slot] + mass else 0.0
            sums[event, slot], products[slot] = above - used * divisors[slot], 1.0
    return sums, unseen
