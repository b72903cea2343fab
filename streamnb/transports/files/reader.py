"""The one reader: any supported file or pipe, as records."""

import gzip
import logging
import os
import secrets
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from io import BufferedReader
from typing import Any

from streamnb.config import Config
from streamnb.errors import InputError
from streamnb.positions import Position
from streamnb.transports.files import binary, text
from streamnb.transports.files.fields import Fields
from streamnb.transports.files.formats import recognise
from streamnb.transports.files.header import find_header
from streamnb.transports.files.jsonfiles import json_array, json_lines, json_records
from streamnb.transports.files.notation import Notation
from streamnb.transports.files.options import Progress, ReadOptions
from streamnb.transports.files.paths import Location, extension, is_standard, is_stream, shown
from streamnb.transports.files.records import Backlog, Digest, Records
from streamnb.transports.files.rows import RowSplitter
from streamnb.transports.files.table import Table
from streamnb.transports.protocol import Run

log = logging.getLogger(__name__)

PLACE_DIGITS = 12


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
        self._notation = cache(partial(Notation, fields, options))
        self._warn = cache(partial(log.warning, "%s: %s", self.name))  # Once, not on each pass.
        # Opening a named pipe waits for its writer, so that is left until it is read.
        self._file = None if self.piped else self._open()
        self._length = sys.maxsize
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
        """Read a file through. Give its digest, and those positions that lie in it.

        `look` sees numbers and times as they are written, so no config or flag changes a row.
        """
        digest, matching = Digest(), set()
        ahead = sorted(positions, key=lambda position: -position.offset)
        for records in self.read(checking=True):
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

    def read(self, *, checking: bool = False) -> Iterator[Records]:
        """One pass. No batch is empty."""
        file = self._file or self._open()
        try:
            yield from filter(None, self._parse(file, checking=checking))
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise InputError(f"{self.name}: the gzip data is damaged or cut short") from None
        except ModuleNotFoundError:
            raise InputError(
                f"{self.name}: to read workbooks and Parquet, run: pip install 'streamnb[files]'"
            ) from None
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}") from None
        finally:
            if self.piped:
                file.close()

    def _open(self) -> BufferedReader:
        # A thread that waits inside sys.stdin's own buffer would hold its lock when Python exits.
        own = not is_standard(self._path)
        try:
            return open(self._path if own else sys.stdin.fileno(), "rb", closefd=own)
        except IsADirectoryError:
            raise InputError(
                f"{self.name} is a folder, and a file is needed. If it has a folder for each "
                "class, make one table of their files, with the columns text and label"
            ) from None
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}") from None

    def _parse(self, file: BufferedReader, *, checking: bool) -> Iterator[Records]:
        options, ending, fields = self._options, extension(self._path), self._fields
        if not self.piped:
            file.seek(0)
        source: Any = gzip.GzipFile(fileobj=file) if file.peek(1).startswith(b"\x1f") else file
        start, data = source.peek(8), iter(partial(source.read1, text.CHUNK_BYTES), b"")
        if is_workbook := start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            data, ending = binary.workbook(source, options, self._warn), ".csv"
            options = replace(options, encoding="utf-8", separator=",", quotes="standard")
        elif start.startswith(b"PAR1\x15"):
            data, ending, options = binary.parquet(source), ".jsonl", ReadOptions()
        elif start.startswith((b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh91AY")):
            raise InputError("this is compressed with zstd, xz or bzip2; unpack it, or gzip it")
        elif start.startswith(b"ARROW1\0"):
            raise InputError("this is Arrow's own format, Feather; save it as Parquet")
        if not self.piped:
            data = self._counted(data, file, "Checking" if checking else "Reading")
        chunks = text.decoded(data, options.encoding, options.skip_rows, strict=not self.lenient)
        form, chunks = recognise(chunks, ending, options)
        header = None
        if form == "table":
            header, lines = find_header(text.split_lines(chunks), options, fields)
            self.separator = header.separator if header and not is_workbook else ""
        notation = self._notation(self.separator)
        notation.converts = not checking
        if header:
            first = options.skip_rows + header.end + 1
            rows = RowSplitter(header.separator, options.quotes, len(header.keys), first)
            table = Table(header, fields, piped=self.piped, lenient=self.lenient)
            yield from table.records(rows.split(lines), notation, self._warn)
        else:
            values = (json_array if form == "array" else json_lines)(chunks)
            yield from json_records(values, fields, notation, self._warn)
        notation.settle(self._warn, refuses=bool(header) and not self.piped)

    def _counted(self, data: Iterator[bytes], file: BufferedReader, doing: str) -> Iterator[bytes]:
        length, size = 0, os.fstat(file.fileno()).st_size
        for chunk in data:
            if self._progress:
                self._progress(f"{doing} {self.name}", file.tell(), size)
            if not (chunk := chunk[: self._length - length]):
                return
            length += len(chunk)
            yield chunk
        self._length = length
