"""What the review page asks for: the next items, and that a label be taken or undone."""

import time
from functools import partial
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from streamnb.config import EventsSection
from streamnb.events.journal import OWN
from streamnb.fields.paths import Event
from streamnb.ledger.digests import key_of, owner_of
from streamnb.ledger.entry import ENTRIES, decode_entry
from streamnb.ledger.labelers import Census, Labeler
from streamnb.ledger.review_queue import LEASE_SECONDS, Item, Leased, ReviewQueue
from streamnb.ledger.rewriting import pages
from streamnb.model.analysis.explanation import explain
from streamnb.model.decisions import predict
from streamnb.model.inputs import Inputs
from streamnb.model.predictions import Predictions
from streamnb.model.tables.classes import class_key
from streamnb.model.tables.scopes import scope_of
from streamnb.server.marks import Field, fields_of
from streamnb.server.replies import RefusedError, Reply, encode
from streamnb.server.service import Service

Name = Annotated[str, Meta(pattern=r"\S", max_length=512)]
Keys = Annotated[list[Annotated[str, Meta(pattern="^[0-9a-f]{24}$")]], Meta(max_length=1_000)]

_CANDIDATES = 9


class Asking(Struct, forbid_unknown_fields=True):
    """A reviewer's request for items."""

    session: Name
    """Any name that is this reviewer's alone."""
    count: Annotated[int, Meta(ge=0, le=20)] = 1
    held: Keys = []
    skipped: Keys = []


class Guess(Struct):
    """What the model now says of an item."""

    against: str | None
    probabilities: list[tuple[str, float]]
    """The likeliest classes, in order."""


class Shown(Struct):
    """An item of the queue. An audit has no guess and no marks, which would sway its label."""

    key: str
    """Names it in the queue."""
    id: str
    tenant: str
    audit: bool
    at: float
    fields: list[Field]
    guess: Guess | None


class Offer(Struct):
    """The answer to a request for items."""

    items: list[Shown]
    gone: list[str]
    """Those that were held, and have left the queue or gone to another reviewer."""
    length: int
    model: str
    classes: list[str]
    takes_new_classes: bool
    labeler: str | None
    """Whom the proxy has signed in."""


class Original(Struct, forbid_unknown_fields=True):
    """An item as it was shown, by which an undo puts it back in the queue."""

    audit: bool
    at: float
    event: dict[str, str]


class Answer(Struct, forbid_unknown_fields=True):
    """A reviewer's label. With none, their last label of this id is undone."""

    session: Name
    id: Name
    label: Name | None
    labeler: Annotated[str, Meta(max_length=512)] = ""
    tenant: Annotated[str, Meta(max_length=512)] = ""
    original: Original | None = None


class Effect(Struct):
    """What a label did."""

    outcome: str
    guess: str | None
    """The class that the model had predicted."""
    before: float | None
    """The probability of this label for this event, and then the same once it was learned."""
    after: float | None


