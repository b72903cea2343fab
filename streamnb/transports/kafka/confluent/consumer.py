"""Reading as a member of a group, through confluent-kafka."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import groupby
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, Message, TopicPartition

from streamnb.errors import UnavailableError
from streamnb.transports.kafka.client import Commit, Commits, Consumer, Listener, Partition, stream
from streamnb.transports.kafka.confluent.failures import translate, translated
from streamnb.transports.kafka.failures import OutOfRangeError, RebalancedError
from streamnb.transports.kafka.waiting import IDLE_SECONDS, REQUEST_SECONDS, close_soon
from streamnb.transports.protocol import Run

_READING = "read the input topics"
_COMMIT_ATTEMPTS = 5


class ConfluentConsumer(Consumer):
    """Reads records and commits offsets."""

    def __init__(self, make: Callable[[dict[str, Any]], Any], group_id: str, eager: bool) -> None:
        """With `eager`, every rebalance takes all partitions away before it gives any."""
        self._eager, self._group = eager, f"group {group_id}"
        self._consumer = make({"on_commit": self._answered})
        self._topics: list[str] = []
        self._callbacks: dict[str, Any] = {}
        self._has_resubscribed = self._is_closing = False
        self._sought: set[Partition] = set()

    def subscribe(self, topics: list[str], listener: Listener) -> None:
        def tell(method: Callable[[list[Partition]], None], partitions: list[Any]) -> None:
            # Closing is done on another thread, which must not use the worker's other clients.
            if not self._is_closing:
                method([(partition.topic, partition.partition) for partition in partitions])

        def assigned(consumer: Any, partitions: list[Any]) -> None:
            # The client may look this up after the seek, and jump there. So it must not be the
            # end, which would skip records.
            for partition in partitions:
                partition.offset = OFFSET_BEGINNING
            (consumer.assign if self._eager else consumer.incremental_assign)(partitions)
            self.joined = True
            tell(listener.assigned, partitions)

        def lost(_: Any, partitions: list[Any]) -> None:
            self.joined = False
            tell(listener.lost, partitions)

        def revoked(_: Any, partitions: list[Any]) -> None:
            tell(listener.revoked, partitions)
            self.joined &= not self._eager

        self._topics = topics
        self._callbacks = {"on_assign": assigned, "on_revoke": revoked, "on_lost": lost}
        self._consumer.subscribe(topics, **self._callbacks)

    def read(self, limit: int, *, wait: bool = True) -> dict[Partition, Run]:
        with translated(_READING):
            # Given a time-out, `consume` would wait for the batch to fill.
            messages = self._consumer.consume(limit, 0)
            if wait and not messages and (first := self._consumer.poll(IDLE_SECONDS)) is not None:
                messages = [first, *self._consumer.consume(limit - 1, 0)]

        ends = {}
        if notices := [message for message in messages if message.error() is not None]:
            ends = self._ends_in(notices)
            messages = [message for message in messages if message.error() is None]

        grouped: dict[Partition, list[Any]] = defaultdict(list, {key: [] for key in ends})
        for topic, of_topic in self._by_topic(messages):
            for number, of_partition in groupby(of_topic, Message.partition):
                grouped[topic, number] += of_partition  # type: ignore[index]
        return {key: _run(key, group, ends.get(key, 0)) for key, group in grouped.items()}

    def seek(self, partition: Partition, offset: int) -> None:
        with translated(f"seek in {stream(partition)}"):
            if not self._topics:
                self.unassign([partition])
                self._consumer.incremental_assign([TopicPartition(*partition, offset)])
                self._sought.add(partition)
                return
            try:
                self._consumer.seek(TopicPartition(*partition, offset))
            except KafkaException as error:
                if error.args[0].code() == KafkaError._STATE:
                    raise RebalancedError(f"Kafka: {self._group} is rebalancing") from None
                raise

    def unassign(self, partitions: Collection[Partition] = ()) -> None:
        if gone := self._sought.intersection(partitions or self._sought):
            with translated(_READING):
                self._consumer.incremental_unassign([TopicPartition(*one) for one in gone])
            self._sought -= gone

    def committed(self, partitions: Collection[Partition]) -> Commits:
        with translated(f"read the offsets of {self._group}"):
            asked = [TopicPartition(*partition) for partition in partitions]
            found = self._consumer.committed(asked, timeout=REQUEST_SECONDS)
            for error in (partition.error for partition in found if partition.error):
                raise KafkaException(error)
        return _commits(found)

    def commit(self, commits: Commits) -> None:
        """The client's blocking commit has no time limit, so ask, and then read the offsets back.

        It rejoins in the background, and the broker refuses commits for a moment when it does.
        """
        for _ in range(_COMMIT_ATTEMPTS):
            self.commit_soon(commits)
            if self.committed(commits) == commits:
                return
            time.sleep(IDLE_SECONDS)
        raise RebalancedError(f"Kafka: {self._group} is rebalancing")

    def commit_soon(self, commits: Commits) -> None:
        with translated(f"commit the offsets of {self._group}"):
            self._consumer.commit(offsets=client_offsets(commits), asynchronous=True)

    def membership(self) -> object:
        with translated(f"commit the offsets of {self._group}"):
            metadata = self._consumer.consumer_group_metadata()
        # Without a member's id the broker would take the offsets from anyone.
        if not self._consumer.memberid():
            raise RebalancedError(f"Kafka: {self._group} has gone on without this worker")
        return metadata

    def close(self) -> None:
        self.joined, self._is_closing = False, True
        with suppress(UnavailableError), translated(f"leave {self._group}"):
            close_soon(self._leave)

    def _leave(self) -> None:
        """librdkafka aborts the process if a new subscription is still waiting when it closes.

        Unsubscribing cancels that one. It is not done always, as a static member would then leave.
        """
        if self._has_resubscribed:
            with suppress(KafkaException):  # The client must be closed in any case.
                self._consumer.unsubscribe()
        self._consumer.close()

    def _ends_in(self, notices: list[Any]) -> dict[Partition, int]:
        """The partitions' ends that were reached. Any other notice is raised."""
        errors = [
            translate(_READING, notice.error())
            for notice in notices
            if notice.error().code() != KafkaError._PARTITION_EOF
        ]
        if self._topics and any(isinstance(error, OutOfRangeError) for error in errors):
            # The client has stopped that partition, and refuses a seek until it is assigned anew.
            self._has_resubscribed = True
            with translated(f"rejoin {self._group}"):
                self._consumer.unsubscribe()
                self._consumer.subscribe(self._topics, **self._callbacks)
        if errors:
            raise errors[0]
        return {(notice.topic(), notice.partition()): notice.offset() for notice in notices}

    def _answered(self, error: Any, partitions: list[Any]) -> None:
        error = error or next((one.error for one in partitions if one.error), None)
        doing = f"commit the offsets of {self._group}"
        self._confirm(translate(doing, error) if error else _commits(partitions))

    def _by_topic(self, messages: list[Any]) -> Any:
        if len(self._topics) == 1 and messages:
            return [(messages[0].topic(), messages)]
        return groupby(messages, Message.topic)


