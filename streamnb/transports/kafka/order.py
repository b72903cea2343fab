"""Which of the records that have been read go into the next batch."""

import time
from collections.abc import Collection

from streamnb.limits import BATCH_BYTES
from streamnb.transports.kafka.cursors import Cursor
from streamnb.transports.protocol import Run

_READ_AHEAD = 200_000, 64 << 20
"""The most records, and bytes, that wait for an older partition to be read."""
_PATIENCE_SECONDS = 5.0
"""For a partition that has a backlog and gives nothing, as when it has no leader."""


class ArrivalOrder:
    """Offers whatever has been read, and reads more once that is done."""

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
    """Offers the oldest records first, in batches that span at most `step` seconds."""

    def __init__(self, step: float) -> None:
        self._step = step
        self._blocked_since: float | None = None

    def wants_more(self, cursors: Collection[Cursor]) -> bool:
        return super().wants_more(cursors) or self._is_blocked(cursors)

    def offer(
        self, cursors: Collection[Cursor], limit: int, until: float | None = None
    ) -> list[Run]:
        if self._is_blocked(cursors):
            return []
        times = {id(cursor): cursor.next_time or 0.0 for cursor in cursors}
        oldest = min(filter(None, times.values()), default=0)
        in_order = sorted(cursors, key=lambda cursor: times[id(cursor)])
        return super().offer(in_order, limit, oldest + self._step)

    def _is_blocked(self, cursors: Collection[Cursor]) -> bool:
        """Whether a partition may hold older records than any that have been read."""
        if all(cursor.waiting or cursor.handled >= cursor.end[0] for cursor in cursors):
            self._blocked_since = None
            return False
        self._blocked_since = self._blocked_since or time.monotonic()
        held = [run.values for cursor in cursors for run in cursor.waiting]
        return (
            time.monotonic() - self._blocked_since < _PATIENCE_SECONDS
            and sum(map(len, held)) < _READ_AHEAD[0]
            and sum(sum(map(len, values)) for values in held) < _READ_AHEAD[1]
        )
