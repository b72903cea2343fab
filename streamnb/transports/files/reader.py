"""The one reader: any supported file or pipe, as records, in bounded memory."""

import codecs
import os
import re
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Literal

from streamnb import limits
from streamnb.config import Config
from streamnb.errors import InputError
from streamnb.positions import Position
from streamnb.transports.files import text
from streamnb.transports.files.fields import Fields, warning_of_absent
from streamnb.transports.files.jsonfiles import json_array, json_lines
from streamnb.transports.files.options import Progress, ReadOptions
from streamnb.transports.files.paths import Location, extension, is_standard, is_stream, shown
from streamnb.transports.files.records import Backlog, Digest, Records
from streamnb.transports.files.table import Table, open_table
from streamnb.transports.protocol import Run

PLACE_DIGITS = 12
_ARRAY = re.compile(rb"\[\s*[{\]]")
_INDENTED_OBJECT = re.compile(rb'\{[ \t]*\n\s*"')


def read_runs(
    path: Location,
    options: ReadOptions,
    config: Config | None,
    limit: int,
    progress: Progress | None = None,
    *,
    keep_bad_lines: bool = False,
) -> Iterator[Run]:
    """A file's records, up to `limit` at a time. A regular file is checked whole first."""
    fields = Fields.of(config)
    reader = Reader(path, options, fields, keep_bad_lines=keep_bad_lines, progress=progress)
    with closing(reader):
        backlog = Backlog(
            random_place() if reader.piped else reader.check()[0].hex()[:PLACE_DIGITS]
        )
        for records in reader.read():
            backlog.add(records)
            while backlog and (reader.piped or backlog.is_full(limit)):
                yield backlog.take(limit)[0]
        while backlog:
            yield backlog.take(limit)[0]


