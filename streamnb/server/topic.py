"""With Kafka, what a server takes in goes to the journal, so that a replay sees it too."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from threading import Condition, Thread
from typing import NamedTuple

from streamnb.config import Config, EventsSection
from streamnb.errors import ConfigError, StreamnbError, UnavailableError
from streamnb.server.recent import MOST_BYTES
from streamnb.server.replies import RefusedError
from streamnb.transports.kafka import KafkaSender, has_journal

log = logging.getLogger(__name__)

_RETRY_SECONDS, _LOOK_SECONDS, _CLOSE_SECONDS = 1.0, 10.0, 5.0


class _Parcel(NamedTuple):
    """The records of one request, or of some that were decided together."""

    topic: str
    values: list[bytes]
    keys: Sequence[bytes | None]
    is_kept: bool
    """Decisions are kept until Kafka has them. A label that fails is its sender's to repeat."""
    sent: Future[None]


class Publisher:
    """Sends on a thread of its own, so that decisions go on while the broker is awaited."""

    def __init__(self, config: Config, on_loss: Callable[[int], None]) -> None:
        shapes = {topic: config.shapes.get(topic, config.events) for topic in config.input_topics}
        plain = [topic for topic, shape in shapes.items() if is_plain(shape)]
        self._config, self._on_loss, self.journal = config, on_loss, config.kafka.journal_topic
        self.topic = self.journal if has_journal(config) else next(iter(plain), "")
        """Until there is a journal, labels go to an input topic, and decisions nowhere."""
        if not self.topic:
            raise ConfigError(
                f"the server needs a topic for its labels: create {self.journal}, or add an input "
                "topic of JSON with no root, and with the id, label and labeler as plain fields"
            )
        self.shape = shapes[plain[0]] if plain else None
        self.is_failing = False
        self._sender: KafkaSender | None = KafkaSender(config, self.topic)
        log.info("the Kafka client is %s", self._sender.client.description)
        self._waiting: list[_Parcel] = []
        self._bytes, self._is_closed, self._changed = 0, False, Condition()
        self._thread = Thread(target=self._run, name="streamnb-journal", daemon=True)
        self._thread.start()

    @property
    def has_journal(self) -> bool:
        return self.topic == self.journal

    def send(
        self, topic: str, values: list[bytes], keys: Sequence[bytes | None], *, keep: bool = False
    ) -> Future[None]:
        """The future ends once the broker has acknowledged them."""
        (sent := Future[None]()).set_running_or_notify_cancel()
        with self._changed:
            if keep and self._bytes > MOST_BYTES:
                self._on_loss(len(values))
                sent.set_result(None)
            else:
                self._waiting.append(_Parcel(topic, values, keys, keep, sent))
                self._bytes += sum(map(len, values))
                self._changed.notify()
        return sent

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join(_CLOSE_SECONDS)
        if left := sum(len(parcel.values) for parcel in self._waiting):
            log.error("%d records did not reach the journal", left)

    def _run(self) -> None:
        look_at = time.monotonic() + _LOOK_SECONDS
        while self._waiting or not self._is_closed:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_closed, _LOOK_SECONDS)
                parcels = list(self._waiting)
            if parcels:
                self._deliver(parcels)
            if not self.has_journal and time.monotonic() > look_at:
                with suppress(StreamnbError):
                    self.topic = self.journal if has_journal(self._config) else self.topic
                look_at = time.monotonic() + _LOOK_SECONDS
        self._disconnect()

    def _deliver(self, parcels: list[_Parcel]) -> None:
        refusal, will_retry = None, False
        try:
            self._sender = self._sender or KafkaSender(self._config, self.topic)
            for parcel in parcels:
                self._sender.send(parcel.values, parcel.keys, parcel.topic)
            self._sender.flush()
        except StreamnbError as error:
            if not self.is_failing:
                log.warning("waiting: %s", error)
            self._disconnect()  # Else what it still holds might arrive after a later label.
            refusal = RefusedError(503, "unavailable", str(error))
            will_retry = isinstance(error, UnavailableError)  # Else it would block all after it.
        self.is_failing = refusal is not None
        ended = [parcel for parcel in parcels if not (will_retry and parcel.is_kept)]
        with self._changed:
            self._waiting[: len(parcels)] = [one for one in parcels if will_retry and one.is_kept]
            self._bytes -= sum(len(value) for parcel in ended for value in parcel.values)
        for parcel in ended:
            if refusal and not parcel.is_kept:
                parcel.sent.set_exception(refusal)
            else:
                self._on_loss(len(parcel.values) if refusal else 0)
                parcel.sent.set_result(None)
        time.sleep(_RETRY_SECONDS * self.is_failing)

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
