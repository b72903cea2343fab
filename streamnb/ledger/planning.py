"""Going through a batch's labels in order, beside the entries of the ids that they speak of."""

from operator import itemgetter
from typing import Any

from msgspec import Struct

from streamnb.events.batch import Batch
from streamnb.events.features import Features, no_room_for
from streamnb.events.rejects import Reject
from streamnb.fields.paths import Event, lookup
from streamnb.ledger.entry import Entry, Statement, decode_entry
from streamnb.ledger.plan import Plan
from streamnb.ledger.recount import Recount
from streamnb.ledger.unsent import Unsent
from streamnb.model.spec import ModelSpec
from streamnb.monitoring.protocol import Outcome
from streamnb.replica.replica import Replica
from streamnb.stores.protocol import Rows

_KEPT_BYTES = 4096
"""Of feedback that waits, for its dead letter."""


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


def configured_fields(events: list[Event], spec: ModelSpec) -> list[dict[str, Any]]:
    """What the ledger keeps of each event."""
    fields = spec.fields
    if "." in "".join(fields):
        return [{field: lookup(event, field) for field in fields} for event in events]
    if len(fields) == 1:  # The commonest case, and a literal is twice as fast.
        return [{fields[0]: event.get(fields[0])} for event in events]
    return [{field: event[field] for field in fields if field in event} for event in events]


