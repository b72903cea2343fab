"""How often each key came with each class."""

import math
from collections.abc import Mapping

import numpy as np

from streamnb.model.classes import CLASS, RESIDUE, TICK, WEIGHT, Classes, Labels
from streamnb.model.tables.arrays import AHEAD, Bools, Bytes, Floats, Ints, inline, kernel, prefetch
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.sparse import BORN, LENGTH, SLOT, STAMP, START, VALUE
from streamnb.model.tables.table import (
    AS_OF,
    PRUNED,
    SIZE,
    TOTALS,
    Index,
    Placed,
    Progress,
    Table,
    place,
)

FADED = 1e-3
"""Under forgetting, a key whose weight over all classes is less than this is removed."""
_MOST_REMOVED = 200_000
"""At once, which bounds one write to the store."""

KEYS, PSEUDO, MASS, ALWAYS = range(4)
"""The columns of a smoothing, which has a row for each feature: the number of keys K, a key's
pseudo-count, the sum of all K pseudo-counts, and 1 if a key that was never counted is scored."""


class Counts(Table):
    """Counts, bounded by removing the keys that have faded and, past a limit, the rarest.

    A removed key may come back. Its row then notes when, so that undoing an older label, whose
    count went with the first row, takes nothing from the second.
    """

    def __init__(self, classes: Classes, role: str, limits: Mapping[str, int | None]) -> None:
        """`limits` gives, for each feature, the most keys to keep; None never removes any."""
        super().__init__(classes, role, limits)
        self._limits = {place: most for place, most in enumerate(limits.values()) if most}
        self._least_limit = min(self._limits.values(), default=math.inf)
        self._work = 0

    @property
    def sizes(self) -> Floats:
        """For each feature, the keys that have counts."""
        return self.summaries[:, SIZE]

    @property
    def pruned(self) -> Floats:
        """For each feature, the keys that were ever removed."""
        return self.summaries[:, PRUNED]

    def totals(self) -> Floats:
        """(features, slots): the count over all keys."""
        self._widen(self.classes.slots)
        fading = self._fading(self.summaries[:, AS_OF, None])
        return self.summaries[:, TOTALS : TOTALS + self.classes.slots] * fading

    def nonzero(self, rows: Ints) -> tuple[Ints, Ints, Floats]:
        """The counts of these rows as of now: each with its place in `rows` and its slot."""
        marks, owners, slots, values = self.matrix.get(rows)
        return owners, slots, values[:, 0] * self._fading(marks[owners, STAMP])

    def of_keys(self, keys: Keys) -> Floats:
        """(keys, slots): the counts as of now."""
        rows, classes, matrix = self.vocabulary.find(keys), self.classes, self.matrix
        return _dense(matrix.rows, matrix.cells, rows, classes.slots, classes.now, classes.rate)

    def add(self, keys: Keys, labels: Labels) -> None:
        """Count each event's keys under its label, or take them away."""
        classes = self.classes
        self._widen(classes.slots)
        given = keys.data, keys.spans, keys.offsets, labels, self.summaries
        largest = self._update(_add, len(keys.spans), (*given, classes.now, classes.rate))
        # A pass over the table waits until as much work was done, so it adds a constant to each.
        self._work += len(keys.spans) + len(labels)
        has_faded = classes.rate and self._work >= self.vocabulary.size
        if self.whole and (has_faded or largest > self._least_limit):
            for feature, limit in self._limits.items():
                if has_faded or self.sizes[feature] > limit:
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

    def has(self, keys: Keys) -> Bools:
        """For each key, whether any class has a count of it."""
        matrix = self.matrix
        return _dense(matrix.rows, matrix.cells, self.vocabulary.find(keys), 1, 0, 0.0)[:, 0] > 0

    def log_sums(self, keys: Keys, smoothing: Floats, pseudo: Floats) -> tuple[Floats, Ints]:
        """Σ log P(key|c) over each value's keys, up to a constant, as (events, features, slots).

        Also gives, as (features, 2), how many keys were looked up and how many were unseen.
        `pseudo` is empty, or gives some keys a pseudo-count of their own, and −1 for the others.
        """
        rows, classes, matrix = self.vocabulary.find(keys), self.classes, self.matrix
        self._widen(classes.slots)
        return _log_sums(
            matrix.rows, matrix.cells, self.summaries, rows, keys.offsets,
            smoothing, pseudo, classes.slots, classes.now, classes.rate,
        )  # fmt: skip

    def _fading(self, stamps: Floats | Ints) -> Floats:
        return np.exp2((stamps - self.classes.now) * self.classes.rate)

    def _prune(self, feature: int, limit: int) -> None:
        rows = self.filled(feature)
        owners, slots, counts = self.nonzero(rows)
        weights = np.bincount(owners, counts, len(rows))
        faded = int((weights < FADED).sum())
        # Go well under the limit, or the next batch would need another pass.
        excess = len(rows) - limit + min(limit // 10, _MOST_REMOVED) if len(rows) > limit else 0
        if removals := max(min(faded, _MOST_REMOVED), excess):
            rarest = np.argsort(weights, kind="stable")[:removals]
            self.matrix.rows[rows[rarest]] = 0
            kept = ~np.isin(owners, rarest)
            summary = self.summaries[feature]
            summary[TOTALS:] = np.bincount(slots[kept], counts[kept], len(summary) - TOTALS)
            summary[SIZE] -= removals
            summary[PRUNED] += removals
            self.revision += 1
            self._touched += [rows[rarest]] * self.tracked


@kernel
def _dense(table: Ints, cells: Floats, rows: Ints, slots: int, clock: int, rate: float) -> Floats:
    """(rows, slots). The last slot also takes the counts of any that come after it."""
    dense, last = np.zeros((len(rows), slots)), len(rows) - 1
    for key, row in enumerate(rows):
        prefetch(table, rows[min(key + 2 * AHEAD, last)], START)
        prefetch(cells, table[max(rows[min(key + AHEAD, last)], 0), START], SLOT)
        if row >= 0 and slots:
            fading = 2.0 ** ((table[row, STAMP] - clock) * rate) if rate else 1.0
            for cell in range(table[row, START], table[row, START] + table[row, LENGTH]):
                dense[key, min(int(cells[cell, SLOT]), slots - 1)] += cells[cell, VALUE] * fading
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
    return 0.0 if weight < 0 and total < min(RESIDUE * max(count, 1.0), FADED / 2) else total


@kernel
def _add(
    index: Index,
    table: Ints,
    cells: Floats,
    used: int,
    found: Ints,
    progress: Progress,
    data: Bytes,
    spans: Ints,
    offsets: Ints,
    labels: Labels,
    summaries: Floats,
    clock: int,
    rate: float,
) -> tuple[Placed, int, float]:
    """Count in place, as `Table._update` expects. Its result is the size of the largest feature."""
    placed = place(index, table, cells, used, found, progress, data, spans, offsets, labels)
    if placed[2][1] < len(spans):
        return placed, len(spans), 0.0
    rows, places = found[0], found[1]
    now, features, last, largest = clock if rate else 0, len(summaries), len(spans) - 1, 0.0
    for feature in range(features):
        summary = summaries[feature]
        if summary[AS_OF] != now:
            fading = 2.0 ** ((summary[AS_OF] - now) * rate)
            for column in range(TOTALS, len(summary)):
                summary[column] *= fading
            summary[AS_OF] = now
        for event in range(len(labels)):
            value, total = event * features + feature, TOTALS + int(labels[event, CLASS])
            weight, tick = labels[event, WEIGHT], int(labels[event, TICK])
            for key in range(offsets[value], offsets[value + 1]):
                prefetch(table, rows[min(key + 2 * AHEAD, last)], START)
                prefetch(cells, table[rows[min(key + AHEAD, last)], START], SLOT)
                row = rows[key]
                start, length = table[row, START], table[row, LENGTH]
                cell = start + places[key]
                if weight < 0 and table[row, BORN] > tick:
                    continue
                if not cells[cell, VALUE] and _is_empty(cells, start, length):
                    summary[SIZE] += 1
                    table[row, BORN] = tick if summary[PRUNED] else 0
                if table[row, STAMP] != now:
                    fading = 2.0 ** ((table[row, STAMP] - now) * rate)
                    for other in range(start, start + length):
                        cells[other, VALUE] *= fading
                    table[row, STAMP] = now
                before = cells[cell, VALUE]
                cells[cell, VALUE] = _plus(before, weight)
                summary[total] = _plus(summary[total], cells[cell, VALUE] - before)
                if not cells[cell, VALUE] and _is_empty(cells, start, length):
                    summary[SIZE] -= 1
                    table[row, STAMP] = table[row, BORN] = 0
        largest = max(largest, summary[SIZE])
    return placed, len(spans), largest


@inline
def _multiply(work: Floats, slot: int, count: float, pseudo: float, scale: float) -> None:
    """Take one count into a slot's product, which `work` holds as a factor and a logarithm.

    A logarithm costs many multiplications, so one is taken only when the factor nears its range.
    """
    product = work[0, slot] * (pseudo + count) * scale
    if not 1e-250 < product < 1e250:
        work[1, slot] += math.log(work[0, slot]) + math.log(pseudo + count)
        work[1, slot] -= math.log(pseudo) if pseudo else 0.0
        product = 1.0
    work[0, slot] = product
    if not pseudo:
        work[2, slot] += 1


@kernel
def _log_sums(
    table: Ints,
    cells: Floats,
    summaries: Floats,
    rows: Ints,
    offsets: Ints,
    smoothing: Floats,
    own_pseudo: Floats,
    slots: int,
    clock: int,
    rate: float,
) -> tuple[Floats, Ints]:
    # Each key's (pseudo + count) is divided by its pseudo-count, which is the same for all classes.
    # That leaves 1 where the count is 0, so only the cells that exist need a visit. A key with no
    # pseudo-count rules out the classes that lack it: `work` counts those that each class has.
    features, last = len(summaries), len(rows) - 1
    sums = np.zeros(((len(offsets) - 1) // features, features, slots))
    lookups, work = np.zeros((features, 2), np.int64), np.empty((4, slots))
    for feature in range(features):
        size, usual, mass = smoothing[feature, KEYS], smoothing[feature, PSEUDO], 0.0
        fading = 2.0 ** ((summaries[feature, AS_OF] - clock) * rate)
        for slot in range(slots):
            mass = summaries[feature, TOTALS + slot] * fading + smoothing[feature, MASS]
            # A class with no counts and no smoothing gives each key 1 / K, noted as a NaN divisor.
            work[3, slot] = math.log(mass) if mass else math.nan
        usual_scale = 1 / usual if usual else 1.0
        for event in range(len(sums)):
            value, used, unsmoothed = event * features + feature, 0, 0
            for slot in range(slots):
                work[0, slot], work[1, slot], work[2, slot] = 1.0, 0.0, 0.0
            for key in range(offsets[value], offsets[value + 1]):
                prefetch(table, rows[min(key + 2 * AHEAD, last)], START)
                prefetch(cells, table[max(rows[min(key + AHEAD, last)], 0), START], SLOT)
                listed = len(own_pseudo) > 0 and own_pseudo[key] >= 0
                pseudo = own_pseudo[key] if listed else usual
                scale = 1 / (pseudo or 1.0) if listed else usual_scale
                row, seen = rows[key], False
                if row >= 0:
                    fading = 2.0 ** ((table[row, STAMP] - clock) * rate) if rate else 1.0
                    for cell in range(table[row, START], table[row, START] + table[row, LENGTH]):
                        if cells[cell, VALUE]:
                            count, seen = cells[cell, VALUE] * fading, True
                            _multiply(work, int(cells[cell, SLOT]), count, pseudo, scale)
                lookups[feature, 1] += not seen
                if seen or listed or smoothing[feature, ALWAYS]:
                    used += 1
                    unsmoothed += not pseudo
            lookups[feature, 0] += offsets[value + 1] - offsets[value]
            for slot in range(slots if used else 0):
                if math.isnan(work[3, slot]):
                    sums[event, feature, slot] = -used * math.log(size)
                elif work[2, slot] < unsmoothed:
                    sums[event, feature, slot] = -math.inf
                else:
                    above = work[1, slot] + math.log(work[0, slot])
                    sums[event, feature, slot] = above - used * work[3, slot]
    return sums, lookups
