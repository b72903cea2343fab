"""The events that wait for a person's label. Each is leased to one reviewer at a time.

An item's rank and lease are apart from its message, so that the whole queue is quick to read.
"""

import math
import random
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec

from streamnb.errors import ConflictError
from streamnb.ledger.entry import ENTRIES, Entry, Review, Statement, decode_entries, encode
from streamnb.stores.protocol import Edit, Rows, Store, Tables

ITEMS, MESSAGES = "review", "review-messages"

LEASE_SECONDS = 180.0
AUDIT_SHARE = 0.2
"""Of the items that a reviewer is given, and of the room in a full queue."""
MESSAGE_BYTES = 16 << 10

_TIDY_SECONDS, _EXPIRE_SECONDS = 60.0, 5.0
_FULL_SECONDS = 1.0
"""For so long, a queue that was found full is taken to be so still."""


class Item(msgspec.Struct, array_like=True):
    """An event's place in the queue."""

    regret: float
    is_audit: bool
    at: float
    reviewer: str = ""
    until: float = 0.0
    """When that reviewer's lease ends."""
    is_owed: bool = False
    """Its decision was the review itself, so it is never pushed out."""
    answer: Statement | None = None
    """A reviewer's label that is on its way to the ledger. See `answering`."""


class Leased(NamedTuple):
    """An item as a reviewer gets it."""

    key: bytes
    item: Item
    message: bytes
    entry: Entry


Keys = Collection[bytes]
decode_item = msgspec.json.Decoder(Item).decode


def leaving(keys: Iterable[bytes]) -> Tables:
    """The rows that take these entries' items out of the queue, if they are in it."""
    gone = dict.fromkeys(keys, b"")
    return {ITEMS: gone, MESSAGES: gone} if gone else {}


def returning(store: Store, entries: dict[bytes, Entry], at: float) -> Edit:
    """Put back the items of these entries, where they have left the queue or wait in vain."""
    queued = store.rows(ITEMS, entries)
    items = {}
    for key, entry in entries.items():
        answer = decode_item(row).answer if (row := queued[key]) else None
        struck = {(one.labeler, one.given or one.label) for one in entry.statements if one.struck}
        if entry.review and (not row or (answer and (answer.labeler, answer.label) in struck)):
            items[key] = Item(entry.review.regret, entry.review.is_audit, at)
    return _entering(items, entries)


def _entering(items: dict[bytes, Item], entries: Mapping[bytes, Entry]) -> Edit:
    """These items have no message, so a reviewer is shown the fields that their entries have."""
    rows = {key: encode(item) for key, item in items.items()}
    messages = {key: encode({"id": entries[key].id}) for key in items}
    return Edit(rows={ITEMS: rows, MESSAGES: messages} if items else {})


