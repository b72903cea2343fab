"""`streamnb send`: events to an input topic."""

from collections.abc import Sequence
from contextlib import closing

from streamnb.config import Config
from streamnb.transports.kafka.cluster import require_topics
from streamnb.transports.kafka.libraries import open_client
from streamnb.transports.kafka.outbox import MESSAGE_OVERHEAD, UNSENT_BYTES


class KafkaSender:
    """A message that was not delivered raises from a later `send`, or from `close`."""

    def __init__(self, config: Config, topic: str | None = None) -> None:
        self.client = client = open_client(config.kafka)
        self._topic = topic or config.input_topics[0]
        with closing(client.admin()) as admin:
            require_topics(admin, [self._topic], create=config.kafka.create_topics)
        # Uncompressed, the largest event and its framing exceed what a topic takes by default.
        self._producer = client.producer(compress=True)
        self._unsent = 0

    def send(
        self, values: Sequence[bytes], keys: Sequence[bytes | None] | None = None, topic: str = ""
    ) -> None:
        """A batch is a few MiB at most, so one check for each bounds what waits to be sent."""
        nothing = [None] * len(values)
        self._producer.send(
            topic or self._topic, zip(values, keys or nothing, nothing, strict=True)
        )
        self._unsent += sum(map(len, values)) + MESSAGE_OVERHEAD * len(values)
        if self._unsent >= UNSENT_BYTES:
            self.flush()

    def close(self) -> None:
        with closing(self._producer):
            if self._unsent:
                self.flush()

    def flush(self) -> None:
        self._unsent = 0
        self._producer.flush()
