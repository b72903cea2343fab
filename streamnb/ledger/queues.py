"""The ledger's two queues, in which ids wait their turn to leave it, and its totals."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple, Self

import msgspec

from streamnb.bulk import batched
from streamnb.ledger.entry import KEY_BYTES
from streamnb.stores.layout import COUNTERS, QUEUES
from streamnb.stores.protocol import Rows, Store

SIZE, WAITING, KEPT, RENEWED, RECEIPTS = b"size", b"waiting", b"kept", b"renewed", b"receipts"
COUNTED = b"counted"
"""The labels in the counts that a kept event or a receipt stands for."""
CLOCK = b"clock"
"""Under event time: how far it has come, in milliseconds."""
BEGAN = b"began"
"""Where that clock began. An id that came before then waits from this time."""
DELAYS, DELAY_MS = b"delays", b"delay-ms"
"""How many labels have contradicted `assume`, and how long they took in all."""
OLD_WINDOW = b""
"""The row of COUNTERS that only a ledger of format 1 has. Every edit expects it to be gone."""


class Group(msgspec.Struct, array_like=True):
    """Ids that joined a queue together."""

    at: float
    keys: bytes
    """Those of their entries, end to end."""
    block: bytes = b""
    """The key of their served predictions, if they have any."""
    waiting: bytes = b""
    """This and the next are of format 2, where assumed labels joined the window a second time."""
    renewed: bool = False


class Totals(NamedTuple):
    """How many ids the ledger holds."""

    size: int
    """All but those that are erased or have only a receipt."""
    waiting: int
    """Those of them that have feedback but no event yet."""
    kept: int
    """Those of them that have had a label."""
    renewed: int
    receipts: int

    @classmethod
    def of(cls, counters: Rows) -> Self:
        keys = SIZE, WAITING, KEPT, RENEWED, RECEIPTS
        return cls(*(int(counters.get(key) or 0) for key in keys))

    @classmethod
    def read(cls, store: Store) -> Self:
        return cls.of(read_counters(store))

    @property
    def unlabelled(self) -> int:
        """Those that `max_events` bounds."""
        return self.size - self.kept - self.renewed


class Queue(NamedTuple):
    """A table of numbered groups, and the counter that has the number of the first."""

    table: str
    first: bytes

    def numbers(self, counters: Rows) -> range:
        first, stop = (int(counters.get(key) or 0) for key in (self.first, QUEUES[self.table]))
        return range(
            max(first, WINDOW.numbers(counters).start) if self is ASSUMING else first, stop
        )

    def joined(self, keys: Sequence[bytes], at: float) -> dict[str, list[bytes]]:
        """What to append for these ids."""
        groups = [encode_group(Group(at, b"".join(part))) for part in batched(keys, _GROUP)]
        return {self.table: groups} if groups else {}

    def start(self, store: Store, counters: Rows) -> float | None:
        """About when the oldest ids joined. No single group can mislead it."""
        rows = islice(self.oldest_first(store, counters), 3)
        times = sorted(decode_group(row).at for _, row in rows)
        return times[len(times) // 2] if times else None

    def oldest_first(self, store: Store, counters: Rows) -> Iterator[tuple[bytes, bytes]]:
        """Groups by their keys, read in growing handfuls."""
        numbers, handful = self.numbers(counters), 4
        while numbers:
            keys = [b"%d" % number for number in numbers[:handful]]
            rows = store.rows(self.table, keys)
            # One is missing if another worker has just expired it, and then our write is refused.
            yield from ((key, rows[key]) for key in keys if rows[key])
            numbers, handful = numbers[handful:], min(8 * handful, 512)


WINDOW, KEEPING = Queue("expiry", b"first"), Queue("kept", b"first-kept")
"""An id joins the one when it comes without a label, and the other when it gets its first."""
ASSUMING = Queue(WINDOW.table, b"first-assumed")
"""The part of the first whose labels are not yet assumed."""
_GROUP = 500

encode_group = msgspec.msgpack.Encoder().encode
decode_group = msgspec.msgpack.Decoder(Group).decode


def split(keys: bytes) -> list[bytes]:
    return [keys[start : start + KEY_BYTES] for start in range(0, len(keys), KEY_BYTES)]


def read_counters(store: Store) -> Rows:
    return store.rows(COUNTERS)


def seconds_of(counters: Rows, name: bytes) -> float:
    return int(counters.get(name) or 0) / 1000
