"""From records to events: what each one means, or why it is rejected."""

import json
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
import numpy as np

from streamnb import limits
from streamnb.config import Config
from streamnb.errors import InputError, quote
from streamnb.model.naive_bayes import Model
from streamnb.model.parsing import Problems, parse_each
from streamnb.model.results import Inputs
from streamnb.model.values import Event, field_values, flag, kind, spell

Reason = Literal[
    "too_large",
    "not_utf8",
    "malformed",
    "bad_value",
    "unknown_label",
    "no_features",
    "feedback_off",
    "unmatched_feedback",
]

_Value = TypeVar("_Value")
_decode = msgspec.json.Decoder(dict).decode
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)


class Reject(NamedTuple):
    reason: Reason
    message: str


class Events(msgspec.Struct):
    """A batch of records, decoded. Each list has an item for every record."""

    objects: list[Event]
    inputs: Inputs
    ids: list[Any]
    """As given; None where there is none."""
    labels: list[str]
    """Empty where there is none."""
    rejects: dict[int, Reject]
    feedback: set[int] = set()
    """The records that only speak of an id's label. One with no label is a retraction."""
    labelers: list[str] = []
    """This and the next are read only under `[feedback]`."""
    labeled_at: list[float | None] = []

    def labelled(self) -> list[int]:
        """The accepted records that have features and a label."""
        apart = self.rejects.keys() | self.feedback
        return [i for i, label in enumerate(self.labels) if label and i not in apart]

    def unlabelled(self) -> list[int]:
        """The accepted records that ask for a prediction."""
        apart = self.rejects.keys() | self.feedback
        return [i for i, label in enumerate(self.labels) if not label and i not in apart]

    def reject(self, reason: Reason, problems: Problems) -> None:
        """Reject more records. A record keeps the first reason that was found."""
        for index, message in problems.items():
            self.rejects.setdefault(index, Reject(reason, message))

    def reject_surplus_classes(self, model: Model) -> None:
        """Apply the limit on classes, which depends on the model as it is just now."""
        labels = [label for i, label in enumerate(self.labels) if label and i not in self.rejects]
        if surplus := model.classes.surplus(labels):
            limit = f"would be a new class, and a model has at most {limits.CLASSES:,}"
            found = ((i, label) for i, label in enumerate(self.labels) if label in surplus)
            self.reject("unknown_label", {i: f"{quote(label)} {limit}" for i, label in found})

    def _field(self, field: str, parse: Callable[[Any], _Value], reason: Reason) -> list[_Value]:
        problems: Problems = {}
        parsed = parse_each(field_values(self.objects, field), parse, field, problems)
        self.reject(reason, problems)
        return parsed


def decode(
    values: list[bytes], config: Config, model: Model, unreadable: Mapping[int, str] = {}
) -> Events:
    """Decode a batch. `unreadable` holds the records that their source could make nothing of."""
    rejects = {index: Reject("malformed", message) for index, message in unreadable.items()}
    objects = _objects(values, rejects)
    problems: Problems = {}
    events = Events(objects, model.read(objects, problems), [], [], rejects)
    events.reject("bad_value", problems)
    events.ids = events._field(config.events.id, _id, "bad_value")
    events.labels = events._field(config.events.label, model.classes.read, "unknown_label")
    _find_feedback(events, config, model)
    unusable = model.loss.unusable(events.inputs.amounts)
    scored = events.unlabelled() if unusable else ()
    events.reject("bad_value", {index: unusable[index] for index in scored if index in unusable})
    return events


def id_text(given: object) -> str:
    """Ids compare as exact text, so 1 is "1"."""
    return given if isinstance(given, str) else repr(given)


def keys_of(values: list[bytes], id_field: str) -> list[bytes | None]:
    """Each record's id as a Kafka key; None where it has no usable one."""
    ids = parse_each(field_values(_objects(values, {}), id_field), _id, id_field, {})
    return [None if given is None else id_text(given).encode() for given in ids]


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


