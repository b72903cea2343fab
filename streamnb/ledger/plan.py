"""What the ledger stage hands on: signed label changes, and the writes that go with them."""

from msgspec import Struct, field, structs

from streamnb.events.batch import Batch
from streamnb.events.features import Features
from streamnb.ledger.entry import ENTRIES, Entry, Statement, encode
from streamnb.model.learning import Changes, Evaluation, resolve
from streamnb.monitoring.protocol import Outcome
from streamnb.stores.protocol import NO_EDIT, Edit


class Arrivals(Struct):
    """New events that no label speaks of yet. Remembering them does not need the write lock."""

    edit: Edit = field(default_factory=Edit)
    records: list[int] = []
    blocks: list[bytes] = []
    """The keys of the blocks that their predictions go in, `block_size` in each."""
    block_size: int = 1


class Plan(Struct):
    """All that a batch changes in the store."""

    changes: Changes
    records: int
    """The batch's records up to the last one that changes the store."""
    outcomes: dict[int, Outcome]
    """By record, for those that speak of a label."""
    arrivals: Arrivals = field(default_factory=Arrivals)
    entries: dict[bytes, Entry] = {}
    """Those that are written together with the counts."""
    edit: Edit = field(default_factory=Edit)
    """What those entries held before, and what else is written with them."""
    early: dict[int, int] = {}
    """By change: an event of the batch that asked for a prediction, and whose label this is. It
    gets the prediction that tests the model, since a later one would know the answer."""
    label_delays: list[float] = []
    firsts: dict[int, Entry] = {}
    """By change: the entry that it gives its first label."""
    renewed: list[int] = []
    """Events that have given a remembered id new fields, whose predictions are to be kept."""
    edits: int = 0
    statements: list[tuple[Statement, Entry]] = []

    @property
    def needs_lock(self) -> bool:
        return bool(self.changes.labels or self.entries)

    def edit_at(self, clock: int, evaluations: list[Evaluation]) -> Edit:
        """The edit for the commit, given the model's clock before the changes."""
        note_guesses(self.firsts, evaluations)
        return with_entries(self.edit, self.entries, clock) if self.entries else NO_EDIT


def note_guesses(firsts: dict[int, Entry], evaluations: list[Evaluation]) -> None:
    for changes, made in ((one.changes, one.predictions) for one in evaluations if firsts):
        confidences = made.probabilities.max(axis=1, initial=0).round(6).tolist()
        for change, guess, confidence in zip(changes, made.predicted, confidences, strict=True):
            firsts[change].guess, firsts[change].confidence = guess or "", confidence


def with_entries(edit: Edit, entries: dict[bytes, Entry], clock: int) -> Edit:
    rows = {
        key: encode(structs.replace(entry, tick=resolve(entry.tick, clock)))
        for key, entry in entries.items()
    }
    return structs.replace(edit, rows=edit.rows | {ENTRIES: edit.rows.get(ENTRIES, {}) | rows})


def count_each_label(batch: Batch, features: Features) -> Plan:
    """The plan without a ledger: each labelled event is a change of +1."""
    records = batch.records.unlearned(features.labelled)
    labels = [batch.labels[record] for record in records]
    times = list(map(batch.time_of, records)) if batch.labeled_at else []
    changes = Changes(features.inputs.take(records), labels, times)
    return Plan(changes, records[-1] + 1 if records else 0, dict.fromkeys(records, "learned"))
