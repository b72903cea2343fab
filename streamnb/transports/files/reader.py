"""The one reader: any supported file or pipe, as records, in bounded memory."""

import os
import re
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from io import BufferedReader
from itertools import chain
from typing import Literal

from streamnb import limits
from streamnb.config import Config
from streamnb.errors import InputError
from streamnb.positions import Position
from streamnb.transports.files import text
from streamnb.transports.files.digest import Digest
from streamnb.transports.files.fields import Fields, warning_of_absent
from streamnb.transports.files.jsonfiles import json_array, json_lines, refusing_a_document
from streamnb.transports.files.options import Progress, ReadOptions
from streamnb.transports.files.paths import Location, extension, is_standard, is_stream, shown
from streamnb.transports.files.records import Backlog, Records
from streamnb.transports.files.table import Table, open_table
from streamnb.transports.protocol import Run

PLACE_DIGITS = 12
_ARRAY = re.compile(r"\[\s*[{\]]")
_INDENTED_OBJECT = re.compile(r'\{[ \t]*\n\s*"')


def read_runs(
    path: Location, options: ReadOptions, config: Config, limit: int, progress: Progress | None
) -> Iterator[Run]:
    with closing(Reader(path, options, Fields.of(config), progress)) as reader:
        yield from reader.runs(limit)


def random_place() -> str:
    return secrets.token_hex(PLACE_DIGITS // 2)


class Reader:
    """One file or pipe. Each pass over a file reads the same bytes, even while it grows."""

    def __init__(
        self, path: Location, options: ReadOptions, fields: Fields, progress: Progress | None = None
    ) -> None:
        self.name = shown(path)
        self.piped = is_stream(path)
        self.separator: str | None = None
        """Known once a table is being read."""
        self.lenient = self.piped
        """Whether a line that is not UTF-8, or is misquoted, is just a bad record."""
        self._path, self._options, self._fields, self._progress = path, options, fields, progress
        self._passes = 0
        # Opening a named pipe waits for its writer, so that is left until it is read.
        self._file = None if self.piped else self._open()
        self._length: int | None = None
        """The bytes that the first pass read."""

    def close(self) -> None:
        if self._file:
            self._file.close()

    def runs(self, limit: int) -> Iterator[Run]:
        """The records, up to `limit` at a time. A regular file is checked whole first."""
        backlog = Backlog(random_place() if self.piped else self.check()[0].hex()[:PLACE_DIGITS])
        for records in self.read():
            backlog.add(records)
            while backlog and (self.piped or backlog.is_full(limit)):
                yield backlog.take(limit)[0]
        while backlog:
            yield backlog.take(limit)[0]

    def check(
        self, positions: Iterable[Position] = (), look: Callable[[list[bytes]], None] | None = None
    ) -> tuple[Digest, set[Position]]:
        """Read a file through. Give its digest, and those positions that lie in it."""
        digest, matching = Digest(), set()
        ahead = sorted(positions, key=lambda position: -position.offset)
        for records in self.read("Checking"):
            if look:
                look(records.values)
            contents = records.contents
            while ahead and (count := ahead[-1].offset - 1 - digest.count) <= len(contents):
                digest.update(contents[:count])
                contents = contents[count:]
                if digest.is_at(position := ahead.pop()):
                    matching.add(position)
            digest.update(contents)
        return digest, matching

    def read(self, activity: str = "Reading") -> Iterator[Records]:
        """One pass. No batch is empty."""
        self._passes += 1
        chunks = self._pipe_chunks() if self._file is None else self._chunks(self._file, activity)
        try:
            yield from filter(None, self._parse(text.decoded(chunks, self._options)))
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
        except OSError as error:
            raise self._unreadable(error) from None

    def _open(self) -> BufferedReader:
        # A thread that waits inside sys.stdin's own buffer would hold its lock when Python exits.
        own = not is_standard(self._path)
        try:
            return open(self._path if own else sys.stdin.fileno(), "rb", closefd=own)
        except OSError as error:
            raise self._unreadable(error) from None

    def _unreadable(self, error: OSError) -> InputError:
        return InputError(f"cannot read {self.name}: {error.strerror}")

    def _pipe_chunks(self) -> Iterator[bytes]:
        with self._open() as pipe:
            yield from text.unzipped(pipe)

    def _chunks(self, file: BufferedReader, activity: str) -> Iterator[bytes]:
        length, size = 0, file.seek(0, os.SEEK_END)
        file.seek(0)
        for chunk in text.unzipped(file):
            if self._progress:
                self._progress(f"{activity} {self.name}", file.tell(), size)
            if self._length is not None and not (chunk := chunk[: self._length - length]):
                return
            length += len(chunk)
            yield chunk
        self._length = length

    def _parse(self, chunks: Iterator[str]) -> Iterator[Records]:
        options = self._options
        head, chunks = _look_ahead(chunks)
        form = _recognise(head, extension(self._path), options)
        if not self.piped and not (form == "lines" and self.lenient):
            remedy = ", or pass --rejects FILE to `run` to set such lines aside" * (form == "lines")
            chunks = text.checked_utf8(chunks, options.skip_rows + 1, remedy)
        warn_as = self.name if self._passes == 1 else None
        if form != "table":
            batches = (json_lines if form == "lines" else json_array)(chunks)
            if warn_as and self._fields.events:
                batches = warning_of_absent(batches, self._fields, warn_as)
            return refusing_a_document(batches, self._fields)
        header, rows = open_table(chunks, options, self._fields)
        if header is None:
            return iter(())
        self.separator = header.separator
        table = Table(header, self._fields, options.decimal, piped=self.piped, lenient=self.lenient)
        return table.records(rows, warn_as)


def _look_ahead(chunks: Iterator[str]) -> tuple[str, Iterator[str]]:
    """Enough of the start to tell the format by, and the text again from that start."""
    held, start = list[str](), ""
    for chunk in chunks:
        held.append(chunk if start else chunk.removeprefix(text.BYTE_ORDER_MARK))
        start = (start + held[-1]).lstrip()
        if "\n" in start[1:].lstrip() or _ARRAY.match(start) or len(start) > limits.EVENT_BYTES:
            break
        if start[1:2] == "\n" and start[:1] not in "[{":
            break
    return start, chain(held, chunks)


def _recognise(head: str, ending: str, options: ReadOptions) -> Literal["lines", "array", "table"]:
    """Tell the format by the content, and by the name only where that leaves doubt."""
    if _ARRAY.match(head) or _INDENTED_OBJECT.match(head):
        return "array"
    if ending == ".json" and head.startswith("["):
        return "array"
    lines = [line.strip() for line in head.split("\n", 10)[:10]]
    if ending in (".json", ".jsonl", ".ndjson"):
        for above, line in enumerate(lines, options.skip_rows):
            if line.startswith("{"):
                break
            if line == "[" or _ARRAY.match(line):
                raise InputError(f"there is text above the JSON array; pass --skip-rows {above}")
        return "lines"
    objects = [line.startswith("{") and line.endswith("}") for line in lines]
    if ending in (".csv", ".tsv") or options.columns or options.separator:
        return "lines" if objects[0] and not options.columns else "table"
    return "lines" if head.startswith("{") or any(objects) else "table"
