"""All that a store or a snapshot keeps of a model, and its way to and from rows."""

from streamnb.model import earlier_formats
from streamnb.model.model import Model
from streamnb.model.samples import HEADS
from streamnb.model.spec import ModelSpec
from streamnb.model.tables.aliases import CHANGES
from streamnb.model.tables.stored import SUMMARY, Stored, Tables
from streamnb.replica.schema import Schema

SMALL_TABLES = {
    name: [SUMMARY] for name in ("schema", "classes", CHANGES, HEADS, *earlier_formats.TABLES)
}
"""The rows that describe the model as a whole."""


class State:
    """A model, with the schema that says what its counts mean."""

    def __init__(self, spec: ModelSpec) -> None:
        self.model = model = Model(spec)
        self.schema = Schema(model)
        self._parts: list[Stored] = [self.schema, model.classes, model.head.samples, model.earlier]
        self._parts += model.tables

    def load(self, tables: Tables) -> None:
        for part in self._parts:
            part.load(tables)

    def whole(self) -> Tables:
        return {name: rows for part in self._parts for name, rows in part.whole_rows().items()}
