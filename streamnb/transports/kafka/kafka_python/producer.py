"""Writing, with or without transactions, through kafka-python."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from kafka import errors as kafka_errors

from streamnb.errors import StreamnbError
from streamnb.transports.kafka.client import DELIVERY_SECONDS, REQUEST_SECONDS, Commits, within
from streamnb.transports.kafka.kafka_python.consumer import client_offsets
from streamnb.transports.kafka.kafka_python.failures import translated
from streamnb.transports.protocol import Headers


class PythonProducer:
    def __init__(self, producer: Any, *, transactional: bool) -> None:
        self._producer = producer
        self._sent: list[tuple[str, list[Any]]] = []
        if transactional:
            try:
                with translated("start transactions"):
                    producer.init_transactions()
            except StreamnbError:
                self.close()
                raise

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
        send = self._producer.send
        with translated(f"write to topic {topic}"):
            try:
                # The client refuses a header whose value is null.
                futures = [
                    send(topic, value, key, [(n, v or b"") for n, v in pairs] if pairs else None)
                    for value, key, pairs in zip(values, keys, headers, strict=True)
                ]
            except ValueError as error:  # The topic has just left the client's metadata.
                raise kafka_errors.UnknownTopicOrPartitionError(topic) from error
        self._sent.append((topic, futures))

    def flush(self) -> None:
        """The client's own flush, and its commit, say nothing of messages that failed."""
        deadline = time.monotonic() + DELIVERY_SECONDS
        sent, self._sent = self._sent, []
        for topic, futures in sent:
            with translated(f"write to topic {topic}"):
                for future in futures:
                    if not future.is_done or future.exception:
                        future.get(round(max(0, deadline - time.monotonic()), 2))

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
