"""A batch's feature values, read and tokenised once, in the form that the likelihoods take."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from streamnb.model.tables.arrays import Floats
from streamnb.model.tables.keys import Keys


class Inputs(Struct):
    """Some events, as one model reads them."""

    columns: list[Any]
    """One for each likelihood: `Keys`, or an array with a row for each event."""
    amounts: Floats
    """(events, fields): the fields that costs depend on."""
    tenants: NDArray[np.object_] | None = None
    """Under `[tenants]`, each event's; empty for one that has none."""

    def __len__(self) -> int:
        return len(self.amounts)

    def take(self, events: Sequence[int]) -> Self:
        """The events at these indices."""
        if len(events) == len(self) and list(events) == list(range(len(self))):
            return self
        rows = np.fromiter(events, np.int64, len(events))
        tenants = None if self.tenants is None else self.tenants[rows]
        return type(self)([column[rows] for column in self.columns], self.amounts[rows], tenants)

    def followed_by(self, other: Self) -> Self:
        columns = [
            own.followed_by(theirs) if isinstance(own, Keys) else np.concatenate([own, theirs])
            for own, theirs in zip(self.columns, other.columns, strict=True)
        ]
        both = [tenants for tenants in (self.tenants, other.tenants) if tenants is not None]
        amounts = np.concatenate([self.amounts, other.amounts])
        return type(self)(columns, amounts, np.concatenate(both) if both else None)
