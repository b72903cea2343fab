"""Another model's log-likelihood for each class, taken as it is. Nothing is counted.

The field is an object by class. For a neural network, give its log posterior minus its log prior.
"""

import math
from contextlib import suppress

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamnb.errors import InputError, quote
from streamnb.fields.parsing import parse_each
from streamnb.fields.paths import cells_of
from streamnb.fields.values import kind, number
from streamnb.model.tables.arrays import Bools
from streamnb.model.tables.classes import class_key
from streamnb.model.tables.scoped import Values
from streamnb.model.tables.scopes import Scope
from streamnb.model.terms import term
from streamnb.model.terms.extractor import Extractor
from streamnb.model.terms.term import WIDEST_GAP, Evidence, gaps
from streamnb.options import FeatureSpec

Column = NDArray[np.object_]
"""For each event, a dict of log-likelihoods by class."""


class Spec(FeatureSpec):
    """The options of a field that holds log-likelihoods."""

    @property
    def stands_alone(self) -> bool:
        return True


class Likelihood(term.Likelihood[Spec, Column]):
    """Passes on the evidence that each event brings with it."""

    kind = "likelihood"

    def read(self, batch: Extractor, fields: list[str]) -> Column:
        tables = parse_each(cells_of(batch.events, fields), self._parse, fields[0], batch.problems)
        return np.array(tables, np.object_)

    def present(self, column: Column) -> Bools:
        return column.astype(np.bool_)[:, None]

    def steadied(self, column: Column, scope: Scope | None) -> Evidence:
        return Evidence(-gaps(self.score(column, scope).logs, self.classes, scope, WIDEST_GAP))

    def score(self, column: Column, scope: Scope | None, values: Values = "all") -> Evidence:
        """A table that lacks a discovered class cannot rank it, so it counts as missing."""
        keys = [class_key(name) for name in self.classes.listed]
        given = np.array([[table.get(key, np.nan) for key in keys] for table in column])
        given = given.reshape(len(column), len(keys))
        if scope and scope.known is not None:
            given[~scope.known[:, self.classes.order]] = 0
        logs = np.zeros((len(column), self.classes.slots))
        logs[:, self.classes.order] = np.where(np.isnan(given).any(axis=1)[:, None], 0, given)
        return Evidence(logs[:, None])

    def _parse(self, value: object) -> dict[str, float]:
        if value is None or value != value or (isinstance(value, str) and not value.strip()):
            return {}
        if isinstance(value, str):  # A cell of a CSV file.
            with suppress(msgspec.DecodeError, ValueError, RecursionError):
                value = msgspec.json.decode(value)
        if not isinstance(value, dict):
            raise InputError(f"expected an object of class: log-likelihood, not {kind(value)}")
        table = {class_key(self.classes.read(name)): number(log) for name, log in value.items()}
        for key, name in self.classes.declared.items() if table else ():
            if math.isnan(table.get(key, math.nan)):
                raise InputError(f"there is no log-likelihood for the class {quote(name)}")
        return table
