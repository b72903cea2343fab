"""The ledger as one turn sees it: memories by id, in the order of arrival, within bounds."""

import secrets
from collections.abc import Iterable, Iterator

import msgspec

from streamnb.config import FeedbackSection
from streamnb.stores.protocol import Rows, Tables
from streamnb.worker.memory import Memory, Statement
from streamnb.worker.replica import Replica

MEMORIES, ARRIVALS, UNSENT = BULK_TABLES = ("ledger", "arrivals", "unsent")

_GROUP = 256
"""Ids in one row of arrivals."""
_MOST_EXPIRED = 10_000
"""In one turn, beyond as many as it adds. The rest follow in later turns."""
_CLAIM_SECONDS = 60
"""After this long, unsent dead letters are taken to belong to a worker that died."""

decode_memory = msgspec.json.Decoder(Memory).decode
_encode = msgspec.json.Encoder().encode


class Arrivals(msgspec.Struct, array_like=True):
    at: float
    ids: list[str]


class Ledger:
    def __init__(self, replica: Replica, now: float) -> None:
        self._replica, self._now = replica, now
        self.window = replica.window.row
        self._changed: dict[str, Memory] = {}
        self._stored: Rows = {}
        self._arrived: list[str] = []
        self.writes: Tables = {}
        self.parcels: dict[str, list[Statement]] = {}
        """Feedback that never found its event. This worker is to publish it, then `sent` it."""

    def look_up(self, ids: Iterable[str]) -> None:
        """Read, in one go, all that `open` will be asked for."""
        self._stored = self._read(MEMORIES, {name.encode() for name in ids})

    def knows(self, name: str) -> bool:
        return name in self._changed or bool(self._stored[name.encode()])

    def open(self, name: str) -> Memory:
        """The memory of an id, to change in place. A new one waits for its event."""
        if (memory := self._changed.get(name)) is None:
            if stored := self._stored[name.encode()]:
                memory = decode_memory(stored)
            else:
                memory = Memory()
                self._arrived.append(name)
                self.window.waiting += 1
            self._changed[name] = memory
        return memory

    def remember(self, memory: Memory, event: dict[str, object]) -> None:
        memory.event = event
        self.window.waiting -= 1
        for said in memory.statements:
            said.source, said.original, said.truncated = "", b"", False

    def save(self) -> None:
        """Put the opened memories among the writes."""
        window, rows = self.window, self.writes.setdefault(MEMORIES, {})
        rows.update({name.encode(): _encode(memory) for name, memory in self._changed.items()})
        if self._arrived and not window.size:
            window.oldest = self._now
        for start in range(0, len(self._arrived), _GROUP):
            group = Arrivals(self._now, self._arrived[start : start + _GROUP])
            self._write(ARRIVALS, b"%d" % window.next, _encode(group))
            window.next += 1
        window.size += len(self._arrived)

    def overdue(self, bounds: FeedbackSection) -> bool:
        """Whether `expire` or `adopt_unsent` has work to do."""
        return self._too_many(bounds) > 0 or self._too_old(bounds) or bool(self._abandoned())

    def expire(self, bounds: FeedbackSection) -> None:
        """Forget the oldest ids. Their labels stay counted, and can no longer be undone."""
        window, expired = self.window, list[str]()
        if self._too_many(bounds) <= 0 and not self._too_old(bounds):
            return
        for key, group in self._arrivals():
            window.oldest = group.at
            going = len(group.ids) if self._too_old(bounds) else max(self._too_many(bounds), 0)
            if not going or len(expired) >= len(self._arrived) + _MOST_EXPIRED:
                break
            gone, staying = group.ids[:going], group.ids[going:]
            expired += gone
            window.size -= len(gone)
            self._write(ARRIVALS, key, _encode(Arrivals(group.at, staying)) if staying else b"")
            if staying:
                break
            window.first += 1
        self._forget([name.encode() for name in expired])

    def adopt_unsent(self) -> None:
        for key, parcel in self._read(UNSENT, map(str.encode, self._abandoned())).items():
            self.window.unsent[key.decode()] = self._now
            self.parcels[key.decode()] = msgspec.json.decode(parcel, type=list[Statement])

    def sent(self, parcels: Iterable[str]) -> None:
        for name in parcels:
            self.window.unsent.pop(name, None)
            self._write(UNSENT, name.encode(), b"")

    def _forget(self, keys: list[bytes]) -> None:
        stored = self._read(MEMORIES, keys).values() if self.window.waiting else ()
        waiting = [memory for memory in map(decode_memory, stored) if memory.event is None]
        self.window.waiting -= len(waiting)
        self.writes.setdefault(MEMORIES, {}).update(dict.fromkeys(keys, b""))
        # The dead letters are stored with the deletion, so that a crash cannot lose them.
        if parcel := [said for memory in waiting for said in memory.statements]:
            name = secrets.token_hex(8)
            self.parcels[name], self.window.unsent[name] = parcel, self._now
            self._write(UNSENT, name.encode(), _encode(parcel))

    def _arrivals(self) -> Iterator[tuple[bytes, Arrivals]]:
        """Groups from the oldest on, read in growing handfuls, since often one is enough."""
        start, handful = self.window.first, 2
        while start < self.window.next:
            keys = [b"%d" % n for n in range(start, min(start + handful, self.window.next))]
            rows = self._read(ARRIVALS, keys)
            yield from ((key, msgspec.json.decode(rows[key], type=Arrivals)) for key in keys)
            start, handful = start + handful, min(4 * handful, 512)

    def _too_many(self, bounds: FeedbackSection) -> int:
        return self.window.size - bounds.max_events

    def _too_old(self, bounds: FeedbackSection) -> bool:
        return self.window.size > 0 and self._now - self.window.oldest > bounds.window

    def _abandoned(self) -> list[str]:
        claims = self.window.unsent.items()
        return [name for name, claimed in claims if self._now - claimed > _CLAIM_SECONDS]

    def _read(self, table: str, keys: Iterable[bytes]) -> Rows:
        """Rows as this turn has left them."""
        written, keys = self.writes.get(table, {}), list(keys)
        unwritten = [key for key in keys if key not in written]
        rows = self._replica.read({table: unwritten})[table] if unwritten else {}
        return rows | {key: written[key] for key in keys if key in written}

    def _write(self, table: str, key: bytes, value: bytes) -> None:
        self.writes.setdefault(table, {})[key] = value
