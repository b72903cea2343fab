"""Each tenant's counts of keys: P_t(v|c) = (n_tcv + s·L·P(v|c)) / (T_tc + s·L)."""

import math
from typing import Any

import numpy as np

from streamnb.model.classes import CLASS, TICK, WEIGHT, Labels, paced
from streamnb.model.families.base import Evidence
from streamnb.model.families.frequencies import Frequencies
from streamnb.model.likelihoods.text import Text
from streamnb.model.tables.arrays import Bools, Bytes, Floats, Ints, kernel
from streamnb.model.tables.counts import ALWAYS, KEYS, MASS, PSEUDO, Counts
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.stored import Wanted
from streamnb.model.tables.vocabulary import Vocabulary
from streamnb.model.tenants.scopes import heads, rows_of, scoped

ONLY_FADED = 10**15
"""As a limit: nothing is removed for being rare, or a tenant could no longer be erased exactly."""

_NONE_LISTED = np.empty(0)
_MOST_CELLS = 1 << 21
"""Keys times classes that are scored at once, which bounds the memory."""


class TenantCounts:
    """The tenants' part of one likelihood's counts."""

    def __init__(self, shared: Frequencies[Any]) -> None:
        self._shared, classes, limits = (
            shared,
            shared.classes,
            dict.fromkeys(shared.specs, ONLY_FADED),
        )
        self._counts = Counts(classes, "tenant-counts", limits)
        self._totals = Counts(classes, "tenant-totals", limits)
        self._sizes = Counts(paced(classes, 0), "tenant-sizes", dict.fromkeys(limits))
        """The keys that each tenant has, in the first slot."""
        self.tables = [self._counts, self._totals, self._sizes]

    def learn(self, column: Keys, labels: Labels, scopes: Bytes) -> None:
        counts, keys = self._counts, scoped(self._counts, column, scopes)
        once = keys.only(np.unique(Vocabulary().add(keys), return_index=True)[1])
        before = counts.has(once)
        counts.add(keys, labels)
        changed = np.flatnonzero(growth := counts.has(once).astype(np.float64) - before)
        self._sizes.add_each(heads(counts, once, changed), 0 * changed, growth[changed], 0)

        values, lengths = _filled(keys)
        own = labels[values // len(counts.names)]
        amounts, slots = own[:, WEIGHT] * lengths, own[:, CLASS].astype(np.int64)
        self._totals.add_each(
            heads(counts, keys, keys.offsets[values]), slots, amounts, own[:, TICK]
        )

    def needs(self, column: Keys, scopes: Bytes) -> Wanted:
        keys = scoped(self._counts, column, scopes)
        whole = heads(self._counts, keys, keys.offsets[_filled(keys)[0]]).to_bytes()
        wanted = self._counts.wanted(keys.to_bytes())
        return {**wanted, **self._totals.wanted(whole), **self._sizes.wanted(whole)}

    def score(self, column: Keys, scopes: Bytes, strength: float) -> Evidence:
        """With a `strength` of 0, each tenant is alone."""
        (events, features), slots = column.present.shape, self._shared.classes.slots
        if events > 1 and len(column.spans) * slots > _MOST_CELLS:
            halves = np.array_split(np.arange(events), 2)
            (a, seen_a), (b, seen_b) = (self.score(column[h], scopes[h], strength) for h in halves)
            return Evidence(np.concatenate([a, b]), np.add(seen_a, seen_b))  # type: ignore[arg-type]
        logs, is_seen = self.per_key(column, scopes, strength)
        sums, (values, _) = np.zeros((events * features, slots)), _filled(column)
        if len(values):
            sums[values] = np.add.reduceat(logs, column.offsets[values])
        owners = column.values() % features
        lookups = [np.bincount(some, minlength=features) for some in (owners, owners[~is_seen])]
        return Evidence(sums.reshape(events, features, slots), np.stack(lookups, axis=1))

    def per_key(self, column: Keys, scopes: Bytes, strength: float) -> tuple[Floats, Bools]:
        """log P_t(v|c) as (keys, slots), 0 for a key that is skipped; and which are seen."""
        shared, keys = self._shared, scoped(self._counts, column, scopes)
        values, lengths = _filled(keys)
        features, wholes = (
            values % len(shared.specs),
            heads(self._counts, keys, keys.offsets[values]),
        )
        own, totals = self._counts.of_keys(keys), self._totals.of_keys(wholes)
        if not strength:
            sizes = self._sizes.of_keys(wholes)[:, :1].sum(axis=1)
            smoothing = self._smoothing_alone(features, sizes)
            return _logs(lengths, own, totals, smoothing, _NONE_LISTED, own, totals, 0.0)
        all_totals = shared.counts.totals()
        if isinstance(shared, Text):
            strength *= all_totals.sum() / (shared.classes.weights.sum() or 1) or 1
        usual = shared.counts.of_keys(column), all_totals[features], shared.smoothing()[features]
        return _logs(lengths, *usual, shared.own_pseudo(column), own, totals, float(strength))

    def copy(self, tenant: str, into: Frequencies[Any], sign: int) -> None:
        """Add a tenant's counts to another likelihood's, or take them away."""
        rows, keys = rows_of(self._counts, tenant)
        owners, slots, counts = self._counts.nonzero(rows)
        into.counts.add_each(keys.only(owners), slots, sign * counts, into.classes.clock)

    def erase(self, tenant: str) -> None:
        for table in self.tables:
            erase_rows(table, tenant)

    def _smoothing_alone(self, features: Ints, sizes: Floats) -> Floats:
        specs, pairs = list(self._shared.specs.values()), np.stack([features, sizes], axis=1)
        distinct, places = np.unique(pairs, axis=0, return_inverse=True)
        rows = [
            self._shared.smooth(specs[int(feature)], size) for feature, size in distinct.tolist()
        ]
        return np.array(rows, np.float64).reshape(-1, 4)[places.ravel()]


def erase_rows(table: Counts, tenant: str) -> None:
    owners, slots, counts = table.nonzero(rows := rows_of(table, tenant)[0])
    table.add_each(table.vocabulary.keys(rows[owners]), slots, -counts, table.classes.clock)


def _filled(keys: Keys) -> tuple[Ints, Ints]:
    """The values that have keys, and how many each has."""
    values = np.flatnonzero(lengths := np.diff(keys.offsets))
    return values, lengths[values]


@kernel
def _logs(
    lengths: Ints,
    counts: Floats,
    totals: Floats,
    smoothing: Floats,
    listed: Floats,
    own_counts: Floats,
    own_totals: Floats,
    mass: float,
) -> tuple[Floats, Bools]:
    """The textbook's estimate or, with a `mass`, the own counts smoothed by so much of it.

    Counts have a row for each key, and totals and smoothing one for each value.
    """
    logs, is_seen, end = np.zeros(counts.shape), np.zeros(len(counts), np.bool_), 0
    for value, length in enumerate(lengths):
        end += length
        for key in range(end - length, end):
            for slot in range(counts.shape[1]):
                is_seen[key] |= counts[key, slot] + own_counts[key, slot] > 0
            is_listed = len(listed) > 0 and listed[key] >= 0
            pseudo = listed[key] if is_listed else smoothing[value, PSEUDO]
            is_used = is_seen[key] or is_listed or smoothing[value, ALWAYS] > 0
            for slot in range(counts.shape[1] if is_used else 0):
                whole = totals[value, slot] + smoothing[value, MASS]
                chance = (
                    (counts[key, slot] + pseudo) / whole if whole else 1 / smoothing[value, KEYS]
                )
                if mass:
                    chance = (own_counts[key, slot] + mass * chance) / (
                        own_totals[value, slot] + mass
                    )
                logs[key, slot] = math.log(chance) if chance else -math.inf
    return logs, is_seen
