"""What the ledger remembers of one id."""

from typing import Any

import msgspec
from xxhash import xxh3_128_digest

from streamnb.choice import Choice
from streamnb.fields.values import MISSING_NUMBERS, fold
from streamnb.model.tables.aliases import Aliases
from streamnb.model.tables.classes import class_key
from streamnb.model.terms.meaning import VECTOR
from streamnb.positions import Origin
from streamnb.stores.protocol import ENTRIES as ENTRIES
from streamnb.stores.protocol import Rows

KEY_BYTES = 12
"""An entry's key is a digest of its id, so a long id costs no more than a short one. The chance
that any two of a billion remembered ids share a key is below 1e-11."""

ASSUMED = "assumed"
"""The labeler of the labels that `[feedback] assume` gives."""

_MOST_STATEMENTS = 100


class Statement(msgspec.Struct, omit_defaults=True):
    """A label, or its retraction, as one labeler gave it."""

    at: float
    label: str = ""
    """Empty for a retraction."""
    labeler: str = ""
    source: str = ""
    """This and the next two are kept while it waits for its event, in case of a dead letter."""
    original: bytes = b""
    truncated: bool = False
    received: float = msgspec.field(default=0.0, name="r")
    """The time of its record, if that is not `at`."""
    origin: Origin | None = msgspec.field(default=None, name="o")
    withdraws: bool = False
    """It only takes back what its own labeler said before."""
    struck: bool = False
    """A `retract` command has withdrawn it."""
    weight: float | None = msgspec.field(default=None, name="w")
    given: str = ""
    """The label as it came, if its class has since been renamed, merged or dropped."""

    def follow(self, aliases: Aliases, tenant: str) -> None:
        """Name its class as that is now named. If it was dropped, this is a retraction."""
        given = self.given or self.label
        self.label = aliases.current(given, tenant, self.origin, self.received or self.at)
        self.given = given if given != self.label else ""


class Receipt(msgspec.Struct, array_like=True):
    """Whose a label was whose event is no longer kept, in digests: see `digests`."""

    at: float
    labeler: str
    tenant: str
    subject: str | None
    """None if the event was stored before `feedback.subject` was set."""


class Review(msgspec.Struct, array_like=True, omit_defaults=True):
    """How an event entered the review queue, to which it returns if its label is taken back."""

    regret: float
    is_audit: bool
    reviewers: list[str] = []
    """The keys of those who have answered it on the review page."""
    is_owed: bool = False
    """This and the next are for the item, where the journal has told of the review."""
    at: float = 0.0


_SHORT = {
    "fields": "f",
    "served": "p",
    "id": "i",
    "statements": "s",
    "provisional": "v",
    "counted": "c",
    "tick": "n",
    "feature_set": "u",
    "counted_at": "d",
    "guess": "g",
    "confidence": "q",
    "at": "t",
    "origin": "o",
    "kept": "k",
    "receipt": "r",
    "happened": "h",
    "weight": "w",
    "own": "m",
    "decided": "e",
    "pending": "x",
    "counted_weight": "y",
    "term_weight": "z",
    "revision": "b",
    "review": "rv",
}
"""There are millions of entries, each of which spells its keys out."""


