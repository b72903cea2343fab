"""Dead letters for feedback that the ledger had taken in, and that no replay would make again.

They are stored by the write that removes the feedback, together with a claim that names the worker
that is to publish them. They are deleted once the broker has them.
"""

import secrets
from typing import Self

import msgspec

from streamnb.errors import quote
from streamnb.events.rejects import Reason, Reject
from streamnb.ledger.entry import Statement, encode
from streamnb.stores.protocol import Edit, Store, Tables

UNSENT, CLAIMS = "dead-letters", "claims"

_CLAIM_SECONDS = 60
"""After this long, a claim is taken to be that of a worker that died."""


class Unsent(msgspec.Struct):
    """A dead letter that is still to be published."""

    reason: Reason
    message: str
    source: str
    original: bytes
    truncated: bool

    @classmethod
    def of(cls, said: Statement, reject: Reject) -> Self:
        return cls(*reject, said.source, said.original, said.truncated)


class Claim(msgspec.Struct, array_like=True):
    """Which worker is to publish some dead letters, and since when."""

    worker: str
    at: float


def stored(letters: list[Unsent], claim: Claim) -> Tables:
    """The rows that keep these dead letters."""
    key = secrets.token_hex(8).encode()
    return {UNSENT: {key: encode(letters)}, CLAIMS: {key: encode(claim)}} if letters else {}


def due(store: Store, claim: Claim) -> dict[bytes, list[Unsent]]:
    """The dead letters that this worker must publish: its own, and those that were abandoned."""
    own, abandoned = [], {}
    for key, row in store.rows(CLAIMS).items():
        other = msgspec.json.decode(row, type=Claim)
        if other.worker == claim.worker:
            own.append(key)
        elif claim.at - other.at > _CLAIM_SECONDS:
            abandoned[key] = row
    if abandoned:
        taken = dict.fromkeys(abandoned, encode(claim))
        store.advance({}, Edit(expected={CLAIMS: abandoned}, rows={CLAIMS: taken}))
    rows = store.rows(UNSENT, [*own, *abandoned])
    return {key: msgspec.json.decode(row or b"[]", type=list[Unsent]) for key, row in rows.items()}


def sent(store: Store, keys: list[bytes]) -> None:
    gone = dict.fromkeys(keys, b"")
    store.advance({}, Edit(rows={UNSENT: gone, CLAIMS: gone}))


def unmatched(given: str, said: Statement) -> Unsent:
    """It names the id and the label, since its record may have come from a pipe or over HTTP."""
    what = f"the label {quote(said.label)}" if said.label else "a retraction"
    what += f" of {quote(given, 600)}" if given else ""
    why = f"no event came within [feedback]'s window and max_events, before or after, for {what}"
    return Unsent.of(said, Reject("unmatched_feedback", why))
