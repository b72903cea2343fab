"""Cutting JSON Lines and JSON arrays into records. Judging a record is left to the worker."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from streamnb import limits
from streamnb.errors import InputError, nearest, quote
from streamnb.fields.parsing import BadValues, by_event
from streamnb.fields.paths import FieldNames, lookup
from streamnb.transports.files.fields import Fields, leaves, parse_object
from streamnb.transports.files.notation import Notation
from streamnb.transports.files.records import Records
from streamnb.transports.files.text import as_bytes, split_lines

_FIRST_RECORDS = 200
_OPEN_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+'
_INSIDE = re.compile(
    rf'(?:[^"\[\]{{}}]+|{_OPEN_STRING}")*(?:({_OPEN_STRING}(\\?))|(.?))', re.DOTALL
)
_OUTSIDE = re.compile(_INSIDE.pattern.replace('[^"', '[^,"', 1), re.DOTALL)
"""These two match up to the next bracket or comma that counts, or a string that the chunk cuts."""
_LIST_OF_RECORDS = re.compile(rb'"\s*:\s*\[(?=\s*\{)')
_BY_COLUMN = re.compile(rb'\{\s*"[^"]*"\s*:\s*(\[|\{\s*"0"\s*:)')


def json_lines(chunks: Iterable[str]) -> Iterator[list[bytes]]:
    for lines in split_lines(chunks):
        yield [v for v in map(as_bytes, lines) if v.strip() or len(v) > limits.EVENT_BYTES]


def json_array(chunks: Iterable[str]) -> Iterator[list[bytes]]:
    """The items of an array, or objects that follow one another over many lines each.

    It follows only strings and brackets, so a bad item spoils no other. ijson 3.6 gives up on the
    file at the first NaN, trailing comma or integer beyond 64 bits.
    """
    item, depth, in_array, reopening = "", 0, False, ""
    for chunk in chunks:
        data, at, items = reopening + chunk, 0, []
        while at < len(data):
            step = (_INSIDE if depth else _OUTSIDE).match(data, at)
            assert step  # Each pattern also matches nothing.
            part, mark, at = step[0][len(reopening) :], step[3] or "", step.end()
            reopening = '"' + step[2] if step[1] else ""
            if mark and not depth:
                items.append(item + part[:-1])
                is_own = mark == ("]" if in_array else "[")
                item, part, in_array = "", "" if is_own or mark == "," else mark, in_array ^ is_own
                depth = int(part in ("[", "{"))
            elif mark:
                depth += 1 if mark in "[{" else -1
            item += (part if item else part.lstrip())[: limits.EVENT_BYTES + 1 - len(item)]
            if mark and not depth:
                items.append(item)
                item = ""
        yield [_compact(as_bytes(one.lstrip())) for one in items if one.strip()]
    if in_array or depth or reopening:
        raise InputError("the JSON is cut short, or a quote or bracket in it is not closed")
    yield [_compact(as_bytes(item))] * bool(item)


def _compact(item: bytes) -> bytes:
    """An item on one line, however the file was indented."""
    if len(item) > limits.EVENT_BYTES:
        return item
    try:
        return msgspec.json.format(item, indent=-1)
    except (msgspec.DecodeError, RecursionError):
        return item.rstrip().replace(b"\n", b" ")


def json_records(
    batches: Iterable[list[bytes]], fields: Fields, notation: Notation, warn: Callable[[str], None]
) -> Iterator[Records]:
    """Records with plain numbers and times. The first ones must look like the config's events."""
    first, known = list[bytes](), FieldNames(fields.known)
    for values in batches:
        records, bad = Records(list(values), values), BadValues()
        if fields.events and (notation.surveys or notation.is_needed):
            messages = [parse_object(value) or {} for value in values]
            events = [fields.event_in(message) for message in messages]
            changes = notation.read(known.match(events, {}), [0] * len(events), bad)
            records.problems = by_event(bad)
            for at in changes.keys() - records.problems.keys():
                events[at].update(changes[at])  # A dotted key wins over the path that it spells.
                records.values[at] = json.dumps(messages[at], ensure_ascii=False).encode()
        if len(first) < _FIRST_RECORDS:
            first += values[: _FIRST_RECORDS - len(first)]
            if len(first) == _FIRST_RECORDS:
                _warn_of_absent(first, fields, warn)
        yield records
    if len(first) == 1:
        _refuse_document(first[0], fields)
    _warn_of_absent(first, fields, warn)


def _warn_of_absent(values: list[bytes], fields: Fields, warn: Callable[[str], None]) -> None:
    given = [fields.event_in(parse_object(value) or {}) for value in values if fields.events]
    events = FieldNames(fields.known).match(given, {})
    names = {name for event in events for name, _ in leaves(event)}
    for field in filter(None, (*fields.required, fields.needed_id)):
        is_absent = all(lookup(event, field, ...) is ... for event in events)
        if is_absent and names and not fields.is_feedback(names):
            near = quote(nearest(field, sorted(names)))
            warn(f"none of the first records has the field {quote(field)}; the nearest is {near}")


def _refuse_document(value: bytes, fields: Fields) -> None:
    """Refuse a file's only record if it is no event, but holds them. It may have been cut short."""
    document, events = parse_object(value) or {}, fields.events
    wanted = [*fields.required, *([events.label_field, events.root] if events else ["label"])]
    if any(not isinstance(lookup(document, name, {}), dict) for name in filter(None, wanted)):
        return
    start = value[: found.end()] if (found := _LIST_OF_RECORDS.search(value)) else b""
    closed = (parse_object(start + b"]" + b"}" * depth) for depth in range(1, 6))
    inner: Any = next(filter(None, closed), None)
    path = ""
    while inner:
        key, inner = inner.popitem()
        path += f".{key}" if key.isidentifier() else f'."{key}"'
    if path and not (events and events.root in document):
        raise InputError(
            f"this is one JSON document; take its records out with jq -c {quote(path + '[]', 200)}"
        )
    if not path and _BY_COLUMN.match(value):
        raise InputError(
            "this is one JSON document, with no record of its own; if pandas wrote it, "
            'pass orient="records" to to_json'
        )