def _find_feedback(events: Events, config: Config, model: Model) -> None:
    names = config.events
    retractions = set()
    if any(field_values(events.objects, names.retract)):
        flags = events._field(names.retract, flag, "bad_value")
        retractions = {index for index, retracts in enumerate(flags) if retracts}
    for index in retractions:
        events.labels[index] = ""
    fieldless = model.fieldless(events.objects)
    if config.feedback:
        bare = np.flatnonzero(~model.present(events.inputs).any(axis=0)).tolist()
        labels = {i for i in bare if events.labels[i] and events.ids[i] is not None}
        events.feedback = retractions | labels
        nameless = (index for index in retractions if events.ids[index] is None)
        missing = f"field {quote(names.id)}: a retraction needs the id of its event"
        events.reject("bad_value", dict.fromkeys(nameless, missing))
        events.labelers = events._field(names.labeler, spell, "bad_value")
        events.labeled_at = events._field(names.labeled_at, moment, "bad_value")
    else:
        advice = "add a [feedback] section to the config"
        events.reject("feedback_off", dict.fromkeys(retractions, f"to retract labels, {advice}"))
        bare_labels = {
            index: f"{problem}; to label earlier events by id, {advice}"
            for index, problem in fieldless.items()
            if events.labels[index]
        }
        events.reject("feedback_off", bare_labels)
    events.reject(
        "no_features", {i: why for i, why in fieldless.items() if i not in events.feedback}
    )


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


def _objects(values: list[bytes], rejects: dict[int, Reject]) -> list[Event]:
    """Each record's JSON object; an empty one where the record is rejected."""
    for index in _large_or_bracketed(values):
        if reject := _past_limits(values[index]):
            rejects[index] = reject
    if not rejects:
        with suppress(ValueError):
            return list(map(_decode, values))
    objects: list[Event] = []
    for index, value in enumerate(values):
        try:
            objects.append({} if index in rejects else _decode(value))
        except ValueError:
            parsed = _decode_slowly(value)
            if isinstance(parsed, Reject):
                rejects[index] = parsed
            objects.append({} if isinstance(parsed, Reject) else parsed)
    return objects


def _large_or_bracketed(values: list[bytes]) -> list[int]:
    """The few records that could be past a limit."""
    lengths = np.fromiter(map(len, values), np.int64, len(values))
    data = np.frombuffer(b"".join(values), np.uint8)
    opening = np.flatnonzero(data | 0x20 == ord("{"))  # One bit sets [ apart from {.
    ends = lengths.cumsum()
    brackets = opening.searchsorted(ends) - opening.searchsorted(ends - lengths)
    return np.flatnonzero((lengths > limits.EVENT_BYTES) | (brackets > limits.NESTING)).tolist()


def _past_limits(value: bytes) -> Reject | None:
    if len(value) > limits.EVENT_BYTES:
        return Reject("too_large", f"the event is larger than {limits.EVENT_BYTES >> 20} MiB")
    depth = 0
    for match in _STRING_OR_BRACKET.finditer(value):
        depth += (match[0] in b"[{") - (match[0] in b"]}")
        if depth > limits.NESTING:
            return Reject("too_large", f"the event is nested over {limits.NESTING} levels deep")
    return None


def _decode_slowly(value: bytes) -> Event | Reject:
    """Take NaN, as Python and pandas write it, and a byte-order mark; or say what is wrong."""
    if not value.strip():
        return Reject("malformed", "the record is empty or null; expected a JSON object")
    try:
        parsed = json.loads(value.decode("utf-8-sig"))
        msgspec.json.encode(parsed)
    except UnicodeDecodeError as error:
        where = f"byte {error.start + 1} is 0x{error.object[error.start]:02x}"
        return Reject("not_utf8", f"the record is not UTF-8 ({where}); for a file, see --encoding")
    except UnicodeEncodeError:
        return Reject("not_utf8", "the record escapes half of a surrogate pair, which is not text")
    except (ValueError, RecursionError) as error:
        return Reject("malformed", f"the record is not valid JSON: {error}")
    if not isinstance(parsed, dict):
        return Reject("malformed", f"expected a JSON object, not {kind(parsed)}")
    return parsed
