"""What the worker publishes: predictions, review messages and dead letters."""

from bisect import bisect_left
from hashlib import blake2b
from itertools import repeat
from typing import Any

import msgspec

from streamnb.config import Config, ReviewSection
from streamnb.events import Reject, id_text
from streamnb.model.results import Predictions
from streamnb.monitoring.protocol import Report
from streamnb.transports.protocol import Channel, Sink
from streamnb.worker.batch import Batch
from streamnb.worker.memory import Statement

_ORIGINAL_BYTES = 700_000
"""In base64, this still fits a broker's default limit of 1 MB."""
_REVIEW_BYTES = 950_000

_encode = msgspec.json.Encoder().encode


class Prediction(msgspec.Struct, gc=False):
    id: Any
    status: str
    predicted: str | None
    decision: str | None
    probabilities: dict[str, float]
    risks: dict[str, float]
    model: str
    model_epoch: str
    model_version: int


class DeadLetter(msgspec.Struct):
    reason: str
    message: str
    source: str
    original_base64: bytes
    truncated: bool


def prediction_messages(
    ids: list[Any], made: Predictions, model: str, epoch: str, version: int
) -> list[Prediction]:
    status = repeat("warming_up" if made.warming_up else "ok")
    columns = (made.predicted, made.decisions, made.probability_dicts(), made.risk_dicts())
    return list(map(Prediction, ids, status, *columns, *map(repeat, (model, epoch, version))))


def publish_batch(batch: Batch, sink: Sink, config: Config, epoch: str) -> None:
    """Hand a batch's messages to the sink, and note them in its report."""
    report, rejects = batch.report, batch.events.rejects
    for records, predictions, version in batch.scored:
        if not (due := batch.unpublished(records)):
            continue
        if len(due) < len(records):  # The ledger scores a record again when it has lost it.
            predictions = predictions.take([bisect_left(records, record) for record in due])
        ids = list(map(batch.ids.__getitem__, due))
        messages = prediction_messages(ids, predictions, config.model.name, epoch, version)
        _publish(batch, sink, "predictions", due, list(map(_encode, messages)))
        report.outcomes["scored"] += len(due)
        report.predictions.append(predictions)
        if config.review:
            _publish_reviews(batch, sink, config.review, dict(zip(due, messages, strict=True)))
    if rejected := batch.unpublished(sorted(rejects)):
        letters = [_dead_letter(rejects[i], batch.places[i], batch.values[i]) for i in rejected]
        _publish(batch, sink, "dead_letters", rejected, letters)
        report.outcomes["rejected"] += len(rejected)
        report.rejects += [(batch.places[record], rejects[record]) for record in rejected]


def publish_unmatched(statements: list[Statement], sink: Sink) -> Report:
    reject = Reject(
        "unmatched_feedback",
        "no event with this id came within [feedback]'s window and max_events, before or after",
    )
    letters = [_dead_letter(reject, s.source, s.original, cut=s.truncated) for s in statements]
    sink.publish("dead_letters", letters)
    return Report(rejects=[(said.source, reject) for said in statements])


def _publish_reviews(
    batch: Batch, sink: Sink, review: ReviewSection, predictions: dict[int, Prediction]
) -> None:
    messages = {}
    for record, prediction in predictions.items():
        if prediction.decision in review.actions:
            why = "decision"
        elif review.audit_share and _lot(prediction.id) < review.audit_share:
            why = "audit"
        else:
            continue
        event = batch.events.objects[record]
        message = {"id": prediction.id, "why": why, "event": event, "prediction": prediction}
        messages[record] = _encode(message)
        if len(messages[record]) > _REVIEW_BYTES:
            messages[record] = _encode(message | {"event": None})
        batch.report.reviews[why] += 1
    if messages:
        _publish(batch, sink, "reviews", list(messages), list(messages.values()))


def _lot(given_id: object) -> float:
    """A number from 0 up to 1 that every worker draws alike for an id."""
    return int.from_bytes(blake2b(id_text(given_id).encode(), digest_size=6).digest()) / 2**48


def _dead_letter(reject: Reject, source: str, original: bytes, *, cut: bool = False) -> bytes:
    truncated = cut or len(original) > _ORIGINAL_BYTES
    return _encode(DeadLetter(*reject, source, original[:_ORIGINAL_BYTES], truncated))


def _publish(
    batch: Batch, sink: Sink, channel: Channel, records: list[int], values: list[bytes]
) -> None:
    keys, ids, headers = batch.keys, batch.ids, batch.headers
    own_keys = [id_text(ids[i]).encode() if keys[i] is None else keys[i] for i in records]
    sink.publish(channel, values, own_keys, [headers[record] for record in records])
