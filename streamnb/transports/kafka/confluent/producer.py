"""Writing, with or without transactions, through confluent-kafka."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from streamnb.errors import KafkaUnavailableError, StreamnbError
from streamnb.transports.kafka.client import Commits, Message
from streamnb.transports.kafka.confluent.consumer import client_offsets
from streamnb.transports.kafka.confluent.failures import translate, translated
from streamnb.transports.kafka.failures import MESSAGE_TOO_LARGE, unacknowledged
from streamnb.transports.kafka.waiting import REQUEST_SECONDS, wait_for_delivery, within


class Reports:
    """What the client tells a producer's callbacks."""

    def __init__(self) -> None:
        self.undelivered: list[tuple[Any, str, int]] = []
        """Each failed message's error, topic and size."""
        self.throttled_until = 0.0

    def failed(self, error: Any, message: Any) -> None:
        self.undelivered.append((error, message.topic(), len(message) + len(message.key() or b"")))

    def throttled(self, event: Any) -> None:
        self.throttled_until = max(self.throttled_until, time.monotonic() + event.throttle_time)


class ConfluentProducer:
    """Sends messages, and commits transactions."""

    def __init__(
        self, producer: Any, reports: Reports, shrink: Callable[[int], bool], *, transactional: bool
    ) -> None:
        """`shrink` is told the largest message of a refused batch, and says if smaller may do."""
        self._producer, self._reports, self._shrink = producer, reports, shrink
        self._topics: set[str] = set()
        if transactional:
            with translated("start transactions"):
                _bounded(producer.init_transactions)

    def throttle(self) -> float:
        return max(self._reports.throttled_until - time.monotonic(), 0)

    def begin(self) -> None:
        with translated("begin a transaction"):
            self._producer.begin_transaction()

    def send(self, topic: str, messages: Sequence[Message]) -> None:
        produce = self._producer.produce
        with translated(f"write to topic {topic}"):
            if topic not in self._topics:
                # Left to itself, the client may take a second to look up a topic new to it.
                self._producer.list_topics(topic, REQUEST_SECONDS)
                self._topics.add(topic)
            for value, key, pairs in messages:
                try:
                    if pairs:
                        produce(topic, value, key, headers=list(pairs))
                    else:
                        produce(topic, value, key)
                except BufferError:
                    self.flush()
                    produce(topic, value, key, headers=list(pairs or ()))
            self._producer.poll(0)

    def flush(self) -> None:
        with translated("write"):
            delivered = wait_for_delivery(self._producer.flush, self.throttle)
        failed = self._reports.undelivered
        refused = [(size, topic) for why, topic, size in failed if why.code() == MESSAGE_TOO_LARGE]
        if refused and self._shrink(max(refused)[0]):
            raise KafkaUnavailableError(
                f"Kafka: a batch exceeds the max.message.bytes of topic {max(refused)[1]}; trying "
                "smaller ones, which batch.size in kafka.settings would give from the start"
            )
        for error, topic, _ in failed:
            raise translate(f"write to topic {topic}", error)
        if not delivered:
            raise unacknowledged(self._topics)

    def commit(self, commits: Commits, membership: object) -> None:
        with translated("commit a transaction"):
            if commits:
                offsets = client_offsets(commits)
                _bounded(self._producer.send_offsets_to_transaction, offsets, membership)
            _bounded(self._producer.commit_transaction)

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            producer.purge(blocking=False)
            with suppress(StreamnbError), translated("close"):
                producer.poll(0)  # Each report holds on to its message.


def _bounded(call: Callable[..., object], *arguments: object) -> None:
    """The client overruns its own time limit if the broker goes while a request is retried."""
    within(REQUEST_SECONDS + 1, lambda: call(*arguments, REQUEST_SECONDS))
