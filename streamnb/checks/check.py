"""What a check finds, and what it needs to know of a field."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from streamnb.fields.paths import Event, field_values
from streamnb.model.tokens.mail import cleaned


class Check(Struct):
    """One flaw of a file."""

    kind: Literal["sorted", "duplicates", "leak"]
    fields: list[str]
    message: str


class Field(NamedTuple):
    """A field that a feature reads, with that feature's type and its option `clean`."""

    name: str
    type: str
    clean: str | None = None

    @property
    def is_numeric(self) -> bool:
        return self.type in ("gaussian", "multivariate_gaussian", "histogram", "poisson")

    def values(self, events: Sequence[Event]) -> list[Any]:
        return cleaned(field_values(events, self.name), self.clean)
