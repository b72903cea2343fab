"""kafka-python's errors and logs, turned into one clear line."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from kafka import errors as kafka_errors

from streamnb.errors import StreamnbError
from streamnb.transports.kafka import failures


class _Complaints(logging.Handler):
    """Takes the client's log, which is the only place where it says why it cannot connect."""

    last = ""

    def emit(self, record: logging.LogRecord) -> None:
        if record.msg == "Connection failed: %s" and isinstance(record.args, tuple):
            self.last = str(record.args[0]).replace("KafkaConnectionError: ", "")


complaints = _Complaints()
_logger = logging.getLogger("kafka")
_logger.addHandler(complaints)
_logger.setLevel(logging.ERROR)
_logger.propagate = False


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