class Entry(msgspec.Struct, omit_defaults=True, rename=_SHORT):
    """One id's event, the statements about it, and what was counted for it."""

    fields: dict[str, Any] | None = None
    """The configured fields of the event. None while feedback waits for it."""
    served: int | bytes | None = None
    """Its prediction: see `served.recall`."""
    id: str = ""
    """Empty until there is a statement."""
    statements: list[Statement] = []
    """In the order of arrival."""
    provisional: bool = False
    """The fields came with a label, and the event itself may yet bring more."""
    counted: str = ""
    """The label that is in the counts, if any."""
    tick: int = 0
    """When the latest label was counted; 0 if none ever was."""
    feature_set: str = ""
    """The features that counted it."""
    counted_at: float = 0.0
    """The time of that label, by which it may decay."""
    guess: str = ""
    """The class that the model predicted before the first label came, and its probability."""
    confidence: float = 0.0
    tenant: str = ""
    """Only while feedback waits. Then the fields have it."""
    erased: bool = False
    """Then it holds nothing else but any receipt, and stays to turn its id away. After a delete in
    the stream it has that record's `at`, and stays for a window or until the id is used anew."""
    at: float = 0.0
    """This and the next are of the record that gave it its fields, or that is to."""
    origin: Origin | None = None
    kept: int = 0
    """The second in which it got its first label, from which `feedback.keep` runs."""
    answer: str = ""
    """The prediction that the journal says was served, if another process made it."""
    receipt: Receipt | None = None
    """Then it holds only this and `counted`, and stays so that no second label is counted."""
    happened: float = 0.0
    """The event's own time, under `events.time`."""
    weight: float = 1.0
    """The event's own, for a label that has none."""
    own: bool = False
    """Under `follows_decisions`: this model has served its decision, so no other's counts."""
    decided: Choice | None = None
    """The decision that was served, unless that is simply the one in `served`."""
    pending: bool = False
    """In a closed loop: it has had a label, and its window has not ended."""
    counted_weight: float = 1.0
    term_weight: float = 1.0
    """This and the last are of the label that is in the counts: see `Inputs`."""
    revision: int = 0
    """`counted` and `guess` name the classes as they were after so many changes of those."""
    review: Review | None = None

    def add(self, new: Statement) -> None:
        """Keep a statement. Of two readings of one record, that with the earlier time holds."""
        for old in self.statements:
            if old == new or (new.origin and old.origin == new.origin):
                self.statements.remove(old)
                new = min(new, old, key=_rank)
                break
        self.statements.append(new)
        if len(self.statements) > _MOST_STATEMENTS:
            standing = self.standing()
            self.statements.remove(min(self.statements, key=lambda s: (s in standing, _rank(s))))

    def has_said(self, new: Statement) -> bool:
        """Whether its labeler's last word is the same, and was said no later."""
        own = (old for old in self.statements if class_key(old.labeler) == class_key(new.labeler))
        last = max(own, key=_rank, default=None)
        if last is None or last.weight != new.weight or _rank(last) > _rank(new):
            return False
        return class_key(last.given or last.label) == class_key(new.given or new.label)

    def standing(self) -> list[Statement]:
        """Each labeler's last word, with the one that holds at the end."""
        if len(said := self.statements) == 1:
            return [] if said[0].struck or said[0].withdraws else said
        ranked = sorted((one for one in said if not one.struck), key=_rank)
        last = {class_key(one.labeler): one for one in ranked}
        return [one for one in ranked if one is last[class_key(one.labeler)] and not one.withdraws]

    def latest(self) -> Statement | None:
        return standing[-1] if (standing := self.standing()) else None

    @property
    def event(self) -> dict[str, Any]:
        """Its fields as they came, without the vectors that they were encoded to."""
        return {k: v for k, v in (self.fields or {}).items() if not k.startswith(VECTOR)}

    @property
    def is_closed(self) -> bool:
        """Whether no record can change it any more."""
        return self.erased or self.receipt is not None

    @property
    def is_decided(self) -> bool:
        """Whether it is an event that was given a decision, here or by another model."""
        return self.fields is not None and (self.served is not None or self.decided is not None)

    @property
    def is_waiting(self) -> bool:
        return self.fields is None and not self.is_closed

    @property
    def has_label(self) -> bool:
        """Whether it has one that is not assumed."""
        return bool((said := self.latest()) and said.label and said.labeler != ASSUMED)

    @property
    def reviewers(self) -> list[str]:
        return self.review.reviewers if self.review else []

    def is_from_page(self, said: Statement) -> bool:
        """Whether a statement is a reviewer's, who did not choose which events to label."""
        return class_key(said.labeler) in self.reviewers

    def is_older(self, origin: Origin | None, at: float) -> bool:
        """Whether its fields are older than a record: by offset in one partition, else by time."""
        if origin and self.origin and origin[0] == self.origin[0]:
            return self.origin[1] <= origin[1]
        return self.at <= at

    def differs(self, fields: dict[str, Any], numbers: list[str]) -> bool:
        """Whether these are other values than its own."""
        ours, theirs = (Entry().lacking(Entry(one).event, numbers) for one in (self.fields, fields))
        return ours != theirs

    def lacking(self, fields: dict[str, Any], numbers: list[str]) -> dict[str, Any]:
        """Those of these fields that it has no value for. `numbers` are the numeric ones."""
        return {
            field: value
            for field, value in fields.items()
            if _is_missing((self.fields or {}).get(field), field in numbers)
            and not _is_missing(value, field in numbers)
        }


class Arrival(msgspec.Struct, omit_defaults=True, rename=_SHORT, gc=False):
    """A new event's `Entry`, which is quicker to make with just these of its parts."""

    fields: dict[str, Any]
    served: int
    at: float
    origin: Origin | None = None
    id: str = ""
    answer: str = ""
    happened: float = 0.0
    weight: float = 1.0
    own: bool = False
    decided: Choice | None = None


class _Listed(Entry, array_like=True):
    """An entry as format 2 wrote it."""


_decode, _decode_listed = (msgspec.json.Decoder(kind).decode for kind in (Entry, _Listed))
encode = msgspec.json.Encoder().encode


def decode_entry(row: bytes) -> Entry:
    entry: Entry = _decode_listed(row) if is_listed(row) else _decode(row)
    return Entry(*msgspec.structs.astuple(entry)) if type(entry) is _Listed else entry


def decode_entries(rows: Rows) -> dict[bytes, Entry]:
    """Those that exist."""
    return {key: decode_entry(row) for key, row in rows.items() if row}


def is_bare(row: bytes) -> bool:
    """Whether it is surely an event that no statement has spoken of. This does not decode it."""
    return row.startswith(b'{"f"') and b'"s":[' not in row


def is_listed(row: bytes) -> bool:
    return row.startswith(b"[")


def keys_of(ids: list[bytes]) -> list[bytes]:
    return [digest[:KEY_BYTES] for digest in map(xxh3_128_digest, ids)]


def _rank(said: Statement) -> tuple[bool, float, float, Origin]:
    """The same in whatever order partitions are read. Any real statement outranks `assumed`'s."""
    return said.labeler != ASSUMED, said.at, said.received or said.at, said.origin or ("", 0)


def _is_missing(value: object, is_number: bool) -> bool:
    if isinstance(value, str):
        return fold(value).strip() in MISSING_NUMBERS if is_number else not value.strip()
    return value is None or value != value or value == []
