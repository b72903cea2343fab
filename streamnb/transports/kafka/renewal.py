"""New clients for a worker whose own have stalled, or whose secrets have been rotated."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from streamnb.config import Config
from streamnb.errors import KafkaUnavailableError, StreamnbError, UnavailableError
from streamnb.positions import Moves
from streamnb.transports.kafka.transport import KafkaTransport
from streamnb.transports.protocol import AllHeaders, Channel, Keys, Run, Sink, Source, SourceStatus

logger = logging.getLogger(__name__)

STALL_SECONDS = 60.0
_CHECK_SECONDS = 1.0
_LONGEST_POLL_SECONDS = 15.0
"""A longer time between two polls was spent on something other than Kafka."""


class Renewing(Source, Sink):
    """A Source and a Sink that stands for a KafkaTransport, and replaces it when need be.

    To the group that is one worker leaving and another joining, so every guarantee holds.
    """

    def __init__(self, config: Config, connect: Callable[[Config], KafkaTransport]) -> None:
        kafka = config.kafka
        files = kafka.sasl_password_file, kafka.ssl_key_password_file, kafka.ssl_ca_file
        self._files = list(filter(None, (*files, kafka.ssl_cert_file, kafka.ssl_key_file)))
        self._secrets = self._read_secrets()
        self.transport = connect(config)
        # A topic that is missing later has been deleted, and is not to be made again unnoticed.
        section = kafka.model_copy(update={"create_topics": False})
        self._connect = partial(connect, config.model_copy(update={"kafka": section}))
        self._progress: object = None
        self._stalled, self._checked_at = 0.0, time.monotonic()
        self._before = SourceStatus()
        """The totals of the transports that were replaced."""

    def poll(self, limit: int) -> list[Run] | None:
        if time.monotonic() >= self._checked_at + _CHECK_SECONDS:
            self._check()
        try:
            return self.transport.poll(limit)
        except StreamnbError as error:
            if isinstance(error, UnavailableError) and error.part != "kafka":
                self._stalled = 0.0
            elif self._secrets != self._read_secrets():
                self._check()
                return []
            raise

    def moves(self, runs: list[Run], changed: int) -> Moves:
        return self.transport.moves(runs, changed)

    def done(self, runs: list[Run], moves: Moves) -> None:
        self.transport.done(runs, moves)

    def retry(self, runs: list[Run]) -> None:
        self._stalled = 0.0  # It is the store or the registry that is in the way.
        self.transport.retry(runs)

    def status(self) -> SourceStatus:
        now, before = self.transport.status(), self._before
        throttled = before.throttled_seconds + now.throttled_seconds
        return replace(now, losses=before.losses + now.losses, throttled_seconds=throttled)

    def commands(self) -> Sequence[bytes] | None:
        return self.transport.commands()

    def publish(
        self, channel: Channel, values: list[bytes], keys: Keys = None, headers: AllHeaders = None
    ) -> None:
        self.transport.publish(channel, values, keys, headers)

    def flush(self) -> None:
        self.transport.flush()

    def close(self) -> None:
        self.transport.close()

    def _check(self) -> None:
        progress, before = self.transport.progress(), self._progress
        waited = min(time.monotonic() - self._checked_at, _LONGEST_POLL_SECONDS)
        self._stalled = self._stalled + waited if progress and progress == before else 0.0
        self._progress, self._checked_at = progress, time.monotonic()
        if (secrets := self._read_secrets()) != self._secrets:
            self._secrets = secrets
            self._renew("a secret's file has changed")
        elif self.transport.is_outdated:
            self._renew("the journal or the commands topic has changed")
        elif self._stalled >= STALL_SECONDS:
            self._renew(f"no progress for {self._stalled:.0f} s")

    def _renew(self, reason: str) -> None:
        logger.warning("%s: making new Kafka clients", reason)
        try:
            fresh = self._connect()
        except StreamnbError as error:  # The old clients may yet serve.
            raise KafkaUnavailableError(str(error)) from None
        finally:
            self._stalled, self._checked_at = 0.0, time.monotonic()
        self._before, old, self.transport = self.status(), self.transport, fresh
        with suppress(StreamnbError):
            old.close()

    def _read_secrets(self) -> list[bytes]:
        return list(map(_contents, self._files))


def _contents(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
