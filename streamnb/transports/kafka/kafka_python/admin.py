"""Topics and their bounds, through kafka-python."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any
from uuid import UUID

from kafka import TopicPartition
from kafka import errors as kafka_errors
from kafka.admin import OffsetSpec

from streamnb.errors import KafkaUnavailableError
from streamnb.transports.kafka.client import Log, Partition, Topic, topic_identity
from streamnb.transports.kafka.failures import UNKNOWN_TOPIC
from streamnb.transports.kafka.kafka_python.failures import translate, translated
from streamnb.transports.kafka.waiting import REQUEST_SECONDS, T, close_soon, retried, within


class PythonAdmin:
    """Describes and creates topics."""

    def __init__(self, admin: Any) -> None:
        self._admin = admin
        self._closed = False

    def topics(self, names: Collection[str]) -> dict[str, Topic]:
        found = {}
        for topic in self._ask("look up topics", lambda: self._admin.describe_topics(list(names))):
            if not topic["error_code"]:
                identity = topic_identity(UUID(str(topic.get("topic_id") or UUID(int=0))).bytes)
                found[topic["name"]] = Topic(identity, len(topic["partitions"]))
            elif topic["error_code"] != UNKNOWN_TOPIC:
                error = kafka_errors.for_code(topic["error_code"])()
                raise translate(f"look up topic {topic['name']}", error)
        return found

    def create(self, name: str, settings: dict[str, str]) -> None:
        def create() -> None:
            with suppress(kafka_errors.TopicAlreadyExistsError):
                self._admin.create_topics({name: {"configs": settings}})

        self._ask(f"create topic {name}", create)

    def logs(
        self, partitions: Collection[Partition], *, stable: bool = True
    ) -> dict[Partition, Log]:
        def offsets(spec: object) -> Any:
            specs = {TopicPartition(*partition): spec for partition in partitions}
            return self._admin.list_partition_offsets(
                specs, "read_committed" if stable else "read_uncommitted"
            )

        firsts, ends = self._ask(
            "look up offsets", lambda: (offsets(OffsetSpec.EARLIEST), offsets(OffsetSpec.LATEST))
        )
        return {key: Log(firsts[key].offset, ends[key].offset) for key in partitions}

    def members(self, group_id: str) -> int:
        doing = f"look up group {group_id}"
        group = self._ask(doing, lambda: self._admin.describe_groups([group_id]))[group_id]
        if group["error"] and kafka_errors.GroupIdNotFoundError.__name__ not in group["error"]:
            raise KafkaUnavailableError(f"Kafka: cannot {doing}: {group['error']}")
        return len(group["members"])

    def close(self) -> None:
        self._closed = True
        close_soon(self._admin.close)

    def _ask(self, doing: str, request: Callable[[], T]) -> T:
        """The admin client neither retries nor keeps to a time limit."""

        def attempt() -> T:
            try:
                with translated(doing):
                    return within(REQUEST_SECONDS, request)
            except RuntimeError as error:  # Closed by another thread, or no controller.
                raise KafkaUnavailableError(f"Kafka: cannot {doing}: {error}") from None

        return retried(attempt, lambda: self._closed)