def client_offsets(commits: Commits) -> list[TopicPartition]:
    return [TopicPartition(*partition, *commit) for partition, commit in commits.items()]


def _commits(partitions: list[Any]) -> Commits:
    return {
        (one.topic, one.partition): Commit(one.offset, one.metadata or "")
        for one in partitions
        if one.offset >= 0
    }


def _headers(messages: list[Any]) -> list[Any]:
    """The broker does not check that a header's name is UTF-8, and the client fails on it.

    It then holds a broken list, which crashes whoever reads it. So each message is asked once
    only, and through `map`, as the interpreter's optimised calls would miss the failure.
    """
    found: list[Any] = []
    remaining = map(Message.headers, messages)
    while len(found) < len(messages):
        try:
            found.extend(remaining)
        except (SystemError, UnicodeDecodeError):
            found.append(None)
    return found


def _run(partition: Partition, messages: list[Any], end: int) -> Run:
    now = time.time()
    return Run(
        place=stream(partition),
        offsets=[message.offset() for message in messages],
        values=[message.value() or b"" for message in messages],
        end=max(end, messages[-1].offset() + 1) if messages else end,
        keys=[message.key() for message in messages],
        headers=_headers(messages),
        timestamps=[ms / 1000 if ms >= 0 else now for _, ms in map(Message.timestamp, messages)],
    )
