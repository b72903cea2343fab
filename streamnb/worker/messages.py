"""The encode stage: predictions, review messages and dead letters as bytes."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, UnsetType, structs

from streamnb.bulk import encode_each
from streamnb.choice import Referral
from streamnb.config import Config
from streamnb.events.batch import Batch, id_bytes
from streamnb.events.features import Features
from streamnb.fields.paths import lookup
from streamnb.fields.values import iso_time, mended
from streamnb.ledger.scoring import Scored
from streamnb.ledger.served import as_reasons, leading_shares
from streamnb.ledger.unsent import Unsent
from streamnb.model.fingerprint import config_hash
from streamnb.model.predictions import Predictions, by_name
from streamnb.model.shares import Reason
from streamnb.model.tables.arrays import Floats
from streamnb.registry.framing import VALUE_HEADER
from streamnb.replica.replica import Replica
from streamnb.transports.protocol import Channel, Headers
from streamnb.worker.avro_output import AvroOutput

_ORIGINAL_BYTES = 700_000
"""In base64, this still fits a broker's default limit of 1 MB."""
_MESSAGE_BYTES = 950_000

_encode = msgspec.json.Encoder().encode


class Prediction(msgspec.Struct, gc=False):
    """The message that answers an event. The fields from `tenant` on are there only if needed."""

    id: Any
    """As given; or else `topic:partition:offset`, or a file's short hash and a record's number."""
    status: str
    """`ok`, or `warming_up` until two classes have `min_labels` labels each."""
    predicted: str | None
    """The most probable class. It is not called `label`, so feeding it back trains nothing."""
    decision: str | None
    """The action to take. A tie goes to the first listed, or else the first in sort order."""
    probabilities: Any
    """By class."""
    risks: Any
    """By action: its expected cost for this event."""
    model: str
    model_epoch: str
    """Renewed whenever versions may repeat: after an import, or a loss of data."""
    model_version: int
    """How many label changes the model had taken."""
    tenant: str | UnsetType | None = UNSET
    ignored: list[str] | UnsetType = UNSET
    """The features, or a cost's field, whose values were dropped under `on_bad_value`."""
    fields: dict[str, Any] | UnsetType = UNSET
    """Those of `output.copy`. They are null if they would take the message past 950,000 bytes."""
    reasons: list[Reason] | UnsetType = UNSET
    decided_at: str | UnsetType = UNSET
    config_hash: str | UnsetType = UNSET
    """It changes with `[model]`, `[features]` and `[loss]`."""
    novelty: float | UnsetType | None = UNSET
    """The share of recent labelled events that lay nearer to a class; null until there are ten."""
    propensity: float | UnsetType = UNSET
    """Under `[explore]`, the chance that the event had of getting this decision."""
    explored: bool | UnsetType = UNSET
    instead_of: str | UnsetType = UNSET


class Outgoing(NamedTuple):
    """Messages for one channel, each with the key and the headers of its record."""

    records: list[int]
    values: list[bytes]
    keys: list[bytes | None]
    headers: list[Headers | None] | None


class Messages(NamedTuple):
    """All that a batch publishes, and for each record that goes to review, its message."""

    by_channel: dict[Channel, Outgoing]
    reviews: dict[int, bytes]


