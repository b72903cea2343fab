"""Smoothed frequencies: the likelihood of every feature type that counts keys."""

import math
from functools import partial
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from msgspec import structs
from pydantic import Field, model_validator

from streamnb.fields.parsing import BadValues, CachedParser, parse_cells
from streamnb.model.tables.arrays import Bytes, Floats, Ints, inline, kernel
from streamnb.model.tables.counts import Lookup
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.scoped import Added, Counted, ScopedCounts, Values
from streamnb.model.tables.scopes import Scope
from streamnb.model.tables.sparse import LENGTH, SLOT, STAMP, START, VALUE, row_of
from streamnb.model.tables.stored import Wanted
from streamnb.model.tables.table import AS_OF, SIZE, TOTALS
from streamnb.model.terms.extractor import Extractor
from streamnb.model.terms.lift import Lift, Rule
from streamnb.model.terms.term import Evidence, Likelihood
from streamnb.options import Amount, FeatureSpec

KEYS, PSEUDO, MASS, ALWAYS = range(4)
"""The columns of a smoothing: the number of keys K, a key's pseudo-count, the sum of all K
pseudo-counts, and 1 if a key that was never counted is scored."""

_NO_OWN_PSEUDO = np.empty(0)

Share = Annotated[float, Field(ge=0, le=1)]


class SmoothedSpec(FeatureSpec):
    """Lidstone's `alpha` (default: the model's), or the m-estimate."""

    alpha: Amount | None = None
    m: Amount | None = None
    p: Any = None

    @model_validator(mode="after")
    def _check_smoothing(self) -> Self:
        if self.alpha is not None and self.m is not None:
            raise ValueError("give alpha or m, not both")
        if self.p is not None and self.m is None:
            raise ValueError("p belongs to the m-estimate, so give m too")
        return self


class FrequenciesSpec(SmoothedSpec):
    """The options of a feature that counts keys."""

    offers: ClassVar[tuple[str, ...]] = ("value", "pairs", "trees")

    p: dict[str, Share] | None = None

    def key(self, value: Any) -> bytes:
        """The key under which a value is counted; empty if it is missing. Raises InputError."""
        raise NotImplementedError

    def declared(self) -> int | None:
        """How many keys there are, if that is known beforehand."""
        return None

    @property
    def smooths_unseen(self) -> bool:
        return False

    @property
    def limit(self) -> int | None:
        """The most keys to keep."""
        return None

    @property
    def stands_alone(self) -> bool:
        return bool(self.p)

    def is_shaped(self, alpha: float) -> bool:
        own = alpha if self.alpha is None else self.alpha
        return own != 1 or self.m is not None or self.smooths_unseen

    def shares(self) -> dict[bytes, float]:
        """`p` by key."""
        return {self.key(value): share for value, share in (self.p or {}).items()}

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        shares = self.shares()
        if b"" in shares or len(shares) < len(self.p or ()):
            raise ValueError("p has a blank value, or the same one twice")
        total, complete = sum(shares.values()), len(shares) == self.declared()
        if total > 1 + 1e-6 or (complete and total < 1 - 1e-6):
            raise ValueError(f"the probabilities in p add up to {total:g}, not 1")
        return self


_Spec = TypeVar("_Spec", bound=FrequenciesSpec)


