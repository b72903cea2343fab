"""Files as the worker's sink."""

import re
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO

from streamnb.config import Config
from streamnb.transports.files.fields import parse_object
from streamnb.transports.files.output import (
    atomic_write,
    direct_write,
    refuse_other_kind,
    refuse_overwrite,
    refuse_shared,
    refuse_unwritable,
    writing,
)
from streamnb.transports.files.paths import Location, extension, is_stream
from streamnb.transports.files.spreadsheet import Column, write_table
from streamnb.transports.protocol import Channel, Headers

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FIRST_KEYS: dict[Channel, list[str]] = {
    "predictions": ["id", "status", "predicted", "decision"],
    "dead_letters": ["reason", "message"],
    "reviews": ["id", "why"],
}


class FileSink:
    """Predictions go to `output` or to standard output; other channels to their file, if any.

    Predictions from regular files can be made again, so their file appears only on success.
    Everything else is kept however the run ends.
    """

    def __init__(
        self,
        output: Location | None,
        rejects: Location | None,
        review: Location | None,
        config: Config,
        inputs: Iterable[Location | None],
    ) -> None:
        read = [path for path in inputs if path is not None]
        self.prints = output is None or is_stream(output)
        repeatable = not any(map(is_stream, read))
        self._outputs: dict[Channel, _Output] = {
            "predictions": _Output(output or "-", _columns("predictions", config), whole=repeatable)
        }
        if rejects is not None:
            self._outputs["dead_letters"] = _Output(rejects, _columns("dead_letters", config))
        if review is not None:
            self._outputs["reviews"] = _Output(review, _columns("reviews", config))
        paths = [output.path for output in self._outputs.values()]
        refuse_shared(paths)
        for path in paths:
            refuse_overwrite(path, read)
            refuse_unwritable(path)
        for channel, own in self._outputs.items():
            is_kind = partial(_holds, channel, config.events.label_field)
            refuse_other_kind(own.path, f"a file of {channel.replace('_', ' ')}", is_kind)

    def publish(
        self,
        channel: Channel,
        values: list[bytes],
        keys: Sequence[bytes | None] | None = None,
        headers: Sequence[Headers | None] | None = None,
    ) -> None:
        if values and channel in self._outputs:
            self._outputs[channel].write(b"\n".join([*values, b""]))

    def flush(self) -> None:
        """Nothing waits: `publish` has handed each batch to the system."""

    def close(self, success: bool) -> None:
        outputs, self._outputs = self._outputs, {}
        with ExitStack() as stack:
            for output in outputs.values():
                stack.callback(output.close, success)


class _Abandoned(Exception):
    """Unwinds an atomic write."""


class _Output:
    """One file. It is opened by its first message, so a failed start leaves it as it was."""

    def __init__(self, path: Location, columns: list[Column], *, whole: bool = False) -> None:
        self.path = path
        self._columns = columns
        self._whole = whole
        self._separator = _SEPARATORS.get(extension(path))
        self._stack = ExitStack()
        self._file: IO[bytes] | None = None

    def write(self, lines: bytes) -> None:
        with writing(self.path):
            file = self._opened()
            file.write(lines)
            file.flush()

    def _opened(self) -> IO[bytes]:
        if self._file is None:
            if self._separator:
                self._file = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            else:
                opener = atomic_write if self._whole else direct_write
                self._file = self._stack.enter_context(opener(self.path))
        return self._file

    def close(self, success: bool) -> None:
        with writing(self.path), suppress(_Abandoned), self._stack:
            if not success and (self._whole or self._file is None):
                raise _Abandoned
            messages = self._opened()
            if self._separator:
                with atomic_write(self.path) as file:
                    write_table(messages, file, self._separator, self._columns)


def _columns(channel: Channel, config: Config) -> list[Column]:
    """The columns that are known before the first message is made."""
    known: list[Column] = [(name,) for name in _FIRST_KEYS[channel]]
    if channel == "predictions" and config.classes:
        known += [("probabilities", name) for name in config.classes]
        known += [("risks", action) for action in config.loss or config.classes]
    return known


def _holds(channel: Channel, label: str | None, start: bytes) -> bool:
    """Whether a file is an earlier output. Once labels are added to it, it is somebody's work."""
    line, first = start.splitlines()[0], _FIRST_KEYS[channel]
    keys = list(parse_object(line) or re.findall(r'[^,;\t"]+', line.decode("utf-8-sig", "replace")))
    return keys[: len(first)] == first and label not in keys[len(first) :]
