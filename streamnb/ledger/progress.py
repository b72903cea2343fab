"""The stream's own time: how far all input partitions have been read, by their records' times.

An event's window has ended only once every record within it has been read. The wall clock cannot
tell that, in a replay or while a partition waits for a worker.
"""

import time
from collections.abc import Collection
from contextlib import suppress

from streamnb.config import Config
from streamnb.errors import ConflictError
from streamnb.ledger.queues import KEEPING, WINDOW, Totals, read_counters
from streamnb.positions import Move
from streamnb.stores.protocol import Edit, Store
from streamnb.transports.protocol import SourceStatus

PROGRESS = "progress"


def stream_time(store: Store, source: SourceStatus, topics: Collection[str], now: float) -> float:
    """Store how far this worker is, and return how far the slowest partition is."""
    if source.reached:
        rows = {stream.encode(): b"%r" % at for stream, (_, at) in source.reached.items()}
        unmoved = {stream: Move(held, held) for stream, (held, _) in source.reached.items()}
        with suppress(ConflictError):  # The store has gone back, or another worker has taken over.
            store.advance(unmoved, Edit(rows={PROGRESS: rows}))
    stored = store.read({PROGRESS: None})[1][PROGRESS]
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
    held, most = Totals.of(counters := read_counters(store)), config.feedback.window / 100
    queues = ((held.unlabelled, WINDOW), (held.kept, KEEPING))
    spans = [(ids, reached - (one.start(store, counters) or reached)) for ids, one in queues if ids]
    if not spans or any(span == 0 for _, span in spans):
        return reached, 0.0
    # Labelled ids count too: with their labels held back, they would all be waiting.
    rate = sum(ids / span for ids, span in spans if span > 0)
    return reached, min(config.feedback.max_events / rate / 20, most) if rate else most
