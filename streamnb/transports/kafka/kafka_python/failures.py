"""kafka-python's errors and logs, turned into one clear line."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kafka import errors as kafka_errors
from kafka.net.compat import KafkaNetClient

from streamnb.errors import StreamnbError, UnavailableError
from streamnb.transports.kafka import failures
from streamnb.transports.kafka.waiting import REQUEST_SECONDS

# The client logs every retry. What matters reaches the user as one of streamnb's errors.
logging.getLogger("kafka").setLevel(logging.CRITICAL)


class FirstContact:
    """A bootstrap that fails says only that it timed out, and leaves its thread behind.

    This makes the network client in its place, to learn why connections fail and to close it.
    It also gives each address its turn, where the client would give one of them all the time.
    """

    ATTEMPT_SECONDS = REQUEST_SECONDS / 2

    def __init__(self, servers: list[str]) -> None:
        self._servers = servers
        self.client: Any = None
        self._cause: BaseException | None = None
        self._tried: set[object] = set()

    def network(self, **options: object) -> Any:
        self.client = KafkaNetClient(**options)
        # The client takes this as an option, but does not pass it on.
        self.client._manager.cluster.config["allow_auto_create_topics"] = False
        connect = self.client._manager.get_connection

        def watched(node: object, **keywords: Any) -> Any:
            if not isinstance(error := self.explain(), UnavailableError):
                raise error
            is_new = node not in self.client._manager._conns  # Else an attempt is going on.
            if is_new and len(self._servers) > 1 and self.client.cluster.is_bootstrap(node):
                self._take_turn(node)
                keywords["timeout_ms"] = self.ATTEMPT_SECONDS * 1000
            connection = connect(node, **keywords)
            connection.init_future.add_errback(self._note, connection)
            return connection

        self.client._manager.get_connection = watched
        return self.client

    def explain(self) -> StreamnbError:
        refused = not isinstance(self._cause, kafka_errors.RetriableError)
        if refused and isinstance(self._cause, kafka_errors.BrokerResponseError):
            return failures.refused(self._servers, self._cause.errno)
        cause = str(self._cause or "no answer").replace("KafkaConnectionError: ", "")
        return failures.unreachable(self._servers, cause)

    def end(self, *, connected: bool) -> None:
        if connected:
            del self.client._manager.get_connection
        elif self.client is not None:
            self.client.close()

    def _take_turn(self, node: object) -> None:
        if len(self._tried) >= len(self.client.cluster.bootstrap_brokers()):
            self._tried.clear()
        if node in self._tried:
            raise kafka_errors.NodeNotReadyError(node)  # The client then picks again.
        self._tried.add(node)

    def _note(self, connection: Any, cause: BaseException) -> None:
        logging_in = connection.sasl_enabled and connection.broker_version_data is not None
        if logging_in and isinstance(cause, kafka_errors.KafkaConnectionError):
            # The client drops a refusal that arrives together with the broker's hanging up.
            cause = ConnectionError("the login was refused or cut short (check the password)")
        # The attempt that the deadline cuts short says the least.
        if self._cause is None or not (
            "timed out" in str(cause).lower() or isinstance(cause, kafka_errors.KafkaTimeoutError)
        ):
            self._cause = cause


def translate(doing: str, error: BaseException) -> StreamnbError:
    code = getattr(error, "errno", None)
    if isinstance(error, kafka_errors.CommitFailedError):
        code = failures.ILLEGAL_GENERATION
    elif isinstance(error, kafka_errors.LogTruncationError):
        code = failures.OFFSET_OUT_OF_RANGE
    return failures.failure(doing, code, str(error)[:200])


@contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except kafka_errors.KafkaError as error:
        raise translate(doing, error) from None
