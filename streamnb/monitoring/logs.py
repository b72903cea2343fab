"""Logs, on standard error: one line for each record, plain or JSON."""

import json
import logging
import sys
from datetime import UTC, datetime

from streamnb.config import LogSection
from streamnb.errors import printable

_CLIENTS = ("kafka", "confluent_kafka", "redis")


def configure(section: LogSection) -> None:
    """Send the process's logs to standard error. A second call takes the place of the first."""
    root = logging.getLogger()
    root.handlers = [handler for handler in root.handlers if not isinstance(handler, _Handler)]
    root.addHandler(_Handler(as_json=section.format == "json"))
    logging.captureWarnings(True)
    logging.getLogger("streamnb").setLevel(section.level.upper())
    root.setLevel(logging.ERROR if section.level == "error" else logging.WARNING)
    # The clients log every retry of an outage that the worker reports once. Their own debug level
    # is never switched on: it prints whole requests, with events and passwords in them.
    for client in _CLIENTS:
        logging.getLogger(client).setLevel("INFO" if section.level == "debug" else "CRITICAL")


class _Handler(logging.Handler):
    """Writes each log record as one safe line."""

    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        try:
            # Looked up each time, since a progress bar swaps the stream to keep lines above it.
            sys.stderr.write(self._line(record) + "\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)

    def _line(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        moment = moment.replace("+00:00", "Z")
        level, message = record.levelname.lower(), self.format(record)
        if self._as_json:
            return json.dumps(
                {"time": moment, "level": level, "logger": record.name, "message": message}
            )
        return f"{moment} {level:<7} {printable(message)}"
