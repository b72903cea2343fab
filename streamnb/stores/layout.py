"""What every store keeps in the same way.

A model's tables, with what each has a row for:

    schema, classes, class-changes      how the terms count; the classes; their changes
    heads, pairs                        a head's weights; a pair of its sample
    calibration, weights                the same from formats 1 and 2, which are only read
    counts/, moments/, vectors/FEATURE  a token, band or model; a derived term is OWNER#KIND#DIGEST
    tenants/, tenant-counts/FEATURE     the same of one tenant, under its digest
    tenant-users/, tenant-public/       a key: the tenants that used it; its counts with no tenant
    entries, served                     a remembered id; a block of predictions
    expiry, kept, window                ids that came together; were labelled together; a total
    commands, commands-started          what a command covers; whether it is carried out
    files, file-rows                    a path that was loaded; a row of one
    review, review-messages, policy     an item's rank and lease; its message; a period of capacity
    progress, dead-letters, claims      a partition's time; letters still to publish; who will
"""

from collections.abc import Iterable
from itertools import compress

from msgspec import msgpack

from streamnb.errors import UnsafeError, quote
from streamnb.stores.protocol import Edit, Entry, Head, LogEndedError, Rows, Tables

FORMAT = 3
"""The version of the stored layout, which any write sets. A later one raises UnsafeError."""

LOG_BYTES = 16 << 20
"""Old log entries go once the log is larger than this. The newest always stays."""
COUNTERS = "window"
"""A bulk table of whole numbers."""
QUEUES = {"expiry": b"next", "kept": b"next-kept"}
"""The bulk tables of numbered rows, each with the counter that numbers them."""


def sums_of(edit: Edit) -> dict[bytes, int]:
    return edit.sums | {QUEUES[name]: len(rows) for name, rows in edit.appended.items() if rows}


def parted(rows: Rows) -> tuple[Rows, list[bytes]]:
    """The rows to write, and the keys of those to delete."""
    if all(rows.values()):
        return rows, []
    return dict(compress(rows.items(), rows.values())), [key for key in rows if not rows[key]]


def unknown_format(store: str, found: int | str) -> UnsafeError:
    return UnsafeError(
        f"{store} is in format {quote(found)}, and this streamnb reads formats up to {FORMAT}; "
        "upgrade streamnb"
    )


_decode = msgpack.Decoder(Entry).decode


def encode_entry(previous: Head | None, head: Head, rows: Tables, edit: Edit) -> bytes:
    bulk_keys = {
        name: [*edit.new.get(name, ()), *edit.rows.get(name, ())] for name in edit.tables()
    }
    return msgpack.encode(Entry(previous, head, rows, bulk_keys))


def entries_after(head: Head, present: Head | None, tail: Iterable[bytes]) -> list[Entry]:
    """Decode `tail`: the entries from `head`'s sequence on, or nothing if the first has gone."""
    if present == head:
        return []
    entries = [_decode(entry) for entry in tail]
    if entries and entries[0].previous == head:
        return entries
    # Another state under this head's number, or a store that has not got so far, proves a loss.
    witness = entries[0].previous if entries else present
    raise LogEndedError(
        lost=witness is not None
        and witness.epoch == head.epoch
        and witness.sequence <= head.sequence
    )
