"""What the ledger stage hands on: signed label changes, and the writes that go with them."""

from msgspec import Struct, field

from streamnb.events.batch import Batch
from streamnb.events.features import Features
from streamnb.ledger.editing import Entries
from streamnb.ledger.entry import Entry, Statement
from streamnb.ledger.recount import Recount
from streamnb.ledger.served import SERVED, UNFILLED
from streamnb.model.learning import Changes, Evaluation
from streamnb.monitoring.protocol import Outcome
from streamnb.stores.protocol import NO_EDIT, Edit


class Arrivals(Struct):
    """New events that no label speaks of yet. Remembering them does not need the write lock."""

    edit: Edit = field(default_factory=Edit)
    records: list[int] = []
    blocks: list[bytes] = []
    """The keys of the blocks that their predictions go in, `block_size` in each."""
    block_size: int = 1

    @property
    def guard(self) -> Edit:
        """Refuses a later write unless the store has kept this one, as it may not in a failover."""
        return Edit({SERVED: {self.blocks[-1]: UNFILLED}}) if self.blocks else NO_EDIT


class Plan(Struct):
    """All that a batch changes in the store."""

    changes: Changes
    records: int
    """The batch's records up to the last one that changes the store."""
    outcomes: dict[int, Outcome]
    """By record, for those that speak of a label."""
    arrivals: Arrivals = field(default_factory=Arrivals)
    entries: Entries | None = None
    """Those that are written together with the counts."""
    recount: Recount | None = None
    edit: Edit = field(default_factory=Edit)
    """What those entries held before, and what else is written with them."""
    early: dict[int, int] = {}
    """By change: an event of the batch that asked for a prediction, and whose label this is. It
    gets the prediction that tests the model, since a later one would know the answer."""
    label_delays: list[float] = []
    renewed: list[int] = []
    """Events that have given a remembered id new fields, whose predictions are to be kept."""
    edits: int = 0
    statements: list[tuple[Statement, Entry]] = []

    @property
    def needs_lock(self) -> bool:
        return bool(self.changes.labels or self.entries)

    def edit_at(self, clock: int, evaluations: list[Evaluation]) -> Edit:
        """The edit for the commit, given the model's clock before the changes."""
        if self.recount:
            self.recount.applied(self.changes, evaluations)
        return self.edit | self.entries.rows(clock) if self.entries else NO_EDIT


def count_each_label(batch: Batch, features: Features) -> Plan:
    """The plan without a ledger: each labelled event is a change of +1."""
    records = batch.records.unlearned(features.labelled)
    passed_over = (one for one in records if one in batch.erased or not features.labels[one])
    outcomes: dict[int, Outcome] = dict.fromkeys(passed_over, "skipped")
    last, records = max(records, default=-1), [one for one in records if one not in outcomes]
    labels = [features.labels[record] for record in records]
    times = list(map(batch.decays_from, records)) if batch.labeled_at else []
    changes = Changes(features.inputs.take(records), labels, times, revision=features.revision)
    return Plan(changes, last + 1, outcomes | dict.fromkeys(records, "learned"))
