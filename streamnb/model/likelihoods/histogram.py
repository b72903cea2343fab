"""A number, by the bin that it falls in: for skewed, unbounded or many-peaked numbers."""

from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field

from streamnb.model.arrays import Floats
from streamnb.model.frequencies import Frequencies, FrequenciesSpec
from streamnb.model.parsing import Problems, read_numbers
from streamnb.model.values import Fields, number


def _rising(edges: list[float]) -> list[float]:
    if any(low >= high for low, high in pairwise(edges)):
        raise ValueError("each edge must be larger than the one before")
    return edges


class Spec(FrequenciesSpec):
    numeric = True
    counted_by = frozenset({"edges"})

    edges: Annotated[list[float], Field(min_length=1, max_length=10_000), AfterValidator(_rising)]

    @cached_property
    def bins(self) -> list[bytes]:
        """The key of each bin, and last that of a missing number."""
        bounds = pairwise([-np.inf, *self.edges, np.inf])
        return [*(f"[{low!r}, {high!r})".encode() for low, high in bounds), b""]

    def binned(self, numbers: Floats) -> list[bytes]:
        places = np.where(np.isnan(numbers), -1, np.searchsorted(self.edges, numbers, "right"))
        return list(map(self.bins.__getitem__, places.tolist()))

    def key(self, value: Any) -> bytes:
        """In `p`, any number in a bin stands for that bin."""
        return self.binned(np.array([number(value)]))[0]

    def declared(self) -> int:
        return len(self.edges) + 1


class Feature(Frequencies[Spec]):
    def read(self, fields: Fields, problems: Problems) -> list[bytes]:
        return self.spec.binned(read_numbers(fields, [self.field], problems)[:, 0])
