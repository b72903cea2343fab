"""The fields that a file is expected to have."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from streamnb import limits
from streamnb.config import Config, EventsSection
from streamnb.fields.paths import Event, lookup
from streamnb.fields.values import fold, mended
from streamnb.transports.files.spreadsheet import is_output

_decode = msgspec.json.Decoder(dict[str, Any]).decode


@dataclass(frozen=True)
class Fields:
    """Compares a file's columns with the fields that the config reads."""

    required: Sequence[str] = ()
    optional: Sequence[str] = ()
    numbers: Sequence[str] = ()
    events: EventsSection | None = None
    texts: Sequence[str] = ()
    needed_id: str | None = None
    """The id's field, if feedback depends on it."""
    tenant: str | None = None
    times: Sequence[str] = ()

    @classmethod
    def of(cls, config: Config) -> Self:
        events, needed_id = config.events, config.events.id if config.feedback else None
        required = [] if events.role == "feedback" else config.feature_fields
        kept = [field for field in config.kept_fields if field not in config.feature_fields]
        tenant = config.tenants.field if config.tenants else None
        read = [(f, one.type) for name, one in config.features.items() for f in one.reads(name)]
        texts = [field for field, kind in read if kind in ("text", "vector")]
        times = [field for field, kind in read if kind == "time"]
        times += filter(None, (events.time, events.labeled_at))
        optional, numbers = [*events.fields, *kept], config.number_fields
        return cls(required, optional, numbers, events, texts, needed_id, tenant, times)

    def event_in(self, message: dict[str, Any]) -> dict[str, Any]:
        inner = lookup(message, self.events.root) if self.events and self.events.root else None
        return inner if isinstance(inner, dict) else message

    def is_single(self, field: str) -> bool:
        """Whether a field is read, and cannot be a list. A label can, and so can text."""
        if self.events is None:
            return fold(field) == EventsSection().id
        return field in self.known and field not in (*self.texts, self.events.label_field)

    @property
    def known(self) -> list[str]:
        return [*self.required, *self.optional]

    def first_absent(self, names: Iterable[str]) -> str | None:
        """A required field that these columns lack. A file of feedback needs no features."""
        present = set(names) - {""}
        if self.is_feedback(present):
            return None
        return next((field for field in self.required if field not in present), None)

    def is_feedback(self, names: set[str]) -> bool:
        return (
            self.events is not None
            and self.events.id in names
            and bool(names & {self.events.label_field, self.events.retract})
            and (names <= {*self.events.fields, self.tenant} or is_output(names))
        )


def leaves(event: Event, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each value of a nested object, under its dotted name. A name in a list may come again."""
    for key, value in event.items():
        inner = value if isinstance(value, list) else [value]
        if inner and all(isinstance(item, dict) for item in inner) and depth < limits.NESTING:
            for item in inner:
                yield from leaves(item, f"{prefix}{key}.", depth + 1)
        else:
            yield prefix + key, value


def parse_object(value: bytes) -> dict[str, Any] | None:
    """A record's object, or None if it is not one."""
    with suppress(ValueError, RecursionError):
        return _decode(value)
    try:
        parsed = json.loads(value.decode())  # Unlike msgspec, it takes the NaN that pandas writes.
        parsed = mended(parsed) if b"\\ud" in value.lower() else parsed
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None
