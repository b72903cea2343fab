"""Cutting JSON Lines and JSON arrays into records. Judging a record is left to the worker."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from streamnb import limits
from streamnb.errors import InputError, quote
from streamnb.fields.paths import lookup
from streamnb.transports.files.fields import Fields, parse_object
from streamnb.transports.files.records import Records
from streamnb.transports.files.text import as_bytes, split_lines

_STRING_BODY = rb'[^"\\]*(?:\\.[^"\\]*)*'
_TO_QUOTE = re.compile(_STRING_BODY, re.DOTALL)
_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]+|"' + _STRING_BODY + rb'")*', re.DOTALL)
_TO_DELIMITER = re.compile(rb'[^"\[\]{},]*')
_LIST_OF_RECORDS = re.compile(rb'"\s*:\s*\[(?=\s*\{)')
_BY_COLUMN = re.compile(rb'\{\s*"[^"]*"\s*:\s*(\[|\{\s*"0"\s*:)')
_DEEPEST_LIST = 6


def json_lines(chunks: Iterable[str]) -> Iterator[Records]:
    for lines in split_lines(chunks):
        values = [v for v in map(as_bytes, lines) if v.strip() or len(v) > limits.EVENT_BYTES]
        yield Records(values, values)


def json_array(chunks: Iterable[str]) -> Iterator[Records]:
    """The items of an array, or objects that follow one another over many lines each."""
    scanner = _Scanner()
    for chunk in chunks:
        values = [_compact(item) for item in scanner.feed(chunk.encode(errors="surrogateescape"))]
        yield Records(values, values)
    if scanner.in_array or scanner.depth or scanner.in_string:
        raise InputError(
            "the JSON does not end: the file is cut short, or a quote or bracket is not closed"
        )
    if rest := [_compact(item) for item in scanner.finish_item()]:
        yield Records(rest, rest)


def refusing_a_document(batches: Iterable[Records], fields: Fields) -> Iterator[Records]:
    """Pass records on. If there is just one, and it holds the others, say so at the end."""
    first: list[bytes] = []
    for records in batches:
        first += records.values[: 2 - len(first)]
        yield records
    if len(first) != 1:
        return
    document, events = parse_object(first[0]) or {}, fields.events
    wanted = [*fields.required, *([events.label_field, events.root] if events else ["label"])]
    if any(not isinstance(lookup(document, name, {}), dict) for name in filter(None, wanted)):
        return
    if (path := _path_to_records(first[0])) and not (events and events.root in document):
        steps = "".join(f".{step}" if step.isidentifier() else f'."{step}"' for step in path)
        raise InputError(
            f"this is one JSON document, with its records under {quote('.'.join(path))}; "
            f"take them out, as with jq -c {quote(steps + '[]', 200)}"
        )
    if not path and _BY_COLUMN.match(first[0]):
        raise InputError(
            "this is one JSON document, with no record of its own; if pandas wrote it, "
            'pass orient="records" to to_json'
        )


def _path_to_records(document: bytes) -> list[str]:
    """The keys that lead to the first list of objects. The document may be cut short after it."""
    start = document[: found.end()] if (found := _LIST_OF_RECORDS.search(document)) else b""
    closed = (parse_object(start + b"]" + b"}" * depth) for depth in range(1, _DEEPEST_LIST))
    path, inner = [], next(filter(None, closed), None)
    while inner:
        key, inner = inner.popitem()
        path.append(key)
    return path


class _Scanner:
    """Finds where items end by following strings and brackets, so a bad one spoils no other."""

    def __init__(self) -> None:
        self.in_array = False
        self.in_string = False
        self.depth = 0
        self._item = bytearray()
        self._backslash = b""

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        data, at = self._backslash + chunk, 0
        self._backslash = b""
        while at < len(data):
            skip = _TO_QUOTE if self.in_string else _TO_BRACKET if self.depth else _TO_DELIMITER
            skipped = skip.match(data, at)
            assert skipped is not None  # Each pattern also matches nothing.
            self._keep(skipped[0])
            at = skipped.end() + 1
            if mark := data[at - 1 : at]:
                yield from self._meet(mark)

    def _meet(self, mark: bytes) -> Iterator[bytes]:
        if mark == b"\\":
            self._backslash = mark
        elif mark == b'"':
            self.in_string = not self.in_string
            self._keep(mark)
        elif self.depth:
            self._keep(mark)
            self.depth += 1 if mark in b"[{" else -1
            if not self.depth:
                yield from self.finish_item()
        else:
            yield from self.finish_item()
            if mark == (b"]" if self.in_array else b"["):
                self.in_array = not self.in_array
            elif mark != b",":
                self._keep(mark)
                self.depth = int(mark in b"[{")

    def _keep(self, part: bytes) -> None:
        room = limits.EVENT_BYTES + 1 - len(self._item)
        self._item += (part if self._item else part.lstrip())[:room]

    def finish_item(self) -> Iterator[bytes]:
        if self._item:
            yield bytes(self._item)
            self._item.clear()


def _compact(item: bytes) -> bytes:
    """An item on one line, however the file was indented."""
    if len(item) > limits.EVENT_BYTES:
        return item
    try:
        return msgspec.json.format(item, indent=-1)
    except (msgspec.DecodeError, RecursionError):
        return item.rstrip().replace(b"\n", b" ")
