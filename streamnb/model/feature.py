"""What every feature type does: read its field, count, and score."""

from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from streamnb.model.arrays import Bools, Floats, Ints
from streamnb.model.classes import Classes, Labels
from streamnb.model.options import FeatureSpec
from streamnb.model.parsing import Problems
from streamnb.model.table import Table
from streamnb.model.values import Fields

Column = TypeVar("Column", bound=list[Any] | Floats)
"""One feature's values for a batch, an item for each event."""
Spec = TypeVar("Spec", bound=FeatureSpec)


class Evidence(NamedTuple):
    log_likelihood: Floats
    """(events, slots): log P(x|c) up to a constant for each event; zeros where x is missing."""
    keys: int = 0
    """How many tokens or values were looked up, and how many of them no class had seen."""
    unseen: int = 0


class Feature(ABC, Generic[Spec, Column]):
    def __init__(self, name: str, spec: Spec, classes: Classes, alpha: float) -> None:
        self.name, self.spec, self.classes, self.alpha = name, spec, classes, alpha
        self.field = spec.reads(name)[0]
        self.tables = self.make_tables()

    @abstractmethod
    def make_tables(self) -> dict[str, Table]:
        """The tables that this feature counts in, by role."""

    @abstractmethod
    def read(self, fields: Fields, problems: Problems) -> Column:
        """The feature's values. One that is refused is noted in `problems`, and is missing."""

    @abstractmethod
    def learn(self, column: Column, labels: Labels) -> None:
        """Count the values under their labels, or with negative weights take them away."""

    @abstractmethod
    def score(self, column: Column) -> Evidence: ...

    def present(self, column: Column) -> Bools:
        """Which events have a value."""
        if isinstance(column, list):
            return np.fromiter(map(bool, column), np.bool_, len(column))
        return np.asarray(~np.isnan(column).all(axis=1))

    def needs(self, column: Column) -> dict[str, list[bytes] | None]:
        """By role, the rows that learning or scoring these values reads; None for all."""
        return dict.fromkeys(self.tables)

    def terms(self, column: Column) -> tuple[list[str], Ints, Floats] | None:
        """If a value has parts: their names, their events, and the evidence of each."""
        return None

    def sample(self, slots: Ints, random: np.random.Generator) -> Column | None:
        """Values as the model expects them of these classes, if it can say."""
        return None
