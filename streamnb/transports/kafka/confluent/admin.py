"""Topics and their bounds, through confluent-kafka."""

import struct
import time
from collections.abc import Collection
from typing import Any

from confluent_kafka import IsolationLevel, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import NewTopic, OffsetSpec  # type: ignore[attr-defined]

from streamnb.errors import KafkaUnavailableError
from streamnb.transports.kafka.client import (
    IDLE_SECONDS,
    REQUEST_SECONDS,
    Log,
    Partition,
    Topic,
    topic_identity,
)
from streamnb.transports.kafka.confluent.failures import Complaints, translated
from streamnb.transports.kafka.failures import TOPIC_EXISTS, UNKNOWN_GROUP, UNKNOWN_TOPIC


class ConfluentAdmin:
    """Describes and creates topics."""

    def __init__(self, admin: Any, complaints: Complaints) -> None:
        self._admin = admin
        deadline = time.monotonic() + REQUEST_SECONDS
        while not self._connects():
            error = complaints.explain()
            if time.monotonic() > deadline or not isinstance(error, KafkaUnavailableError):
                self.close()
                raise error

    def topics(self, names: Collection[str]) -> dict[str, Topic]:
        admin = self._client()  # Its futures never end unless it outlives them.
        futures = admin.describe_topics(
            TopicCollection(list(names)), request_timeout=REQUEST_SECONDS
        )
        found = {}
        for name, future in futures.items():
            with translated(f"look up topic {name}"):
                if not _failed_with(future, UNKNOWN_TOPIC):
                    topic = future.result()
                    uuid = topic.topic_id
                    halves = uuid.get_most_significant_bits(), uuid.get_least_significant_bits()
                    identity = topic_identity(struct.pack(">qq", *halves))
                    found[name] = Topic(identity, len(topic.partitions))
        return found

    def create(self, name: str, settings: dict[str, str]) -> None:
        admin = self._client()
        topics = [NewTopic(name, config=settings)]
        future = admin.create_topics(topics, request_timeout=REQUEST_SECONDS)[name]
        with translated(f"create topic {name}"):
            if not _failed_with(future, TOPIC_EXISTS):
                future.result()

    def logs(
        self, partitions: Collection[Partition], *, stable: bool = True
    ) -> dict[Partition, Log]:
        deadline = time.monotonic() + REQUEST_SECONDS
        while True:
            try:
                firsts = self._offsets(partitions, OffsetSpec.earliest(), stable)  # type: ignore[no-untyped-call]
                ends = self._offsets(partitions, OffsetSpec.latest(), stable)  # type: ignore[no-untyped-call]
                return {key: Log(firsts[key], ends[key]) for key in partitions}
            except KafkaUnavailableError:  # A new partition takes a moment to find its leader.
                if self._admin is None or time.monotonic() > deadline:
                    raise
            time.sleep(IDLE_SECONDS)

    def members(self, group_id: str) -> int:
        admin = self._client()
        futures = admin.describe_consumer_groups([group_id], request_timeout=REQUEST_SECONDS)
        with translated(f"look up group {group_id}"):
            unknown = _failed_with(futures[group_id], UNKNOWN_GROUP)
            return 0 if unknown else len(futures[group_id].result().members)

    def close(self) -> None:
        self._admin = None

    def _client(self) -> Any:
        if (admin := self._admin) is None:
            raise KafkaUnavailableError("Kafka: the connection is closed")
        admin.poll(0)  # Complaints would pile up.
        return admin

    def _connects(self) -> bool:
        try:
            self._admin.describe_cluster(request_timeout=1).result()
        except KafkaException:
            self._admin.poll(IDLE_SECONDS)
            return False
        return True

    def _offsets(
        self, partitions: Collection[Partition], spec: object, stable: bool
    ) -> dict[Partition, int]:
        admin = self._client()
        futures = admin.list_offsets(
            {TopicPartition(*partition): spec for partition in partitions},
            isolation_level=IsolationLevel.READ_COMMITTED
            if stable
            else IsolationLevel.READ_UNCOMMITTED,
            request_timeout=REQUEST_SECONDS,
        )
        with translated("look up offsets"):
            return {(tp.topic, tp.partition): one.result().offset for tp, one in futures.items()}


def _failed_with(future: Any, code: int) -> bool:
    error = future.exception()
    return isinstance(error, KafkaException) and error.args[0].code() == code
