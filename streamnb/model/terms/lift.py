"""The evidence of counted keys: each gives a class log(1 + n_ck / (π_c · a)).

π_c is the class's share of all the keys in the table, so a rare key says little whatever the
classes' sizes, and an unknown one nothing.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from streamnb.model.shares import Tokens
from streamnb.model.tables.arrays import Bools, Floats, Ints, inline, kernel
from streamnb.model.tables.classes import WEIGHT
from streamnb.model.tables.counts import Lookup
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.scoped import NO_MOMENTS, Added, Counted, ScopedCounts, ScopedMoments
from streamnb.model.tables.scopes import Scope
from streamnb.model.tables.sparse import LENGTH, SLOT, STAMP, START, VALUE, row_of
from streamnb.model.tables.table import AS_OF, TOTALS
from streamnb.model.terms.term import Context, DerivedSpec, Evidence, Output, Term

_MOST_LIFT = 1e15
_PRODUCT, _LOG, _PEAK = range(3)


class Rule(NamedTuple):
    """How the keys of one feature are scored."""

    smoothing: float
    """The a of the formula."""
    several: bool = False
    """Whether a value has several keys. These overlap, so their sum is divided by √(known + 1)."""
    peak: bool = False
    """Whether the key that most favours each class, over its evidence for all, is an output too."""


class Lift:
    """Scores keys by a table of counts: an output for each feature, and then one for each peak."""

    def __init__(
        self, counts: ScopedCounts, rules: dict[str, Rule], context: Context, *, of_text: bool
    ) -> None:
        """A text may have any number of keys, so the moments of that number are kept too."""
        self._counts, self._context = counts, context
        self._smoothing, self._several, peaked = map(np.array, zip(*rules.values(), strict=True))
        self._peaks = np.where(peaked, len(rules) - 1 + peaked.cumsum(), -1)
        lengths = ScopedMoments(context.classes, "lengths", rules, bands=1)
        self.lengths = [lengths] * of_text

    def learn(self, keys: Keys, added: Added) -> None:
        self._counts.add(keys, added)
        labels = added.labels
        # A label that was counted while the model was weighed may be undone while it is not.
        if self.lengths and (self._context.weighed or (len(labels) and labels[0, WEIGHT] < 0)):
            counts = (keys.offsets[1:] - keys.offsets[:-1]).reshape(keys.present.shape)
            self.lengths[0].add(np.where(keys.present, counts, np.nan), added)

    def read(self, keys: Keys, scope: Scope | None) -> Lookup:
        """The counts, with totals that leave out the few texts that are far longer than the rest.

        One such text could make up most of its class's total, and so weaken all its other keys.
        """
        found, events = self._counts.read(keys, scope), len(keys.present)
        if not self.lengths or self._context.as_stored():
            return found
        outliers, groups = self.lengths[0].read(events, scope, "outliers")
        if outliers is NO_MOMENTS:
            return found
        usual = self.lengths[0].read(events, scope, "usual")[0]
        own, summaries = groups if scope and not scope.is_shared else [0], found.summaries.copy()
        excess, rest = (
            (weights * means[..., 0])[:, :-1].reshape(-1, len(self._peaks) * found.slots)[own]
            for weights, means, *_ in (outliers, usual)
        )
        totals = np.maximum(found.totals().reshape(rest.shape) - excess, rest)
        summaries[:, AS_OF] = found.now
        summaries[:, TOTALS : TOTALS + found.slots] = totals.reshape(-1, found.slots)
        return structs.replace(found, summaries=summaries)

    def evidence(self, keys: Keys, scope: Scope | None) -> Evidence:
        rules = self._smoothing, self._several, self._peaks
        return Evidence(*_evidence(structs.astuple(self.read(keys, scope)), keys.offsets, *rules))

    def shares(self, keys: Keys, scope: Scope | None, rivals: Ints, weights: Floats) -> Floats:
        """What each key adds to the log odds of its event's two rival slots."""
        found, values = self.read(keys, scope), keys.values()
        events, features = np.divmod(values, len(self._peaks))
        owners, slots, held = found.nonzero()
        scales = _scales(found.summaries, self._smoothing, found.slots)
        logs = np.log1p(np.minimum(held * scales[values[owners] % len(scales), slots], _MOST_LIFT))
        uses = np.bincount(owners, held, len(values))
        known = np.bincount(values, uses > 0)[values] * self._several[features]
        in_sum = weights[events, features] / np.sqrt(known + 1)
        as_peak = weights[events, self._peaks[features]] * (self._peaks[features] >= 0)
        usual, shares = np.log1p(uses / self._smoothing[features]), np.zeros(len(values))
        for side, sign in enumerate((1, -1)):
            own = np.bincount(owners, logs * (slots == rivals[events[owners], side]), len(values))
            np.maximum.at(peaks := np.zeros(len(keys.offsets)), values, own - usual)
            is_peak = own - usual == peaks[values]
            ties = np.maximum(np.bincount(values, is_peak)[values], 1)
            shares += sign * (own * in_sum + peaks[values] * as_peak * is_peak / ties)
        return shares


