"""The policy stage: from the action of least risk to the decision that goes out."""

from collections import Counter
from collections.abc import Collection
from functools import partial
from itertools import compress
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import astuple

from streamnb.choice import Choice, Referral
from streamnb.errors import UnavailableError
from streamnb.events.batch import Batch
from streamnb.events.features import Features
from streamnb.ledger.entry import keys_of
from streamnb.ledger.policy import Gaps, Request, grant, lot
from streamnb.ledger.review_queue import ReviewQueue
from streamnb.ledger.scoring import Scored
from streamnb.model.predictions import Predictions
from streamnb.model.tables.arrays import Floats
from streamnb.replica.replica import Replica
from streamnb.stores.protocol import Store

_Asking = dict[int, tuple[Referral, float | None]]
"""By record: its referral, and what that would save; None if it was drawn by lot."""


class Referrals(Struct):
    """A batch's events that go to review, by record, and how many found no room."""

    sent: dict[int, Referral] = {}
    declined: Counter[str] = field(default_factory=Counter)


class Policy:
    """Rations reviews and explores. Without a `store`, it can grant no review that is rationed."""

    def __init__(self, replica: Replica, queue: ReviewQueue | None, store: Store | None) -> None:
        self._replica, self._config = replica, replica.config
        self._queue, self._store = queue, store
        self._gaps, review = Gaps(), replica.config.review
        self._reviewing = review.actions if review else []
        self._audit_share = review.audit_share if review else 0.0

    def apply(
        self, batch: Batch, features: Features, scored: list[Scored], early: Collection[int]
    ) -> Referrals:
        """Change the predictions in place. The `early` records have their labels already."""
        referrals, config = Referrals(), self._config
        for records, made in scored if config.review or config.explore else ():
            going = set(batch.records.unpublished(records))
            places = {record: at for at, record in enumerate(records) if record in going}
            made.decisions = list(made.decisions)
            regrets = self._regrets(made, features.inputs.amounts[records])
            part = _Part(batch, made, places, regrets, referrals)
            if self._reviewing:
                self._refer_decisions(part)
            if config.explore:
                self._explore(part, early)
            if config.review:
                self._refer_novel(part)
                self._refer_by_lot(part)
        return referrals

    def _regrets(self, made: Predictions, amounts: Floats) -> list[float]:
        return list(self._replica.model.loss.regrets(made.probabilities, amounts).clip(0).tolist())

    def _is_owed(self, decision: str | None, is_warming: bool) -> bool:
        return decision is not None and (bool(self._others()) or is_warming)

    def _others(self) -> list[str]:
        """The actions that can take the place of a review."""
        actions = self._replica.model.loss.actions if self._config.loss else ()
        return [name for name in actions if name not in self._reviewing]

    def _refer_decisions(self, part: "_Part") -> None:
        """An event that got no decision needs a person too, and its label ends the warming up."""
        made, asking, instead, others = part.made, _Asking(), {}, self._others()
        for record, at in part.places.items():
            if (decision := made.decisions[at]) is None or decision in self._reviewing:
                saving, is_warming = part.regrets[at], bool(made.warming_up[at])
                if not is_warming and (offered := part.offered(at, others)):
                    instead[record] = min(offered, key=partial(part.risk, at))
                    saving = part.risk(at, instead[record]) - part.risk(at, decision)
                is_owed = self._is_owed(decision, is_warming)
                asking[record] = Referral("decision", part.regrets[at], is_owed), saving
        for record in self._ration(part, asking):
            if asking[record][0].is_owed:
                made.decisions[part.places[record]] = instead.get(record)

    def _explore(self, part: "_Part", early: Collection[int]) -> None:
        made, batch, explore = part.made, part.batch, self._config.explore
        made.choices = list(map(Choice, made.decisions))
        if not (explore and batch.records.are_served_by(self._config)):
            return
        others = {
            record: (at, other)
            for record, at in part.places.items()
            if (other := explore.actions.get(made.decisions[at] or "")) and record not in early
        }
        gaps = [
            part.risk(at, other) - part.risk(at, made.decisions[at])
            for at, other in others.values()
        ]
        chances = self._gaps.chances(self._store, gaps, explore.share) if gaps else []
        for (record, (at, other)), chance in zip(others.items(), chances, strict=True):
            if lot(batch.ids[record], b"explore") < chance:
                made.choices[at] = Choice(other, chance, made.decisions[at])
                part.referrals.sent.pop(record, None)
            else:
                made.choices[at] = Choice(made.decisions[at], round(1 - chance, 6))

    def _refer_novel(self, part: "_Part") -> None:
        each = enumerate(part.made.novelties())
        novel, sent = {at for at, novelty in each if self._is_novel(novelty)}, part.referrals.sent
        records = (pair for pair in part.places.items() if pair[1] in novel and pair[0] not in sent)
        asking: _Asking = {
            i: (Referral("novel", part.regrets[at]), part.regrets[at]) for i, at in records
        }
        self._ration(part, asking)

    def _is_novel(self, novelty: float | None) -> bool:
        bar = self._config.review and self._config.review.novel
        return isinstance(bar, float) and novelty is not None and novelty > bar

    def _refer_by_lot(self, part: "_Part") -> None:
        """The audits, and the events that are explored by a review."""
        choices, asking = part.made.choices, _Asking()
        for record, at in part.places.items() if self._audit_share or choices else ():
            if choices and choices[at].instead_of and choices[at].decision in self._reviewing:
                asking[record] = Referral("decision", part.regrets[at], True), None
            elif (
                record not in part.referrals.sent
                and lot(part.batch.ids[record]) < self._audit_share
            ):
                asking[record] = Referral("audit", part.regrets[at]), None
        declined = set(self._ration(part, asking))
        for record in (record for record in asking if asking[record][0].is_owed):
            decision, chance, instead_of = astuple(choices[at := part.places[record]])
            if record in declined:
                choices[at] = Choice(instead_of, 1 - chance)
            else:
                chance = max(round(chance * asking[record][0].chance, 6), 1e-6)
                choices[at] = Choice(decision, chance, instead_of)

    def _ration(self, part: "_Part", asking: _Asking) -> list[int]:
        """Send to review those that there is room for, each with its saving. Returns the others."""
        records, sent = [i for i in asking if i not in part.batch.erased], part.referrals.sent
        try:
            queued, records = self._room_in_queue(part, {i: asking[i] for i in records})
            chances = self._granted(part.batch, {i: asking[i][1] for i in records})
            for record, chance in chances.items():
                asking[record][0].chance = chance
            records = sorted([*queued, *filter(chances.get, records)])
        except UnavailableError:  # The batch is stored, and its events want their answers.
            records = []
        sent |= {record: asking[record][0] for record in records}
        declined = [record for record in asking if record not in sent]
        part.referrals.declined.update(asking[record][0].why for record in declined)
        return declined

    def _room_in_queue(self, part: "_Part", asking: _Asking) -> tuple[list[int], list[int]]:
        """The records that are there already, as a repeated one may be; and those that fit."""
        if not (asking and self._queue and part.batch.records.are_served_by(self._config)):
            return [], list(asking)
        held = self._queue.holds(keys_of(part.batch.names(list(asking))))
        queued = list(compress(asking, held))
        owed = [
            i
            for i, is_held in zip(asking, held, strict=True)
            if asking[i][0].is_owed and not is_held
        ]
        taken = sum(one.is_owed for one in part.referrals.sent.values())
        room = max(self._queue.room(taken + len(owed)) - taken, 0)
        others = {*queued, *sorted(owed, key=lambda i: -(asking[i][1] or 0))[room:]}
        return queued, [record for record in asking if record not in others]

    def _granted(self, batch: Batch, savings: dict[int, float | None]) -> dict[int, float]:
        """By record, as `grant` gives it."""
        if not (savings and self._config.review and (capacity := self._config.review.capacity)):
            return dict.fromkeys(savings, 1.0)
        if self._store is None:
            return {}
        requests, is_served = [], batch.records.are_served_by(self._config)
        for record, saving in savings.items():
            # Reviewers get a backlog at once, but a shadow is judged as if it had kept up.
            at = (
                batch.stream_time(record)
                if is_served or batch.times
                else batch.records.first_seen[record]
            )
            requests.append(Request(at, saving, lot(batch.ids[record], b"ties")))
        return dict(zip(savings, grant(self._store, capacity, requests), strict=True))


class _Part(NamedTuple):
    """Predictions on their way out."""

    batch: Batch
    made: Predictions
    places: dict[int, int]
    """By record, for those that are to be published: its place among the predictions."""
    regrets: list[float]
    referrals: Referrals

    def offered(self, place: int, actions: list[str]) -> list[str]:
        """These actions, less the classes that do not reach an event's tenant."""
        if self.made.known is None:
            return actions
        hidden = set(compress(self.made.classes, ~self.made.known[place]))
        return [action for action in actions if action not in hidden]

    def risk(self, place: int, action: str | None) -> float:
        """An action that is not in the loss matrix, as a fallback may be, risks 1."""
        actions = self.made.actions
        return float(self.made.risks[place, actions.index(action)]) if action in actions else 1.0