class Planner:
    """Takes records one by one, and collects what they change in entries and in the counts."""

    def __init__(self, replica: Replica, batch: Batch, features: Features, stored: Rows) -> None:
        self._replica, self._batch, self._stored = replica, batch, stored
        self._events, self._inputs = features.events, features.inputs
        self._has_fields = set(features.labelled)
        self._opened: dict[bytes, _Opened] = {}
        accepted = (*features.labelled, *features.feedback)
        self.recount = Recount(replica, coming=map(batch.labels.__getitem__, accepted))
        self.outcomes: dict[int, Outcome] = {}
        self.statements: list[tuple[Statement, Entry]] = []
        self.early: dict[int, int] = {}
        self.unsent: list[Unsent] = []
        self.waiting = 0
        """The change in the number of ids that have feedback but no event."""
        self.touches_labels = False
        self.edits = 0
        """Events that came again with other values."""
        feedback = replica.config.feedback
        self._takes_latest = bool(feedback and feedback.features == "latest")
        self._numbers = replica.config.number_fields

    @property
    def entries(self) -> dict[bytes, Entry]:
        return {key: opened.entry for key, opened in self._opened.items()}

    def finish(self, records: int) -> Plan:
        changes, served_at = self.recount.changes(self._inputs)
        served_at |= {change: self._batch.records.timestamps[i] for change, i in self.early.items()}
        plan = Plan(changes, records, self.outcomes, early=self.early, firsts=self.recount.firsts)
        plan.label_delays = [max(changes.times[i] - at, 0) for i, at in served_at.items()]
        plan.renewed = sorted(one.asked for one in self._opened.values() if one.asked is not None)
        plan.statements, plan.edits = self.statements, self.edits
        return plan

    def one_each(self, keys: list[bytes], records: list[int], old: set[bytes]) -> dict[bytes, int]:
        """Where a batch has a new id more than once: the record whose fields are kept, rising."""
        kept = dict[bytes, int]()
        for key, record in zip(keys, records, strict=True):
            is_again = (earlier := kept.setdefault(key, record)) != record and key not in old
            if is_again and Entry(self._fields(earlier)).differs(
                self._fields(record), self._numbers
            ):
                self.edits += 1
                kept[key] = record if self._takes_latest else earlier
        return dict(sorted(kept.items(), key=itemgetter(1)))

    def event(self, record: int, key: bytes) -> None:
        """Take an event that has no label."""
        entry, fields = (opened := self._open(key)).entry, self._fields(record)
        if entry.fields is None:
            self._arrive(opened, record)
            opened.asked, opened.after = record, len(self.recount.labels)
            self._recount(opened)
            return
        was_provisional, entry.provisional = entry.provisional, False
        if not entry.differs(fields, self._numbers):
            return
        self.edits += not was_provisional
        if self._takes_latest:
            self._replace(opened, fields)
            if not entry.tick:
                opened.asked, opened.after = record, len(self.recount.labels)
        elif was_provisional and (lacking := entry.lacking(fields, self._numbers)):
            self._replace(opened, entry.fields | lacking)

    def statement(self, record: int, key: bytes) -> None:
        """Take a label, a retraction or a delete."""
        batch = self._batch
        if record in batch.erasures:
            self.outcomes[record] = self._erase(key)
            return
        entry = (opened := self._open(key)).entry
        if record in self._has_fields:
            self._take_fields(opened, record)
        elif entry.erased:
            self.outcomes[record] = "skipped"
            return
        said = Statement(batch.time_of(record), batch.labels[record], batch.labelers[record])
        if entry.fields is None:
            original = batch.records.values[record]
            said.source, said.original = batch.records.places[record], original[:_KEPT_BYTES]
            said.truncated = len(original) > _KEPT_BYTES
        entry.id, self.touches_labels = str(batch.ids[record]), True
        entry.tenant = batch.tenants[record] if batch.tenants and entry.fields is None else ""
        entry.add(said)
        if record in batch.withdrawals and said in entry.statements:
            entry.statements.remove(said)
        self.statements.append((said, entry))
        self.outcomes[record] = self._recount(opened)

    def _take_fields(self, opened: _Opened, record: int) -> None:
        """Those of a labelled event, which may have only some."""
        if (entry := opened.entry).fields is None:
            self._arrive(opened, record)
            entry.provisional = True
            return
        fields = entry.fields | Entry().lacking(self._fields(record), self._numbers)
        if entry.differs(fields, self._numbers):
            self.edits += 1
            if self._takes_latest:
                self._replace(opened, fields)

    def _replace(self, opened: _Opened, fields: dict[str, Any]) -> None:
        """Give an entry other fields, to which a counted label moves."""
        entry = opened.entry
        old, entry.fields, opened.record = entry.fields, fields, None
        if entry.counted:
            opened.after = self.recount.change(opened.key, entry, None, opened.after, old) + 1
            self.touches_labels = True

    def _erase(self, key: bytes) -> Outcome:
        if not (self._stored[key] or key in self._opened) or self._open(key).entry.erased:
            return "repeated"
        opened, self.touches_labels = self._open(key), True
        self.waiting -= opened.entry.is_waiting
        opened.entry.statements, opened.asked = [], None
        self._recount(opened)
        opened.entry = Entry(erased=True)
        return "erased"

    def _open(self, key: bytes) -> _Opened:
        if (opened := self._opened.get(key)) is None:
            stored = self._stored[key]
            opened = self._opened[key] = _Opened(key, decode_entry(stored) if stored else Entry())
            self.waiting += not stored
        return opened

    def _arrive(self, opened: _Opened, record: int) -> None:
        """Give an entry its fields, which ends the wait of any feedback."""
        entry = opened.entry
        self.waiting -= entry.is_waiting
        entry.fields, entry.erased, opened.record = self._fields(record), False, record
        self.touches_labels |= bool(entry.statements)
        while (said := entry.latest()) and said.label and not self.recount.admits(said.label):
            undeclared = self._replica.model.classes.undeclared([said.label])
            why = undeclared.get(said.label) or no_room_for(said.label)
            self.unsent.append(Unsent.of(said, Reject("unknown_label", why)))
            entry.statements.remove(said)
        for said in entry.statements:
            said.source, said.original, said.truncated = "", b"", False

    def _recount(self, opened: _Opened) -> Outcome:
        entry = opened.entry
        if (outcome := self.recount.outcome(entry)) not in ("waiting", "repeated"):
            if opened.asked is not None:
                entry.served = None  # It is judged by the prediction that it is about to get.
            change = self.recount.change(opened.key, entry, opened.record, opened.after)
            if opened.asked is not None:
                self.early[change] = opened.asked
            opened.asked, opened.after = None, change + 1
        return outcome

    def _fields(self, record: int) -> dict[str, Any]:
        return configured_fields([self._events[record]], self._replica.config)[0]
