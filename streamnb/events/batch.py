"""A batch: decoded records as columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from streamnb.choice import Choice, Referral
from streamnb.events.records import Records
from streamnb.events.rejects import Rejects
from streamnb.fields.parsing import BadValues
from streamnb.fields.paths import Event


class Change(NamedTuple):
    """What Debezium says of a table's row, besides its values."""

    op: str
    """`c` for a new row, `u` for an update, `r` for a snapshot's read; empty if it does not say."""
    table: str
    """Its topic, or else the name that its envelope gives."""
    unchanged: list[str]
    """The kept fields that it gives no value for, since they are as they were."""
    had_label: bool = False
    """Whether it shows that the row had a label before."""


class Batch(Struct, frozen=True):
    """What each record is, with an item in each list for every record. It knows no model."""

    records: Records
    rejects: Rejects
    damaged: Rejects
    """See `Decoded`."""
    events: list[Event] = []
    ids: list[Any] = []
    """As given, or else the record's place."""
    nameless: set[int] = set()
    """The records that gave no id."""
    labels: list[str] = []
    """Empty where there is none."""
    retractions: set[int] = set()
    withdrawals: set[int] = set()
    """Those of them that take back only their own labeler's statement."""
    erasures: set[int] = set()
    """Those of them that are deletes, after which nothing of the event is to be kept."""
    feedback: set[int] = set()
    """The records of a topic that carries only feedback. Their events are empty."""
    skipped: set[int] = set()
    lenient: set[int] = set()
    """The records whose bad values are to be taken as missing."""
    bad_values: BadValues = {}
    """Those that the model would take, but that their record shows to be something else."""
    changes: dict[int, Change] = {}
    erased: set[int] = set()
    """The records of events that are erased, of which nothing may be kept or passed on."""
    struck: set[int] = set()
    """The statements that a `retract` command has withdrawn."""
    journalled: set[int] = set()
    """The records that come from the journal."""
    answers: dict[int, bytes] = {}
    """For its events: the prediction that was served."""
    choices: dict[int, Choice] = {}
    """For those, and for the next: the decision that was served."""
    decisions: dict[int, str] = {}
    """The journal's records that tell only of a decision or a review, with their model's epoch."""
    foreign: set[int] = set()
    """For a live model: those of them that one of another consumer group has written."""
    referrals: dict[int, Referral] = {}
    """For the journal's records of events that went into the review queue."""
    weights: dict[int, float] = {}
    """Those that were given."""
    happened: list[float | None] = []
    """Under event time: each record's own."""
    times: list[float | None] = []
    """The same, or else when its label was given."""
    postdated: set[int] = set()
    """The records whose own time was ahead of the clock."""
    labelers: list[str] = []
    """This and the next are empty unless the config has a use for them."""
    labeled_at: list[float | None] = []

    tenants: list[str] = []
    """Under `[tenants]`, each record's; empty for one that has none."""
    ids_are_scoped: bool = False
    has_ledger: bool = False

    def names(self, records: Sequence[int]) -> list[bytes]:
        """What the ledger knows these records by."""
        ids = id_bytes(list(map(self.ids.__getitem__, records)))
        if not self.ids_are_scoped:
            return ids
        return list(map(scoped_id, map(self.tenants.__getitem__, records), ids))

    def keys(self, records: Sequence[int]) -> list[bytes | None]:
        """What these records are keyed by in a topic: the id, if they gave one."""
        ids = id_bytes([self.ids[record] for record in records])
        return [None if i in self.nameless else key for i, key in zip(records, ids, strict=True)]

    def time_of(self, record: int) -> float:
        """When a label was given. A time ahead of the clock is ignored: none could overrule it."""
        at = self.labeled_at[record]
        return self.records.timestamps[record] if at is None or at > self.records.now else at

    def own_time(self, record: int) -> float:
        """When its event happened, under event time; else 0."""
        return (self.happened and self.happened[record]) or 0.0

    def stream_time(self, record: int) -> float:
        """When it came, by the clock that capacity and deadlines go by."""
        return (
            (self.own_time(record) or self.records.paced[record])
            if self.times
            else self.records.now
        )

    def decays_from(self, record: int) -> float:
        return self.own_time(record) or self.time_of(record)

    def is_statement(self, record: int) -> bool:
        return bool(self.labels[record]) or record in self.retractions

    @property
    def future_labels(self) -> list[int]:
        now = self.records.now
        ahead = [record for record, at in enumerate(self.labeled_at) if at and at > now]
        return list(filter(self.is_statement, ahead))


def id_bytes(ids: list[Any]) -> list[bytes]:
    """Ids compare as exact text, so 1 is "1"."""
    return list(map(str.encode, map(str, ids)))


def scoped_id(tenant: str, given: bytes) -> bytes:
    """No text holds the byte between the two, so no other pair gives the same."""
    return b"%b\xff%b" % (tenant.encode(), given) if tenant else given
