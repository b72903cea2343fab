"""Keeping an eye on the input topics."""

import time
from collections.abc import Callable, Collection
from threading import Event, Thread

from streamnb.errors import StreamnbError
from streamnb.transports.kafka.client import Admin, Log, Partition, Topic
from streamnb.transports.kafka.cluster import describe

_PROBE_SECONDS = 1.0
_SILENCE_SECONDS = 4.0
_LOOK_SECONDS = 10.0


class Watch:
    """Asks about the input topics every second, on a thread of its own so that no batch waits.

    Both clients hide an outage from a consumer, so this is also how one is noticed.
    """

    def __init__(
        self, admin: Admin, topics: dict[str, Topic], logs: Callable[[], dict[str, Topic]]
    ) -> None:
        """`logs` looks up the journal and the commands topic, which may come and go."""
        self._look_up, self._inputs = logs, list(topics)
        self.log_topics: dict[str, Topic] | None = None
        self.partitions: Collection[Partition] = ()
        self.topics = topics
        self.logs: dict[Partition, Log] = {}
        self.logs_as_of = 0.0
        """Set after `logs`, so whoever reads it first never takes them for newer than they are."""
        self.error: StreamnbError | None = None
        self._admin = admin
        self._answered_at = time.monotonic()
        self._stop = Event()
        Thread(target=self._run, name="streamnb-kafka-watch", daemon=True).start()

    @property
    def healthy(self) -> bool:
        return self.error is None and time.monotonic() - self._answered_at < _SILENCE_SECONDS

    def stop(self) -> None:
        self._stop.set()

    def _run(self) -> None:
        look_at = 0.0
        while not self._stop.wait(_PROBE_SECONDS):
            try:
                self.topics = describe(self._admin, self._inputs)
                if time.monotonic() >= look_at or self.error:
                    self.log_topics, look_at = self._look_up(), time.monotonic() + _LOOK_SECONDS
                partitions, asked_at = self.partitions, time.time()
                self.logs = self._admin.logs(partitions) if partitions else {}
                self.logs_as_of = asked_at
            except StreamnbError as error:
                self.error = error
            else:
                self.error, self._answered_at = None, time.monotonic()
