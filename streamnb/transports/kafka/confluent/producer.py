"""Writing, with or without transactions, through confluent-kafka."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from streamnb.errors import KafkaUnavailableError, StreamnbError
from streamnb.transports.kafka.client import DELIVERY_SECONDS, REQUEST_SECONDS, Commits, within
from streamnb.transports.kafka.confluent.consumer import client_offsets
from streamnb.transports.kafka.confluent.failures import translate, translated
from streamnb.transports.protocol import Headers


class ConfluentProducer:
    """Sends messages, and commits transactions."""

    def __init__(
        self, producer: Any, undelivered: list[tuple[Any, str]], *, transactional: bool
    ) -> None:
        """`undelivered` is where the producer reports each failed message's error and topic."""
        self._producer = producer
        self._undelivered = undelivered
        self._topics: set[str] = set()
        if transactional:
            with translated("start transactions"):
                _bounded(producer.init_transactions)

    def begin(self) -> None:
        with translated("begin a transaction"):
            self._producer.begin_transaction()

    def send(
        self,
        topic: str,
        values: Sequence[bytes],
        keys: Sequence[bytes | None],
        headers: Sequence[Headers | None],
    ) -> None:
        produce = self._producer.produce
        with translated(f"write to topic {topic}"):
            if topic not in self._topics:
                # Left to itself, the client may take a second to look up a topic new to it.
                self._producer.list_topics(topic, REQUEST_SECONDS)
                self._topics.add(topic)
            for value, key, pairs in zip(values, keys, headers, strict=True):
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
            unsent = self._producer.flush(DELIVERY_SECONDS)
        for error, topic in self._undelivered:
            raise translate(f"write to topic {topic}", error)
        if unsent:
            raise KafkaUnavailableError(
                f"Kafka: cannot write to topic {' or '.join(sorted(self._topics))}: "
                f"no acknowledgement within {DELIVERY_SECONDS:g} s"
            )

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
