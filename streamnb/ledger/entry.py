"""What the ledger remembers of one id."""

from contextlib import suppress
from typing import Any

import msgspec
from xxhash import xxh3_128_digest

from streamnb.errors import InputError
from streamnb.fields.values import MISSING_NUMBERS, as_text, fold
from streamnb.model.tables.classes import class_key

ENTRIES = "entries"
KEY_BYTES = 12
"""An entry's key is a digest of its id, so a long id costs no more than a short one. The chance
that any two of a billion remembered ids share a key is below 1e-11."""

ASSUMED = "assumed"
"""The labeler of the labels that `[feedback] assume` gives."""

_MOST_LABELERS = 100


class Statement(msgspec.Struct, omit_defaults=True):
    """What one labeler last said."""

    at: float
    label: str = ""
    """Empty for a retraction."""
    labeler: str = ""
    source: str = ""
    """This and the next two are kept while it waits for its event, in case of a dead letter."""
    original: bytes = b""
    truncated: bool = False


class Entry(msgspec.Struct, array_like=True):
    """One id's event, the statements about it, and what was counted for it."""

    fields: dict[str, Any] | None = None
    """The configured fields of the event. None while feedback waits for it."""
    served: int | bytes | None = None
    """Its first prediction, until its first label: see `served.recall`."""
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
    """Then it holds nothing else. It stays to the end of its window, to turn feedback away."""

    def add(self, statement: Statement) -> None:
        """Keep a statement, unless its labeler has already made a later one."""
        labeler = class_key(statement.labeler)
        own = [old for old in self.statements if class_key(old.labeler) == labeler]
        if not own or own[0].at <= statement.at:
            self.statements = [*(old for old in self.statements if old not in own), statement]
        if len(self.statements) > _MOST_LABELERS:
            self.statements.remove(min(self.statements, key=lambda old: old.at))

    def latest(self) -> Statement | None:
        """The statement that holds: at equal times the later to arrive, and last `assumed`'s."""
        if len(self.statements) == 1:
            return self.statements[0]
        return max(reversed(self.statements), key=_rank, default=None)

    @property
    def is_waiting(self) -> bool:
        return self.fields is None and not self.erased

    @property
    def has_label(self) -> bool:
        return bool((said := self.latest()) and said.label)

    def is_of(self, tenant: str, field: str) -> bool:
        with suppress(InputError):  # It was not a tenant when it was stored.
            return tenant == (
                self.tenant if self.fields is None else as_text(self.fields.get(field))
            )
        return False

    def differs(self, fields: dict[str, Any], numbers: list[str]) -> bool:
        """Whether these are other values than its own."""
        return Entry().lacking(self.fields or {}, numbers) != Entry().lacking(fields, numbers)

    def lacking(self, fields: dict[str, Any], numbers: list[str]) -> dict[str, Any]:
        """Those of these fields that it has no value for. `numbers` are the numeric ones."""
        return {
            field: value
            for field, value in fields.items()
            if _is_missing((self.fields or {}).get(field), field in numbers)
            and not _is_missing(value, field in numbers)
        }


decode_entry = msgspec.json.Decoder(Entry).decode
encode = msgspec.json.Encoder().encode


def keys_of(ids: list[bytes]) -> list[bytes]:
    return [digest[:KEY_BYTES] for digest in map(xxh3_128_digest, ids)]


def _rank(said: Statement) -> tuple[bool, float]:
    return said.labeler != ASSUMED, said.at


def _is_missing(value: object, is_number: bool) -> bool:
    if isinstance(value, str):
        return fold(value).strip() in MISSING_NUMBERS if is_number else not value.strip()
    return value is None or value != value or value == []
