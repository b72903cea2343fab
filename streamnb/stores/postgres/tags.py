"""The tags by which entries are indexed, so that an erasure need not read the whole ledger.

A tag names the model, the field that `feedback.subject` was when the entry was written, and the
subject. So a changed config makes a search slower, and never makes it miss an entry.
"""

from typing import Any

import msgspec
from xxhash import xxh3_64_digest

from streamnb.config import Config
from streamnb.fields.digests import field_digest

_EARLIER, _NO_SUBJECT, _BY_FIELD, _END = b"\0", b"\1", b"\2", b"\xff"


class _Entry(msgspec.Struct, gc=False):
    """As much of the ledger's `Entry` as a tag depends on."""

    fields: dict[str, Any] | None = msgspec.field(default=None, name="f")
    receipt: list[Any] = msgspec.field(default=[], name="r")
    counted: str = msgspec.field(default="", name="c")
    kept: int = msgspec.field(default=0, name="k")
    pending: bool = msgspec.field(default=False, name="x")


_decode = msgspec.json.Decoder(_Entry).decode


class Tags:
    """Tags one model's entries, and says under which tags to look."""

    def __init__(self, config: Config) -> None:
        self._field = config.feedback.subject if config.feedback else None
        self._model = xxh3_64_digest(config.model.name.encode())
        self._own = self._model + _BY_FIELD + xxh3_64_digest((self._field or "").encode())[:4]

    def of(self, row: bytes) -> bytes:
        entry = _decode(row) if row.startswith(b"{") else None
        if not entry or (entry.counted and not (entry.kept or entry.receipt or entry.pending)):
            return self._model + _EARLIER
        if entry.receipt:
            subject = entry.receipt[-1]
        else:
            subject = "" if entry.fields is None else field_digest(entry.fields, self._field)
        return self._model + _NO_SUBJECT if subject is None else self._own + subject.encode()

    def ranges(self, subject: str) -> list[tuple[bytes, bytes]]:
        """The first and last tags of what `Store.search` must find."""
        if not subject:
            return [(self._model, self._model + _EARLIER)]
        before_own = (int.from_bytes(self._own) - 1).to_bytes(len(self._own)) + _END
        tag = self._own + subject.encode()
        return [(self._model, before_own), (tag, tag), (self._own + _END, self._model + _END)]
