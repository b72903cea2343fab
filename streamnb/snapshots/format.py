"""The snapshot format: JSON Lines, with a header, a line for each row, and a checksum."""

import gzip
import hashlib
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np

from streamnb.bulk import batched
from streamnb.errors import InputError
from streamnb.ledger.entry import ENTRIES
from streamnb.ledger.review_queue import ITEMS, MESSAGES
from streamnb.ledger.rows import ROWS
from streamnb.ledger.served import SERVED
from streamnb.model.samples import PAIRS
from streamnb.model.spec import ModelSpec
from streamnb.model.tables.classes import read_classes
from streamnb.model.tables.sparse import Contents
from streamnb.model.tables.stored import SUMMARY, pack, unpack
from streamnb.model.tables.table import Summary
from streamnb.model.tables.vectors import VECTORS
from streamnb.positions import Position
from streamnb.stores.layout import QUEUES, parted
from streamnb.stores.protocol import Head, Rows, Tables

VERSION = 3
_PAGE = 5_000
_BINARY_KEYS = (ENTRIES, ITEMS, MESSAGES, PAIRS, ROWS)
_BINARY_VALUES = (*QUEUES, SERVED, PAIRS, ROWS)
"""The tables whose keys are written in hex, and those whose values are written in base64."""
_UNREADABLE = OSError, EOFError, zlib.error
_DAMAGE = msgspec.DecodeError, ValueError, LookupError, RecursionError, *_UNREADABLE


class _Version(msgspec.Struct):
    """What every version of the header begins with."""

    streamnb_snapshot: int


class Header(_Version):
    """The first line: which model this is, and how far it had learned."""

    model: str
    model_epoch: str
    model_version: int
    classes: list[str]
    """By slot."""
    positions: dict[str, Position]
    settings: dict[str, Any] | None = None
    """The config's sections that describe the model. Format 1 has none."""


class Line(msgspec.Struct, omit_defaults=True):
    """A row that is JSON has a `value`; a row of counts or moments has the rest."""

    table: str
    key: str
    value: msgspec.Raw = msgspec.Raw()
    by_class: dict[str, float | list[float]] = {}
    stamp: int = 0
    born: int = 0


class Trailer(msgspec.Struct):
    """The last line."""

    sha256: str
    """Of all earlier lines, without their line ends."""


def write_snapshot(
    file: IO[bytes], spec: ModelSpec, head: Head, positions: dict[str, Position], tables: Tables
) -> Header:
    classes = read_classes(tables["classes"])
    about = spec.model.name, head.epoch, classes.version, classes.names
    header = Header(VERSION, *about, positions, spec.settings())
    digest = hashlib.sha256()

    def write(items: Iterable[msgspec.Struct]) -> None:
        lines = list(map(msgspec.json.encode, items))
        digest.update(b"".join(lines))
        file.write(b"\n".join([*lines, b""]))

    write([header])
    for table, rows in sorted(tables.items()):
        for keys in batched(sorted(parted(rows)[0]), _PAGE):
            write(_lines(table, keys, rows, classes.names))
    write([Trailer(digest.hexdigest())])
    return header


def _is_binary(table: str) -> bool:
    return table in _BINARY_VALUES or table.startswith(VECTORS)


def _lines(table: str, keys: list[bytes], rows: Rows, classes: list[str]) -> Iterator[Line]:
    plain = [key for key in keys if key == SUMMARY or "/" not in table or _is_binary(table)]
    for key in plain:
        value = msgspec.json.encode(rows[key]) if _is_binary(table) else rows[key]
        yield Line(table, key.hex() if table in _BINARY_KEYS else key.decode(), msgspec.Raw(value))
    if packed := keys[len(plain) :]:
        depth = msgspec.json.decode(rows[SUMMARY], type=Summary).depth
        marks, *cells = (part.tolist() for part in unpack([rows[key] for key in packed], depth))
        lines = [
            Line(table, key.decode(), stamp=stamp, born=born)
            for key, (stamp, born) in zip(packed, marks, strict=True)
        ]
        for row, slot, numbers in zip(*cells, strict=True):
            lines[row].by_class[classes[slot]] = numbers if depth > 1 else numbers[0]
        yield from lines


class Snapshot:
    """A snapshot being read. Nothing of it may be trusted until `pages` has ended."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._name = name
        self._lines = filter(None, map(bytes.strip, file))
        try:
            first = file.readline(64 << 20).removeprefix(b"\xef\xbb\xbf").strip()
            version = msgspec.json.decode(first, type=_Version).streamnb_snapshot
            if version <= VERSION:
                self.header = msgspec.json.decode(first, type=Header)
        except _DAMAGE:
            raise InputError(f"{name} is not a streamnb snapshot, or is damaged") from None
        if version > VERSION:
            raise InputError(
                f"{name} is a snapshot of format version {version}, newer than this streamnb "
                f"reads ({VERSION}); upgrade streamnb"
            )
        self._digest = hashlib.sha256(first)

    def pages(self) -> Iterator[tuple[str, Rows]]:
        slots = {name: slot for slot, name in enumerate(self.header.classes)}
        try:
            for table, lines in groupby(self._checked(), lambda line: line.table):
                for page in batched(lines, _PAGE):
                    yield table, _rows(table, page, slots)
        except _DAMAGE as error:
            cause = error if isinstance(error, InputError) else "a part of it cannot be read"
            raise InputError(f"{self._name} is damaged: {cause}; nothing was imported") from None

    def _checked(self) -> Iterator[Line]:
        decode = msgspec.json.Decoder(Line).decode
        for text in self._lines:
            if text.startswith(b'{"sha256"'):
                expected = msgspec.json.decode(text, type=Trailer).sha256
                if expected != self._digest.hexdigest() or any(self._lines):
                    raise InputError("its checksum does not match")
                return
            self._digest.update(text)
            yield decode(text)
        raise InputError("it is cut short")


@contextmanager
def open_snapshot(path: Path) -> Iterator[Snapshot]:
    with ExitStack() as stack:
        try:
            raw = sys.stdin.fileno() if str(path) == "-" else path
            file = stack.enter_context(open(raw, "rb", closefd=raw is path))
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        zipped = file.peek(2).startswith(b"\x1f\x8b")
        yield Snapshot(stack.enter_context(gzip.open(file)) if zipped else file, str(path))  # type: ignore[arg-type]


def _rows(table: str, lines: list[Line], slots: dict[str, int]) -> Rows:
    key_of = bytes.fromhex if table in _BINARY_KEYS else str.encode
    value_of = msgspec.json.Decoder(bytes).decode if _is_binary(table) else bytes
    rows = {key_of(line.key): value_of(line.value) for line in lines if line.value}
    packed = [line for line in lines if not line.value]
    cells = [
        (row, slots[name], numbers)
        for row, line in enumerate(packed)
        for name, numbers in line.by_class.items()
    ]
    if cells:
        owners, columns, numbers = map(np.array, zip(*cells, strict=True))
        marks = np.array([(line.stamp, line.born) for line in packed])
        contents = Contents(marks, owners, columns, numbers.reshape(len(cells), -1))
        rows.update(zip((line.key.encode() for line in packed), pack(contents), strict=True))
    return rows


def is_snapshot(start: bytes) -> bool:
    return b'"streamnb_snapshot"' in start[:100]
