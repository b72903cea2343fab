"""A number, by the bin that it falls in: for skewed, unbounded or many-peaked numbers."""

import math
from bisect import bisect_right
from functools import cached_property
from itertools import cycle, pairwise
from operator import getitem
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from streamnb.fields.values import number
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.scoped import Counted
from streamnb.model.terms.extractor import Extractor
from streamnb.model.terms.frequencies import Frequencies, FrequenciesSpec
from streamnb.options import NUMBER_VIEWS


def _rising(edges: list[float]) -> list[float]:
    if any(low >= high for low, high in pairwise(edges)):
        raise ValueError("each edge must be larger than the one before")
    return edges


class Spec(FrequenciesSpec):
    """The options of a number that is counted by its bin."""

    numeric = True
    offers = ("value", *NUMBER_VIEWS)
    counted_by = frozenset({"edges"})

    edges: Annotated[list[float], Field(min_length=1, max_length=10_000), AfterValidator(_rising)]
    """Bins are closed on the left, with one below the first edge and one from the last."""

    @cached_property
    def bins(self) -> list[bytes]:
        """The key of each bin."""
        bounds = pairwise([-math.inf, *self.edges, math.inf])
        return [f"[{low!r}, {high!r})".encode() for low, high in bounds]

    def key(self, value: Any) -> bytes:
        """In `p`, any number in a bin stands for that bin."""
        given = number(value)
        return b"" if math.isnan(given) else self.bins[bisect_right(self.edges, given)]

    def declared(self) -> int:
        return len(self.edges) + 1


class Likelihood(Frequencies[Spec]):
    """Counts how often each class came with each bin."""

    def make_tables(self) -> Counted:
        tables, specs = super().make_tables(), self.specs.values()
        # Bisection puts NaN past every edge, even one at infinity: there waits the missing key.
        self._edges = [[*spec.edges, math.inf] for spec in specs]
        self._keys = [
            [*(prefix + key for key in spec.bins), b""]
            for spec, prefix in zip(specs, self.counts.shared.prefixes, strict=True)
        ]
        return tables

    def read(self, batch: Extractor, fields: list[str]) -> Keys:
        numbers = batch.numbers(fields).ravel().tolist()
        places = map(bisect_right, cycle(self._edges), numbers)
        return Keys.of(list(map(getitem, cycle(self._keys), places)), len(fields))