class ReviewService:
    """Serves reviewers from the store's queue."""

    def __init__(self, service: Service) -> None:
        self._service, self._replica, self._model = service, service.replica, service.replica.model
        self._shape = (service.topic and service.topic.shape) or EventsSection()

    async def offer(self, asking: Asking, labeler: str | None, tenant: str | None) -> Offer:
        held, skipped = (list(map(bytes.fromhex, keys)) for keys in (asking.held, asking.skipped))
        lease = partial(self._queue().lease, asking.session, asking.count, set(held), skipped)
        if tenant:
            lease = partial(lease, hidden=partial(self._service.owners.foreign, tenant))
        leased, kept, length = await self._service.ask(lambda: lease(time.time()))
        items = await self._service.ask(partial(self._shown, leased))
        gone = [given for given, key in zip(asking.held, held, strict=True) if key not in kept]
        spec, classes = self._model.spec, self._model.classes.listed
        if tenant and spec.tenants:
            _, made = await self._service.ask(
                partial(self._predict, [{spec.tenants.field: tenant}])
            )
            classes = list(made.probability_dicts()[0])
        return Offer(items, gone, length, spec.model.name, classes, not spec.classes, labeler)

    async def answer(self, answer: Answer, labeler: str | None, tenant: str | None) -> Reply:
        queue, shape, tenants = self._queue(), self._shape, self._model.spec.tenants
        answer.tenant = tenant or answer.tenant
        key = key_of(self._service.config, answer.id, answer.tenant)
        ask, store = self._service.ask, self._replica.store
        stored = (await ask(partial(store.read, {ENTRIES: [key]})))[1][ENTRIES][key]
        if (
            tenant
            and stored
            and owner_of(decode_entry(stored), self._service.config).tenant != scope_of(tenant)
        ):
            stored = b""
        if (fields := decode_entry(stored).fields if stored else None) is None:
            why = "the event has left the ledger, so it can no longer be labelled"
            raise RefusedError(422, "unmatched_feedback", why)
        inputs, before = await ask(partial(self._predict, [fields]))
        said = (shape.label, answer.label) if answer.label else (shape.retract, OWN)
        statement = dict([(shape.id, answer.id), (shape.labeler, labeler or answer.labeler), said])
        statement |= {tenants.field: answer.tenant} if tenants else {}
        [reply] = await self._service.learn([encode(statement)], shape)
        if reply.status >= 400:
            return reply
        outcome = msgspec.json.decode(reply.body)["outcome"]
        if outcome == "skipped":
            raise RefusedError(403, "forbidden", "this labeler is in feedback.blocked_labelers")
        if answer.label:
            await ask(partial(queue.remove, [key]))  # With Kafka, a worker would do so only later.
        else:
            [regret] = self._model.loss.regrets(before.probabilities, inputs.amounts).tolist()
            was = answer.original or Original(False, queue.now, {})
            lease = answer.session, time.time() + LEASE_SECONDS
            item = Item(max(0, regret), was.audit, was.at, *lease, is_owed=not was.audit)
            await ask(
                partial(queue.add, {key: (item, encode({"id": answer.id, "event": was.event}))})
            )
        after = None
        if outcome != "sent":
            after = _chance((await ask(partial(self._predict, [fields])))[1], answer.label)
        effect = Effect(outcome, before.predicted[0], _chance(before, answer.label), after)
        return Reply(reply.status, encode(effect))

    async def labelers(self, tenant: str | None) -> list[Labeler]:
        if not self._service.config.feedback:
            raise RefusedError(404, "not_found", "labelers are known only with [feedback]")
        census, ledger = Census(), pages(self._replica.store, self._service.config, tenant)
        # Each page is a job of its own, so decisions go on between them.
        while (page := await self._service.ask(lambda: next(ledger, None))) is not None:
            census.add(page)
        return census.labelers()

    def _queue(self) -> ReviewQueue:
        if self._service.queue is None:
            why = "the review queue needs [feedback] and [review] in the config"
            raise RefusedError(404, "not_found", why)
        return self._service.queue

    def _predict(self, events: list[Event]) -> tuple[Inputs, Predictions]:
        self._replica.sync(inputs := self._model.read(events, {}))
        return inputs, predict(self._model, inputs)

    def _shown(self, leased: list[Leased]) -> list[Shown]:
        inputs, made = self._predict([one.entry.fields or {} for one in leased])
        shown, causes = [], explain(self._model, inputs, made)
        tenants = [""] * len(leased) if inputs.tenants is None else inputs.tenants
        for (key, item, stored, entry), tenant, chances, why in zip(
            leased, tenants, made.probability_dicts(), causes, strict=True
        ):
            message: dict[str, Any] = msgspec.json.decode(stored)
            likeliest = sorted(chances.items(), key=lambda pair: -pair[1])[:_CANDIDATES]
            guess = Guess(why.against, likeliest) if chances and not item.is_audit else None
            event = (message.get("event") or entry.event).copy()
            for field in self._service.config.events.fields:  # A label would sway the reviewer.
                event.pop(field, None)
            fields = fields_of(event, self._model, why if guess else None)
            name = str(message["id"])
            shown.append(Shown(key.hex(), name, tenant, item.is_audit, item.at, fields, guess))
        return shown


def _chance(made: Predictions, label: str | None) -> float | None:
    chances = {class_key(name): chance for name, chance in made.probability_dicts()[0].items()}
    return chances.get(class_key(label), 0.0) if label else None
