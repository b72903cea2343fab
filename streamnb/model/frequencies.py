"""Smoothed frequencies: the likelihood of every feature type that counts keys."""

from typing import Annotated, Any, Generic, Self, TypeVar

import numpy as np
from pydantic import Field, model_validator

from streamnb.model.classes import Labels
from streamnb.model.counts import Counts, Smoothing
from streamnb.model.feature import Evidence, Feature
from streamnb.model.keys import Keys
from streamnb.model.options import Amount, FeatureSpec
from streamnb.model.parsing import Problems, Remembering, parse_each
from streamnb.model.table import Table
from streamnb.model.values import Fields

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


class Frequencies(Feature[_Spec, list[bytes]], Generic[_Spec]):
    """P(key|c) = (count + pseudo-count) / (the class's total + all pseudo-counts)."""

    def make_tables(self) -> dict[str, Table]:
        if self.spec.alpha is not None:
            self.alpha = self.spec.alpha
        self.counts = Counts(self.classes, self.spec.limit)
        self._declared, self._smooths = self.spec.declared(), self.spec.smooths_unseen
        self._always = np.array([self._smooths or self._declared is not None])
        self._pseudo, self._shares = np.array([self.alpha]), self.spec.shares()
        return {"counts": self.counts}

    def keys(self, column: list[bytes]) -> Keys:
        return Keys.of(column)

    def learn(self, column: list[bytes], labels: Labels) -> None:
        self.counts.add(self.keys(column), labels)

    def score(self, column: list[bytes]) -> Evidence:
        return self.score_keys(self.keys(column))

    def needs(self, column: list[bytes]) -> dict[str, list[bytes] | None]:
        return {"counts": [*self.keys(column).to_bytes(), *self._shares]}

    def score_keys(self, keys: Keys) -> Evidence:
        always = self._always
        if self._shares:  # A value that `p` lists is known, even before it is seen.
            always = always | np.array([key in self._shares for key in keys.to_bytes()], np.bool_)
        sums, unseen = self.counts.log_sums(keys, self.smoothing(keys), always)
        return Evidence(sums, len(keys.spans), unseen)

    def smoothing(self, keys: Keys) -> Smoothing:
        size = self.counts.summary.size if self._declared is None else self._declared
        if self._shares and self._declared is None:
            listed = self.counts.of_keys(Keys.of(list(self._shares)))
            size += int((~listed.any(axis=1)).sum())
        size = max(size + self._smooths, 1)
        if self.spec.m is None:
            return Smoothing(size, self._pseudo, self.alpha * size)
        # The keys that `p` does not list share what it leaves.
        rest = max(1 - sum(self._shares.values()), 0) / max(size - len(self._shares), 1)
        shares = (
            [self._shares.get(key, rest) for key in keys.to_bytes()] if self._shares else [rest]
        )
        return Smoothing(size, self.spec.m * np.array(shares, np.float64), self.spec.m)


class OneKey(Frequencies[_Spec], Generic[_Spec]):
    """A feature whose value is its key."""

    def make_tables(self) -> dict[str, Table]:
        self._key = Remembering(self.spec.key)
        return super().make_tables()

    def read(self, fields: Fields, problems: Problems) -> list[bytes]:
        return parse_each(fields[self.field], self._key, self.field, problems)
