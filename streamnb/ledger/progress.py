"""The stream's own time: how far all input partitions have been read, by their records' times.

An event's window has ended only once every record within it has been read. The wall clock cannot
tell that, in a replay or while a partition waits for a worker.
"""

import time
from collections.abc import Collection
from contextlib import suppress
from itertools import compress

from streamnb.config import Config
from streamnb.errors import ConflictError
from streamnb.events.batch import Batch
from streamnb.events.timing import EventClock
from streamnb.ledger.queues import BEGAN, CLOCK, KEEPING, WINDOW, Totals, read_counters, seconds_of
from streamnb.positions import Move
from streamnb.stores.layout import COUNTERS
from streamnb.stores.protocol import Edit, Store
from streamnb.transports.protocol import SourceStatus

PROGRESS = "progress"


class StreamClock:
    """The time that windows and deadlines go by: the events' own, or else the wall clock's."""

    def __init__(self, config: Config, store: Store) -> None:
        self._config, self._store, self._own = config, store, EventClock(config)
        self._unstored = 0.0

    def date(self, batch: Batch) -> None:
        """Under event time, give each record of a batch the stream's time."""
        if not self._config.has_event_time:
            return
        records, paced = batch.records, list[float]()
        for run in records.runs:
            stated = batch.times[len(paced) : len(paced) + len(run.values)]
            paced += run.paced or self._own.follow(stated)
        now = self.reach(max(compress(paced, batch.times), default=0))
        records.paced = [at if own else now for at, own in zip(paced, batch.times, strict=True)]

    def reach(self, at: float) -> float:
        """Move the clock on to this time, unless it is further. Returns where it is."""
        self._unstored, self._own.now = max(self._unstored, at), max(self._own.now, at)
        return self._own.now

    def now(self, wall: float) -> float:
        """Share what this worker has seen, and return the latest time that any has."""
        if not self._config.has_event_time:
            return wall
        counters = read_counters(self._store)
        if (stored := seconds_of(counters, CLOCK)) + 0.001 <= self._unstored:
            began = counters.get(BEGAN) or b"%d" % (self._unstored * 1000)
            rows = {CLOCK: b"%d" % (self._unstored * 1000), BEGAN: began}
            expected = {CLOCK: counters.get(CLOCK, b"")}
            self._store.advance({}, Edit({COUNTERS: expected}, rows={COUNTERS: rows}))
        self._own.now, self._unstored = max(stored, self._unstored), 0.0
        return self._own.now


def stored_time(store: Store) -> float:
    """How far event time has come; 0 if it has not begun."""
    return seconds_of(read_counters(store), CLOCK)


def present(config: Config, store: Store) -> float:
    return stored_time(store) if config.has_event_time else time.time()


def stream_time(store: Store, source: SourceStatus, topics: Collection[str], now: float) -> float:
    """Store how far this worker is, and return how far the slowest partition is."""
    if source.reached:
        rows = {stream.encode(): b"%r" % at for stream, (_, at) in source.reached.items()}
        unmoved = {stream: Move(held, held) for stream, (held, _) in source.reached.items()}
        with suppress(ConflictError):  # The store has gone back, or another worker has taken over.
            store.advance(unmoved, Edit(rows={PROGRESS: rows}))
    stored = store.rows(PROGRESS)
    times = {stream.decode(): float(at) for stream, at in stored.items()}
    # A run over a file knows no partitions, and must not get ahead of the workers either.
    streams = source.streams or [name for name in times if name.rpartition(":")[0] in topics]
    return min([now, *(times.get(stream, 0) for stream in streams)])


def pace(store: Store, config: Config, source: SourceStatus) -> tuple[float, float]:
    """The stream's time, and how far past it a batch may reach without upsetting the ledger.

    That is a small part of the window, and of the time that it takes to fill `max_events`.
    """
    assert config.feedback, "only a ledger needs records in order"
    reached = stream_time(store, source, config.input_topics, time.time())
    held, most = Totals.of(counters := read_counters(store)), config.feedback.step
    queues = ((held.unlabelled, WINDOW), (held.kept, KEEPING))
    spans = [(ids, reached - (one.start(store, counters) or reached)) for ids, one in queues if ids]
    if not spans or any(span == 0 for _, span in spans):
        return reached, 0.0
    # Labelled ids count too: with their labels held back, they would all be waiting.
    # A span is negative if a partition has gone back, as when it passes to another worker.
    rate = sum(ids / abs(span) for ids, span in spans)
    return reached, min(config.feedback.max_events / rate / 20, most)