class CountedKeys(Term[DerivedSpec, Keys]):
    """Derived terms that count keys, all in one table."""

    of_text = False

    def make_tables(self) -> Counted:
        limits = {name: spec.limit for name, spec in self.specs.items()}
        self.counts = ScopedCounts(self.classes, "counts", limits)
        rules = {name: self.rule(spec) for name, spec in self.specs.items()}
        self._lift = Lift(self.counts, rules, self.context, of_text=self.of_text)
        return [self.counts, *self._lift.lengths]

    def rule(self, spec: DerivedSpec) -> Rule:
        raise NotImplementedError

    def named(self, spec: DerivedSpec, keys: Keys) -> Keys | None:
        """One term's keys as `explain` names them; None if their feature's name is enough."""
        raise NotImplementedError

    @property
    def outputs(self) -> list[Output]:
        peaked = (spec for spec in self.specs.values() if self.rule(spec).peak)
        return [*super().outputs, *(Output(s.owner, f"strongest of {s.kind}") for s in peaked)]

    def learn(self, column: Keys, added: Added) -> None:
        self._lift.learn(column, added)

    def evidence(self, column: Keys, scope: Scope | None) -> Evidence:
        return Evidence(self._lift.evidence(column, scope).logs)

    def tokens(
        self, column: Keys, scope: Scope | None, rivals: Ints, weights: Floats
    ) -> Iterator[tuple[str, Tokens]]:
        shares = self._lift.shares(column, scope, rivals, weights)
        events, features = np.divmod(column.values(), len(self.specs))
        for place, spec in enumerate(self.specs.values()):
            keys = column.only(own := np.flatnonzero(features == place))
            keys.spans[:, 0] += len(self.counts.shared.prefixes[place])
            if (named := self.named(spec, keys)) is not None:
                yield spec.owner, Tokens(named, events[own], shares[own])


@kernel
def _scales(summaries: Floats, smoothing: Floats, slots: int) -> Floats:
    """(summaries, slots): 1 / (π_c · a)."""
    scales = np.zeros((len(summaries), slots))
    for row in range(len(summaries)):
        totals = summaries[row, TOTALS : TOTALS + slots]
        whole = totals.sum() / smoothing[row % len(smoothing)]
        for slot, total in enumerate(totals):
            scales[row, slot] = whole / total if total > 0 else 0.0
    return scales


@inline
def _multiply(work: Floats, cell: Floats, scales: Floats, weight: float, usual: float) -> None:
    """Take a cell's lift into its slot's product, logarithm and peak, which `work` holds."""
    slot = np.uint64(np.int64(cell[SLOT]))
    lift = 1 + min(cell[VALUE] * weight * scales[slot], _MOST_LIFT)
    work[slot, _PRODUCT] *= lift
    work[slot, _PEAK] = max(work[slot, _PEAK], lift * usual)
    if work[slot, _PRODUCT] > 1e250:  # A logarithm costs many multiplications, so few are taken.
        work[slot, _LOG] += math.log(work[slot, _PRODUCT])
        work[slot, _PRODUCT] = 1.0


@kernel
def _evidence(
    lookup: Any, offsets: Ints, smoothing: Floats, several: Bools, peaks: Ints
) -> tuple[Floats, Ints]:
    table, cells, rows, summaries, slots, clock, rate = lookup
    features, scales = len(peaks), _scales(summaries, smoothing, slots)
    logs = np.zeros(((len(offsets) - 1) // features, max(features, peaks.max() + 1), slots))
    lookups, work = np.zeros((features, 2), np.int64), np.empty((slots, 3))
    for event, feature in np.ndindex((len(logs), features)):
        value, known = event * features + feature, 0
        own, smooth, has_peak = scales[value % len(scales)], smoothing[feature], peaks[feature] >= 0
        for slot in range(slots):
            work[slot, _PRODUCT], work[slot, _LOG], work[slot, _PEAK] = 1.0, 0.0, 1.0
        for key in range(offsets[value], offsets[value + 1]):
            row = row_of(table, cells, rows, key)
            if row < 0 or not table[np.uint64(row), LENGTH]:
                continue
            start, length = table[np.uint64(row), START], table[np.uint64(row), LENGTH]
            decay = 2.0 ** ((table[row, STAMP] - clock) * rate) if rate else 1.0
            # A lone cell is taken twice, once with no weight, which spares an unforeseeable branch.
            first, second = cells[np.uint64(start)], cells[np.uint64(start + (length > 1))]
            held = first[VALUE] + second[VALUE] * (length > 1)
            for cell in range(start + 2, start + length):
                held += cells[np.uint64(cell), VALUE]
            usual = smooth / (smooth + held * decay) if has_peak else 0.0
            _multiply(work, first, own, decay, usual)
            _multiply(work, second, own, decay * (length > 1), usual)
            for cell in range(start + 2, start + length):
                _multiply(work, cells[np.uint64(cell)], own, decay, usual)
            known += held > 0
        lookups[feature, 0] += offsets[value + 1] - offsets[value]
        lookups[feature, 1] += offsets[value + 1] - offsets[value] - known
        divisor = math.sqrt(known + 1) if several[feature] else 1.0
        for slot in range(slots if known else 0):
            rest = math.log(work[slot, _PRODUCT]) if work[slot, _PRODUCT] > 1 else 0.0
            logs[event, feature, slot] = (work[slot, _LOG] + rest) / divisor
            if work[slot, _PEAK] > 1:
                logs[event, peaks[feature], slot] = math.log(work[slot, _PEAK])
    return logs, lookups
