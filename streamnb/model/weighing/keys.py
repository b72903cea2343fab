"""The evidence of counted keys: each gives a class log(1 + n_ck / (π_c · a)).

π_c is the class's share of all the keys in the table, so a rare key says little whatever the
classes' sizes, and an unknown one nothing.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamnb.model.analysis.shares import Tokens
from streamnb.model.classes import Labels
from streamnb.model.families.base import Evidence
from streamnb.model.tables.arrays import AHEAD, Bools, Floats, Ints, kernel, prefetch
from streamnb.model.tables.counts import Counts
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.sparse import LENGTH, SLOT, STAMP, START, VALUE
from streamnb.model.tables.stored import Wanted
from streamnb.model.tables.table import TOTALS, Table
from streamnb.model.weighing.views import Output, View, ViewSpec

_MOST_LIFT = 1e15


class Rule(NamedTuple):
    """How the keys of one feature are scored."""

    doubt: float
    """The a of the formula."""
    several: bool = False
    """Whether a value has several keys. These overlap, so their sum is divided by √(known + 1)."""
    peak: bool = False
    """Whether the key that most favours each class, over its evidence for all, is an output too."""


class KeyEvidence:
    """Scores keys by a table of counts: an output for each feature, and then one for each peak."""

    def __init__(self, counts: Counts, rules: Sequence[Rule]) -> None:
        self._counts = counts
        self._doubts, self._several, self._peaked = map(np.array, zip(*rules, strict=True))
        self._peaks = np.where(self._peaked, len(rules) - 1 + self._peaked.cumsum(), -1)

    def score(self, keys: Keys) -> Evidence:
        counts, classes = self._counts, self._counts.classes
        rows = counts.vocabulary.find(keys)
        scales = _scales(counts.summaries, self._doubts, classes.slots)
        table = counts.matrix.rows, counts.matrix.cells, classes.now, classes.rate
        return Evidence(
            *_evidence(*table, rows, keys.offsets, scales, self._doubts, self._several, self._peaks)
        )

    def shares(self, keys: Keys, rivals: Ints, weights: Floats) -> Floats:
        """What each key adds to the log odds of its event's two rival slots."""
        counts, values = self._counts, keys.values()
        events, features = np.divmod(values, len(self._peaks))
        found = np.flatnonzero((rows := counts.vocabulary.find(keys)) >= 0)
        owners, slots, held = counts.nonzero(rows[found])
        owners, scales = (
            found[owners],
            _scales(counts.summaries, self._doubts, counts.classes.slots),
        )
        logs = np.log1p(np.minimum(held * scales[features[owners], slots], _MOST_LIFT))
        uses = np.bincount(owners, held, len(rows))
        known = np.bincount(values, uses > 0)[values] * self._several[features]
        in_sum, usual = (
            weights[features] / np.sqrt(known + 1),
            np.log1p(uses / self._doubts[features]),
        )
        as_peak = np.where(self._peaked, weights[self._peaks], 0)[features]
        shares = np.zeros(len(rows))
        for side, sign in enumerate((1, -1)):
            own = np.bincount(owners, logs * (slots == rivals[events[owners], side]), len(rows))
            np.maximum.at(peaks := np.zeros(len(keys.offsets)), values, own - usual)
            is_peak = own - usual == peaks[values]
            ties = np.maximum(np.bincount(values, is_peak)[values], 1)
            shares += sign * (own * in_sum + peaks[values] * as_peak * is_peak / ties)
        return shares


