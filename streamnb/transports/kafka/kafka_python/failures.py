"""kafka-python's errors and logs, turned into one clear line."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kafka import errors as kafka_errors
from kafka.net.compat import KafkaNetClient

from streamnb.errors import StreamnbError, UnavailableError
from streamnb.transports.kafka import failures

# The client logs every retry. What matters reaches the user as one of streamnb's errors.
logging.getLogger("kafka").setLevel(logging.CRITICAL)


class FirstContact:
    """A bootstrap that fails says only that it timed out, and leaves its thread behind.

    This makes the network client in its place, to learn why connections fail and to close it.
    """

    def __init__(self, servers: list[str]) -> None:
        self._servers = servers
        self._client: Any = None
        self._cause: BaseException | None = None

    def network(self, **options: object) -> Any:
        self._client = KafkaNetClient(**options)
        # The client takes this as an option, but does not pass it on.
        self._client._manager.cluster.config["allow_auto_create_topics"] = False
        connect = self._client._manager.get_connection

        def watched(*arguments: object, **keywords: object) -> Any:
            if not isinstance(error := self.explain(), UnavailableError):
                raise error
            connection = connect(*arguments, **keywords)
            connection.init_future.add_errback(self._note, connection)
            return connection

        self._client._manager.get_connection = watched
        return self._client

    def explain(self) -> StreamnbError:
        refused = not isinstance(self._cause, kafka_errors.RetriableError)
        if refused and isinstance(self._cause, kafka_errors.BrokerResponseError):
            return translate(f"connect to {', '.join(self._servers)}", self._cause)
        cause = str(self._cause or "no answer").replace("KafkaConnectionError: ", "")
        return failures.unreachable(self._servers, cause)

    def end(self, *, connected: bool) -> None:
        if connected:
            del self._client._manager.get_connection
        elif self._client is not None:
            self._client.close()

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
