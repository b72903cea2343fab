"""The shape stage: where a message's event, id and label are, and who gave that label when."""

import math
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, TypeVar

from streamnb import limits
from streamnb.config import Config, EventsSection
from streamnb.config.shapes import JOURNAL, Derived
from streamnb.errors import InputError, quote
from streamnb.events import debezium, journal
from streamnb.events.batch import Batch
from streamnb.events.codec import Codec, Decoded
from streamnb.events.journal import OWN
from streamnb.events.records import Records
from streamnb.events.rejects import Reason, Reject, Rejects
from streamnb.fields.parsing import BadValues, CachedParser, by_event, parse_each, tenant_name
from streamnb.fields.paths import Event, FieldNames, field_values, lookup
from streamnb.fields.values import as_text, canonical, flag, kind, label_text, moment, utf8, weight
from streamnb.transports.protocol import Run

_YEAR_2 = datetime(2, 1, 1, tzinfo=UTC).timestamp()
_Value = TypeVar("_Value")
_field_names = lru_cache(maxsize=64)(FieldNames)
_label, _labeler = CachedParser(label_text), CachedParser(as_text)


def batch_of(runs: list[Run], codec: Codec, now: float) -> Batch:
    return shape(records := Records(runs, now), codec.decode(records), codec.config)


def shape(records: Records, decoded: Decoded, config: Config) -> Batch:
    """Find the fields that say what each record is."""
    scoped, ledger = bool(config.tenants and config.tenants.scoped_ids), bool(config.feedback)
    rejects = Rejects(decoded.rejects)
    batch = Batch(records, rejects, decoded.damaged, ids_are_scoped=scoped, has_ledger=ledger)
    for names, stretch in records.by_shape(config):
        part = _Stretch(batch, decoded, names, stretch, config)
        if names is JOURNAL:
            journal.read(batch, decoded.events[stretch.start : stretch.stop], stretch, config)
        part.add_ids()
        part.add_labels()
        part.add_weights()
        if (
            config.feedback
            or isinstance(config.model.half_life, timedelta)
            or config.has_event_time
        ):
            part.add_attribution()
        if config.has_event_time:
            part.add_times()
        if config.tenants:
            part.add_tenants(config.tenants.field)
        part.add_events([*names.fields, *config.fields])
    for record in batch.erasures:  # Its topic may give every record the same label.
        batch.labels[record] = batch.labelers[record] = ""
    weightless = {i for i, given in batch.weights.items() if not given and batch.labels[i]}
    batch.skipped.update(weightless - rejects.keys())
    if config.feedback and config.feedback.blocked_labelers:
        _skip_statements(batch, config.feedback.blocked_labelers)
    return batch


def _skip_statements(batch: Batch, labelers: list[str]) -> None:
    blocked = set(map(canonical, labelers))
    spellings = {name for name in set(batch.labelers) if canonical(name) in blocked}
    for record, labeler in enumerate(batch.labelers) if spellings else ():
        if labeler in spellings and batch.is_statement(record):
            batch.skipped.add(record)


