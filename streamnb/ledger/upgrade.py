"""Moving a ledger of format 1 into the present tables.

Each page is one commit, which writes the new rows and deletes the old. So an upgrade that is
interrupted loses nothing, and whoever comes next goes on with it.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from streamnb.errors import ConflictError
from streamnb.ledger import unsent
from streamnb.ledger.entry import ENTRIES, Entry, Statement, encode, keys_of
from streamnb.ledger.queues import OLD_WINDOW, SIZE, WAITING, WINDOW, read_counters
from streamnb.ledger.served import Block, encode_block, row_type
from streamnb.ledger.unsent import Claim
from streamnb.replica.writer import Writer
from streamnb.stores.layout import COUNTERS
from streamnb.stores.protocol import Edit, Store

OLD_TABLES = _ENTRIES, _ARRIVALS, _UNSENT = ("ledger", "arrivals", "unsent")

_PAGE_IDS = 4_000
_GROUPS_AT_ONCE = 512


class _Window(msgspec.Struct):
    """Format 1's totals."""

    first: int = 0
    next: int = 0
    oldest: float = 0.0
    size: int = 0
    feature_sets: list[list[str]] = []


class _Entry(msgspec.Struct):
    """Format 1's entry."""

    event: dict[str, Any] | None = None
    served: tuple[Any, ...] | None = None
    statements: list[Statement] = []
    counted: str = ""
    tick: int = 0
    feature_set: int = 0


_decode_entry = msgspec.json.Decoder(_Entry).decode
_decode_group = msgspec.json.Decoder(tuple[float, list[str]]).decode


def upgrade(writer: Writer, now: float) -> None:
    """Return once no ledger of format 1 is left. Several workers may do this at once."""
    store = writer.replica.store
    while OLD_WINDOW in read_counters(store):
        with suppress(ConflictError), writer.transaction():
            if stored := read_counters(store).get(OLD_WINDOW):
                writer.commit(_next_page(writer, msgspec.json.decode(stored, type=_Window), now))


def old_entries(store: Store) -> Iterator[dict[bytes, Entry]]:
    """Pages of the entries that are not upgraded yet, for a reader that must not write."""
    for page in store.scan(_ENTRIES):
        yield dict(zip(keys_of(list(page)), map(_for_reading, page.values()), strict=True))


def old_entry(store: Store, name: bytes) -> Entry | None:
    return _for_reading(row) if (row := store.row(_ENTRIES, name)) else None


def _for_reading(row: bytes) -> Entry:
    old = _decode_entry(row)
    return Entry(old.event, statements=old.statements, counted=old.counted)


def _next_page(writer: Writer, old: _Window, now: float) -> Edit:
    store, schema = writer.replica.store, writer.replica.schema
    feature_sets = list(map(schema.name_feature_set, old.feature_sets))
    numbers = [b"%d" % n for n in range(old.first, min(old.first + _GROUPS_AT_ONCE, old.next))]
    rows, groups, names = store.rows(_ARRIVALS, numbers), {}, list[bytes]()
    for number in numbers:
        if len(names) < _PAGE_IDS:
            groups[number] = _decode_group(rows[number])
            names += map(str.encode, groups[number][1])
    stored = store.rows(_ENTRIES, names)

    edit = Edit(new={ENTRIES: {}}, sums={SIZE: len(names), WAITING: 0})
    for at, ids in groups.values():
        keys = keys_of([name.encode() for name in ids])
        for key, name in zip(keys, ids, strict=True):
            entry = _converted(_decode_entry(stored[name.encode()]), name, feature_sets)
            for said in entry.statements:
                said.at = at if said.at > now else said.at  # Else nothing could overrule it.
            edit.new[ENTRIES][key] = encode(entry)
            edit.sums[WAITING] += entry.is_waiting
        edit |= Edit(appended=WINDOW.joined(keys, at))

    old.first += len(groups)
    edit.rows = {_ENTRIES: dict.fromkeys(names, b""), _ARRIVALS: dict.fromkeys(groups, b"")}
    edit.rows[COUNTERS] = {OLD_WINDOW: encode(old) if old.first < old.next else b""}
    abandoned = store.rows(_UNSENT)
    letters = [
        unsent.unmatched("", said)
        for row in abandoned.values()
        for said in msgspec.json.decode(row, type=list[Statement])
    ]
    edit.rows |= {_UNSENT: dict.fromkeys(abandoned, b"")} | unsent.stored(letters, Claim("", 0))
    return edit


def _converted(old: _Entry, name: str, feature_sets: list[str]) -> Entry:
    return Entry(
        old.event,
        _block_of(*old.served) if old.served else None,
        name if old.statements else "",
        old.statements,
        # Format 1 did not note whether the fields came with a label, so any such event may have.
        provisional=bool(old.statements) and old.event is not None and not old.served,
        counted=old.counted,
        tick=old.tick,
        feature_set=feature_sets[old.feature_set] if old.counted else "",
    )


def _block_of(at: float, version: int, _: Any, decision: str | None, __: Any, *rest: Any) -> bytes:
    slots, probabilities, logs = rest
    row = np.zeros(1, row_type(len(slots), bool(logs)))
    row["probabilities"], row["logs"] = probabilities, logs
    return encode_block(Block(version, slots, bool(logs), [decision], at, row.tobytes()))