class ReviewQueue:
    """Keeps the owed items, and then those of most expected regret and the newest audits."""

    def __init__(self, store: Store, most: int, deadline: float) -> None:
        self._store, self._most, self._deadline = store, most, deadline
        self.now = 0.0
        """The stream's time, which the deadline goes by."""
        self._expired, self._expire_at = 0, 0.0
        self._owed, self._counted_at, self._counted_as_of = 0, -math.inf, 0.0
        self.has_had_labels = False
        """Whether any may have taken an item out since the owed ones were counted."""
        self._added, self._tidy_at = 0, 0.0
        self._least_regret, self._trimmed_at = -1.0, 0.0
        """Just after a full queue was trimmed, what a new item must exceed to be worth writing."""

    @property
    def _oldest(self) -> float:
        """An item from before this time has passed its deadline."""
        return self.now - self._deadline

    def holds(self, keys: list[bytes]) -> list[bool]:
        rows = self._store.rows(ITEMS, keys)
        return [bool(rows[key]) for key in keys]

    def answered(self, keys: list[bytes]) -> set[bytes]:
        """Those with an answer that is on its way to the ledger."""
        rows = self._store.rows(ITEMS, keys)
        return {key for key, row in rows.items() if row and decode_item(row).answer}

    def room(self, wanted: int) -> int:
        """For more owed items. What other workers have done is seen up to a second late."""
        has_changed = self.has_had_labels or self.now - self._counted_as_of > self._deadline / 100
        is_short = wanted > self._most - self._owed
        if (is_short and has_changed) or time.monotonic() > self._counted_at + _FULL_SECONDS:
            self._in_time(*self._read())
        return self._most - self._owed

    def entering(self, items: dict[bytes, Item], entries: Mapping[bytes, Entry]) -> Edit:
        """An edit that adds those still in time. The next `add` keeps the queue within its size."""
        items = {key: item for key, item in items.items() if item.at >= self._oldest}
        self._count(items.values())
        return _entering(items, entries)

    def add(self, offered: dict[bytes, tuple[Item, bytes]]) -> Keys:
        """Returns those that it has taken."""
        least = self._least_regret if time.monotonic() < self._trimmed_at + _FULL_SECONDS else -1
        kept = {
            k: v for k, v in offered.items() if v[0].is_owed or v[0].is_audit or v[0].regret > least
        }
        while kept:
            # Each entry is relied on, or an event that was erased just now would be put back.
            tables = self._store.read({ENTRIES: list(kept), ITEMS: list(kept)})[1]
            stored, queued = tables[ENTRIES], tables[ITEMS]
            entries = decode_entries(stored)
            kept = {k: v for k, v in kept.items() if k in entries and entries[k].fields}
            noted = Rows()
            for key, (item, _) in kept.items():
                if queued[key] and not item.reviewer:  # An event that comes again keeps its lease.
                    old = decode_item(queued[key])
                    item.reviewer, item.until, item.answer = old.reviewer, old.until, old.answer
                # Once the review is this store's own, the journal's word of it changes nothing.
                if not (entry := entries[key]).review or entry.review.at:
                    entry.review = Review(item.regret, item.is_audit, entry.reviewers)
                    noted[key] = encode(entry)
            items = {key: encode(item) for key, (item, _) in kept.items()}
            messages = {key: _fitted(message) for key, (_, message) in kept.items()}
            with suppress(ConflictError):
                rows = {ITEMS: items, MESSAGES: messages, ENTRIES: noted}
                self._store.advance({}, Edit({ENTRIES: stored, ITEMS: queued}, rows=rows))
                break
        self._count([item for item, _ in kept.values()])
        if self._added > self._most // 10:
            self._trim(self._read()[1])
        return kept

    def remove(self, keys: Iterable[bytes]) -> None:
        if rows := leaving(keys):
            self._store.advance({}, Edit(rows=rows))

    def tidy(self, now: float, *, final: bool = False) -> int:
        """Now and then, drop the items that are too old. Returns how many have expired since."""
        if final or now >= self._expire_at:
            items, self._expire_at = self._in_time(*self._read()), now + _EXPIRE_SECONDS
            if now >= self._tidy_at:
                self._trim({key: items[key] for key in self._still_open(items)})
                self._tidy_at = now + _TIDY_SECONDS
        expired, self._expired = self._expired, 0
        return expired

    def lease(
        self,
        reviewer: str,
        count: int,
        held: Keys,
        skipped: Keys,
        now: float,
        hidden: Callable[[Keys], Keys] = lambda _: (),
    ) -> tuple[list[Leased], set[bytes], int]:
        """Renew what a reviewer holds, free what they skipped, and give them so many more.

        Returns those, the held ones that are still theirs, and the queue's length. `hidden` picks
        the items that are not there for this reviewer, such as other tenants'.
        """
        while True:
            rows, items = self._read()
            items = self._in_time(rows, items)
            for key in hidden(items):
                del items[key]
            items = {k: i for k, i in items.items() if not i.answer or i.until <= now}
            free = {k: i for k, i in items.items() if i.reviewer == reviewer or i.until <= now}
            unseen = {key: free[key] for key in free.keys() - held - set(skipped)}
            chosen = _next(unseen, count)
            messages = self._store.rows(MESSAGES, chosen)
            entries = self._still_open(chosen)
            self.remove(lost := [key for key in chosen if key in entries and not messages[key]])
            if lost or len(entries) < len(chosen):
                continue
            leases = dict.fromkeys([*chosen, *(free.keys() & held)], now + LEASE_SECONDS)
            leases |= {key: 0.0 for key in free.keys() & skipped if free[key].until > now}
            for key, until in leases.items():
                items[key].reviewer, items[key].until, items[key].answer = reviewer, until, None
            before = {ITEMS: {key: rows[key] for key in leases}}
            changed = {ITEMS: {key: encode(items[key]) for key in leases}}
            with suppress(ConflictError):  # Another reviewer was quicker.
                if leases:
                    self._store.advance({}, Edit(before, rows=changed))
                given = [Leased(key, items[key], messages[key], entries[key]) for key in chosen]
                return given, free.keys() & held, len(items)

    def _count(self, added: Collection[Item]) -> None:
        self._added += len(added)
        self._owed += sum(item.is_owed for item in added)

    def _read(self) -> tuple[Rows, dict[bytes, Item]]:
        rows = self._store.rows(ITEMS)
        return rows, {key: decode_item(row) for key, row in rows.items()}

    def _in_time(self, rows: Rows, items: dict[bytes, Item]) -> dict[bytes, Item]:
        """Those that are in time, or with a reviewer. Whoever takes the others out counts them."""
        oldest, now = self._oldest, time.time()
        if late := {
            k: rows[k] for k, item in items.items() if item.at < oldest and item.until < now
        }:
            with suppress(ConflictError):
                self._store.advance({}, Edit({ITEMS: late}, rows=leaving(late)))
                self._expired += len(late)
        items = {key: item for key, item in items.items() if key not in late}
        self._owed, self._counted_at = sum(one.is_owed for one in items.values()), time.monotonic()
        self._counted_as_of, self.has_had_labels = self.now, False
        return items

    def _still_open(self, keys: Keys) -> dict[bytes, Entry]:
        """The entries of those that still await a label. The others leave the queue."""
        stored = self._store.rows(ENTRIES, keys)
        entries = decode_entries(stored).items()
        waiting = {key: entry for key, entry in entries if entry.fields and not entry.has_label}
        self.remove(stored.keys() - waiting.keys())
        return waiting

    def _trim(self, items: dict[bytes, Item]) -> None:
        decisions, audits = _ranked({key: item for key, item in items.items() if not item.is_owed})
        most = max(self._most - (len(items) - len(decisions) - len(audits)), 0)
        room = most - min(len(audits), int(most * AUDIT_SHARE))
        self.remove([*decisions[room:], *audits[most - min(len(decisions), room) :]])
        self._least_regret = (
            items[decisions[room - 1]].regret if 0 < room < len(decisions) else -1.0
        )
        self._added, self._trimmed_at = 0, time.monotonic()


def _fitted(message: bytes) -> bytes:
    """Without a large event, the reviewer is shown the fields that the ledger has of it."""
    if len(message) <= MESSAGE_BYTES:
        return message
    return encode({"id": msgspec.json.decode(message)["id"]})


def _ranked(items: dict[bytes, Item]) -> tuple[list[bytes], list[bytes]]:
    """The items to decide, costliest first, and the audits, newest first."""
    newest = sorted(items, key=lambda key: -items[key].at)
    decisions = sorted((k for k in newest if not items[k].is_audit), key=lambda k: -items[k].regret)
    return decisions, [key for key in newest if items[key].is_audit]


def _next(items: dict[bytes, Item], count: int) -> list[bytes]:
    """Audits come at random, so that nobody can tell when one is due."""
    (decisions, audits), chosen = _ranked(items), list[bytes]()
    while len(chosen) < count and (decisions or audits):
        is_audit = not decisions or (audits and random.random() < AUDIT_SHARE)
        chosen.append((audits if is_audit else decisions).pop(0))
    return chosen
