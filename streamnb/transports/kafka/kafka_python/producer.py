"""Writing, with or without transactions, through kafka-python."""

import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from random import randrange
from typing import Any

from kafka import TopicPartition
from kafka import errors as kafka_errors
from kafka.future import Future
from kafka.partitioner.default import murmur2

from streamnb.errors import StreamnbError
from streamnb.transports.kafka.client import Commits, Message
from streamnb.transports.kafka.failures import unacknowledged
from streamnb.transports.kafka.kafka_python.consumer import client_offsets
from streamnb.transports.kafka.kafka_python.failures import translate, translated
from streamnb.transports.kafka.waiting import REQUEST_SECONDS, wait_for_delivery, within
from streamnb.transports.protocol import Headers


class PythonProducer:
    """Sends messages, and commits transactions."""

    def __init__(self, producer: Any, network: Any, *, transactional: bool) -> None:
        self._producer, self._network = producer, network
        self._transactional = transactional
        self._sent: list[tuple[str, list[Any]]] = []
        if transactional:
            try:
                with translated("start transactions"):
                    producer.init_transactions()
            except StreamnbError:
                self.close()
                raise

    def throttle(self) -> float:
        nodes = [broker.node_id for broker in self._network.cluster.brokers()]
        return float(max(map(self._network.throttle_delay, nodes), default=0)) / 1000

    def begin(self) -> None:
        with translated("begin a transaction"):
            self._producer.begin_transaction()

    def send(self, topic: str, messages: Iterable[Message]) -> None:
        """Fills the client's batches directly, since its `send` looks up the topic each time."""
        producer, messages = self._producer, list(messages)
        with translated(f"write to topic {topic}"):
            count = len(producer.partitions_for(topic))
            if not count:
                raise kafka_errors.UnknownTopicOrPartitionError(topic)
            numbers = [
                (randrange(count) if key is None else murmur2(key) & 0x7FFFFFFF) % count
                for _, key, _ in messages
            ]
            places = {number: TopicPartition(topic, number) for number in set(numbers)}
            for place in places.values() if self._transactional else ():
                producer._transaction_manager.maybe_add_partition_to_transaction(place)
            append, now = producer._accumulator.append, int(time.time() * 1000)
            futures = [
                append(places[number], now, key, value, _filled(pairs) if pairs else [])[0]
                for number, (value, key, pairs) in zip(numbers, messages, strict=True)
            ]
        producer._sender.wakeup()
        # Futures that linger make every garbage collection slower.
        self._sent = [sent for sent in self._sent if not all(map(Future.succeeded, sent[1]))]
        self._sent.append((topic, futures))

    def flush(self) -> None:
        """The client's own flush, and its commit, say nothing of messages that failed."""
        waiting = deque((topic, future) for topic, futures in self._sent for future in futures)
        self._sent = []

        def unsent(seconds: float) -> int:
            while waiting:
                topic, future = waiting[0]
                if not future.is_done:
                    with suppress(kafka_errors.KafkaError):
                        future.get(seconds)
                    if not future.is_done:
                        break
                if future.exception:
                    raise translate(f"write to topic {topic}", future.exception)
                waiting.popleft()
            return len(waiting)

        if not wait_for_delivery(unsent, self.throttle):
            raise unacknowledged([waiting[0][0]])

    def commit(self, commits: Commits, membership: object) -> None:
        def commit() -> None:
            if commits:
                self._producer.send_offsets_to_transaction(client_offsets(commits), membership)
            self._producer.commit_transaction()

        with translated("commit a transaction"):
            within(REQUEST_SECONDS, commit)

    def close(self) -> None:
        # `close` flushes first, and stays open if that times out.
        self._producer._sender.force_close()
        self._producer._sender.join(1)
        with suppress(kafka_errors.KafkaError):
            self._producer.close(timeout=0)
        self._producer._closed = True


def _filled(headers: Headers) -> list[tuple[str, bytes]]:
    """The client cannot write a header whose value is null."""
    return [(name, value or b"") for name, value in headers]