class KeyView(View[Keys]):
    """Views that count keys, all in one table."""

    def make_tables(self) -> list[Table]:
        limits = {name: spec.limit for name, spec in self.specs.items()}
        self.counts = Counts(self.classes, "counts", limits)
        self.keys = KeyEvidence(self.counts, list(map(self.rule, self.specs.values())))
        return [self.counts]

    def rule(self, spec: ViewSpec) -> Rule:
        raise NotImplementedError

    def spelt(self, spec: ViewSpec, keys: Keys) -> Keys | None:
        """One view's keys as `explain` names them; None if their feature's name is enough."""
        raise NotImplementedError

    def tokens(self, column: Keys, shares: Floats) -> Iterator[tuple[str, Tokens]]:
        """For each view, its owner and its keys with their shares."""
        events, features = np.divmod(column.values(), len(self.specs))
        for place, spec in enumerate(self.specs.values()):
            keys = column.only(own := np.flatnonzero(features == place))
            keys.spans[:, 0] += len(self.counts.prefixes[place])
            if (spelt := self.spelt(spec, keys)) is not None:
                yield spec.owner, Tokens(spelt, events[own], shares[own])

    @property
    def outputs(self) -> list[Output]:
        peaked = (spec for spec in self.specs.values() if self.rule(spec).peak)
        return [*super().outputs, *(Output(s.owner, f"strongest of {s.kind}") for s in peaked)]

    def learn(self, column: Keys, labels: Labels) -> None:
        self.counts.add(column, labels)

    def score(self, column: Keys) -> Evidence:
        return Evidence(self.keys.score(column).log_likelihood)

    def needs(self, column: Keys) -> Wanted:
        return self.counts.wanted(column.to_bytes())


@kernel
def _scales(summaries: Floats, doubts: Floats, slots: int) -> Floats:
    """(features, slots): 1 / (π_c · a)."""
    scales = np.zeros((len(summaries), slots))
    for feature in range(len(summaries)):
        totals = summaries[feature, TOTALS : TOTALS + slots]
        whole = totals.sum() / doubts[feature]
        for slot, total in enumerate(totals):
            scales[feature, slot] = whole / total if total > 0 else 0.0
    return scales


@kernel
def _evidence(
    table: Ints,
    cells: Floats,
    clock: int,
    rate: float,
    rows: Ints,
    offsets: Ints,
    scales: Floats,
    doubts: Floats,
    several: Bools,
    peaks: Ints,
) -> tuple[Floats, Ints]:
    (features, slots), last = scales.shape, len(rows) - 1
    logs = np.zeros(((len(offsets) - 1) // features, max(features, peaks.max() + 1), slots))
    lookups, products, largest = np.zeros((features, 2), np.int64), np.ones(slots), np.ones(slots)
    for event in range(len(logs)):
        for feature in range(features):
            value, known = event * features + feature, 0
            for key in range(offsets[value], offsets[value + 1]):
                prefetch(table, rows[min(key + 2 * AHEAD, last)], START)
                prefetch(cells, table[max(rows[min(key + AHEAD, last)], 0), START], SLOT)
                row = rows[key]
                if row < 0:
                    continue
                fading = 2.0 ** ((table[row, STAMP] - clock) * rate) if rate else 1.0
                start, end, held = table[row, START], table[row, START] + table[row, LENGTH], 0.0
                for cell in range(start, end):
                    held += cells[cell, VALUE]
                usual = 1 / (1 + held * fading / doubts[feature])
                for cell in range(start, end):
                    slot = int(cells[cell, SLOT])
                    lift = min(cells[cell, VALUE] * fading * scales[feature, slot], _MOST_LIFT)
                    # A logarithm costs many multiplications, so one is taken only when needed.
                    products[slot] *= 1 + lift
                    largest[slot] = max(largest[slot], (1 + lift) * usual)
                    if products[slot] > 1e250:
                        logs[event, feature, slot] += math.log(products[slot])
                        products[slot] = 1.0
                known += held > 0
            lookups[feature, 0] += offsets[value + 1] - offsets[value]
            lookups[feature, 1] += offsets[value + 1] - offsets[value] - known
            divisor = math.sqrt(known + 1) if several[feature] else 1.0
            for slot in range(slots if known else 0):
                if products[slot] > 1:
                    logs[event, feature, slot] += math.log(products[slot])
                logs[event, feature, slot] /= divisor
                if peaks[feature] >= 0 and largest[slot] > 1:
                    logs[event, peaks[feature], slot] = math.log(largest[slot])
                products[slot] = largest[slot] = 1.0
    return logs, lookups
