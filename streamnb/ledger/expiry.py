"""Leaving the ledger: an event that waited in vain is forgotten, and a label leaves a receipt."""

from collections.abc import Callable, Iterator

from streamnb import limits
from streamnb.config import Config
from streamnb.errors import ConflictError
from streamnb.ledger import served, unsent
from streamnb.ledger.digests import receipt_for
from streamnb.ledger.editing import Entries
from streamnb.ledger.entry import ENTRIES, KEY_BYTES, Entry, is_bare
from streamnb.ledger.queues import (
    BEGAN,
    CLOCK,
    KEEPING,
    RENEWED,
    SIZE,
    WINDOW,
    Group,
    Queue,
    Totals,
    decode_group,
    encode_group,
    seconds_of,
    split,
)
from streamnb.ledger.unsent import Claim, Unsent, unmatched
from streamnb.stores.layout import COUNTERS
from streamnb.stores.protocol import Edit, Head, Rows, Store

_MOST_EXPIRED, MOST_ASSUMED = 5_000, 2_000
"""In one write. The second is lower because such a write holds the write lock."""


class Expiry:
    """One write that takes ids from the front of a queue. It is false if none is due."""

    def __init__(self, store: Store, config: Config, counters: Rows, now: float) -> None:
        assert config.feedback, "only a ledger expires"
        self._store, self._config, self._counters, self._now = store, config, counters, now
        self.entries, self._edit = Entries(store, {}), Edit()
        self.ended: dict[bytes, float] = {}
        """In a closed loop: the scored events that go, with their window's end, or 0 if early."""
        self._returning: set[bytes] = set()
        """Those that came after a gap, before the clock had followed them. They wait again."""
        self._going: list[bytes] = []
        self._bare = Rows()
        """Most of those that go, which need not be decoded unless they may be assumed a label."""
        self._head: Head | None = None
        """As it was before those were read."""
        self._skims = not config.is_closed_loop
        self._window = config.feedback.window
        self._began = seconds_of(counters, BEGAN)
        bounds, totals = config.feedback, Totals.of(counters)
        self._most = MOST_ASSUMED if config.is_closed_loop else _MOST_EXPIRED
        self._end_windows(bounds.window, totals.unlabelled - bounds.max_events)
        self._ends_keeping = not self
        if self._ends_keeping:
            self._end_keeping(bounds.keep_seconds, totals.kept - bounds.max_kept)

    def __bool__(self) -> bool:
        return bool(self._edit.rows)

    def write(self, claim: Claim) -> None:
        """Make the edit, where no label is to be assumed."""
        edit = self.edit(claim) | self.entries.rows()
        # Only a commit gives an event a statement. So while there has been none, the store need
        # not be sent the bare entries to compare, which would cost more than all the rest.
        try:
            self._store.advance({}, edit, self._head)
        except ConflictError:
            self._store.advance({}, edit | Edit({ENTRIES: self._bare}))

    def edit(self, claim: Claim) -> Edit:
        """All but the entries' rows. An event that has been given a label meanwhile stays."""
        entries, letters = self.entries, list[Unsent]()
        for key in (key for key in self._going if not entries[key].counted):
            if entries[key].is_waiting:
                said = (said for said in entries[key].statements if not said.struck)
                letters += (unmatched(entries[key].id, one) for one in said)
            entries.drop(key)
        for key, entry in entries.items():  # Its block may stay, if only a part of its group goes.
            entry.pending &= self._ends_keeping or key in self._returning
            entries.forget_prediction(entry)
        served.detach(self._store, entries.values())
        rows = unsent.stored(letters, claim) | {ENTRIES: dict.fromkeys(self._bare, b"")}
        bare = Edit(rows=rows, sums={SIZE: -len(self._bare)})
        return entries.edit(self._now) | bare | self._edit

    def _end_windows(self, window: float, excess: int) -> None:
        for group, key, entry in self._take(WINDOW, window, excess, lambda one: not one.kept):
            if entry.erased and 0 < (entry.happened or entry.at) <= group.at + limits.SKEW_SECONDS:
                self._going.append(key)
            elif not (entry.kept or entry.is_closed) and self._is_after_gap(entry, group):
                self._returning.add(key)
                self.entries.queue_again(key)
            elif not (entry.kept or entry.is_closed):
                self._going.append(key)
                if entry.is_decided and not (self._skims or group.renewed):
                    self.ended[key] = (group.at + window) * (self._now - group.at > window)

    def _is_after_gap(self, entry: Entry, group: Group) -> bool:
        end, clock = group.at + self._window, seconds_of(self._counters, CLOCK)
        return end < self._now and end < entry.happened <= clock + limits.SKEW_SECONDS

    def _end_keeping(self, keep: float, excess: int) -> None:
        for group, key, entry in self._take(KEEPING, keep, excess, lambda one: bool(one.kept)):
            if entry.kept > max(group.at, 1):  # Its id was deleted and used anew since.
                continue
            self.entries.forget_prediction(entry)
            if entry.kept and entry.counted:
                receipt = receipt_for(entry, self._config)
                self.entries[key] = Entry(
                    counted=entry.counted, receipt=receipt, revision=entry.revision
                )
            elif entry.kept:
                self._going.append(key)

    def _take(
        self, queue: Queue, seconds: float, excess: int, counts: Callable[[Entry], bool]
    ) -> Iterator[tuple[Group, bytes, Entry]]:
        """Open the entries that are past their time, and the oldest of those that are too many."""
        stored, edit, groups, blocks = self.entries.stored, self._edit, Rows(), Rows()
        skims, bare = queue is WINDOW and self._skims, self._bare
        due = list(self._due(queue, seconds, excess))
        self._head = self._store.head() if due and skims else None
        stored |= self._store.rows(ENTRIES, (key for *_, some in due for key in some))
        for number, row, group, some in due:
            # Whoever expires ids changes the first group or the counter that points to it.
            edit.expected.setdefault(queue.table, {})[number] = row
            taken, is_late = 0, self._now - group.at > seconds
            is_plain = skims and (not self._began or self._now - group.at < 2 * seconds)
            for key in some:
                if excess <= 0 and not is_late:
                    break
                taken += 1
                if key in bare:
                    continue
                if is_plain and is_bare(found := stored[key]):
                    bare[key], excess = found, excess - 1
                elif stored[key] and key not in self.entries:
                    entry = self.entries.open(key)
                    excess -= counts(entry) and not (entry.is_closed or group.renewed)
                    yield group, key, entry
            if not taken:
                break
            edit.sums[RENEWED] = edit.sums.get(RENEWED, 0) - taken * group.renewed
            group.keys = group.keys[taken * KEY_BYTES :]
            groups[number] = encode_group(group) if group.keys else b""
            if group.keys:
                break
            blocks[group.block] = b""
        if groups:
            edit.expected[COUNTERS] = {queue.first: self._counters.get(queue.first, b"")}
            edit.rows = {queue.table: groups, served.SERVED: blocks}
            edit.sums[queue.first] = list(groups.values()).count(b"")

    def _due(
        self, queue: Queue, seconds: float, excess: int
    ) -> Iterator[tuple[bytes, bytes, Group, list[bytes]]]:
        """The groups to look into, each with its number, its row and the keys to read."""
        # Some more are read than are too many, since those that got a label free no room.
        wanted, read = excess + 32 if excess > 0 else 0, 0
        if not wanted and seconds == float("inf"):
            return
        for number, row in queue.oldest_first(self._store, self._counters):
            keys = split((group := decode_group(row)).keys)
            group.at = group.at if group.at > 1 else max(self._began, group.at)
            if self._now - group.at <= seconds:
                keys = keys[: max(wanted - read, 0)]
            if not keys or read >= self._most:
                return
            read += len(keys)
            yield number, row, group, keys
