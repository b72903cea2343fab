"""What the review page asks for: the next items, and that a label be taken or undone."""

import time
from functools import partial
from typing import Any

import msgspec

from streamnb.config import EventsSection
from streamnb.errors import quote
from streamnb.events.journal import OWN
from streamnb.fields.paths import Event
from streamnb.ledger.answering import Answering
from streamnb.ledger.digests import key_of, owner_of, tenant_digest
from streamnb.ledger.entry import ENTRIES, Entry, Statement, decode_entries
from streamnb.ledger.review_queue import LEASE_SECONDS, Item, Leased
from streamnb.model.analysis.explanation import explain
from streamnb.model.decisions import predict
from streamnb.model.inputs import Inputs
from streamnb.model.predictions import Predictions
from streamnb.model.tables.classes import class_key
from streamnb.server.marks import fields_of
from streamnb.server.replies import RefusedError, Reply, encode
from streamnb.server.review_messages import (
    Answer,
    Asking,
    Effect,
    Guess,
    Offer,
    Original,
    Overruling,
    Shown,
)
from streamnb.server.service import Service

_CANDIDATES = 9


class ReviewService:
    """Serves reviewers from the store's queue."""

    def __init__(self, service: Service) -> None:
        if service.queue is None:
            why = "the review queue needs [feedback] and [review] in the config"
            raise RefusedError(404, "not_found", why)
        self._queue = service.queue
        self._service, self._replica, self._model = service, service.replica, service.replica.model
        self._shape = (service.topic and service.topic.shape) or EventsSection()

    def offer(self, asking: Asking, labeler: str | None, tenant: str | None) -> Offer:
        """This is a job for the store's thread."""
        spec = self._model.spec
        held, skipped = (list(map(bytes.fromhex, keys)) for keys in (asking.held, asking.skipped))
        lease = partial(self._queue.lease, asking.session, asking.count, set(held), skipped)
        if tenant:
            lease = partial(lease, hidden=partial(self._service.owners.foreign, tenant))
        leased, kept, length = lease(time.time())
        mixed = [*kept, *(one.key for one in leased)] if spec.tenants and not tenant else []
        return Offer(
            items=self._shown(leased),
            gone=[given for given, key in zip(asking.held, held, strict=True) if key not in kept],
            overruled=self._overruled(asking.answered, tenant),
            length=length,
            model=spec.model.name,
            classes=self._classes(tenant),
            own_classes=self._own_classes(mixed) if mixed else {},
            takes_new_classes=not spec.classes,
            labeler=labeler,
            has_tenants=bool(spec.tenants),
            tenant=tenant,
            now=time.time(),
        )

    async def answer(self, answer: Answer, labeler: str | None, tenant: str | None) -> Reply:
        ask, queue, now = self._service.ask, self._queue, time.time()
        answer.tenant = tenant or answer.tenant
        key = key_of(self._service.config, answer.id, answer.tenant)
        if answer.key not in (None, key.hex()):
            raise RefusedError(403, "forbidden", "it was given for an event of another tenant")
        entry = (await ask(partial(self._entries, [key], tenant))).get(key)
        if entry is None or entry.fields is None:
            why = "the event has left the ledger, so it can no longer be labelled"
            raise RefusedError(422, "unmatched_feedback", why)
        inputs, before = await ask(partial(self._predict, [entry.fields]))
        label = await ask(partial(self._class_now, answer.label, entry)) if answer.label else ""
        said = Statement(min(answer.at or now, now), label, labeler or answer.labeler)
        answering = Answering(self._replica.store, key, said)
        if answer.label:
            outcome = await self._label(answer, said, answering)
        elif await ask(answering.has_answered):
            outcome = await self._state(answer, said)
            [regret] = self._model.loss.regrets(before.probabilities, inputs.amounts).tolist()
            was = answer.original or Original(False, queue.now, {})
            lease = answer.session, time.time() + LEASE_SECONDS
            item = Item(max(0, regret), was.audit, was.at, *lease, is_owed=not was.audit)
            message = encode({"id": answer.id, "event": was.event})
            await ask(partial(queue.add, {key: (item, message)}))
        else:
            raise RefusedError(409, "not_labelled", f"{quote(said.labeler)} has not labelled it")
        after = None
        if outcome != "sent":
            after = _chance((await ask(partial(self._predict, [entry.fields])))[1], label)
        effect = Effect(outcome, before.predicted[0], _chance(before, label), after)
        return Reply(202 if outcome == "sent" else 200, encode(effect))

    async def _label(self, answer: Answer, said: Statement, answering: Answering) -> str:
        ask = self._service.ask
        if other := await ask(partial(answering.take, time.time(), overrule=answer.overrule)):
            who = quote(other.labeler) if other.labeler else "someone"
            raise RefusedError(409, "stale", f"{who} has labelled it {quote(other.label)}")
        try:
            return await self._state(answer, said)
        except RefusedError:
            await ask(answering.release)
            raise

    async def _state(self, answer: Answer, said: Statement) -> str:
        """Have a statement learned as any other is, and return its outcome."""
        shape, config = self._shape, self._service.config
        statement: dict[Any, object] = {shape.id: answer.id, shape.labeler: said.labeler}
        statement |= {shape.label: said.label} if said.label else {shape.retract: OWN}
        statement |= {config.tenants.field: answer.tenant} if config.tenants else {}
        if answer.at and not config.has_event_time:  # There it would move the stream's clock.
            statement[shape.labeled_at] = said.at
        [reply] = await self._service.learn([encode(statement)], shape)
        told: dict[str, str] = msgspec.json.decode(reply.body)
        if reply.status >= 400:
            raise RefusedError(reply.status, told["reason"], told["message"])
        if told["outcome"] == "skipped":
            raise RefusedError(403, "forbidden", "this labeler is in feedback.blocked_labelers")
        return told["outcome"]

    def _predict(self, events: list[Event]) -> tuple[Inputs, Predictions]:
        self._replica.sync(inputs := self._model.read(events, {}))
        return inputs, predict(self._model, inputs)

    def _classes(self, tenant: str | None) -> list[str]:
        if not (tenant and (tenants := self._model.spec.tenants)):
            return self._model.classes.listed
        return list(self._predict([{tenants.field: tenant}])[1].probability_dicts()[0])

    def _class_now(self, label: str, entry: Entry) -> str:
        """A page may still offer a class that has just been renamed, merged or dropped."""
        tenant = owner_of(entry, self._service.config).tenant
        if name := self._model.classes.aliases.current(label, tenant):
            return name
        raise RefusedError(422, "unknown_label", f"the class {quote(label)} has been dropped")

    def _own_classes(self, keys: list[bytes]) -> dict[str, list[str]]:
        entries = self._entries(keys, None)
        events = {key.hex(): entry.fields for key, entry in entries.items() if entry.fields}
        chances = self._predict(list(events.values()))[1].probability_dicts()
        return dict(zip(events, map(list, chances), strict=True))

    def _entries(self, keys: list[bytes], tenant: str | None) -> dict[bytes, Entry]:
        """Those that there are, and that are this tenant's."""
        entries = decode_entries(self._replica.store.rows(ENTRIES, keys)).items()
        config, own = self._service.config, tenant_digest(tenant or "")
        return {key: e for key, e in entries if own in ("", owner_of(e, config).tenant)}

    def _overruled(self, answered: dict[str, str], tenant: str | None) -> dict[str, Overruling]:
        entries = self._entries(list(map(bytes.fromhex, answered)), tenant)
        found = {k: one for k, e in entries.items() if (one := _overruling(e, answered[k.hex()]))}
        # The ledger has not yet got the last word on an event that was answered again just now.
        pending = self._queue.answered(list(found))
        return {key.hex(): one for key, one in found.items() if key not in pending}

    def _shown(self, leased: list[Leased]) -> list[Shown]:
        inputs, made = self._predict([one.entry.fields or {} for one in leased])
        shown, causes = [], explain(self._model, inputs, made)
        tenants = [""] * len(leased) if inputs.tenants is None else inputs.tenants
        for (key, item, stored, entry), owner, chances, why in zip(
            leased, tenants, made.probability_dicts(), causes, strict=True
        ):
            message: dict[str, Any] = msgspec.json.decode(stored)
            likeliest = sorted(chances.items(), key=lambda pair: -pair[1])[:_CANDIDATES]
            guess = Guess(why.against, likeliest) if chances and not item.is_audit else None
            event = dict(message.get("event") or self._listed(entry.event))
            for field in self._service.config.events.fields:  # A label would sway the reviewer.
                event.pop(field, None)
            fields = fields_of(event, self._model, why if guess else None)
            place = key.hex(), str(message["id"]), owner, item.is_audit, item.at
            shown.append(Shown(*place, fields, guess))
        return shown

    def _listed(self, event: Event) -> Event:
        """The ledger may keep fields that `review.fields` keeps from reviewers."""
        listed = self._service.config.review_fields
        return {k: v for k, v in event.items() if listed is None or k in listed}


def _overruling(entry: Entry, labeler: str) -> Overruling | None:
    """What holds in place of this labeler's label, unless that does or they took it back."""
    standing, name = entry.standing(), class_key(labeler)
    if own := next((one for one in standing if class_key(one.labeler) == name), None):
        if not own.label:  # Its class was dropped.
            return Overruling("", None)
        is_same = class_key(own.label) == class_key((holds := standing[-1]).label)
        return None if is_same else Overruling(holds.labeler, holds.label or None)
    is_struck = any(one.struck and class_key(one.labeler) == name for one in entry.statements)
    return Overruling("", None) if is_struck else None


def _chance(made: Predictions, label: str) -> float | None:
    chances = {class_key(name): chance for name, chance in made.probability_dicts()[0].items()}
    return chances.get(class_key(label), 0.0) if label else None
