"""CSV and TSV rows as JSON objects of strings."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from streamnb import limits
from streamnb.errors import InputError, quote
from streamnb.fields.amounts import readings
from streamnb.fields.parsing import BadValues, by_event
from streamnb.fields.values import fold
from streamnb.transports.files.fields import Fields
from streamnb.transports.files.header import Header
from streamnb.transports.files.notation import Notation
from streamnb.transports.files.records import Records
from streamnb.transports.files.rows import Row, single_quotes_hint
from streamnb.transports.files.spreadsheet import is_output, unguarded
from streamnb.transports.files.text import NAME_ENCODING, NOT_TEXT, as_bytes

_encode = msgspec.json.Encoder().encode
_TOTALS = {"total", "totals", "grand total", "sum", "summe", "合计", "总计", "合計"}


class Table:
    """Makes records of one table's rows.

    What a flag could settle stops a file, which is read through before it is used. On a pipe it
    is too late for that, so such a row is a bad record.
    """

    def __init__(self, header: Header, fields: Fields, *, piped: bool, lenient: bool) -> None:
        self._piped, self._lenient, self._width = piped, lenient, len(header.keys)
        self._named = [index for index, key in enumerate(header.keys) if key]
        self._keys = keys = [header.keys[index] for index in self._named]
        self._lists = {key for key in keys if keys.count(key) > 1}
        self._folded = [fold(header.names[index]) for index in self._named]
        self._absent_id = None if fields.needed_id in keys else fields.needed_id
        self._guarded_id = fields.events.id if fields.events and is_output(keys) else None
        self._overflowing = self._first_overflow = 0

    def records(
        self, batches: Iterable[list[Row]], notation: Notation, warn: Callable[[str], None]
    ) -> Iterator[Records]:
        signature, last = repr(self._folded).encode(), None
        for batch in batches:
            rows, records, bad = list(filter(self._take, batch)), Records(), BadValues()
            events = [{} if row.problem else self._event(row.cells) for row in rows]
            changes = notation.read(events, [row.line for row in rows], bad)
            problems = by_event(bad)
            for at, (row, event) in enumerate(zip(rows, events, strict=True)):
                if problem := row.problem or problems.get(at):
                    records.problems[at] = f"line {row.line}: {problem}"
                    value = content = as_bytes(row.text)
                else:
                    value = _encode(event | changes[at] if at in changes else event)
                    content, last = signature + _encode(row.cells), row
                records.values.append(value)
                records.contents.append(content)
            yield records
        if self._absent_id:
            absent = f"there is no column {quote(self._absent_id)}"
            warn(f"{absent}, so feedback cannot name these events; set events.id")
        if last and _is_totals(last.cells):
            totals = f"line {last.line} looks like a row of totals"
            warn(f"{totals}, but is read as a record; delete it if it is not one")
        if self._overflowing:
            warn(
                f"cells to the right of the last named column are left out, in {self._overflowing} "
                f"row(s) from line {self._first_overflow} on; to read them, name every column with "
                "--columns and pass --skip-rows 1"
            )

    def _take(self, row: Row) -> bool:
        """Leave a row its named cells, or give it a problem. False if it is no record at all."""
        cells, needed = list(map(str.strip, row.cells)), self._named[-1] + 1
        if not row.text.isascii() and NOT_TEXT.search(row.text):
            row.problem = f"the row cannot be decoded; {NAME_ENCODING}"
            if self._lenient and not self._piped:
                raise InputError(f"line {row.line}: {row.problem}")
        elif row.misquoted and not self._lenient:
            raise InputError(f"line {row.line}: {row.problem}")
        elif len(row.text.encode()) > limits.EVENT_BYTES:
            row.problem = f"the row is longer than {limits.EVENT_BYTES:,} bytes"
        elif not any(cells):
            return False
        elif not row.problem and (len(cells) < needed or any(cells[self._width :])):
            hint = "; a cell that holds the separator needs quotes" * (len(cells) > self._width)
            hint = single_quotes_hint(cells) or hint
            row.problem = f"the row has {len(cells)} cell(s) and the header {self._width}{hint}"
        if row.problem:
            return True
        if any(cells[needed:]):
            self._overflowing += 1
            self._first_overflow = self._first_overflow or row.line
        row.cells = cells = (
            cells if len(cells) == len(self._named) else [cells[i] for i in self._named]
        )
        # The header comes again in exports that were joined.
        return fold(cells[0]) != self._folded[0] or list(map(fold, cells)) != self._folded

    def _event(self, cells: list[str]) -> dict[str, Any]:
        event: dict[str, Any] = dict(zip(self._keys, cells, strict=True))
        for key in self._lists:
            event[key] = [c for own, c in zip(self._keys, cells, strict=True) if own == key and c]
        if self._guarded_id in event:
            event[self._guarded_id] = unguarded(event[self._guarded_id])
        return event


def _is_totals(cells: list[str]) -> bool:
    first, *rest = [fold(cell[: limits.NAME_BYTES]) for cell in cells if cell] or [""]
    return first.rstrip(":") in _TOTALS and bool(rest) and all(map(readings, rest))
