"""The encode stage: predictions, review messages and dead letters as bytes."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b
from itertools import repeat
from typing import Any, NamedTuple

import msgspec

from streamnb.config import Config, ReviewSection
from streamnb.events.batch import Batch, id_bytes
from streamnb.events.rejects import Rejects
from streamnb.ledger.unsent import Unsent
from streamnb.model.predictions import Predictions, by_name
from streamnb.model.tables.arrays import Floats
from streamnb.transports.protocol import Channel, Headers
from streamnb.worker.scoring import Scored

_ORIGINAL_BYTES = 700_000
"""In base64, this still fits a broker's default limit of 1 MB."""
_REVIEW_BYTES = 950_000

_encode = msgspec.json.Encoder().encode


class Prediction(msgspec.Struct, gc=False):
    """The message that answers an event."""

    id: Any
    status: str
    predicted: str | None
    decision: str | None
    probabilities: Any
    """This and the next are numbers by name, in a form that is written as a JSON object."""
    risks: Any
    model: str
    model_epoch: str
    model_version: int


class Outgoing(NamedTuple):
    """Messages for one channel, each with the key and the headers of its record."""

    values: list[bytes]
    keys: list[bytes | None]
    headers: list[Headers | None] | None


class Messages(NamedTuple):
    """All that a batch publishes, and its review messages by their `why`."""

    by_channel: dict[Channel, Outgoing]
    reviews: Counter[str]


def encode(
    batch: Batch, rejects: Rejects, scored: list[Scored], config: Config, epoch: str
) -> Messages:
    records, predictions = list[int](), list[Prediction]()
    for own, made in scored:
        records += own
        ids = map(batch.ids.__getitem__, own)
        predictions += prediction_messages(ids, made, config.model.name, epoch)
    if len(scored) > 1:
        order = sorted(range(len(records)), key=records.__getitem__)
        records, predictions = [records[i] for i in order], [predictions[i] for i in order]

    reviews = _reviews(batch, records, predictions, config.review) if config.review else {}
    places, rejected = batch.records, batch.records.unpublished(sorted(rejects))
    letters = [Unsent(*rejects[i], places.places[i], places.values[i], False) for i in rejected]
    due: dict[Channel, tuple[list[int], list[bytes]]] = {
        "predictions": (records, list(map(_encode, predictions))),
        "reviews": (list(reviews), [message for _, message in reviews.values()]),
        "dead_letters": (rejected, list(map(dead_letter, letters))),
    }
    return Messages(
        {channel: _addressed(batch, *both) for channel, both in due.items() if both[0]},
        Counter(why for why, _ in reviews.values()),
    )


def prediction_messages(
    ids: Iterable[Any], made: Predictions, model: str, epoch: str
) -> list[Prediction]:
    status = repeat("warming_up" if made.warming_up else "ok")
    numbers = _objects(made.classes, made.probabilities), _objects(made.actions, made.risks)
    shared = map(repeat, (model, epoch, made.model_version))
    return list(map(Prediction, ids, status, made.predicted, made.decisions, *numbers, *shared))


def dead_letter(letter: Unsent) -> bytes:
    return _encode(
        {
            "reason": letter.reason,
            "message": letter.message,
            "source": letter.source,
            "original_base64": letter.original[:_ORIGINAL_BYTES],
            "truncated": letter.truncated or len(letter.original) > _ORIGINAL_BYTES,
        }
    )


def _objects(names: list[str], matrix: Floats) -> Iterable[Any]:
    """Each row by name. A struct is made and written in half the time that a dict takes."""
    struct = _struct_of(tuple(names))
    return map(struct, *matrix.T.tolist()) if struct else by_name(names, matrix)


@lru_cache(maxsize=16)
def _struct_of(names: tuple[str, ...]) -> type | None:
    fields = {f"f{place}": name for place, name in enumerate(names)}
    try:
        return (
            msgspec.defstruct("Numbers", list(fields), rename=fields, gc=False) if names else None
        )
    except ValueError:  # A name needs escaping in JSON, which a struct's fields cannot have.
        return None


def _reviews(
    batch: Batch, records: list[int], predictions: list[Prediction], review: ReviewSection
) -> dict[int, tuple[str, bytes]]:
    """By record: why it goes to review, and its message."""
    reviews = {}
    for record, prediction in zip(records, predictions, strict=True):
        if prediction.decision in review.actions:
            why = "decision"
        elif review.audit_share and _lot(prediction.id) < review.audit_share:
            why = "audit"
        else:
            continue
        event = batch.events[record]
        message = {"id": prediction.id, "why": why, "event": event, "prediction": prediction}
        value = _encode(message)
        reviews[record] = (
            why,
            _encode(message | {"event": None}) if len(value) > _REVIEW_BYTES else value,
        )
    return reviews


def _lot(given_id: object) -> float:
    """A number from 0 up to 1 that every worker draws alike for an id."""
    return int.from_bytes(blake2b(str(given_id).encode(), digest_size=6).digest()) / 2**48


def _addressed(batch: Batch, records: list[int], values: list[bytes]) -> Outgoing:
    """A record that has no key gives its id."""
    keys, headers = list(map(batch.records.keys.__getitem__, records)), batch.records.headers
    if None in keys:
        ids = id_bytes(list(map(batch.ids.__getitem__, records)))
        keys = [own if key is None else key for key, own in zip(keys, ids, strict=True)]
    return Outgoing(values, keys, list(map(headers.__getitem__, records)) if any(headers) else None)
