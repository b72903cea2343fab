"""The window: ids are queued in groups as they arrive, and the oldest are forgotten."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import msgspec

from streamnb.config.sections import FeedbackSection
from streamnb.events.rejects import Reject
from streamnb.ledger import unsent
from streamnb.ledger.entry import ENTRIES, KEY_BYTES, decode_entry
from streamnb.ledger.served import SERVED
from streamnb.ledger.unsent import Claim, Unsent
from streamnb.stores.layout import COUNTERS, NEXT, QUEUE
from streamnb.stores.protocol import Edit, Rows, Store

FIRST, SIZE, WAITING, RENEWED = b"first", b"size", b"waiting", b"renewed"
OLD_WINDOW = b""
"""The row of COUNTERS that only a ledger of format 1 has. Every edit expects it to be gone."""

UNMATCHED = Reject(
    "unmatched_feedback",
    "no event with this id came within [feedback]'s window and max_events, before or after",
)

MOST_EXPIRED, MOST_ASSUMED = 10_000, 2_000
"""In one write. The second is lower because such a write holds the write lock."""


class Group(msgspec.Struct, array_like=True):
    """Ids that arrived together: a row of the store's queue."""

    at: float
    keys: bytes
    """Those of their entries, end to end."""
    block: bytes = b""
    """The key of their served predictions, if they have any."""
    waiting: bytes = b""
    """The keys of those that began as feedback without an event."""
    renewed: bool = False
    """Their labels were assumed, and they are kept for a second window."""


class Window(NamedTuple):
    """The ledger's totals."""

    first: int
    """Groups are numbered from `first` up to `next`."""
    next: int
    size: int
    """Ids remembered."""
    waiting: int
    """Those of them that have feedback but no event yet."""
    renewed: int
    """Those of them that are in their second window, which `max_events` does not count."""

    @classmethod
    def of(cls, counters: Rows) -> Self:
        return cls(*(int(counters.get(key) or 0) for key in (FIRST, NEXT, SIZE, WAITING, RENEWED)))

    @classmethod
    def read(cls, store: Store) -> Self:
        return cls.of(read_counters(store))


class Expiry(NamedTuple):
    """The edit that forgets some ids."""

    edit: Edit
    ids: int
    ended: list[Group]
    """The groups among them that have lasted their first window to its end."""


encode_group = msgspec.msgpack.Encoder().encode
decode_group = msgspec.msgpack.Decoder(Group).decode


def split(keys: bytes) -> list[bytes]:
    return [keys[start : start + KEY_BYTES] for start in range(0, len(keys), KEY_BYTES)]


def read_counters(store: Store) -> Rows:
    return store.read({COUNTERS: None})[1][COUNTERS]


def group_of(keys: Sequence[bytes], waiting: Sequence[bytes], at: float) -> list[bytes]:
    """What to append to the queue for these new entries: one group, or nothing."""
    return [encode_group(Group(at, b"".join(keys), b"", b"".join(waiting)))] if keys else []


def overdue(
    store: Store, counters: Rows, bounds: FeedbackSection, now: float, claim: Claim
) -> Expiry | None:
    """Some of the ids that are past the bounds. Their labels stay, and can no longer be undone."""
    window, ended, renewed = Window.of(counters), list[Group](), 0
    gone, waited, groups, blocks = list[bytes](), set[bytes](), Rows(), Rows()
    # Whoever expires ids changes the first group or the counter that points to it.
    expected = {COUNTERS: {OLD_WINDOW: b"", FIRST: counters.get(FIRST, b"")}}
    excess = window.size - window.renewed - bounds.max_events
    most = MOST_ASSUMED if bounds.assume else MOST_EXPIRED
    for number, row in _oldest_first(store, window, excess):
        keys = split((group := decode_group(row)).keys)
        has_ended = now - group.at > bounds.window
        going = keys if has_ended else keys[: max(excess - len(gone) + renewed, 0)]
        if not going or len(gone) >= most:
            break
        gone += going
        renewed += len(going) * group.renewed
        if has_ended and not group.renewed:
            ended.append(decode_group(row))
        waited.update(split(group.waiting))
        expected.setdefault(QUEUE, {number: row})
        group.keys = group.keys[len(going) * KEY_BYTES :]
        groups[number] = encode_group(group) if group.keys else b""
        if group.block and not group.keys:
            blocks[group.block] = b""
        if group.keys:
            break
    if not gone:
        return None

    waited.intersection_update(gone)
    expected[ENTRIES] = store.read({ENTRIES: list(waited)})[1][ENTRIES] if waited else {}
    entries = map(decode_entry, filter(None, expected[ENTRIES].values()))
    unmatched = [entry for entry in entries if entry.is_waiting]
    letters = [Unsent.of(said, UNMATCHED) for entry in unmatched for said in entry.statements]
    rows = {ENTRIES: dict.fromkeys(gone, b""), QUEUE: groups, SERVED: blocks}
    sums = {FIRST: list(groups.values()).count(b""), SIZE: -len(gone), WAITING: -len(unmatched)}
    rows, sums = rows | unsent.stored(letters, claim), sums | {RENEWED: -renewed}
    return Expiry(Edit(expected, rows=rows, sums=sums), len(gone), ended)


def oldest(store: Store) -> float | None:
    """When the first id in the window came."""
    rows = _oldest_first(store, Window.read(store), 0)
    return next((decode_group(row).at for _, row in rows), None)


def _oldest_first(store: Store, window: Window, excess: int) -> Iterator[tuple[bytes, bytes]]:
    """Groups by their keys, read in growing handfuls, the first of about `excess` ids."""
    start, per_group = window.first, window.size / max(window.next - window.first, 1)
    handful = 2 + int(1.2 * max(excess, 0) / (per_group or 1))
    while start < window.next:
        stop = min(start + min(handful, 512), window.next)
        keys = [b"%d" % number for number in range(start, stop)]
        rows = store.read({QUEUE: keys})[1][QUEUE]
        # A group is missing if another worker has just expired it, and then our write is refused.
        yield from ((key, rows[key]) for key in keys if rows[key])
        start, handful = stop, 4 * handful