class Encoder:
    """Writes a batch's messages as the config asks."""

    def __init__(self, config: Config) -> None:
        self._config, self._hash = config, config_hash(config)
        is_avro = config.output.format == "avro" and "predictions" in config.output_topics
        self._avro = AvroOutput(config) if is_avro else None

    def prepare(self) -> None:
        """Do what could fail, before the batch is stored."""
        if self._avro:
            self._avro.register()

    def encode(
        self,
        batch: Batch,
        features: Features,
        scored: list[Scored],
        epoch: str,
        referrals: Mapping[int, Referral],
    ) -> Messages:
        config, records, predictions = self._config, list[int](), list[Prediction]()
        for part in scored:
            records += part.records
            predictions += self.predictions(batch, features, part, epoch)
        if len(scored) > 1:
            order = sorted(range(len(records)), key=records.__getitem__)
            records, predictions = [records[i] for i in order], [predictions[i] for i in order]

        reviews = (
            {
                record: self._review(batch, record, prediction, referrals[record].why)
                for record, prediction in zip(records, predictions, strict=True)
                if record in referrals
            }
            if referrals
            else {}
        )
        places, rejects = batch.records, features.rejects
        rejected = batch.records.unpublished(sorted(rejects))
        values = places.values if config.output.originals else [b""] * len(places.values)
        letters = [Unsent(*rejects[i], places.places[i], values[i], False) for i in rejected]
        due: dict[Channel, tuple[list[int], list[bytes]]] = {
            "predictions": (records, self._written(predictions)),
            "reviews": (list(reviews), list(reviews.values())),
            "dead_letters": (rejected, list(map(dead_letter, letters))),
        }
        outgoing = {channel: _addressed(batch, *both) for channel, both in due.items() if both[0]}
        return Messages(outgoing, reviews)

    def predictions(
        self, batch: Batch, features: Features, scored: Scored, epoch: str
    ) -> list[Prediction]:
        config, output, (records, made) = self._config, self._config.output, scored
        ids = map(batch.ids.__getitem__, records)
        numbers = _objects(made.classes, made.probabilities), _objects(made.actions, made.risks)
        if made.known is not None:
            numbers = made.probability_dicts(), made.risk_dicts()
        shared = map(repeat, (config.model.name, epoch, made.model_version))
        tenants = [[batch.tenants[record] or None for record in records]] if batch.tenants else []
        answer: Any = made.statuses(), made.predicted, made.served, *numbers, *shared, *tenants
        predictions = list(map(Prediction, ids, *answer))
        _add_extras(predictions, made)
        if not (features.ignored or output.copied or output.reasons or output.stamp):
            return predictions
        now = iso_time(batch.records.now)
        for place, (record, prediction) in enumerate(zip(records, predictions, strict=True)):
            if record in features.ignored:
                prediction.ignored = self._readers_of(features.ignored[record])
            if output.copied:
                prediction.fields = _fields(batch, record, output.copied)
            if output.reasons:
                prediction.reasons = made.reasons[place] if made.reasons else []
            if output.stamp:
                prediction.decided_at, prediction.config_hash = now, self._hash
        return predictions

    def as_served(
        self, batch: Batch, features: Features, scored: Scored, replica: Replica
    ) -> dict[int, bytes]:
        """By record: its prediction for the journal, always with a stamp and with reasons."""
        predictions, made = self.predictions(batch, features, scored, replica.epoch), scored[1]
        owners, shares = (part.tolist() for part in leading_shares(made))
        now, names = iso_time(batch.records.now), replica.model.owners
        for one, *leading in zip(predictions, owners, shares, strict=True):
            one.fields, one.decided_at, one.config_hash = UNSET, now, self._hash
            one.reasons = as_reasons(names, *leading) if one.reasons is UNSET else one.reasons
        return dict(zip(scored.records, map(_encode, predictions), strict=True))

    def _review(self, batch: Batch, record: int, prediction: Prediction, why: str) -> bytes:
        event = _fields(batch, record, self._config.review_fields)
        message = {"id": prediction.id, "why": why, "event": event, "prediction": prediction}
        if len(value := _encode(message)) > _MESSAGE_BYTES:
            return _encode(message | {"event": None, "prediction": _without_fields(prediction)})
        return value

    def _written(self, predictions: list[Prediction]) -> list[bytes]:
        write = self._avro.write if self._avro else _encode
        values = list(map(write, predictions)) if self._avro else encode_each(predictions)
        if self._config.output.copied and max(map(len, values), default=0) > _MESSAGE_BYTES:
            for place in (at for at, value in enumerate(values) if len(value) > _MESSAGE_BYTES):
                values[place] = write(_without_fields(predictions[place]))
        return values

    def _readers_of(self, fields: list[str]) -> list[str]:
        """The features that read these fields. A field that only a cost reads goes by its name."""
        specs = self._config.features.items()
        names = [name for name, spec in specs if not set(fields).isdisjoint(spec.reads(name))]
        return names + [field for field in fields if field not in self._config.feature_fields]


def _add_extras(predictions: list[Prediction], made: Predictions) -> None:
    for prediction, novelty in zip(predictions, made.novelties(), strict=False):
        prediction.novelty = novelty
    for prediction, choice in zip(predictions, made.choices, strict=False):
        prediction.propensity = choice.propensity
        if choice.instead_of:
            prediction.explored, prediction.instead_of = True, choice.instead_of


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
    struct = names and _struct_of(tuple(names))
    return map(struct, *matrix.T.tolist()) if struct else by_name(names, matrix)


@lru_cache(maxsize=16)
def _struct_of(names: tuple[str, ...]) -> type | None:
    fields = {f"f{place}": name for place, name in enumerate(names)}
    try:
        return msgspec.defstruct("Numbers", list(fields), rename=fields, gc=False)
    except ValueError:  # A name needs escaping in JSON, which a struct's fields cannot have.
        return None


def _fields(batch: Batch, record: int, names: list[str] | None) -> Any:
    """These fields of an event, or all of it."""
    event = batch.events[record]
    chosen = event if names is None else {name: lookup(event, name) for name in names}
    return mended(chosen) if record in batch.damaged else chosen


def _without_fields(prediction: Prediction) -> Prediction:
    """For a message that the broker would refuse, and the worker then offer again for ever."""
    fields = prediction.fields
    return structs.replace(prediction, fields=fields and dict.fromkeys(fields))


def _addressed(batch: Batch, records: list[int], values: list[bytes]) -> Outgoing:
    """A record that has no key gives its id."""
    keys, headers = list(map(batch.records.keys.__getitem__, records)), batch.records.headers
    if None in keys:
        ids = id_bytes(list(map(batch.ids.__getitem__, records)))
        keys = [name if key is None else key for key, name in zip(keys, ids, strict=True)]
    own = [_passed_on(headers[record]) for record in records] if any(headers) else None
    return Outgoing(records, values, keys, own)


def _passed_on(headers: Headers | None) -> Headers | None:
    """Without the id of the event's schema, by which a consumer would read our message."""
    return headers and [pair for pair in headers if pair[0] != VALUE_HEADER]
