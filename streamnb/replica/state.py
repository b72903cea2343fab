"""All that a store or a snapshot keeps of a model, and its way to and from rows."""

from streamnb.model.naive_bayes import Model
from streamnb.model.spec import ModelSpec
from streamnb.model.tables.stored import SUMMARY, Stored, Tables
from streamnb.replica.schema import Schema

SMALL_TABLES = {name: [SUMMARY] for name in ("schema", "classes", "calibration", "weights")}
"""Those that are one row each, and describe the model as a whole."""


class State:
    """A model, with the schema that says what its counts mean."""

    def __init__(self, spec: ModelSpec) -> None:
        self.model = model = Model(spec)
        self.schema = Schema(model)
        learner = [model.meta_learner] if model.meta_learner else []
        self._parts: list[Stored] = [self.schema, model.classes, *learner, *model.tables]

    def load(self, tables: Tables) -> None:
        for part in self._parts:
            part.load(tables)

    def whole(self) -> Tables:
        return {name: rows for part in self._parts for name, rows in part.whole_rows().items()}
