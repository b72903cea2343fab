"""The two cursors of a partition: how far it is learned, and how far it is published."""

import math
import time
from bisect import bisect_left
from collections import deque
from dataclasses import dataclass, field
from itertools import accumulate, takewhile

import numpy as np
from msgspec.structs import replace
from numpy.lib.stride_tricks import sliding_window_view

from streamnb.errors import UnsafeError
from streamnb.positions import Position
from streamnb.transports.kafka.client import Commit, differ
from streamnb.transports.protocol import Clock, Run

WAY_ON = (
    "restore a snapshot with `streamnb import`, or go on from what Kafka still holds "
    "with `streamnb recover`"
)
_YEAR = 365 * 86_400
_OWN_METADATA = "streamnb:"


@dataclass(slots=True)
class Cursor:
    """How far one partition has been learned, and how far published."""

    learned: Position
    """The store's position, as last read or written."""
    published: int
    """Records below this have their messages with the producer, or beyond."""
    committed: int
    """The group's offset."""
    handled: int
    """Where the next run starts."""
    target: int
    """The end of the log when the partition was assigned."""
    end: tuple[int, float]
    """The end of the log when it was last asked for, and when that was."""
    waiting: deque[Run] = field(default_factory=deque)
    """Read from Kafka and not yet done."""
    last_time: float = 0.0
    """That of the last record that is done."""
    held: Run | None = None
    """The last records that were read of a backlog. Their pace depends on those that follow."""
    before: list[float] = field(default_factory=list)
    """The times of the two records before those."""
    clock: Clock | None = None

    @property
    def read_to(self) -> int:
        return (
            self.held.end if self.held else self.waiting[-1].end if self.waiting else self.handled
        )

    @property
    def next_time(self) -> float | None:
        return next((run.paced[0] for run in self.waiting if run.paced), None)

    def add_paced(self, run: Run) -> None:
        """Take records that were read, and pace each by the median time of the five around it."""
        run, self.held, now = _joined(self.held, run) if self.held else run, None, time.time()
        times = np.minimum(run.timestamps or [], now).tolist()
        ready = len(times) if run.end >= self.end[0] else max(len(times) - 2, 0)
        if ready:
            # The first record has none before it, so only a vast gap shows it to be misdated.
            is_stray = len(times) > 1 and times[1] - times[0] > _YEAR
            padded = [
                *(self.before or [-math.inf, now if is_stray else times[0]]),
                *times,
                now,
                now,
            ]
            run.paced = np.sort(sliding_window_view(padded, 5))[:ready, 2].tolist()
            self.before = padded[ready : ready + 2]
        if ready < len(times):
            self.held, run = _part(run, ready, len(times)), _part(run, 0, ready)
        if ready or not times:
            self.waiting.append(run)

    def forget(self) -> None:
        """Drop what was read and is not done."""
        self.waiting.clear()
        self.held = self.clock = None

    @property
    def time_reached(self) -> float:
        """The records of earlier times are done, as far as their times rise. 0 if unknown."""
        end, asked_at = self.end
        return self.next_time or max(self.last_time, asked_at if self.handled >= end else 0)

    @property
    def commit(self) -> Commit:
        return commit_at(self.published, self.learned.identity)

    def offer(self, records: int, size: int, until: float | None = None) -> Run | None:
        """The first waiting records: at most so many, and none past `size` bytes or `until`."""
        if not self.waiting:
            return None
        first = self.waiting[0]
        if until is not None and first.paced:
            records = min(records, len(list(takewhile(lambda at: at <= until, first.paced))))
            if not records:
                return None
        values = first.values[:records]
        if sum(map(len, values)) > size:
            records = bisect_left(list(accumulate(map(len, values))), size) + 1
        run = _part(first, 0, records)
        run.learn_from, run.publish_from = self.learned.offset, self.published
        run.backlog_end = self.target
        return run

    def pass_over(self, run: Run) -> None:
        self.handled = run.end
        self.published = max(self.published, run.end)
        self.last_time = run.paced[-1] if run.paced else self.last_time
        if self.waiting and run.end < (first := self.waiting.popleft()).end:
            rest = _part(first, bisect_left(first.offsets, run.end), len(first.offsets))
            self.waiting.appendleft(rest)


def _part(run: Run, start: int, stop: int) -> Run:
    return replace(
        run,
        offsets=run.offsets[start:stop],
        values=run.values[start:stop],
        end=run.offsets[stop] if stop < len(run.offsets) else run.end,
        keys=run.keys and run.keys[start:stop],
        headers=run.headers and run.headers[start:stop],
        timestamps=run.timestamps and run.timestamps[start:stop],
        paced=run.paced and run.paced[start:stop],
    )


def _joined(first: Run, second: Run) -> Run:
    columns = ("offsets", "values", "keys", "headers", "timestamps")
    return replace(
        second, **{one: [*getattr(first, one), *getattr(second, one)] for one in columns}
    )


def commit_at(offset: int, identity: str) -> Commit:
    return Commit(offset, _OWN_METADATA + identity)


def is_own(commit: Commit) -> bool:
    """Whether a worker of this model got so far, and not a tool, a mirror or another model."""
    return commit.metadata.startswith(_OWN_METADATA)


def is_stale(commit: Commit, identity: str) -> bool:
    """Whether an offset was committed for an earlier topic of the same name."""
    # After the id comes a NUL or, where there is none, whatever confluent-kafka read on into.
    its = commit.metadata.removeprefix(_OWN_METADATA)[: len(identity)]
    return is_own(commit) and differ(its, identity)


def check_identity(name: str, known: str, found: str) -> None:
    if differ(known, found):
        raise UnsafeError(
            f"{name} is not the topic that the model learned from (its id was {known} and is "
            f"{found}): it was deleted and made again, or this is another cluster; {WAY_ON} "
            "(for a mirror, with --from-group)"
        )
