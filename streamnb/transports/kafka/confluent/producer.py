"""Writing, with or without transactions, through confluent-kafka."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from streamnb.errors import KafkaUnavailableError, StreamnbError
from streamnb.transports.kafka.client import Commits, Message
from streamnb.transports.kafka.confluent.consumer import client_offsets
from streamnb.transports.kafka.confluent.failures import translate, translated
from streamnb.transports.kafka.failures import MESSAGE_TOO_LARGE, unacknowledged
from streamnb.transports.kafka.waiting import REQUEST_SECONDS, close_soon, wait_for_delivery, within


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
    """Sends messages, and commits transactions.

    Whichever thread drops the last reference to the client waits for librdkafka's threads, with no
    time limit. So no local variable holds it, or an exception would carry it past `close`.
    """

    def __init__(self, producer: Any, reports: Reports, shrink: Callable[[int], bool]) -> None:
        """`shrink` is told the largest message of a refused batch, and says if smaller may do."""
        self._producer, self._reports, self._shrink = producer, reports, shrink
        self._topics: set[str] = set()

    def start_transactions(self) -> None:
        try:
            with translated("start transactions"):
                _bounded(lambda seconds: self._producer.init_transactions(seconds))
        except StreamnbError:
            self.close()
            raise

    def throttle(self) -> float:
        return max(self._reports.throttled_until - time.monotonic(), 0)

    def begin(self) -> None:
        with translated("begin a transaction"):
            self._producer.begin_transaction()

    def send(self, topic: str, messages: Iterable[Message]) -> None:
        """`produce_batch` drops headers, and its dict for each message costs more than a call."""
        with translated(f"write to topic {topic}"):
            if topic not in self._topics:
                # Left to itself, the client may take a second to look up a topic new to it.
                self._producer.list_topics(topic, REQUEST_SECONDS)
                self._topics.add(topic)
            for value, key, pairs in messages:
                try:
                    if pairs:
                        self._producer.produce(topic, value, key, headers=list(pairs))
                    else:
                        self._producer.produce(topic, value, key)
                except BufferError:
                    self.flush()
                    self._producer.produce(topic, value, key, headers=list(pairs or ()))
            self._producer.poll(0)

    def flush(self) -> None:
        with translated("write"):
            delivered = wait_for_delivery(lambda wait: self._producer.flush(wait), self.throttle)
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
        def send_offsets(seconds: float) -> None:
            self._producer.send_offsets_to_transaction(client_offsets(commits), membership, seconds)

        with translated("commit a transaction"):
            if commits:
                _bounded(send_offsets)
            _bounded(lambda seconds: self._producer.commit_transaction(seconds))

    def close(self) -> None:
        close_soon(self._drop)

    def _drop(self) -> None:
        if self._producer is not None:
            with suppress(StreamnbError), translated("close"):
                # The client has this flag the wrong way round. With False it waits for every
                # broker's thread, and keeps all of Python's threads from running meanwhile.
                self._producer.purge(blocking=True)
                self._producer.flush(1)  # Each report holds on to its message.
            self._producer = None


def _bounded(call: Callable[[float], object]) -> None:
    """The client overruns its own time limit if the broker goes while a request is retried."""
    within(REQUEST_SECONDS + 1, lambda: call(REQUEST_SECONDS))
