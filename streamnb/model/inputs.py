"""A batch's feature values, read and tokenised once, in the form that the terms take."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from streamnb.model.tables.arrays import Floats
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.vocabulary import digests, distinct


class Inputs(Struct):
    """Some events, as one model reads them."""

    columns: list[Any]
    """One for each term: `Keys`, or an array with a row for each event."""
    amounts: Floats
    """(events, fields): the fields that costs depend on."""
    tenants: NDArray[np.object_] | None = None
    """Under `[tenants]`, each event's; empty for one that has none."""
    weights: Floats | None = None
    """How many times each one's label counts. None stands for once."""
    in_terms: Floats | None = None
    """The same in the terms' tables, where that differs from the prior and the head."""

    def __len__(self) -> int:
        return len(self.amounts)

    @property
    def names(self) -> NDArray[np.object_]:
        assert self.tenants is not None, "a model with tenants reads them"
        return self.tenants

    def weighted(self, weights: list[float], in_terms: list[float] | None = None) -> Self:
        own = None if weights.count(1) == len(weights) else np.array(weights, np.float64)
        other = None if in_terms in (None, weights) else np.array(in_terms, np.float64)
        return structs.replace(self, weights=own, in_terms=other)

    @property
    def each_weight(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    def digests(self, columns: int) -> list[int]:
        """A hash of each event's tenant and first so many columns, the same in every process."""
        hashed = self.columns[:columns] + [self.tenants] * (self.tenants is not None)
        parts = [digests(one)[:, None] if isinstance(one, Keys) else _bits(one) for one in hashed]
        return [xxh3_64_intdigest(row.tobytes()) >> 1 for row in np.concatenate(parts, axis=1)]

    def factors(self, columns: int) -> Any:
        """How many values and distinct tokens each event has in the first so many columns."""
        return sum(
            np.bincount(distinct(one).events(), None, len(self))
            if isinstance(one, Keys)
            else one[:1].size
            for one in self.columns[:columns]
        )

    def take(self, events: Sequence[int]) -> Self:
        """The events at these indices."""
        if len(events) == len(self.amounts) and list(events) == list(range(len(events))):
            return self
        rows = np.fromiter(events, np.int64, len(events))
        rest = (self.amounts, self.tenants, self.weights, self.in_terms)
        taken: Any = (None if one is None else one[rows] for one in rest)
        return type(self)([column[rows] for column in self.columns], *taken)

    def followed_by(self, other: Self) -> Self:
        columns = [
            own.followed_by(theirs) if isinstance(own, Keys) else np.concatenate([own, theirs])
            for own, theirs in zip(self.columns, other.columns, strict=True)
        ]
        both = [tenants for tenants in (self.tenants, other.tenants) if tenants is not None]
        amounts = np.concatenate([self.amounts, other.amounts])
        joined = type(self)(columns, amounts, np.concatenate(both) if both else None)
        if self.weights is not None or other.weights is not None:
            joined.weights = np.concatenate([self.each_weight, other.each_weight])
        return joined


def _bits(column: NDArray[Any]) -> NDArray[np.int64]:
    if column.dtype != object:
        return np.where(np.isnan(column), np.inf, column).view(np.int64)
    hashes = [xxh3_64_intdigest(ascii(one).encode()) >> 1 for one in column]
    return np.array(hashes, np.int64)[:, None]
