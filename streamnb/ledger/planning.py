"""Going through a batch's labels in order, beside the entries of the ids that they speak of."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from streamnb.events.batch import Batch
from streamnb.events.features import Features, no_room_for
from streamnb.events.journal import STALE, kept_fields
from streamnb.events.rejects import Reject
from streamnb.ledger.commands import Commands, statement_of
from streamnb.ledger.digests import owner_of
from streamnb.ledger.editing import Entries
from streamnb.ledger.entry import ASSUMED, Entry, Review, Statement
from streamnb.ledger.plan import Plan
from streamnb.ledger.recount import Recount
from streamnb.ledger.review_queue import Item
from streamnb.ledger.unsent import Unsent
from streamnb.model.tables.classes import class_key
from streamnb.monitoring.protocol import Outcome
from streamnb.replica.replica import Replica
from streamnb.stores.protocol import Rows

_KEPT_BYTES = 4096
"""Of feedback that waits, for its dead letter."""
_OUT_OF_REACH = Reject(
    "out_of_reach",
    "this id's label is counted and can no longer be changed, "
    "since its event is past feedback.keep or max_kept",
)


class _Opened(Struct):
    """An entry, and how the batch has dealt with it so far."""

    key: bytes
    entry: Entry
    record: int | None = None
    """The record that has just the entry's fields."""
    asked: int | None = None
    """The record that brought the event and awaits its prediction."""
    after: int = 0
    """How many changes must be applied before its next one."""
    is_referred: bool = False
    """Whether it has only now got both its event and word of its review."""


