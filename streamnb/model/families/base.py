"""What every likelihood does: read its fields, count, and score."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamnb.fields.parsing import BadValues
from streamnb.fields.paths import Event
from streamnb.model.classes import Classes, Labels
from streamnb.model.tables.arrays import Bools, Floats, Ints
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.stored import Wanted
from streamnb.model.tables.table import Table
from streamnb.options import FeatureSpec

Column = TypeVar("Column", bound=Keys | NDArray[Any])
"""The values of a likelihood's features in a batch."""
Spec = TypeVar("Spec", bound=FeatureSpec)

NO_FIELD = "\ud800"
"""In the place of a field, has its feature read as missing: no event's text can hold this."""


class Evidence(NamedTuple):
    """What some features say of each event's class."""

    log_likelihood: Floats
    """(events, features, slots): log P(x|c) up to a constant; zeros where x is missing."""
    lookups: Ints | None = None
    """(features, 2): the tokens or values that were looked up, and those that no class had seen."""


class Likelihood(ABC, Generic[Spec, Column]):
    """P(x|c) for the features of one type, all of which are served by one pass over a batch."""

    by_tenant: Any = None
    """Under `[tenants]`, what keeps each tenant's own part of its tables."""

    def __init__(self, specs: dict[str, Spec], classes: Classes, alpha: float) -> None:
        self.specs, self.classes, self.alpha = specs, classes, alpha
        self.spec = next(iter(specs.values()))
        """The first feature's options: all there are, for a type that stands alone."""
        self.fields = [field for name, spec in specs.items() for field in spec.reads(name)]
        self.tables = self.make_tables()

    @abstractmethod
    def make_tables(self) -> list[Table]:
        """The tables that it counts in."""

    @abstractmethod
    def read(self, events: Sequence[Event], fields: list[str], problems: BadValues) -> Column:
        """The values of its `fields`. One that is refused is noted in `problems`."""

    @abstractmethod
    def learn(self, column: Column, labels: Labels) -> None:
        """Count the values under their labels, or with negative weights take them away."""

    @abstractmethod
    def score(self, column: Column) -> Evidence: ...

    def present(self, column: Column) -> Bools:
        """(events, features): where there is a value."""
        if isinstance(column, Keys):
            return column.present
        by_feature = (len(column), len(self.specs), len(self.fields) // len(self.specs))
        return np.asarray(~np.isnan(column).reshape(by_feature).all(axis=2))

    def needs(self, column: Column) -> Wanted:
        """The stored rows that learning or scoring these values reads."""
        return {name: None for table in self.tables for name in table.names}

    def terms(self, column: Column) -> tuple[Keys, Floats] | None:
        """If values have parts: those, and as (parts, slots) the evidence of each."""
        return None

    def sample(self, slots: Ints, random: np.random.Generator) -> Column | None:
        """Values as the model expects them of these classes, if it can say."""
        return None
