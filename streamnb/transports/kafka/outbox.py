"""Messages on their way to Kafka, and what it takes to know that they are there."""

import time
from collections import deque
from collections.abc import Iterable
from itertools import starmap
from uuid import uuid4

from streamnb.errors import StreamnbError
from streamnb.transports.kafka.client import Client, Commits, Consumer, Message, Producer
from streamnb.transports.kafka.quota import Quota
from streamnb.transports.protocol import AllHeaders, Headers, Keys

UNSENT_BYTES = 4 << 20
"""Wait for the broker once this much is unacknowledged: kafka-python has no limit of its own."""
MESSAGE_OVERHEAD = 100
"""Counted for each message, so that tiny ones are bounded in number too."""
_MESSAGE_BYTES = 1_000_000
_HEADER_OVERHEAD = 10
_HELD_SUMMARIES = 100


class Outbox:
    """Hands messages to a producer, and waits for their acknowledgements."""

    def __init__(self, client: Client, group_id: str, *, transactional: bool) -> None:
        self.transactional = transactional
        self.failure: StreamnbError | None = None
        """Why a message could not be handed over. The next `deliver` raises it."""
        self.quota = Quota()
        self._client = client
        # The group's generation fences other processes; the id need only fence this one's past.
        self._transactional_id = f"{group_id}-{uuid4().hex}" if transactional else None
        self._producer: Producer | None = None
        self._in_transaction = False
        self._unsent = 0
        self._delivered_at = time.monotonic()
        self._held: deque[tuple[str, bytes, bytes | None]] = deque(maxlen=_HELD_SUMMARIES)

    @property
    def is_open(self) -> bool:
        return self._producer is not None

    @property
    def due(self) -> bool:
        if self._unsent and self.quota.is_felt:
            return True
        interval = 0.1 if self.transactional else 1.0
        late = time.monotonic() - self._delivered_at >= interval
        return late or self._unsent >= UNSENT_BYTES or self.failure is not None

    def open(self) -> Producer:
        if self._producer is None:
            self._producer = self._client.producer(self._transactional_id)
        return self._producer

    def hold(self, topic: str, values: list[bytes], keys: Keys) -> None:
        """Keep messages that no replay would make again, until a `deliver` succeeds."""
        for value, key in zip(values, keys or [None] * len(values), strict=True):
            self._held.append((topic, value, key))

    def send(self, topic: str, values: list[bytes], keys: Keys, headers: AllHeaders) -> None:
        if not values or self.failure:
            return
        nothing = [None] * len(values)
        keys, headers = keys or nothing, headers or nothing
        beside = sum(map(len, filter(None, keys))) + sum(map(_header_bytes, filter(None, headers)))
        self._unsent += sum(map(len, values)) + beside + MESSAGE_OVERHEAD * len(values)
        messages: Iterable[Message] = zip(values, keys, headers, strict=True)
        if max(map(len, values)) + beside > _MESSAGE_BYTES:
            messages = starmap(_what_fits, messages)
        try:
            self._ready().send(topic, messages)
        except StreamnbError as error:
            self.failure = error

    def deliver(self, commits: Commits, consumer: Consumer) -> None:
        """Wait for every acknowledgement. A transaction then commits, with these offsets."""
        for topic, value, key in self._held:
            self.send(topic, [value], [key], None)
        if self.failure:
            raise self.failure
        if self._unsent:
            self._flush(self.open())
        if self.transactional and (commits or self._unsent):
            self._ready().commit(commits, consumer.membership() if commits else None)
        self._held.clear()
        self._in_transaction, self._unsent, self._delivered_at = False, 0, time.monotonic()

    def discard(self) -> None:
        """Drop the producer, as neither client's can be trusted after a failure.

        Opening the next one aborts this one's transaction.
        """
        producer, self._producer = self._producer, None
        self._in_transaction, self._unsent, self.failure = False, 0, None
        if producer is not None:
            producer.close()

    def _flush(self, producer: Producer) -> None:
        try:
            producer.flush()
        finally:
            self.quota.note(producer.throttle())
        # A commit would wait behind the pause, and run out of its own time.
        if self.transactional:
            time.sleep(self.quota.pause)

    def _ready(self) -> Producer:
        producer = self.open()
        if self.transactional and not self._in_transaction:
            producer.begin()
            self._in_transaction = True
        return producer


def _header_bytes(headers: Headers) -> int:
    return sum([len(name.encode()) + len(data or b"") + _HEADER_OVERHEAD for name, data in headers])


def _what_fits(value: bytes, key: bytes | None, headers: Headers | None) -> Message:
    """A message that the broker refused would be offered again for ever."""
    room = _MESSAGE_BYTES - len(value)
    if key and len(key) > room:
        key = None
    if headers and _header_bytes(headers) > room - len(key or b""):
        headers = None
    return value, key, headers