class Planner:
    """Takes records one by one, and collects what they change in entries and in the counts."""

    def __init__(
        self, replica: Replica, batch: Batch, features: Features, stored: Rows, commands: Commands
    ) -> None:
        self._retractions = [command for command in commands.retractions if command.tenant]
        self._replica, self._batch, self._features = replica, batch, features
        self._has_fields = set(features.labelled)
        self._opened: dict[bytes, _Opened] = {}
        self._fields: dict[int, dict[str, Any]] = {}
        self._accepted = accepted = {*features.labelled, *features.feedback}
        self.recount = Recount(replica, coming=map(features.labels.__getitem__, accepted))
        self.entries = Entries(replica.store, stored)
        self.outcomes: dict[int, Outcome] = {}
        self.statements: list[tuple[Statement, Entry]] = []
        self.early: dict[int, int] = {}
        self.unsent: list[Unsent] = []
        self.touches_labels = False
        self.edits = 0
        """Events that came again with other values."""
        feedback = replica.config.feedback
        self._takes_latest = bool(feedback and feedback.features == "latest")
        self._numbers = replica.config.number_fields
        self._assumed = set(map(class_key, feedback.assume.values())) if feedback else set()
        self.delays: list[float] = []
        """Seconds from a scored event to the first label that was given for it."""
        self.contradictions: list[float] = []
        """The same, for the labels that `assume` would not have given."""

    def take(self, records: list[int], keys: list[bytes]) -> None:
        """Take these records in their order. `keys` are those of all the batch's."""
        events = list(map(self._features.events.__getitem__, records))
        self._fields = dict(zip(records, kept_fields(events, self._replica.config), strict=True))
        for record in records:
            opened = self._open(keys[record])
            if record in self._batch.decisions:
                self._decision(opened, record)
            elif record in self._accepted:
                self._statement(opened, record)
            else:
                self._event(opened, record)
            if record in self._batch.referrals:
                self._refer(opened, record)

    def items(self) -> dict[bytes, Item]:
        """The reviews that the journal tells of, and that are news to this store."""
        entries = ((key, one.entry) for key, one in self._opened.items() if one.is_referred)
        return {
            key: Item(review.regret, review.is_audit, review.at, is_owed=review.is_owed)
            for key, entry in entries
            if (review := entry.review) and not entry.has_label
        }

    def finish(self, records: int) -> Plan:
        changes = self.recount.changes(self._features.inputs)
        plan = Plan(changes, records, self.outcomes, early=self.early, recount=self.recount)
        plan.label_delays = self.delays
        plan.renewed = sorted(one.asked for one in self._opened.values() if one.asked is not None)
        plan.statements, plan.edits = self.statements, self.edits
        return plan

    def _event(self, opened: _Opened, record: int) -> None:
        """Take an event that has no label."""
        if self._turns_away(opened, record, has_fields=True):
            return
        entry, answer = opened.entry, self._batch.answers.get(record, b"")
        # A server that could not wait for the store may have stored another answer after all.
        if answer and (entry.served is None or answer.endswith(STALE)):
            entry.answer = answer.decode()
            self._follow(opened, record)
        if entry.fields is None:
            self._arrive(opened, record)
            self._ask(opened, record)
            self.delays += [0.0] * entry.has_label
            self._recount(opened)
        elif self._merge(opened, record, is_whole=True) and not entry.tick:
            self._ask(opened, record)
            entry.answer = answer.decode()
        elif record in self._batch.weights and entry.statements:
            self.touches_labels |= self._recount(opened) != "repeated"

    def _decision(self, opened: _Opened, record: int) -> None:
        """Take the decision that another model has served."""
        if self._turns_away(opened, record, has_fields=False) or opened.entry.own:
            return
        batch, entry = self._batch, opened.entry
        if entry.fields is None:  # An erasure must be able to tell whether it covers the event.
            entry.tenant = batch.tenants[record] if batch.tenants else ""
            entry.origin, entry.at = batch.records.origins[record], batch.records.timestamps[record]
        if record in batch.choices:
            self._follow(opened, record)

    def _refer(self, opened: _Opened, record: int) -> None:
        batch, entry, one = self._batch, opened.entry, self._batch.referrals[record]
        at, old = batch.own_time(record) or batch.records.paced[record], entry.review
        # An id goes to review again when its event is edited, or when it is used anew. A live
        # model that queued it itself has no time for it, and may have leased the item since.
        is_news = not old or (old.at < at and (old.at or self._replica.config.model.shadow))
        if is_news and not (entry.is_closed or (entry.own and record in batch.foreign)):
            entry.review = Review(one.regret, one.is_audit, entry.reviewers, one.is_owed, at)
            if entry.fields:
                entry.id, opened.is_referred = str(batch.ids[record]), True

    def _ask(self, opened: _Opened, record: int) -> None:
        """Have an event scored."""
        entry, records, config = opened.entry, self._batch.records, self._replica.config
        opened.asked, opened.after = record, len(self.recount.labels)
        is_served = records.are_served_by(config) and bool(records.unpublished([record]))
        entry.own = is_served and config.follows_decisions
        if is_served and opened.is_referred:  # Its own decision takes that one's place.
            entry.review = None
        entry.decided = None if is_served else self._batch.choices.get(record, entry.decided)

    def _follow(self, opened: _Opened, record: int) -> None:
        """Note the decision that was served, and assume again what another had been assumed for."""
        entry, bounds = opened.entry, self._replica.config.feedback
        entry.decided, entry.own = self._batch.choices.get(record), False
        if bounds and entry.decided and entry.fields is not None:
            label = bounds.assumed_for(entry.decided.decision)
            for said in [
                one for one in entry.statements if one.labeler == ASSUMED and not one.struck
            ]:
                entry.statements.remove(said)
                entry.statements += [replace(said, label=label, given="")] * bool(label)
            self.touches_labels |= self._recount(opened) != "repeated"

    def _statement(self, opened: _Opened, record: int) -> None:
        """Take a label, a retraction or a delete."""
        before = opened.entry
        if self._turns_away(opened, record, has_fields=record in self._has_fields):
            self.outcomes[record] = self._too_late(before, record)
            return
        batch, entry = self._batch, opened.entry
        if record in self._has_fields and entry.fields is None:
            self._arrive(opened, record)
            entry.provisional = True
        elif record in self._has_fields:
            self._merge(opened, record, is_whole=False)
        said = statement_of(batch, record)
        if (label := self._features.labels[record]) != said.label:
            said.label, said.given = label, said.label
        # Each change of a row carries its label again, which must not overrule a later one.
        if record in batch.changes and batch.changes[record].op and entry.has_said(said):
            self.outcomes[record] = self._recount(opened)
            self.touches_labels |= self.outcomes[record] != "repeated"
            return
        if entry.fields is None:
            original = (
                batch.records.values[record] if self._replica.config.output.originals else b""
            )
            said.source, said.original = batch.records.places[record], original[:_KEPT_BYTES]
            said.truncated = len(original) > _KEPT_BYTES
        entry.id, self.touches_labels = str(batch.ids[record]), True
        entry.tenant = batch.tenants[record] if batch.tenants and entry.fields is None else ""
        is_scored = entry.served is not None or opened.asked is not None
        if is_scored and said.label and all(one.labeler == ASSUMED for one in entry.statements):
            self._note_delay(entry, said, record)
        entry.add(said)
        outcome = self._recount(opened)
        is_of_dropped_class = said.given and not said.label and outcome == "repeated"
        self.statements += [] if said.struck else [(said, entry)]
        self.outcomes[record] = "skipped" if said.struck or is_of_dropped_class else outcome

    def _note_delay(self, entry: Entry, said: Statement, record: int) -> None:
        batch, at, since = self._batch, said.at, entry.at
        if batch.times:
            at, since = batch.labeled_at[record] or batch.records.paced[record], entry.happened
        if since and not said.struck:
            self.delays.append(delay := max(at - since, 0))
            if self._assumed and class_key(said.label) not in self._assumed:
                self.contradictions.append(delay)

    def _turns_away(self, opened: _Opened, record: int, *, has_fields: bool) -> bool:
        """Whether the entry is closed, as it is once a record that is to be erased has come."""
        batch, entry, key = self._batch, opened.entry, opened.key
        if not (entry.erased or record in batch.erased or record in batch.erasures):
            return entry.is_closed
        place = batch.records.origins[record], batch.records.timestamps[record]
        if not entry.erased:
            entry.statements, opened.asked, self.touches_labels = [], None, True
            self._recount(opened)
            self.entries.erase(key)
            opened.entry = self.entries[key]
            if record not in batch.erased and not entry.receipt:
                opened.entry.origin, opened.entry.at = place
                opened.entry.happened = batch.records.paced[record] if batch.times else 0.0
                self.entries.deleted.add(key)
        elif has_fields and entry.at and entry.is_older(*place) and record not in batch.erased:
            opened.entry = self.entries[key] = Entry()  # A table may use a deleted row's key again.
            return False
        batch.erased.add(record)
        return True

    def _too_late(self, before: Entry, record: int) -> Outcome:
        """What becomes of a statement about an id that is closed."""
        batch = self._batch
        if record in batch.erasures and before.erased:
            return "repeated"
        if record in batch.erasures and not before.receipt:
            return "erased"
        if record not in batch.erasures and (record in batch.erased or record in batch.struck):
            return "skipped"
        if class_key(self._features.labels[record]) == class_key(before.counted):
            return "repeated"
        self._features.rejects[record] = _OUT_OF_REACH
        return "rejected"

    def _merge(self, opened: _Opened, record: int, *, is_whole: bool) -> bool:
        """Take in an id's second record, with the same result whichever of the two comes first.

        A labelled event may have only some of the fields. Returns whether any value has changed.
        """
        entry, fields, records = opened.entry, self._fields[record], self._batch.records
        old, place = entry.fields or {}, (records.origins[record], records.timestamps[record])
        change = self._batch.changes.get(record)
        fields |= {name: old[name] for name in change.unchanged if name in old} if change else {}
        completes = is_whole and entry.provisional
        entry.provisional &= not is_whole
        entry.happened = entry.happened or self._batch.own_time(record)
        if is_whole or entry.weight == 1:
            entry.weight = self._batch.weights.get(record, entry.weight)
        given = fields if is_whole else old | Entry().lacking(fields, self._numbers)
        self.edits += entry.differs(given, self._numbers) and not completes
        if entry.is_older(*place) == self._takes_latest:
            (entry.origin, entry.at), new = place, given
        else:
            new = old | entry.lacking(fields, self._numbers) if completes else old
        if not entry.differs(new, self._numbers):
            return False
        # A snapshot that is being taken learns of an edit only if that is a commit.
        entry.fields, opened.record, self.touches_labels = new, None, True
        if entry.counted:  # Its label moves to the new fields.
            opened.after = self.recount.change(opened.key, entry, None, opened.after, old) + 1
        return True

    def _open(self, key: bytes) -> _Opened:
        if (opened := self._opened.get(key)) is None:
            opened = self._opened[key] = _Opened(key, self.entries.open(key))
            if not opened.entry.is_closed:
                self.recount.follow(opened.entry)
        return opened

    def _arrive(self, opened: _Opened, record: int) -> None:
        """Give an entry its fields, which ends the wait of any feedback."""
        entry, records = opened.entry, self._batch.records
        entry.fields, entry.tenant, opened.record = self._fields[record], "", record
        entry.id = str(self._batch.ids[record])
        entry.origin, entry.at = records.origins[record], records.timestamps[record]
        entry.happened = self._batch.own_time(record)
        entry.weight = self._batch.weights.get(record, 1.0)
        opened.is_referred = entry.review is not None
        self.touches_labels |= bool(entry.statements)
        self.recount.follow(entry)  # Feedback may name no tenant, and the event does.
        while (said := entry.latest()) and said.label and not self.recount.admits(said.label):
            undeclared = self._replica.model.classes.undeclared([said.label])
            why = undeclared.get(said.label) or no_room_for(said.label)
            self.unsent.append(Unsent.of(said, Reject("unknown_label", why)))
            entry.statements.remove(said)
        for said in entry.statements:
            said.source, said.original, said.truncated = "", b"", False

    def _recount(self, opened: _Opened) -> Outcome:
        entry = opened.entry
        for command in self._retractions if entry.fields else ():  # Feedback may name no tenant.
            command.strike(entry, owner_of(entry, self._replica.config).tenant)
        if (outcome := self.recount.outcome(entry)) not in ("waiting", "repeated"):
            if opened.asked is not None:
                self.entries.forget_prediction(entry)
                entry.pending |= self._replica.config.is_closed_loop and not entry.kept
                entry.served = None  # It is judged by the prediction that it is about to get.
            change = self.recount.change(opened.key, entry, opened.record, opened.after)
            if opened.asked is not None:
                self.early[change] = opened.asked
            opened.asked, opened.after = None, change + 1
        return outcome
