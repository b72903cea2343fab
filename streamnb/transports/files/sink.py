"""Files as the worker's sink."""

import re
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO

from streamnb.config import Config
from streamnb.transports.files import output
from streamnb.transports.files.fields import parse_object
from streamnb.transports.files.paths import Location, extension, is_stream
from streamnb.transports.files.spreadsheet import Column, write_table
from streamnb.transports.protocol import AllHeaders, Channel, Keys, Sink

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FIRST_KEYS: dict[Channel, list[str]] = {
    "predictions": ["id", "status", "predicted", "decision"],
    "dead_letters": ["reason", "message"],
    "reviews": ["id", "why"],
}


class FileSink(Sink):
    """Predictions go to their file or to standard output; other channels to their file, if any.

    Predictions from regular files can be made again, so their file appears only on success.
    Everything else is kept however the run ends.
    """

    def __init__(
        self,
        predictions: Location | None,
        rejects: Location | None,
        review: Location | None,
        config: Config,
        inputs: Iterable[Location | None],
    ) -> None:
        read = [path for path in inputs if path is not None]
        self.prints = predictions is None or is_stream(predictions)
        repeatable = not any(map(is_stream, read))
        paths: dict[Channel, Location | None] = {"predictions": predictions or "-"}
        paths |= {"dead_letters": rejects, "reviews": review}
        self._outputs = {
            kind: _Output(path, _columns(kind, config), whole=repeatable and kind == "predictions")
            for kind, path in paths.items()
            if path is not None
        }
        output.refuse_shared(own.path for own in self._outputs.values())
        for channel, own in self._outputs.items():
            output.refuse_overwrite(own.path, read)
            output.refuse_unwritable(own.path)
            is_kind = partial(_holds, channel, config.events.label_field)
            output.refuse_other_kind(own.path, f"a file of {channel.replace('_', ' ')}", is_kind)

    def publish(
        self, channel: Channel, values: list[bytes], keys: Keys = None, headers: AllHeaders = None
    ) -> None:
        if values and channel in self._outputs:
            self._outputs[channel].write(output.escaped(b"\n".join([*values, b""])))

    def close(self, success: bool) -> None:
        outputs, self._outputs = self._outputs, {}
        with ExitStack() as stack:
            for own in outputs.values():
                stack.callback(own.close, success)


class _Abandoned(Exception):
    """Unwinds an atomic write."""


class _Output:
    """One file. It is opened by its first message, so a failed start leaves it as it was."""

    def __init__(self, path: Location, columns: list[Column], *, whole: bool = False) -> None:
        self.path, self._columns, self._whole = path, columns, whole
        self._separator = _SEPARATORS.get(extension(path))
        self._stack = ExitStack()
        self._file: IO[bytes] | None = None

    def write(self, lines: bytes) -> None:
        with output.writing(self.path):
            file = self._opened()
            file.write(lines)
            file.flush()

    def _opened(self) -> IO[bytes]:
        if self._file is None:
            if self._separator:
                self._file = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            else:
                opener = output.atomic_write if self._whole else output.direct_write
                self._file = self._stack.enter_context(opener(self.path))
        return self._file

    def close(self, success: bool) -> None:
        with output.writing(self.path), suppress(_Abandoned), self._stack:
            if not success and (self._whole or self._file is None):
                raise _Abandoned
            messages = self._opened()
            if self._separator:
                with output.atomic_write(self.path) as file:
                    write_table(messages, file, self._separator, self._columns)


def _columns(channel: Channel, config: Config) -> list[Column]:
    """The columns that are known before the first message is made."""
    known: list[Column] = [(name,) for name in _FIRST_KEYS[channel]]
    if channel == "predictions" and config.classes:
        known += [("probabilities", name) for name in config.classes]
        known += [("risks", action) for action in config.actions]
    return known


def _holds(channel: Channel, label: str | None, start: bytes) -> bool:
    """Whether a file is an earlier output. Once labels are added to it, it is somebody's work."""
    line, first = start.splitlines()[0], _FIRST_KEYS[channel]
    keys = list(parse_object(line) or re.findall(r'[^,;\t"]+', line.decode("utf-8-sig", "replace")))
    return keys[: len(first)] == first and label not in keys[len(first) :]
