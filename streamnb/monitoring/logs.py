"""Logs, on standard error: one line for each record, plain or JSON."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import TextIO

from streamnb.config.sections import LogSection
from streamnb.errors import printable

_CLIENTS = ("kafka", "confluent_kafka", "redis", "psycopg")


def configure(section: LogSection) -> None:
    """Send the process's logs to standard error. A second call takes the place of the first."""
    root = logging.getLogger()
    root.handlers = [handler for handler in root.handlers if not isinstance(handler, _Handler)]
    root.addHandler(handler := _Handler())
    handler.as_json = section.format == "json"
    logging.captureWarnings(True)
    logging.getLogger("streamnb").setLevel(section.level.upper())
    root.setLevel(logging.ERROR if section.level == "error" else logging.WARNING)
    # The clients log every retry of an outage that the worker reports once. Their own debug level
    # is never switched on: it prints whole requests, with events and passwords in them.
    for client in _CLIENTS:
        logging.getLogger(client).setLevel("INFO" if section.level == "debug" else "CRITICAL")


class _Handler(logging.StreamHandler[TextIO]):
    """One safe line for each record, on what is then standard error: a progress bar swaps it."""

    as_json = False

    def format(self, record: logging.LogRecord) -> str:
        self.stream = sys.stderr
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        at = at.replace("+00:00", "Z")
        level, text = record.levelname.lower(), super().format(record)
        if self.as_json:
            return json.dumps({"time": at, "level": level, "logger": record.name, "message": text})
        return f"{at} {level:<7} {printable(text)}"