class Frequencies(Likelihood[_Spec, Keys], Generic[_Spec]):
    """P(key|c) = (count + pseudo-count) / (the class's total + all pseudo-counts).

    A tenant's is (n_tcv + s·L·P(v|c)) / (T_tc + s·L). That is the same formula over the shared
    counts plus (T_c + all pseudo-counts) / (s·L) times the tenant's own.
    """

    rule = Rule(2.0)

    def make_tables(self) -> Counted:
        limits = {name: spec.limit for name, spec in self.specs.items()}
        self.counts = ScopedCounts(self.classes, "counts", limits, sizes=True)
        rules = dict.fromkeys(limits, self.rule)
        self._lift = Lift(self.counts, rules, self.context, of_text=self.rule.several)
        self._shares = self.spec.shares()
        self._smoothing: tuple[bytes, Floats] = b"", np.empty(0)
        return [self.counts, *self._lift.lengths]

    def learn(self, column: Keys, added: Added) -> None:
        self._lift.learn(column, added)

    def steadied(self, column: Keys, scope: Scope | None) -> Evidence:
        return self._lift.evidence(column, scope)

    def score(self, column: Keys, scope: Scope | None, values: Values = "all") -> Evidence:
        if values == "all":
            found = self.counts.read(column, scope, self.boost(scope))
        else:
            found = self._lift.read(column, scope)
        smoothing = self.smoothing(found, scope), self.own_pseudo(column), len(self.specs)
        return Evidence(*_log_sums(structs.astuple(found), column.offsets, *smoothing))

    def needs(self, column: Keys, scopes: Bytes | None) -> Wanted:
        wanted = super().needs(column, scopes)
        if not self._shares:
            return wanted
        listed = self.counts.wanted(self.listed_keys(len(column.present)), scopes)
        both = {name: [*(wanted[name] or ()), *(listed[name] or ())] for name in listed}
        return {**wanted, **both}

    def listed_keys(self, events: int) -> Keys:
        """The keys that `p` lists, for each of so many events."""
        return Keys.of(list(self._shares)).repeated(events)

    def boost(self, scope: Scope | None) -> Floats | None:
        """(features, slots): how many shared counts one of a tenant's own is worth."""
        if scope is None or not scope.strength:
            return None
        totals = self.counts.shared.totals()
        length = totals.sum() / (self.classes.weights.sum() or 1) if self.rule.several else 1
        mass = self.smoothing(None, None)[:, MASS, None]
        return np.asarray((totals + mass) / (scope.strength * (length or 1)))

    def smoothing(self, found: Lookup | None, scope: Scope | None) -> Floats:
        """A row for each feature or, where a tenant stands alone, for each value."""
        alone = scope if scope and scope.is_alone else None
        sizes = found.summaries[:, SIZE] if found and alone else self.counts.shared.sizes
        if self._shares:  # A value that `p` lists is known, even before it is seen.
            counts = self.counts.read(self.listed_keys(len(sizes)), alone).dense()
            sizes = sizes + (~counts.any(axis=1)).reshape(-1, len(self._shares)).sum(axis=1)
        if self._smoothing[0] != sizes.tobytes() or not len(sizes):
            known = sizes.reshape(-1, len(self.specs))
            rows = np.empty((*known.shape, 4))
            for place, spec in enumerate(self.specs.values()):
                self._smooth(spec, known[:, place], rows[:, place])
            self._smoothing = sizes.tobytes(), rows.reshape(-1, 4)
        return self._smoothing[1]

    def _smooth(self, spec: _Spec, known: Floats, rows: Floats) -> None:
        """Fill in one feature's smoothing, for each of some numbers of known keys."""
        declared = spec.declared()
        rows[:, KEYS] = size = np.maximum((declared or known) + spec.smooths_unseen, 1)
        rows[:, ALWAYS] = spec.smooths_unseen or declared is not None
        if spec.m is None:
            rows[:, PSEUDO] = alpha = self.context.alpha if spec.alpha is None else spec.alpha
            rows[:, MASS] = alpha * size
        else:  # The keys that `p` does not list share what it leaves.
            rest = max(1 - sum(self._shares.values()), 0) / np.maximum(size - len(self._shares), 1)
            rows[:, PSEUDO], rows[:, MASS] = spec.m * rest, spec.m

    def own_pseudo(self, keys: Keys) -> Floats:
        """Empty, or the pseudo-count of each key that `p` lists, and −1 for the others."""
        if not self._shares:
            return _NO_OWN_PSEUDO
        pseudo = {key: share * (self.spec.m or 0) for key, share in self._shares.items()}
        return np.array([pseudo.get(key, -1) for key in keys.to_bytes()], np.float64)


class OneKey(Frequencies[_Spec], Generic[_Spec]):
    """Features whose value is their key."""

    def make_tables(self) -> Counted:
        tables = super().make_tables()
        pairs = zip(self.specs.values(), self.counts.shared.prefixes, strict=True)
        self._parsers = [CachedParser(partial(_prefixed_key, *pair)) for pair in pairs]
        return tables

    def read(self, batch: Extractor, fields: list[str]) -> Keys:
        keys = parse_cells(batch.cells(fields), self._parsers, fields, batch.problems)
        self.check(keys, batch.problems)
        return Keys.of(keys, len(fields))

    def check(self, keys: list[bytes], problems: BadValues) -> None:
        """Note the events whose keys the config does not allow."""


def _prefixed_key(spec: FrequenciesSpec, prefix: bytes, value: object) -> bytes:
    key = spec.key(value)
    return key and prefix + key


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
    lookup: Any, offsets: Ints, smoothing: Floats, own_pseudo: Floats, features: int
) -> tuple[Floats, Ints]:
    """Σ log P(key|c) over each value's keys up to a constant, and the lookups of `Evidence`."""
    # Each key's (pseudo + count) is divided by its pseudo-count, which is the same for all classes.
    # That leaves 1 where the count is 0, so only the cells that exist need a visit. A key with no
    # pseudo-count rules out the classes that lack it: `work` counts those that each class has.
    table, cells, rows, summaries, slots, clock, rate = lookup
    sums = np.zeros(((len(offsets) - 1) // features, features, slots))
    lookups, work = np.zeros((features, 2), np.int64), np.empty((4, slots))
    for feature in range(features):
        for event in range(len(sums)):
            value, used, unsmoothed = event * features + feature, 0, 0
            own = value if len(smoothing) > features else feature
            size, usual, _, always = smoothing[own]
            usual_scale = 1 / usual if usual else 1.0
            if value < len(summaries):
                decay = 2.0 ** ((summaries[value, AS_OF] - clock) * rate)
                for slot in range(slots):
                    mass = summaries[value, TOTALS + slot] * decay + smoothing[own, MASS]
                    # A class with no counts and no smoothing gives each key 1 / K: a NaN says so.
                    work[3, slot] = math.log(mass) if mass else math.nan
            for slot in range(slots):
                work[0, slot], work[1, slot], work[2, slot] = 1.0, 0.0, 0.0
            for key in range(offsets[value], offsets[value + 1]):
                listed = len(own_pseudo) > 0 and own_pseudo[key] >= 0
                pseudo = own_pseudo[key] if listed else usual
                scale = 1 / (pseudo or 1.0) if listed else usual_scale
                row, seen = row_of(table, cells, rows, key), False
                if row >= 0:
                    decay = 2.0 ** ((table[row, STAMP] - clock) * rate) if rate else 1.0
                    for cell in range(table[row, START], table[row, START] + table[row, LENGTH]):
                        if cells[cell, VALUE]:
                            count, seen = cells[cell, VALUE] * decay, True
                            _multiply(work, int(cells[cell, SLOT]), count, pseudo, scale)
                lookups[feature, 1] += not seen
                if seen or listed or always:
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
