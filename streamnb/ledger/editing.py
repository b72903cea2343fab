"""Changing entries, and with them the totals, the queues and whatever else holds a part of one."""

from collections import Counter
from collections.abc import Iterable

from msgspec import structs

from streamnb.ledger import served
from streamnb.ledger.entry import ASSUMED, ENTRIES, Entry, decode_entry, encode, is_listed
from streamnb.ledger.queues import (
    COUNTED,
    KEEPING,
    KEPT,
    OLD_WINDOW,
    RECEIPTS,
    SIZE,
    WAITING,
    WINDOW,
)
from streamnb.ledger.review_queue import leaving, returning
from streamnb.model.learning import resolve
from streamnb.stores.layout import COUNTERS
from streamnb.stores.protocol import Edit, Rows, Store


class Entries(dict[bytes, Entry]):
    """The entries that one write changes. It is refused unless they are still as they were read."""

    def __init__(self, store: Store, stored: Rows) -> None:
        self._store, self.stored = store, stored
        self.deleted: set[bytes] = set()
        """Those that a delete in the stream has just erased."""
        self._before: Counter[bytes] = Counter()
        self._queued: set[bytes] = set()
        self._dropped: list[bytes] = []
        self._forgotten: list[int] = []
        self._taken_back: dict[bytes, int] = {}
        """For the events that have been in review, how many statements were withdrawn before."""

    @classmethod
    def read(cls, store: Store, keys: list[bytes]) -> "Entries":
        return cls(store, store.rows(ENTRIES, keys))

    def open(self, key: bytes) -> Entry:
        """The entry, to be changed in place."""
        if key not in self:
            row = self.stored[key]
            self[key] = entry = decode_entry(row) if row else Entry()
            if row and not entry.is_closed:
                self._queued.add(key)
            if entry.review:
                self._taken_back[key] = _taken_back(entry)
            if row:  # Format 2 counted an erased id in the size.
                self._before.update(
                    [SIZE] if entry.erased and is_listed(row) else counters_of(entry)
                )
        return self[key]

    def leave(self, key: bytes) -> None:
        """Take an entry that was opened, and not changed, out of the write."""
        self._before.subtract(counters_of(self.pop(key)))

    def queue_again(self, key: bytes) -> None:
        self._queued.discard(key)

    def drop(self, key: bytes) -> None:
        self._dropped.append(key)
        del self[key]

    def forget_prediction(self, entry: Entry) -> None:
        """Blank its part of a shared block, whose reasons may quote the event."""
        self._forgotten += [entry.served] if isinstance(entry.served, int) else []

    def erase(self, key: bytes) -> None:
        """Empty an entry whose label is out of the counts, or is beyond reach."""
        self.forget_prediction(old := self.open(key))
        self._queued.discard(key)
        self[key] = Entry(
            erased=True, receipt=old.receipt, counted=old.counted, revision=old.revision
        )

    def edit(self, at: float, *, reviewed: bool = False) -> Edit:
        """All of the write but the entries' own rows. `at` is when any new window begins."""
        settled = (pair for pair in self.items() if not pair[1].pending)
        labelled = [key for key, e in settled if e.counted and not (e.kept or e.is_closed)]
        for key in labelled:
            self[key].kept = max(int(at), 1)
        waiting = (k for k, e in self.items() if not (e.kept or e.is_closed) or k in self.deleted)
        new = [key for key in waiting if key not in self._queued]
        sums = totals_of(self.values())
        sums.subtract(self._before)
        known = (pair for pair in self.items() if self.stored[pair[0]])
        decided = [key for key, entry in known if entry.erased or (reviewed and entry.has_label)]
        expected = {key: self.stored[key] for key in (*self, *self._dropped)}
        again = returning(self._store, self._unanswered(), at)
        return (served.without(self._store, self._forgotten) | again) | Edit(
            expected={COUNTERS: {OLD_WINDOW: b""}, ENTRIES: expected},
            rows=leaving(decided) | {ENTRIES: dict.fromkeys(self._dropped, b"")},
            sums={counter: amount for counter, amount in sums.items() if amount},
            appended=WINDOW.joined(new, at) | KEEPING.joined(labelled, at),
        )

    def _unanswered(self) -> dict[bytes, Entry]:
        """The events from review that have just lost their label."""
        return {
            key: entry
            for key, before in self._taken_back.items()
            if (entry := self.get(key)) and _taken_back(entry) > before and not entry.has_label
        }

    def rows(self, clock: int = 0) -> Edit:
        """The entries' own rows, given the model's clock before any label was changed."""
        rows = {
            key: encode(structs.replace(e, tick=resolve(e.tick, clock)) if e.tick < 0 else e)
            for key, e in self.items()
        }
        return Edit(rows={ENTRIES: rows})


def _taken_back(entry: Entry) -> int:
    """The statements that are undos, or were retracted, or whose class was dropped."""
    real = (one for one in entry.statements if one.labeler != ASSUMED)
    return sum(one.struck or one.withdraws or bool(one.given and not one.label) for one in real)


def counters_of(entry: Entry) -> list[bytes]:
    """The totals that an entry is a part of."""
    if entry.is_closed:
        return [RECEIPTS, COUNTED] if entry.receipt else []
    if entry.kept:
        return [SIZE, KEPT, COUNTED] if entry.counted else [SIZE, KEPT]
    if entry.fields is None:
        return [SIZE, WAITING]
    return [SIZE, COUNTED] if entry.pending and entry.counted else [SIZE]


def totals_of(entries: Iterable[Entry]) -> Counter[bytes]:
    return Counter([counter for entry in entries for counter in counters_of(entry)])
