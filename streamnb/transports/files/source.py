"""A file or a pipe as the worker's source.

Its rows' receipts say what a path has brought before. Its position serves a copy under another
path: the stream is named after the digest of all its records, and the position carries the digest
of those below it, so any file that starts with the same records can go on from there.
"""

import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from queue import Empty, Queue
from typing import Protocol

from msgspec.structs import replace

from streamnb.errors import UnsafeError
from streamnb.positions import Move, Moves, Position, PositionStore, Row
from streamnb.transports.files.reader import PLACE_DIGITS, Reader, random_place
from streamnb.transports.files.records import Backlog, Digest, Records
from streamnb.transports.protocol import Clock, Run, Source

_PREFIX = "file/"
_QUIET_SECONDS = 0.1


class RowKeys(Protocol):
    """Says what a file's rows are known by, once it has seen them all."""

    name: str
    """A digest of the file's path."""

    def look(self, values: list[bytes]) -> None: ...

    def finish(self, shown: str) -> None: ...

    def of(self, offsets: Sequence[int]) -> list[Row]: ...


class FileSource(Source):
    """Offers the records of a file or a pipe."""

    def __init__(
        self, reader: Reader, positions: PositionStore, rows: RowKeys | None = None
    ) -> None:
        self.clock: Callable[[], float] = time.time
        self.event_clock: Clock | None = None
        self._paced: list[float] = []
        """By that clock, the times of the first records of the backlog."""
        self._rows = rows
        self._cursor = None if reader.piped else _Cursor(reader, positions, rows)
        self.already_learned = self._cursor.learn_from - 1 if self._cursor else 0
        """How many records at the start of the file came in under another path."""
        self._batches = reader.read()
        self._pump = _Pump(self._batches) if reader.piped else None
        self._backlog = Backlog(self._cursor.place if self._cursor else random_place())
        self._ended = False
        self._offered: tuple[Run, list[bytes]] | None = None

    def poll(self, limit: int) -> list[Run] | None:
        if self._offered is None:
            self._fill(limit)
            if not self._backlog:
                if self._ended and self._cursor:
                    self._cursor.confirm_end()
                return None if self._ended else []
            run, _ = self._offered = self._backlog.take(self._within_step(limit))
            run.paced, self._paced = self._paced[: len(run.values)], self._paced[len(run.values) :]
            run.timestamps = [self.clock()] * len(run.values)
            run.rows = self._rows.of(run.offsets) if self._rows else None
        run = self._offered[0]
        return [replace(run, learn_from=self._cursor.resume()) if self._cursor else run]

    def _within_step(self, limit: int) -> int:
        """A batch's labels are learned before it is scored, so it must not span much time."""
        if not (clock := self.event_clock):
            return limit
        self._paced = self._paced or clock.of(self._backlog.peek(limit))
        return min(bisect_right(self._paced, self._paced[0] + clock.step), limit)

    def _fill(self, limit: int) -> None:
        while not self._ended and not self._backlog.is_full(limit):
            if self._pump is None:
                records = next(self._batches, None)
            else:
                records = self._pump.get(idle=not self._backlog)
            if not records:
                self._ended = records is None
                return
            self._backlog.add(records)

    def moves(self, runs: list[Run], changed: int) -> Moves:
        if not (changed and self._cursor and self._offered):
            return {}
        return self._cursor.moves(self._offered[1][:changed])

    def done(self, runs: list[Run], moves: Moves) -> None:
        if self._cursor and self._offered:
            self._cursor.advance(self._offered[1], moves)
        self._offered = None

    def retry(self, runs: list[Run]) -> None:
        if self._cursor:
            self._cursor.stale = True


class _Cursor:
    """How far a regular file is read, and how far it is learned."""

    def __init__(self, reader: Reader, positions: PositionStore, rows: RowKeys | None) -> None:
        self._name, self._positions = reader.name, positions
        self._path = f"@{rows.name}" if rows else ""
        stored = self._stored()
        whole, matching = reader.check(stored.values(), rows.look if rows else None)
        if rows:
            rows.finish(self._name)
        self.place = whole.hex()[:PLACE_DIGITS]
        self._stream, self._read = _PREFIX + whole.hex(), Digest()
        self._own = stored.get(self._stream)
        others = (one for one in matching if not (rows and one.identity.endswith(self._path)))
        self.learn_from: int = max((position.offset for position in others), default=1)
        self._reached = 0
        """How far this load has moved the position."""
        self.stale = False

    def _stored(self) -> dict[str, Position]:
        stored = self._positions.positions()
        return {stream: stored[stream] for stream in stored if stream.startswith(_PREFIX)}

    def resume(self) -> int:
        """The first record of the file that no load under another path has dealt with."""
        if self.stale:
            self._own = own = self._stored().get(self._stream)
            if (own.offset if own else 0) < self._reached:
                raise UnsafeError(
                    f"the store no longer holds all that it had learned from {self._name}; "
                    "run the load again, and it will go on from what the store has"
                )
            if own and not (self._path and own.identity.endswith(self._path)):
                self.learn_from = max(self.learn_from, own.offset)
            self.stale = False
        return self.learn_from

    def moves(self, contents: list[bytes]) -> Moves:
        new = Position(
            self._read.count + len(contents) + 1, self._read.identity(contents) + self._path
        )
        is_further = new.offset > (self._own.offset if self._own else 0)
        return {self._stream: Move(self._own, new)} if is_further else {}

    def advance(self, contents: list[bytes], moves: Moves) -> None:
        self._read.update(contents)
        if move := moves.get(self._stream):
            self._own, self._reached = move.new, move.new.offset

    def confirm_end(self) -> None:
        if _PREFIX + self._read.hex() != self._stream:
            raise UnsafeError(
                f"{self._name} was rewritten while it was being read, so the model may have "
                "learned parts of both versions; import a snapshot from before the load"
            )


class _Pump:
    """Reads a pipe in a thread of its own, so that the worker never blocks on it."""

    def __init__(self, batches: Iterator[Records]) -> None:
        self._queue: Queue[Records | Exception | None] = Queue(maxsize=16)
        self._failure: Exception | None = None
        threading.Thread(target=self._run, args=(batches,), name="pipe", daemon=True).start()

    def get(self, *, idle: bool) -> Records | None:
        """What has come, or None at the end. A failure waits for the records before it."""
        if self._failure is None:
            try:
                item = self._queue.get(block=idle, timeout=_QUIET_SECONDS)
            except Empty:
                return Records()
            if not isinstance(item, Exception):
                return item
            self._failure = item
        if idle:
            raise self._failure
        return Records()

    def _run(self, batches: Iterator[Records]) -> None:
        try:
            for records in batches:
                self._queue.put(records)
            self._queue.put(None)
        except Exception as error:
            self._queue.put(error)
