"""The stream's own time: how far all input partitions have been read, by their records' times.

A label may be assumed only once every record of the event's window has been read. The wall clock
cannot tell that, in a replay or while a partition waits for a worker.
"""

from collections.abc import Collection
from contextlib import suppress

from streamnb.errors import ConflictError
from streamnb.positions import Move
from streamnb.stores.protocol import Edit, Store
from streamnb.transports.protocol import SourceStatus

PROGRESS = "progress"


def stream_time(store: Store, source: SourceStatus, topics: Collection[str], now: float) -> float:
    """Store how far this worker is, and return how far the slowest partition is."""
    if source.reached:
        rows = {stream.encode(): b"%f" % at for stream, (_, at) in source.reached.items()}
        unmoved = {stream: Move(held, held) for stream, (held, _) in source.reached.items()}
        with suppress(ConflictError):  # The store has gone back, or another worker has taken over.
            store.advance(unmoved, Edit(rows={PROGRESS: rows}))
    stored = store.read({PROGRESS: None})[1][PROGRESS]
    times = {stream.decode(): float(at) for stream, at in stored.items()}
    # A run over a file knows no partitions, and must not get ahead of the workers either.
    streams = source.streams or [name for name in times if name.rpartition(":")[0] in topics]
    return min([now, *(times.get(stream, 0) for stream in streams)])
