"""The fields that a file is expected to have."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from streamnb import limits
from streamnb.config import Config, EventsSection
from streamnb.errors import nearest, quote
from streamnb.fields.paths import Event, FieldNames, lookup
from streamnb.fields.values import fold, mended
from streamnb.transports.files.records import Records
from streamnb.transports.files.spreadsheet import is_output

log = logging.getLogger(__name__)

_FIRST_RECORDS = 200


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

    @classmethod
    def of(cls, config: Config) -> Self:
        events, needed_id = config.events, config.events.id if config.feedback else None
        required = [] if events.role == "feedback" else config.feature_fields
        optional = [
            *events.fields,
            *(f for f in config.kept_fields if f not in config.feature_fields),
        ]
        tenant = config.tenants.field if config.tenants else None
        specs = config.features.items()
        texts = [
            field
            for name, spec in specs
            if spec.type in ("text", "vector")
            for field in spec.reads(name)
        ]
        return cls(required, optional, config.number_fields, events, texts, needed_id, tenant)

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


def warning_of_absent(batches: Iterable[Records], fields: Fields, name: str) -> Iterator[Records]:
    """Pass JSON records on, and warn of configured fields that none of the first ones has."""
    unseen, names, count, known = set(fields.known), set[str](), 0, FieldNames(fields.known)
    for records in batches:
        if count < _FIRST_RECORDS:
            for value in records.values[: _FIRST_RECORDS - count]:
                event: Event = parse_object(value) or {}
                if fields.events and fields.events.root:
                    inner = lookup(event, fields.events.root, event)
                    event = inner if isinstance(inner, dict) else {}
                [event] = known.match([event], {})
                unseen = {field for field in unseen if lookup(event, field, ...) is ...}
                if len(names) < 10_000:
                    names.update(key for key, _ in leaves(event))
            count += len(records)
            if count >= _FIRST_RECORDS:
                _warn(unseen, names, fields, name)
        yield records
    if count < _FIRST_RECORDS:
        _warn(unseen, names, fields, name)


def _warn(unseen: set[str], names: set[str], fields: Fields, name: str) -> None:
    if not names or fields.is_feedback(names):
        return
    for field in dict.fromkeys(fields.known):
        if field in unseen and field in (*fields.required, fields.needed_id):
            absent = f"{quote(field)}; the nearest is {quote(nearest(field, sorted(names)))}"
            log.warning("%s: none of the first records has the field %s", name, absent)


def parse_object(value: bytes) -> dict[str, Any] | None:
    """A record's object, or None if it is not one."""
    try:
        parsed = json.loads(value.decode())  # Unlike msgspec, it takes the NaN that pandas writes.
        parsed = mended(parsed) if b"\\ud" in value.lower() else parsed
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None
