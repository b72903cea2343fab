"""Making a whole ledger of tables that were scanned while workers wrote to them.

The log tells of every entry that a label changed. It does not tell of arrivals and expiry, which
need no lock; the queue of groups does.
"""

from streamnb.ledger.entry import ENTRIES, KEY_BYTES, decode_entry
from streamnb.ledger.progress import PROGRESS
from streamnb.ledger.review_queue import ITEMS, MESSAGES
from streamnb.ledger.served import SERVED
from streamnb.ledger.unsent import CLAIMS, UNSENT
from streamnb.ledger.upgrade import OLD_TABLES
from streamnb.ledger.window import FIRST, RENEWED, SIZE, WAITING, Window, decode_group, split
from streamnb.stores.layout import COUNTERS, QUEUE
from streamnb.stores.protocol import Store, Tables

LEDGER_TABLES = (ENTRIES, SERVED, QUEUE, COUNTERS, UNSENT, CLAIMS, ITEMS, MESSAGES, *OLD_TABLES)

_GROUPS_AT_ONCE = 64


class LedgerCopy:
    """Keeps the ledger's tables up to date. Make it before the scan begins."""

    def __init__(self, store: Store, tables: Tables) -> None:
        self._store, self._tables = store, tables
        self._next = Window.read(store).next

    def catch_up(self) -> None:
        """Add the ids that have arrived since the last call."""
        store, tables = self._store, self._tables
        tables |= store.read({COUNTERS: None, UNSENT: None, CLAIMS: None})[1]
        window = Window.of(tables[COUNTERS])
        # The first group is read again because expiry may have shortened it.
        numbers = [b"%d" % n for n in (window.first, *range(self._next, window.next))]
        for start in range(0, len(numbers), _GROUPS_AT_ONCE):
            rows = store.read({QUEUE: numbers[start : start + _GROUPS_AT_ONCE]})[1][QUEUE]
            groups = [decode_group(row) for row in rows.values() if row]
            keys = [key for group in groups for key in split(group.keys)]
            found = store.read({ENTRIES: keys, SERVED: [group.block for group in groups]})[1]
            for name, some in (found | {QUEUE: rows}).items():
                tables[name] |= some
        self._next = window.next

    def finish(self) -> None:
        """Drop what expired during the copy, and count what is left."""
        tables = self._tables
        first, end, *_ = Window.of(tables[COUNTERS])
        numbers = range(first, end)
        first = max((n + 1 for n in numbers if not tables[QUEUE].get(b"%d" % n)), default=first)
        queue = {key: tables[QUEUE][key] for key in (b"%d" % n for n in range(first, end))}
        groups = list(map(decode_group, queue.values()))
        entries = {key: tables[ENTRIES].get(key, b"") for g in groups for key in split(g.keys)}
        served = {group.block: tables[SERVED].get(group.block, b"") for group in groups}
        waited = (entries.get(key) for group in groups for key in split(group.waiting))
        waiting = sum(decode_entry(row).is_waiting for row in waited if row)
        size = sum(len(group.keys) for group in groups) // KEY_BYTES
        renewed = sum(len(group.keys) for group in groups if group.renewed) // KEY_BYTES
        tables |= {QUEUE: queue, ENTRIES: entries, SERVED: served}
        if end:
            totals = {FIRST: first, SIZE: size, WAITING: waiting, RENEWED: renewed}
            tables[COUNTERS] |= {name: b"%d" % total for name, total in totals.items()}
        tables.pop(PROGRESS, None)  # It may be ahead of the positions, and workers write it anew.
