"""A file or a pipe as the worker's source.

A file is known by its records, not its name. Its stream is named after the digest of them all,
and a position carries the digest of those below it, so any file that starts with the same
records can go on from there. It also carries hashes of the file's columns, only to warn by.
"""

import logging
import threading
from collections.abc import Iterator
from queue import Empty, Queue

from msgspec.structs import replace

from streamnb.errors import UnsafeError
from streamnb.positions import Move, Moves, Position, PositionStore
from streamnb.transports.files.digest import Digest
from streamnb.transports.files.reader import PLACE_DIGITS, Reader, random_place
from streamnb.transports.files.records import Backlog, Records
from streamnb.transports.protocol import Run, Source

log = logging.getLogger(__name__)

_PREFIX = "file/"
_QUIET_SECONDS = 0.1


class FileSource(Source):
    """Offers the records of a file or a pipe."""

    def __init__(self, reader: Reader, positions: PositionStore) -> None:
        self._cursor = None if reader.piped else _Cursor(reader, positions)
        self.already_learned = self._cursor.learn_from - 1 if self._cursor else 0
        """How many records at the start of the file an earlier load has dealt with."""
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
            self._offered = self._backlog.take(limit)
        run = self._offered[0]
        return [replace(run, learn_from=self._cursor.resume(run)) if self._cursor else run]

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

    def __init__(self, reader: Reader, positions: PositionStore) -> None:
        self._name = reader.name
        self._positions = positions
        stored = self._stored()
        whole, self._matching = reader.check(stored.values())
        self.place = whole.hex()[:PLACE_DIGITS]
        self._stream = _PREFIX + whole.hex()
        self._read, self._columns = Digest(), whole.columns()
        self._adopt(stored)
        self.stale = False
        alike = (p for p in stored.values() if p.identity.startswith(f"{whole.opening}-"))
        is_new = self._own is None and self.learn_from <= whole.count
        if is_new and any(position.offset > self.learn_from for position in alike):
            log.warning(
                "%s starts like a file that was learned before, but differs from it or ends "
                "sooner; it is learned from record %d on, "
                "and what the two share from there counts twice",
                self._name,
                self.learn_from,
            )
        elif is_new and self.learn_from == 1 and any(map(self._shares_columns, stored.values())):
            log.warning(
                "%s has the values of a file that was learned before, in other columns; what the "
                "two share counts twice. To avoid that, load only the new rows, or give each row "
                "an id and the config a [feedback] section, or start a new model.name",
                self._name,
            )

    def _shares_columns(self, position: Position) -> bool:
        theirs = position.identity.split("-")[2:]
        shared = len(set(theirs).intersection(self._columns))
        return shared > max(min(len(theirs), len(self._columns)) / 2, 1)

    def _stored(self) -> dict[str, Position]:
        stored = self._positions.positions()
        return {stream: stored[stream] for stream in stored if stream.startswith(_PREFIX)}

    def _adopt(self, stored: dict[str, Position]) -> None:
        self._own = stored.get(self._stream)
        valid = (p for p in stored.values() if p in self._matching or p == self._own)
        self.learn_from: int = max((position.offset for position in valid), default=1)

    def resume(self, run: Run) -> int:
        """The first record of the file that is still to be learned."""
        if self.stale:
            passed = min(self.learn_from, run.offsets[0])
            self._adopt(self._stored())
            if self.learn_from < passed:
                self.learn_from = passed
                raise UnsafeError(
                    f"the store no longer holds all that it had learned from {self._name}; "
                    "run the load again, and it will go on from what the store has"
                )
            self.stale = False
        return self.learn_from

    def moves(self, contents: list[bytes]) -> Moves:
        identity = "-".join([self._read.identity(contents), *self._columns])
        new = Position(self._read.count + len(contents) + 1, identity)
        return {self._stream: Move(self._own, new)} if new.offset > self.learn_from else {}

    def advance(self, contents: list[bytes], moves: Moves) -> None:
        self._read.update(contents)
        if move := moves.get(self._stream):
            self._own, self.learn_from = move.new, move.new.offset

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
