"""With no journal, a server holds what it took in, in case the store loses it."""

import logging
import secrets
from collections import deque
from collections.abc import Callable

from streamnb.limits import BATCH_BYTES
from streamnb.positions import Move, Moves, Position, PositionStore
from streamnb.transports.protocol import Run, Source

log = logging.getLogger(__name__)

MOST_BYTES = 64 << 20
"""Of the records that are stored, and again of those that are not yet."""
_JOINED = 200


class Recent(Source):
    """Holds batches of journal records. Its position in the store counts those that are stored."""

    def __init__(self, store: PositionStore, on_loss: Callable[[int], None]) -> None:
        self._store, self._on_loss, self._stream = store, on_loss, f"http/{secrets.token_hex(6)}"
        self._position: Position | None = None
        self._stored: deque[tuple[int, list[bytes]]] = deque()
        """Each batch with the position after it."""
        self._dropped = 0
        self.unstored: deque[list[bytes]] = deque()
        self._bytes = {"stored": 0, "unstored": 0}
        self._is_restoring = False

    def moves(self, runs: list[Run], changed: int) -> Moves:
        after = Position(self._count + len(runs[0].values), "")
        return {self._stream: Move(self._position, after)} if changed else {}

    def done(self, runs: list[Run], moves: Moves) -> None:
        if moves:
            self._position = moves[self._stream].new

    def stored(self, values: list[bytes]) -> None:
        """Hold the records of the batch that was just done."""
        self._stored.append((self._count, values))
        self._bytes["stored"] += sum(map(len, values))
        while self._bytes["stored"] > MOST_BYTES:
            self._dropped, oldest = self._stored.popleft()
            self._bytes["stored"] -= sum(map(len, oldest))

    def defer(self, values: list[bytes]) -> None:
        """Hold events that were decided without the store."""
        if self._bytes["unstored"] > MOST_BYTES:
            self._on_loss(len(values))
        else:
            self.unstored.append(values)
            self._bytes["unstored"] += sum(map(len, values))

    def restore(self, write: Callable[[list[bytes]], object]) -> None:
        """Find out what the store has lost, and write that and all that it never had."""
        found = self._store.positions([self._stream]).get(self._stream)
        count, lost = found.offset if found else 0, 0
        if count > self._count and self._is_restoring:  # That write was made after all.
            self._position = found
            self._restored()
        while self._stored and self._stored[-1][0] > count:
            self.unstored.appendleft(values := self._stored.pop()[1])
            self._bytes["stored"] -= (size := sum(map(len, values)))
            self._bytes["unstored"] += size
            lost += len(values)
        if lost:
            log.warning("the store has lost writes: writing %d records again", lost)
        if self._dropped > count:
            log.error(
                "the store has also lost up to %d older records, which this server no longer holds",
                self._dropped - count,
            )
            self._on_loss(self._dropped - count)
            self._dropped = count
        self._position, self._is_restoring = found, False
        while self.unstored:
            batch = list(self.unstored.popleft())
            # One write for each request would be slower than the requests that keep coming.
            while self.unstored and len(batch) < _JOINED and sum(map(len, batch)) < BATCH_BYTES:
                batch += self.unstored.popleft()
            self.unstored.appendleft(batch)
            self._is_restoring = True
            write(self.unstored[0])
            self._restored()

    def _restored(self) -> None:
        self._is_restoring = False
        self.stored(values := self.unstored.popleft())
        self._bytes["unstored"] -= sum(map(len, values))

    @property
    def _count(self) -> int:
        return self._position.offset if self._position else 0