def random_place() -> str:
    return secrets.token_hex(PLACE_DIGITS // 2)


class Reader:
    """One file or pipe. Each pass over a file reads the same bytes, even while it grows."""

    def __init__(
        self,
        path: Location,
        options: ReadOptions,
        fields: Fields,
        *,
        keep_bad_lines: bool = False,
        progress: Progress | None = None,
    ) -> None:
        self.name = shown(path)
        self.piped = is_stream(path)
        self.separator: str | None = None
        """Known once a table is being read."""
        self._path = path
        self._options = options
        self._fields = fields
        self._lenient = keep_bad_lines or self.piped
        self._progress = progress
        self._passes = 0
        # Opening a named pipe waits for its writer, so that is left until it is read.
        self._file = None if self.piped else self._open()
        self._size = os.fstat(self._file.fileno()).st_size if self._file else 0

    def close(self) -> None:
        if self._file:
            self._file.close()

    def check(self, positions: Iterable[Position] = ()) -> tuple[Digest, set[Position]]:
        """Read a file through. Give its digest, and those positions that lie in it."""
        digest, matching = Digest(), set()
        ahead = sorted(positions, key=lambda position: -position.offset)
        for records in self.read("Checking"):
            contents = records.contents
            while ahead and (count := ahead[-1].offset - 1 - digest.count) <= len(contents):
                digest.update(contents[:count])
                contents = contents[count:]
                if (position := ahead.pop()).identity == digest.identity():
                    matching.add(position)
            digest.update(contents)
        return digest, matching

    def read(self, activity: str = "Reading") -> Iterator[Records]:
        """One pass. No batch is empty."""
        self._passes += 1
        chunks = self._pipe_chunks() if self._file is None else self._chunks(self._file, activity)
        if not self._options.is_utf8:
            chunks = text.transcoded(chunks, self._options.encoding)
        try:
            yield from filter(None, self._parse(text.with_line_feeds(chunks)))
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
        except OSError as error:
            raise self._unreadable(error) from None

    def _open(self) -> BinaryIO:
        try:
            return Path(self._path).open("rb", buffering=0)
        except OSError as error:
            raise self._unreadable(error) from None

    def _unreadable(self, error: OSError) -> InputError:
        return InputError(f"cannot read {self.name}: {error.strerror}")

    def _pipe_chunks(self) -> Iterator[bytes]:
        if is_standard(self._path):
            # A thread that waits inside the buffer would hold its lock when Python exits.
            yield from text.unzipped(getattr(sys.stdin.buffer, "raw", sys.stdin.buffer).read)
        else:
            with Path(self._path).open("rb", buffering=0) as pipe:
                yield from text.unzipped(pipe.read)

    def _chunks(self, file: BinaryIO, activity: str) -> Iterator[bytes]:
        file.seek(0)
        for chunk in text.unzipped(lambda size: file.read(min(size, self._size - file.tell()))):
            if self._progress:
                self._progress(f"{activity} {self.name}", file.tell(), self._size)
            yield chunk

    def _parse(self, chunks: Iterator[bytes]) -> Iterator[Records]:
        options = self._options
        head, chunks = _look_ahead(chunks, options.skip_rows)
        form = _recognise(head, extension(self._path), options)
        if not self.piped and not (form == "lines" and self._lenient):
            remedy = ", or pass --rejects FILE to `run` to set such lines aside" * (form == "lines")
            chunks = text.checked_utf8(chunks, options.skip_rows + 1, remedy)
        warn_as = self.name if self._passes == 1 else None
        if form != "table":
            parse: Callable[[Iterable[bytes]], Iterator[Records]]
            parse = json_lines if form == "lines" else json_array
            if warn_as and self._fields.events:
                return warning_of_absent(parse(chunks), self._fields, warn_as)
            return parse(chunks)
        header, rows = open_table(chunks, options, self._fields)
        if header is None:
            return iter(())
        self.separator = header.separator
        table = Table(
            header, self._fields, options.decimal, piped=self.piped, lenient=self._lenient
        )
        return table.records(rows, warn_as)


def _look_ahead(chunks: Iterator[bytes], skip: int) -> tuple[bytes, Iterator[bytes]]:
    """Enough of the start to tell the format by, and the text again from that start."""
    chunks = text.after_lines(_refusing_wide(chunks), skip)
    held, start = b"", b""
    for chunk in chunks:
        held += chunk
        start = held.removeprefix(codecs.BOM_UTF8).lstrip()
        if b"\n" in start[1:].lstrip() or _ARRAY.match(start) or len(held) > limits.EVENT_BYTES:
            break
        if start[1:2] == b"\n" and start[:1] not in b"[{":
            break
    held = held.removeprefix(codecs.BOM_UTF8)
    pieces = (held[at : at + text.CHUNK_BYTES] for at in range(0, len(held), text.CHUNK_BYTES))
    return start, chain(pieces, chunks)


def _refusing_wide(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """UTF-16 has no good lines to keep, and without its mark it would even pass for UTF-8."""
    first = next(chunks, b"")
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and b"\0" in first[:200]:
        raise InputError("the text is not UTF-8 but seems to be UTF-16; pass --encoding utf-16")
    for order, high in (("le", first[1:8:2]), ("be", first[0:8:2])):
        if high == bytes(4):
            raise InputError(
                f"the text is not UTF-8; if it is UTF-16, pass --encoding utf-16-{order}"
            )
    return chain([first], chunks)


def _recognise(
    head: bytes, ending: str, options: ReadOptions
) -> Literal["lines", "array", "table"]:
    """Tell the format by the content, and by the name only where that leaves doubt."""
    if _ARRAY.match(head) or _INDENTED_OBJECT.match(head):
        return "array"
    if ending == ".json" and head.startswith(b"["):
        return "array"
    lines = [line.strip() for line in head.split(b"\n", 10)[:10]]
    if ending in (".json", ".jsonl", ".ndjson"):
        for above, line in enumerate(lines, options.skip_rows):
            if line.startswith(b"{"):
                break
            if line == b"[" or _ARRAY.match(line):
                raise InputError(f"there is text above the JSON array; pass --skip-rows {above}")
        return "lines"
    objects = [line.startswith(b"{") and line.endswith(b"}") for line in lines]
    if ending in (".csv", ".tsv") or options.columns or options.separator:
        return "lines" if objects[0] and not options.columns else "table"
    return "lines" if head.startswith(b"{") or any(objects) else "table"
