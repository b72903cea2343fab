"""Another model's log-likelihood for each class, taken as it is. Nothing is counted."""

import math
from contextlib import suppress

import msgspec
import numpy as np

from streamnb.errors import InputError, quote
from streamnb.model import feature
from streamnb.model.classes import Labels, class_key
from streamnb.model.feature import Evidence
from streamnb.model.options import FeatureSpec
from streamnb.model.parsing import Problems, parse_each
from streamnb.model.table import Table
from streamnb.model.values import Fields, kind, number

Column = list[dict[str, float]]


class Spec(FeatureSpec):
    pass


class Feature(feature.Feature[Spec, Column]):
    def make_tables(self) -> dict[str, Table]:
        return {}

    def read(self, fields: Fields, problems: Problems) -> Column:
        return parse_each(fields[self.field], self._parse, self.field, problems)

    def learn(self, column: Column, labels: Labels) -> None:
        pass

    def score(self, column: Column) -> Evidence:
        """A table that lacks a discovered class cannot rank it, so it counts as missing."""
        keys = [class_key(name) for name in self.classes.listed]
        given = np.array([[table.get(key, np.nan) for key in keys] for table in column])
        given = given.reshape(len(column), len(keys))
        logs = np.zeros((len(column), self.classes.slots))
        logs[:, self.classes.order] = np.where(np.isnan(given).any(axis=1)[:, None], 0, given)
        return Evidence(logs)

    def _parse(self, value: object) -> dict[str, float]:
        if value is None or value != value or (isinstance(value, str) and not value.strip()):
            return {}
        if isinstance(value, str):  # A cell of a CSV file.
            with suppress(ValueError, RecursionError):
                value = msgspec.json.decode(value)
        if not isinstance(value, dict):
            raise InputError(f"expected an object of class: log-likelihood, not {kind(value)}")
        table = {class_key(self.classes.read(name)): number(log) for name, log in value.items()}
        for key, name in self.classes.declared.items() if table else ():
            if math.isnan(table.get(key, math.nan)):
                raise InputError(f"there is no log-likelihood for the class {quote(name)}")
        return table
