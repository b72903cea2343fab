"""Topics and their bounds, through confluent-kafka."""

import struct
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from threading import Lock
from typing import Any

from confluent_kafka import IsolationLevel, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import NewTopic, OffsetSpec  # type: ignore[attr-defined]

from streamnb.errors import KafkaUnavailableError
from streamnb.transports.kafka.client import Log, Partition, Topic, topic_identity
from streamnb.transports.kafka.confluent.failures import Complaints, translated
from streamnb.transports.kafka.failures import TOPIC_EXISTS, UNKNOWN_GROUP, UNKNOWN_TOPIC
from streamnb.transports.kafka.waiting import IDLE_SECONDS, REQUEST_SECONDS, close_soon, retried


class ConfluentAdmin:
    """Describes and creates topics."""

    def __init__(self, admin: Any, complaints: Complaints) -> None:
        self._admin, self._lock, self._is_closed = admin, Lock(), False
        self._pending: list[Future[Any]] = []
        deadline = time.monotonic() + REQUEST_SECONDS
        while not self._connects():
            error = complaints.explain()
            if time.monotonic() > deadline or not isinstance(error, KafkaUnavailableError):
                self.close()
                raise error

    def topics(self, names: Collection[str]) -> dict[str, Topic]:
        futures = self._ask(self._admin.describe_topics, TopicCollection(list(names)))
        found = {}
        for name, future in futures.items():
            if topic := _answer(future, f"look up topic {name}", tolerated=UNKNOWN_TOPIC):
                uuid = topic.topic_id
                halves = uuid.get_most_significant_bits(), uuid.get_least_significant_bits()
                identity = topic_identity(struct.pack(">qq", *halves))
                found[name] = Topic(identity, len(topic.partitions))
        return found

    def create(self, name: str, settings: dict[str, str]) -> None:
        future = self._ask(self._admin.create_topics, [NewTopic(name, config=settings)])[name]
        _answer(future, f"create topic {name}", tolerated=TOPIC_EXISTS)

    def logs(
        self, partitions: Collection[Partition], *, stable: bool = True
    ) -> dict[Partition, Log]:
        def offsets(spec: object) -> dict[Partition, int]:
            specs = {TopicPartition(*key): spec for key in partitions}
            level = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED
            asked = self._ask(self._admin.list_offsets, specs, isolation_level=level)
            with translated("look up offsets"):
                return {(tp.topic, tp.partition): one.result().offset for tp, one in asked.items()}

        firsts, ends = retried(
            lambda: (offsets(OffsetSpec.earliest()), offsets(OffsetSpec.latest())),  # type: ignore[no-untyped-call]
            lambda: self._is_closed,
        )
        return {key: Log(firsts[key], ends[key]) for key in partitions}

    def members(self, group_id: str) -> int:
        futures = self._ask(self._admin.describe_consumer_groups, [group_id])
        group = _answer(futures[group_id], f"look up group {group_id}", tolerated=UNKNOWN_GROUP)
        return len(group.members) if group else 0

    def close(self) -> None:
        close_soon(self._destroy)

    def _destroy(self) -> None:
        """Left to the garbage collector, this would hold up any thread, or the process's end."""
        with self._lock:
            self._is_closed = True
        wait(self._pending)  # A future never ends unless the client outlives it.
        self._admin.__exit__(None, None, None)

    def _ask(self, request: Callable[..., Any], *about: object, **options: object) -> Any:
        """The futures of a request, by what each is about, once all have ended."""
        with self._lock:
            if self._is_closed:
                raise KafkaUnavailableError("Kafka: the connection is closed")
            self._admin.poll(0)  # Complaints would pile up.
            futures = request(*about, **options, request_timeout=REQUEST_SECONDS)
            self._pending = [one for one in (*self._pending, *futures.values()) if not one.done()]
        if wait(futures.values(), seconds := 2 * REQUEST_SECONDS).not_done:
            raise KafkaUnavailableError(f"Kafka did not answer within {seconds:g} s")
        return futures

    def _connects(self) -> bool:
        try:
            self._admin.describe_cluster(request_timeout=1).result(REQUEST_SECONDS)
        except (KafkaException, TimeoutError):
            self._admin.poll(IDLE_SECONDS)
            return False
        return True


def _answer(future: Any, doing: str, *, tolerated: int) -> Any:
    """The result of a request, or None if it failed with the tolerated code."""
    error = future.exception()
    if isinstance(error, KafkaException) and error.args[0].code() == tolerated:
        return None
    with translated(doing):
        return future.result()
