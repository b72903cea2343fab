"""The journal's records: what came in by another door than a topic, in one flat JSON shape.

Beside the event's configured fields, a record has ~id, ~label, ~labeler, ~labeled_at, ~retract,
~time and ~weight as an event would, ~vector:FEATURE from an encoder, and the keys of `_Envelope`,
each after a ~.
"""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from streamnb import limits
from streamnb.choice import Choice, Referral
from streamnb.config import Config
from streamnb.config.shapes import JOURNAL
from streamnb.events.batch import Batch, Change
from streamnb.events.rejects import Reject
from streamnb.fields.paths import Event, lookup
from streamnb.fields.values import mended
from streamnb.positions import Origin, Row

OWN = "own"
"""As the value of `retract`, it takes back only that labeler's statement."""

STALE = b',"stale":true}'
"""How a prediction ends that was made without the store."""

_encode = msgspec.json.Encoder().encode


class _Envelope(Struct, rename=lambda name: f"~{name}"):
    """What a record holds besides its event and its statement."""

    stream: list[str]
    at: float
    origin: Origin | UnsetType | None = UNSET
    """Of its event. Null if that is of no topic and was stored first, and so goes by its time."""
    row: Row | None = None
    change: Change | None = None
    delete: bool = False
    served: dict[str, Any] | None = None
    decided: Choice | None = None
    review: Referral | None = None
    epoch: str = ""
    """This and the next are only in a record that tells of nothing but the last two."""
    group: str = ""


def kept_fields(events: list[Event], config: Config) -> list[dict[str, Any]]:
    """What is kept of each event. The subject's key is always there, to show that it was read."""
    fields = config.kept_fields
    if "." in "".join(fields) or (config.feedback and config.feedback.subject):
        return [{field: lookup(event, field) for field in fields} for event in events]
    if len(fields) == 1:  # The commonest case, and a literal is twice as fast.
        return [{fields[0]: event.get(fields[0])} for event in events]
    return [{field: event[field] for field in fields if field in event} for event in events]


def write(
    batch: Batch,
    events: Mapping[int, Event],
    config: Config,
    served: Mapping[int, bytes] = {},
    queued: Mapping[int, Referral] = {},
    *,
    is_stored: bool = False,
) -> list[bytes]:
    """A record for each of these events of a batch. Feedback's event is empty."""
    records, values = batch.records, []
    for record, fields in zip(events, kept_fields(list(events.values()), config), strict=True):
        value = _heading(batch, record, config)
        value |= {JOURNAL.weight: batch.weights[record]} if record in batch.weights else {}
        if batch.labels[record]:
            value["~label"] = batch.labels[record]
        elif record in batch.retractions:
            value[JOURNAL.retract] = OWN if record in batch.withdrawals else True
        if batch.labelers and batch.is_statement(record):
            value |= {"~labeler": batch.labelers[record]} if batch.labelers[record] else {}
            if (at := batch.time_of(record)) != value["~at"]:
                value[JOURNAL.labeled_at] = datetime.fromtimestamp(at, UTC)
        value |= {"~delete": True} if record in batch.erasures else {}
        value |= {"~change": batch.changes[record]} if record in batch.changes else {}
        value |= {"~review": queued[record]} if record in queued else {}
        if is_stored:
            value["~origin"] = records.origins[record]
        if records.rows[record]:
            value["~row"] = records.rows[record]
        if events[record] and record not in batch.erasures:
            value |= fields
        value |= {config.tenants.field: batch.tenants[record] or None} if config.tenants else {}
        value = mended(value) if record in batch.damaged else value
        values.append(
            _encode(value | {"~served": Raw(served[record])} if record in served else value)
        )
    return values


def write_decisions(
    batch: Batch,
    choices: Mapping[int, Choice],
    queued: Mapping[int, Referral],
    config: Config,
    epoch: str,
) -> dict[int, bytes]:
    """By record: what became of its event, for a model that reads that from the topics."""
    values = {}
    for record in sorted({*choices, *queued}):
        value = _heading(batch, record, config) | {"~origin": batch.records.origins[record]}
        value |= {"~epoch": epoch, "~group": config.group_id}
        value |= {"~decided": choices[record]} if record in choices else {}
        value |= {"~review": queued[record]} if record in queued else {}
        value |= {config.tenants.field: batch.tenants[record] or None} if config.tenants else {}
        values[record] = _encode(value)
    return values


def _heading(batch: Batch, record: int, config: Config) -> dict[str, Any]:
    value = {JOURNAL.id: batch.ids[record], "~stream": config.stream}
    value["~at"] = batch.records.timestamps[record]
    if at := batch.own_time(record):
        value["~time"] = datetime.fromtimestamp(at, UTC)
    return value


def read(batch: Batch, events: list[Event], stretch: range, config: Config) -> None:
    """Take in the envelopes of the journal's records. Another stream's records are passed over."""
    records = batch.records
    for record, event in zip(stretch, events, strict=True):
        try:
            envelope = msgspec.convert(event, _Envelope)
        except msgspec.ValidationError as error:
            why = f"it is not a record of streamnb's journal: {error}"
            batch.rejects.setdefault(record, Reject("malformed", why))
            continue
        if envelope.review and config.has_review_queue:
            batch.referrals[record] = envelope.review
        is_of_use = record in batch.referrals or (envelope.decided and config.feedback)
        if not config.is_of_stream(envelope.stream) or (envelope.epoch and not is_of_use):
            batch.skipped.add(record)
        if record in batch.skipped or not (JOURNAL.label in event or JOURNAL.retract in event):
            records.silence([record])
        if envelope.at <= records.now + limits.SKEW_SECONDS:
            records.timestamps[record] = envelope.at
            records.misdated.discard(record)
        batch.erasures.update([record] * envelope.delete)
        batch.changes.update({record: envelope.change} if envelope.change else {})
        if envelope.origin is not UNSET:
            records.origins[record] = envelope.origin
        _read_decision(batch, record, envelope, config)
        records.rows[record] = envelope.row
        batch.journalled.add(record)


def _read_decision(batch: Batch, record: int, envelope: _Envelope, config: Config) -> None:
    if envelope.epoch:
        batch.decisions[record] = envelope.epoch
        if envelope.group != config.group_id and not config.model.shadow:
            batch.foreign.add(record)
        batch.choices.update({record: envelope.decided} if envelope.decided else {})
    elif served := envelope.served:
        batch.answers[record] = _encode(served)
        choice = served.get("decision"), served.get("propensity", 1), served.get("instead_of")
        with suppress(msgspec.ValidationError):  # Something else has written to the journal.
            batch.choices[record] = msgspec.convert(choice, Choice)
