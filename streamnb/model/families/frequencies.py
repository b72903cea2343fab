"""Smoothed frequencies: the likelihood of every feature type that counts keys."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from pydantic import Field, model_validator

from streamnb.fields.parsing import BadValues, CachedParser, parse_cells
from streamnb.fields.paths import Event, cells_of
from streamnb.model.classes import Labels
from streamnb.model.families.base import Evidence, Likelihood
from streamnb.model.tables.arrays import Floats
from streamnb.model.tables.counts import Counts
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.stored import Wanted
from streamnb.model.tables.table import Table
from streamnb.options import Amount, FeatureSpec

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

    offers: ClassVar[tuple[str, ...]] = ("value", "pairs")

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
    """P(key|c) = (count + pseudo-count) / (the class's total + all pseudo-counts)."""

    def make_tables(self) -> list[Table]:
        limits = {name: spec.limit for name, spec in self.specs.items()}
        self.counts = Counts(self.classes, "counts", limits)
        self._shares = self.spec.shares()
        self._smoothing = b"", np.empty(0)
        return [self.counts]

    def learn(self, column: Keys, labels: Labels) -> None:
        self.counts.add(column, labels)

    def score(self, column: Keys) -> Evidence:
        return Evidence(*self.counts.log_sums(column, self.smoothing(), self.own_pseudo(column)))

    def needs(self, column: Keys) -> Wanted:
        return self.counts.wanted([*column.to_bytes(), *self._shares])

    def smoothing(self) -> Floats:
        """A row for each feature, as `Counts.log_sums` takes it. It changes only with K."""
        sizes = self.counts.sizes
        if self._shares:  # A value that `p` lists is known, even before it is seen.
            sizes = sizes + (~self.counts.of_keys(Keys.of(list(self._shares))).any(axis=1)).sum()
        if self._smoothing[0] != sizes.tobytes():
            rows = list(map(self.smooth, self.specs.values(), sizes.tolist()))
            self._smoothing = sizes.tobytes(), np.array(rows, np.float64)
        return self._smoothing[1]

    def smooth(self, spec: _Spec, known: float) -> tuple[float, float, float, bool]:
        """One feature's smoothing, were so many keys known."""
        declared = spec.declared()
        size = max((declared or known) + spec.smooths_unseen, 1)
        always = spec.smooths_unseen or declared is not None
        if spec.m is None:
            alpha = self.alpha if spec.alpha is None else spec.alpha
            return size, alpha, alpha * size, always
        # The keys that `p` does not list share what it leaves.
        rest = max(1 - sum(self._shares.values()), 0) / max(size - len(self._shares), 1)
        return size, spec.m * rest, spec.m, always

    def own_pseudo(self, keys: Keys) -> Floats:
        """Empty, or the pseudo-count of each key that `p` lists, and −1 for the others."""
        if not self._shares:
            return _NO_OWN_PSEUDO
        pseudo = {key: share * (self.spec.m or 0) for key, share in self._shares.items()}
        return np.array([pseudo.get(key, -1) for key in keys.to_bytes()], np.float64)


class OneKey(Frequencies[_Spec], Generic[_Spec]):
    """Features whose value is their key."""

    def make_tables(self) -> list[Table]:
        tables = super().make_tables()
        pairs = zip(self.specs.values(), self.counts.prefixes, strict=True)
        self._parsers = [CachedParser(partial(_prefixed_key, *pair)) for pair in pairs]
        return tables

    def read(self, events: Sequence[Event], fields: list[str], problems: BadValues) -> Keys:
        keys = parse_cells(cells_of(events, fields), self._parsers, fields, problems)
        self.check(keys, problems)
        return Keys.of(keys, len(fields))

    def check(self, keys: list[bytes], problems: BadValues) -> None:
        """Note the events whose keys the config does not allow."""


def _prefixed_key(spec: FrequenciesSpec, prefix: bytes, value: object) -> bytes:
    key = spec.key(value)
    return key and prefix + key
