"""With Kafka, a server's labels go to an input topic, so that a replay sees them too."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from streamnb.config import Config, EventsSection
from streamnb.errors import ConfigError, StreamnbError
from streamnb.server.replies import RefusedError
from streamnb.transports.kafka import KafkaSender


class LabelTopic:
    """Sends on a thread of its own, so that decisions go on while the broker is awaited."""

    def __init__(self, config: Config) -> None:
        shapes = {topic: config.shapes.get(topic, config.events) for topic in config.input_topics}
        if not (plain := [topic for topic, shape in shapes.items() if is_plain(shape)]):
            raise ConfigError(
                "kafka.input_topics: the server needs a topic for its labels, of JSON with no "
                "root, and with the id, label and labeler as plain fields; add one"
            )
        self.shape = shapes[plain[0]]
        self._connect = partial(KafkaSender, config, plain[0])
        self._sender: KafkaSender | None = self._connect()
        self._thread = ThreadPoolExecutor(1)

    async def send(self, values: list[bytes], keys: list[bytes | None]) -> None:
        """Return once the broker has acknowledged them."""
        await asyncio.wrap_future(self._thread.submit(self._send, values, keys))

    def close(self) -> None:
        self._thread.submit(self._disconnect)
        self._thread.shutdown()

    def _send(self, values: list[bytes], keys: list[bytes | None]) -> None:
        try:
            self._sender = self._sender or self._connect()
            self._sender.send(values, keys)
            self._sender.flush()
        except StreamnbError as error:
            self._disconnect()  # Else what it still holds might arrive after a later label.
            raise RefusedError(503, "unavailable", str(error)) from None

    def _disconnect(self) -> None:
        sender, self._sender = self._sender, None
        with suppress(StreamnbError):
            if sender:
                sender.close()


def is_plain(shape: EventsSection) -> bool:
    """Whether a label can be written in this shape, as a flat JSON object."""
    fields = (shape.id, shape.label, shape.labeler, shape.retract)
    is_flat = all(isinstance(field, str) and not field.startswith("$") for field in fields)
    return is_flat and shape.format == "json" and shape.role != "events" and not shape.root
