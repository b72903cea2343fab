"""Making a whole ledger of tables that were scanned while workers wrote to them.

The log tells of every entry that a label changed. It does not tell of arrivals and expiry, which
need no lock; the window's queue does.
"""

from collections import defaultdict

from streamnb.bulk import batched
from streamnb.ledger.commands import COMMANDS, STARTED
from streamnb.ledger.editing import counters_of
from streamnb.ledger.entry import ENTRIES, KEY_BYTES, decode_entry, encode
from streamnb.ledger.policy import POLICY
from streamnb.ledger.progress import PROGRESS
from streamnb.ledger.queues import (
    ASSUMING,
    COUNTED,
    KEEPING,
    KEPT,
    RECEIPTS,
    RENEWED,
    SIZE,
    WAITING,
    WINDOW,
    decode_group,
    read_counters,
    split,
)
from streamnb.ledger.review_queue import ITEMS, MESSAGES
from streamnb.ledger.rows import FILES, ROWS
from streamnb.ledger.served import SERVED
from streamnb.ledger.unsent import CLAIMS, UNSENT
from streamnb.ledger.upgrade import OLD_TABLES
from streamnb.stores.layout import COUNTERS, QUEUES
from streamnb.stores.protocol import Rows, Store, Tables

WAITING_TABLES = (SERVED, WINDOW.table, UNSENT, CLAIMS, ITEMS, MESSAGES, POLICY, *OLD_TABLES)
"""Those that are about the events that wait for a label."""
LEDGER_TABLES = (*WAITING_TABLES, ENTRIES, KEEPING.table, COUNTERS, COMMANDS, STARTED, ROWS, FILES)

_GROUPS_AT_ONCE = 64


class LedgerCopy:
    """Keeps the ledger's tables up to date. Make it before the scan begins."""

    def __init__(self, store: Store, tables: Tables) -> None:
        self._store, self._tables = store, tables
        self._next = WINDOW.numbers(read_counters(store)).stop

    def catch_up(self) -> None:
        """Add the ids that have arrived since the last call."""
        store, tables, queue = self._store, self._tables, WINDOW.table
        tables |= store.read(dict.fromkeys((COUNTERS, UNSENT, CLAIMS, COMMANDS, STARTED)))[1]
        window = WINDOW.numbers(tables[COUNTERS])
        # The first group is read again because expiry may have shortened it.
        numbers = [b"%d" % n for n in (window.start, *range(self._next, window.stop))]
        for page in batched(numbers, _GROUPS_AT_ONCE):
            rows = store.rows(queue, page)
            groups = [decode_group(row) for row in rows.values() if row]
            keys = [key for group in groups for key in split(group.keys)]
            found = store.read({ENTRIES: keys, SERVED: [group.block for group in groups]})[1]
            for name, some in (found | {queue: rows}).items():
                tables[name] |= some
        # An entry notes its review in the write that queues it, so the queue is read after them.
        tables[ITEMS], scanned = store.rows(ITEMS), tables[MESSAGES]
        known = {key: scanned[key] for key in tables[ITEMS] if scanned.get(key)}
        tables[MESSAGES] = known | store.rows(MESSAGES, tables[ITEMS].keys() - known)
        self._next = window.stop


def mend(tables: Tables) -> None:
    """Drop the unlabelled events that are in no group, queue the labelled anew, and count all."""
    numbers, rows = WINDOW.numbers(tables[COUNTERS]), tables[WINDOW.table]
    first = max((n + 1 for n in numbers if not rows.get(b"%d" % n)), default=numbers.start)
    rows = {key: rows[key] for key in (b"%d" % n for n in range(first, numbers.stop))}
    groups = list(map(decode_group, rows.values()))
    queued = {key for group in groups for key in split(group.keys)}
    totals = dict.fromkeys((SIZE, WAITING, KEPT, RECEIPTS, COUNTED), 0)
    entries, kept = Rows(), defaultdict[int, list[bytes]](list)
    for key, row in ((key, row) for key, row in tables[ENTRIES].items() if row):
        entry = decode_entry(row)
        entry.pending &= key in queued
        if entry.counted and not (entry.kept or entry.is_closed or key in queued):
            entry.kept = max(int(entry.counted_at), 1)
        if entry.kept or entry.is_closed or key in queued:
            entries[key] = encode(entry)
            kept[entry.kept].append(key)
            for counter in counters_of(entry):
                totals[counter] += 1
    joined = (KEEPING.joined(sorted(kept[at]), at)[KEEPING.table] for at in sorted(kept) if at)
    keeping = {b"%d" % n: row for n, row in enumerate(row for some in joined for row in some)}
    totals |= {WINDOW.first: first, KEEPING.first: 0, QUEUES[KEEPING.table]: len(keeping)}
    totals[ASSUMING.first] = 0  # A group may have been scanned before its labels were assumed.
    totals[RENEWED] = sum(len(group.keys) for group in groups if group.renewed) // KEY_BYTES
    tables[COUNTERS] |= {name: b"%d" % total if total else b"" for name, total in totals.items()}
    tables[SERVED] = {group.block: tables[SERVED].get(group.block, b"") for group in groups}
    tables |= {WINDOW.table: rows, KEEPING.table: keeping, ENTRIES: entries}
    tables.pop(PROGRESS, None)  # It may be ahead of the positions, and workers write it anew.
