"""The shape of an event: where its id and label are, and who gave that label when."""

import math
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

from msgspec import Struct

from streamnb import limits
from streamnb.config import EventsSection
from streamnb.errors import InputError, quote
from streamnb.events.codec import Decoded, decode
from streamnb.events.records import Records
from streamnb.events.rejects import Reason, Rejects
from streamnb.fields.parsing import CachedParser, Problems, parse_each
from streamnb.fields.values import Event, field_values, flag, kind, label_text, spell

_Value = TypeVar("_Value")
_label, _labeler = CachedParser(label_text), CachedParser(spell)


class Batch(Struct, frozen=True):
    """Decoded records as columns, with an item for every record. It knows no model."""

    records: Records
    events: list[Event]
    ids: list[Any]
    """As given, or else the record's place."""
    nameless: set[int]
    """The records that gave no id."""
    labels: list[str]
    """Empty where there is none."""
    retractions: set[int]
    labelers: list[str]
    """This and the next are empty unless feedback is read."""
    labeled_at: list[float | None]
    rejects: Rejects


def shape(records: Records, decoded: Decoded, names: EventsSection, *, feedback: bool) -> Batch:
    """Find the fields that say what a record is."""
    events, rejects = decoded.events, Rejects(decoded.rejects)

    def column(field: str, parse: Callable[[Any], _Value], reason: Reason) -> list[_Value]:
        values = field_values(events, field)
        if values.count(None) == len(values):
            return [parse(None)] * len(values)
        problems: Problems = {}
        parsed = parse_each(values, parse, field, problems)
        rejects.add(reason, problems)
        return parsed

    ids, nameless = field_values(events, names.id), set[int]()
    if not _are_plain_ids(ids):
        ids = column(names.id, _id, "bad_value")
        nameless = {index for index, given in enumerate(ids) if given is None}
        for index in nameless:
            ids[index] = records.places[index]

    labels, retractions = column(names.label, _label, "unknown_label"), set[int]()
    if any(field_values(events, names.retract)):
        flags = column(names.retract, flag, "bad_value")
        retractions = {index for index, retracts in enumerate(flags) if retracts}
    for index in retractions:
        labels[index] = ""
    labelers = column(names.labeler, _labeler, "bad_value") if feedback else []
    labeled_at = column(names.labeled_at, moment, "bad_value") if feedback else []
    return Batch(records, events, ids, nameless, labels, retractions, labelers, labeled_at, rejects)


def id_bytes(ids: list[Any]) -> list[bytes]:
    """Ids compare as exact text, so 1 is "1"."""
    return list(map(str.encode, map(str, ids)))


def keys_of(values: list[bytes], id_field: str) -> list[bytes | None]:
    """Each record's id as a Kafka key; None where it has no usable one."""
    ids = parse_each(field_values(decode(values).events, id_field), _id, id_field, {})
    return [None if given is None else key for given, key in zip(ids, id_bytes(ids), strict=True)]


def moment(value: object) -> float | None:
    """An ISO 8601 time as seconds since 1970. With no zone it is UTC."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    try:
        parsed = datetime.fromisoformat(value.strip() if isinstance(value, str) else "")
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).astimezone(UTC).timestamp()
    except (ValueError, OverflowError):
        raise InputError(
            f"expected an ISO 8601 time such as 2026-01-31T09:30:00Z, not {quote(value)}"
        ) from None


def _are_plain_ids(values: list[Any]) -> bool:
    """Whether `_id` would return them all as they are, which is quick to see for a batch."""
    kinds = set(map(type, values))
    if kinds == {str}:
        return max(map(len, values)) <= limits.NAME_BYTES // 4 and all(map(str.strip, values))
    return kinds == {int} and max(map(abs, values)) <= limits.MAGNITUDE


def _id(value: object) -> object:
    if isinstance(value, str):
        if len(value) > limits.NAME_BYTES // 4 and len(value.encode()) > limits.NAME_BYTES:
            raise InputError(f"an id is at most {limits.NAME_BYTES} bytes long")
        return value if value and not value.isspace() else None
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise InputError(f"an id is text or a number, not {kind(value)}")
    spell(value)  # Refuses a number that is out of range.
    return value
