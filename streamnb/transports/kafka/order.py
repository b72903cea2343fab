"""Which of the records that have been read go into the next batch."""

import time
from collections.abc import Callable, Collection

from streamnb.limits import BATCH_BYTES
from streamnb.transports.kafka.cursors import Cursor
from streamnb.transports.protocol import Clock, Run

Pace = Callable[[], tuple[float, float]]
"""Gives the time that the slowest partition has reached, and how far a batch may run ahead."""

_READ_AHEAD = 100_000, 64 << 20
"""The most records, and bytes, that wait for an older partition to be read."""
_PATIENCE_SECONDS = 20.0
"""With a partition that does not move, as when it has no leader or its worker has died."""
_LIVE_SECONDS = 5.0
_READ_SECONDS = 0.5
"""A worker that does not read holds up its group's rebalances."""


class ArrivalOrder:
    """Offers whatever has been read, and reads more once that is done."""

    least_read = 1
    """The fewest records to ask the client for."""
    waits = False
    """Whether the last offer was empty because another worker is behind."""

    def take(self, cursor: Cursor, run: Run) -> None:
        cursor.waiting.append(run)

    def wants_more(self, cursors: Collection[Cursor]) -> bool:
        return not any(cursor.waiting for cursor in cursors)

    def offer(
        self, cursors: Collection[Cursor], limit: int, until: float | None = None
    ) -> list[Run]:
        runs, size = [], BATCH_BYTES
        for cursor in cursors:
            if limit > 0 and size > 0 and (run := cursor.offer(limit, size, until)):
                runs.append(run)
                limit -= len(run.values)
                size -= sum(map(len, run.values))
        return runs


class TimeOrder(ArrivalOrder):
    """Offers a backlog in order of time, and in step with the other workers.

    Then a label finds its event in a bounded ledger, as it did when both were new.
    """

    least_read = 1_000  # It may take many of one partition to get to those of another.

    def __init__(self, pace: Pace, new_clock: Callable[[], Clock] | None = None) -> None:
        """Under event time, each partition gets a `new_clock`."""
        self._pace, self._new_clock = pace, new_clock
        self._read_at = 0.0
        self._slowest, self._moved_at = -1.0, 0.0

    def take(self, cursor: Cursor, run: Run) -> None:
        if not self._new_clock:
            cursor.add_paced(run)
            return
        cursor.clock = cursor.clock or self._new_clock()
        # A topic of labels may state no times, and then those of its records are the next best.
        times = zip(cursor.clock.of(run), run.timestamps or [], strict=False)
        run.paced = [own or min(stamp, time.time()) for own, stamp in times]
        cursor.waiting.append(run)

    def wants_more(self, cursors: Collection[Cursor]) -> bool:
        is_due = time.monotonic() - self._read_at > _READ_SECONDS
        if super().wants_more(cursors) or ((is_due or _unread(cursors)) and _has_room(cursors)):
            self._read_at = time.monotonic()
            return True
        return False

    def offer(
        self, cursors: Collection[Cursor], limit: int, until: float | None = None
    ) -> list[Run]:
        self.waits = False
        oldest = min(filter(None, (cursor.next_time for cursor in cursors)), default=None)
        replaying = any(cursor.handled < cursor.target for cursor in cursors)
        if oldest is None or not (replaying or time.time() - oldest > _LIVE_SECONDS):
            return super().offer(cursors, limit)
        slowest, lead = self._pace()
        if slowest != self._slowest:
            self._slowest, self._moved_at = slowest, time.monotonic()
        is_patient = time.monotonic() - self._moved_at < _PATIENCE_SECONDS
        if is_patient and _unread(cursors) and _has_room(cursors):
            return []
        # Once it has caught up, a worker never waits for another: its events want answers.
        waits = is_patient and replaying and not _unread(cursors)
        in_order = sorted(cursors, key=lambda cursor: cursor.next_time or 0)
        if not (runs := super().offer(in_order, limit, (slowest if waits else oldest) + lead)):
            self.waits = waits
            time.sleep(0.002)
        return runs


def _unread(cursors: Collection[Cursor]) -> bool:
    """Whether a partition may hold older records than any that have been read."""
    return any(not cursor.waiting and cursor.handled < cursor.end[0] for cursor in cursors)


def _has_room(cursors: Collection[Cursor]) -> bool:
    held = [run.values for cursor in cursors for run in cursor.waiting]
    sizes = (sum(map(len, values)) for values in held)
    return sum(map(len, held)) < _READ_AHEAD[0] and sum(sizes) < _READ_AHEAD[1]
