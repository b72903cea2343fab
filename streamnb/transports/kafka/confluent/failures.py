"""librdkafka's errors, turned into one clear line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from streamnb.errors import StreamnbError
from streamnb.transports.kafka import failures

_BROKER_CODES = {
    KafkaError._ASSIGNMENT_LOST: failures.UNKNOWN_MEMBER,
    KafkaError._AUTHENTICATION: failures.LOGIN_REFUSED,
    KafkaError._AUTO_OFFSET_RESET: failures.OFFSET_OUT_OF_RANGE,
    KafkaError._LOG_TRUNCATION: failures.OFFSET_OUT_OF_RANGE,
    KafkaError._MAX_POLL_EXCEEDED: failures.UNKNOWN_MEMBER,
}


class Complaints:
    """A request that cannot connect only times out. The cause arrives here."""

    def __init__(self, servers: list[str]) -> None:
        self._servers = servers
        self._last: Any = None

    def add(self, error: Any) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last = error

    def explain(self) -> StreamnbError:
        if self._last is None:
            return failures.unreachable(self._servers, "no answer")
        if self._last.code() == KafkaError._AUTHENTICATION:
            return failures.refused(self._servers, failures.LOGIN_REFUSED)
        cause = re.sub(r"^\S+: | \(after \d+ms.*", "", self._last.str())
        return failures.unreachable(self._servers, cause)


def translate(doing: str, error: Any) -> StreamnbError:
    return failures.failure(doing, _BROKER_CODES.get(error.code(), error.code()), error.str())


@contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise translate(doing, error.args[0]) from None
    except UnicodeDecodeError:  # It has read past the end of an offset's metadata, this time.
        raise failures.failure(doing, None, "the client misread the broker's answer") from None
    except SystemError as error:
        # How a fatal error comes out, if the client runs a callback before raising it.
        if not isinstance(error.__cause__, KafkaException):
            raise
        raise translate(doing, error.__cause__.args[0]) from None
