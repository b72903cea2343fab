"""Each tenant's counts of keys: P_t(v|c) = (n_tcv + s·L·P(v|c)) / (T_tc + s·L)."""

from typing import Any

import numpy as np

from streamnb.model.classes import CLASS, TICK, WEIGHT, Labels, paced
from streamnb.model.families.base import Evidence
from streamnb.model.families.frequencies import Frequencies
from streamnb.model.likelihoods.text import Text
from streamnb.model.tables.arrays import Bools, Bytes, Floats, Ints, log
from streamnb.model.tables.counts import ALWAYS, KEYS, MASS, PSEUDO, Counts
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.stored import Wanted
from streamnb.model.tables.vocabulary import Vocabulary
from streamnb.model.tenants.scopes import heads, rows_of, scoped

ONLY_FADED = 10**15
"""As a limit: nothing is removed for being rare, or a tenant could no longer be erased exactly."""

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
        of_value = np.repeat(np.arange(len(values)), lengths)
        own, totals = self._counts.of_keys(keys), self._totals.of_keys(wholes)[of_value]
        if not strength:
            sizes = self._sizes.of_keys(wholes)[:, :1].sum(axis=1)
            smoothing, is_seen = self._smoothing_alone(features, sizes)[of_value], own.any(axis=1)
            chances = _smoothed(own, totals, smoothing)
        else:
            smoothing, counts = (
                shared.smoothing()[features[of_value]],
                shared.counts.of_keys(column),
            )
            if len(listed := shared.own_pseudo(column)):
                smoothing[listed >= 0, PSEUDO], smoothing[listed >= 0, ALWAYS] = (
                    listed[listed >= 0],
                    1,
                )
            all_totals, is_seen = shared.counts.totals(), (counts + own).any(axis=1)
            if isinstance(shared, Text):
                strength *= all_totals.sum() / (shared.classes.weights.sum() or 1) or 1
            usual = _smoothed(counts, all_totals[features[of_value]], smoothing)
            chances = (own + strength * usual) / (totals + strength)
        chances[~(is_seen | (smoothing[:, ALWAYS] > 0))] = 1
        return log(chances), np.asarray(is_seen)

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


def _smoothed(counts: Floats, totals: Floats, smoothing: Floats) -> Floats:
    """The textbook's estimate, with a row of smoothing for each key."""
    masses, chances = totals + smoothing[:, MASS, None], np.empty(counts.shape)
    chances[:] = 1 / smoothing[:, KEYS, None]
    np.divide(counts + smoothing[:, PSEUDO, None], masses, out=chances, where=masses > 0)
    return chances