class _Stretch:
    """Consecutive records of one shape, whose columns it adds to a batch that is being made."""

    def __init__(
        self, batch: Batch, decoded: Decoded, names: EventsSection, records: range, config: Config
    ):
        tenant = config.tenants.field if config.tenants else None
        self._naming = [names.id, *filter(None, [tenant])]
        self._batch, self._keys, self._names, self._records = batch, decoded.keys, names, records
        self._events = decoded.events[records.start : records.stop]
        if names.on_delete != "reject":
            for record in (record for record in records if not batch.records.values[record]):
                batch.rejects.pop(record, None)
                self._delete(record, "it is a tombstone")
                self._events[record - records.start] = self._name_in(decoded.keys.get(record))
        messages = self._events
        if names.root:
            self._events = list(map(self._root, records, messages))
        self._given = set[str]().union(*self._events)
        """The events' keys, which spare a pass over them for each field that none has."""
        self._match(_field_names((*names.fields, *config.kept_fields, *config.output.copied)))
        is_flat = not names.root and names is not JOURNAL
        if names.root or (
            is_flat and debezium.may_hold_changes(batch.records, records, self._given)
        ):
            self._read_changes(debezium.Reader(config, names), messages)
            self._given.update(*self._events)

    def _match(self, fields: FieldNames) -> None:
        if not fields.are_known(self._given):
            ambiguous: dict[int, str] = {}
            self._events = list(fields.match(self._events, ambiguous))
            self._given.update(*self._events)
            for place, why in ambiguous.items():
                self._reject(self._records[place], "bad_value", why)

    def _read_changes(self, reader: debezium.Reader, messages: list[Event]) -> None:
        batch = self._batch
        for place, record in enumerate(self._records):
            if debezium.is_deleted(row := self._events[place]):
                self._delete(record, "the row is null, or marked as deleted")
                continue
            envelope = self._envelope(messages[place])
            topic, headers = batch.records.topics[record], batch.records.headers[record]
            self._events[place], change = reader.read(envelope, row, topic, headers)
            if change is None:
                continue
            batch.changes[record] = change
            self._events[place], problems = reader.with_times(self._events[place])
            for field, why in problems.items():
                if field in reader.own_times:
                    self._reject(record, "bad_value", f"field {quote(field)}: {why}")
                elif self._names.role != "feedback":
                    batch.bad_values[record, field] = why

    def add_ids(self) -> None:
        batch, ids = self._batch, self._values(self._names.id)
        if batch.damaged or self._names.id[0] == "$" or not _are_plain_ids(ids):
            ids = self._column(self._names.id, _id, "bad_value")
            for place in (place for place, given in enumerate(ids) if given is None):
                ids[place] = batch.records.places[self._records[place]]
                batch.nameless.add(self._records[place])
        batch.ids.extend(ids)

    def add_labels(self) -> None:
        batch, names, start = self._batch, self._names, self._records.start
        if names.role == "events":
            batch.labels.extend([""] * len(self._records))
            return
        labels, unmapped = self._derived(names.label, _label, "unknown_label")
        if any(self._values(names.retract)):
            for place, retracts in enumerate(self._column(names.retract, _retracts, "bad_value")):
                if retracts:
                    batch.retractions.add(start + place)
                    batch.withdrawals.update([start + place] * (retracts == OWN))
                    labels[place] = ""
        batch.labels.extend(labels)
        if names.role == "feedback":
            unmapped = [record for record in self._records if not batch.labels[record]]
        for record in set(unmapped) - batch.retractions - batch.skipped - batch.rejects.keys():
            if self._value(record, field := names.label_field or "") is ...:
                self._reject(record, "bad_value", f"feedback needs the field {quote(field)}")
            else:
                batch.skipped.add(record)

    def add_attribution(self) -> None:
        batch, names, count = self._batch, self._names, len(self._records)
        if names.role == "events":
            batch.labelers.extend([""] * count)
            batch.labeled_at.extend([None] * count)
        else:
            batch.labelers.extend(self._derived(names.labeler, _labeler, "bad_value")[0])
            batch.labeled_at.extend(self._column(names.labeled_at, _date, "bad_value"))

    def add_weights(self) -> None:
        if (values := self._values(self._names.weight)).count(None) == len(values):
            return
        weights = self._column(self._names.weight, weight, "bad_value")
        for record, given in zip(self._records, weights, strict=True):
            if given is not None:
                self._batch.weights[record] = given

    def add_times(self) -> None:
        batch, field, now = self._batch, self._names.time, self._batch.records.now
        own = self._column(field, _date, "bad_value") if field else [None] * len(self._records)
        for record, at in zip(self._records, own, strict=True):
            if at and at > now + limits.SKEW_SECONDS:
                batch.postdated.add(record)
            batch.happened.append(happened := at and min(at, now))
            told = batch.labeled_at[record] if batch.is_statement(record) else None
            told = told if told and told <= now else None
            is_feedback = self._names.role == "feedback"
            batch.times.append((told or happened) if is_feedback else (happened or told))

    def add_tenants(self, field: str) -> None:
        """The model reads the tenant as a field, so one from elsewhere is put into the event."""
        given = self._batch.records.tenants[self._records.start : self._records.stop]
        if given.count(None) < len(given):
            self._given.add(field)
            named = zip(self._events, given, strict=True)
            self._events = [one if name is None else {**one, field: name} for one, name in named]
        self._batch.tenants.extend(tenants := self._column(field, tenant_name, "bad_value"))
        if field.startswith("$"):
            pairs = zip(self._events, tenants, strict=True)
            self._events = [{**event, field: tenant} for event, tenant in pairs]

    def add_events(self, fields: list[str]) -> None:
        batch, is_feedback = self._batch, self._names.role == "feedback"
        batch.events.extend([{}] * len(self._records) if is_feedback else self._events)
        batch.feedback.update(self._records if is_feedback else ())
        batch.lenient.update(self._records if self._names.on_bad_value == "missing" else ())
        # In another encoding, a name that is not ASCII would pass for a field that is missing.
        for record in filter(self._records.__contains__, batch.damaged):
            if any(self._value(record, field) is ... for field in fields if not field.isascii()):
                batch.rejects.setdefault(record, batch.damaged[record])

    def _delete(self, record: int, sign: str) -> None:
        if self._names.on_delete == "reject":
            self._reject(record, "malformed", f'{sign}; to skip those, set on_delete = "skip"')
        elif self._names.on_delete == "skip":
            self._batch.skipped.add(record)
        else:
            self._batch.erasures.add(record)
            self._batch.retractions.add(record)

    def _root(self, record: int, message: Event) -> Event:
        root = self._names.root or ""
        if not self._batch.records.values[record]:
            return message
        if isinstance(event := lookup(message, root, ...), dict):
            return event
        if event is None:
            self._delete(record, f"{quote(root)} is null, as in a delete")
            return self._name_in(self._envelope(message).get("before"))
        if event is ... and self._batch.records.from_file:
            return message  # An export of a table has no envelope.
        found = "missing" if event is ... else kind(event)
        self._reject(record, "malformed", f"the root {quote(root)} is {found}, not an object")
        return {}

    def _name_in(self, row: object) -> Event:
        """The id and tenant of a deleted row, which Debezium has in its key and under `before`."""
        if not isinstance(row, dict):
            return {}
        [named] = _field_names(tuple(self._naming)).match([row], {})
        return {field: lookup(named, field) for field in self._naming if field[0] != "$"}

    def _envelope(self, message: Event) -> Event:
        """The object that holds the root."""
        outer = (self._names.root or "").rpartition(".")[0]
        envelope = lookup(message, outer) if outer else message
        return envelope if isinstance(envelope, dict) else {}

    def _derived(
        self, source: str | Derived, parse: Callable[[Any], str], reason: Reason
    ) -> tuple[list[str], list[int]]:
        """A column of labels or labelers, and the records whose value its map lacks."""
        if isinstance(source, str):
            return self._column(source, parse, reason), []
        if source.field is None:
            return [source.value or ""] * len(self._records), []
        given = self._column(source.field, parse, reason)
        if not source.map:
            return given, []
        table = {canonical(key): value for key, value in source.map.items()}
        mapped = {text: table.get(canonical(text), "") for text in set(given)}
        pairs = zip(self._records, given, strict=True)
        unmapped = [record for record, text in pairs if text and not mapped[text]]
        return [mapped[text] for text in given], unmapped

    def _column(self, field: str, parse: Callable[[Any], _Value], reason: Reason) -> list[_Value]:
        values = self._values(field)
        if values.count(None) == len(values):
            return [parse(None)] * len(values)
        problems: BadValues = {}
        parsed = parse_each(values, parse, field, problems)
        for place, why in by_event(problems).items():
            self._reject(self._records[place], reason, why)
        return parsed

    def _values(self, field: str) -> list[Any]:
        if field.startswith("$"):
            return [None if (one := self._value(i, field)) is ... else one for i in self._records]
        if field in self._given or "." in field:
            return field_values(self._events, field)
        return [None] * len(self._events)

    def _value(self, record: int, field: str) -> Any:
        """A header, a field of the event, or else one of the key; the ellipsis if absent.

        A header goes first, since whoever sets it may not be whoever wrote the event.
        """
        if field.startswith("$header."):
            headers = dict(self._batch.records.headers[record] or ())
            if (name := field.removeprefix("$header.")) in headers:
                found = headers[name]
                return ... if found is None else found.decode(errors="surrogateescape")
        if (value := lookup(self._events[record - self._records.start], field, ...)) is not ...:
            return value
        return lookup({"$key": self._keys[record]}, field, ...) if record in self._keys else ...

    def _reject(self, record: int, reason: Reason, why: str) -> None:
        if record not in self._batch.skipped:
            self._batch.rejects.setdefault(record, Reject(reason, why))


def _date(value: object) -> float | None:
    if (at := moment(value)) is not None and at < _YEAR_2:
        raise InputError(f"{quote(value)} is too long ago to be a date")
    return at


def _retracts(value: object) -> bool | str | None:
    return OWN if value == OWN else flag(value)


def _are_plain_ids(values: list[Any]) -> bool:
    """Whether `_id` would return them all as they are, which is quick to see for a batch."""
    kinds = set(map(type, values))
    if kinds == {str}:
        return max(map(len, values)) <= limits.NAME_BYTES // 4 and all(map(str.strip, values))
    return kinds == {int} and max(map(abs, values)) <= limits.MAGNITUDE


def _id(value: object) -> object:
    if isinstance(value, str):
        if len(utf8(value)) > limits.NAME_BYTES:
            raise InputError(f"an id is at most {limits.NAME_BYTES} bytes long")
        return value if value and not value.isspace() else None
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise InputError(f"an id is text or a number, not {kind(value)}")
    as_text(value)  # Refuses a number that is out of range.
    return value
