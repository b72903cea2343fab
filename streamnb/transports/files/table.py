"""CSV and TSV rows as JSON objects of strings."""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import msgspec

from streamnb import limits
from streamnb.errors import InputError, quote
from streamnb.fields.values import fold
from streamnb.transports.files.decimals import Decimals, plain
from streamnb.transports.files.fields import Fields
from streamnb.transports.files.header import Header, find_header, has_header
from streamnb.transports.files.options import ReadOptions
from streamnb.transports.files.records import Records
from streamnb.transports.files.rows import Row, RowSplitter, single_quotes_hint
from streamnb.transports.files.spreadsheet import is_output, unguarded
from streamnb.transports.files.text import as_bytes, split_lines

log = logging.getLogger(__name__)

_encode = msgspec.json.Encoder().encode
_TOTALS = {"total", "totals", "grand total", "sum", "summe", "合计", "总计", "合計"}


def open_table(
    chunks: Iterable[str], options: ReadOptions, fields: Fields
) -> tuple[Header | None, Iterator[list[Row]]]:
    """Read the header, and give it with the rows below it."""
    batches = split_lines(chunks)
    first: list[str] = []
    for lines in batches:
        first += lines
        if has_header(first) or len(first) > limits.EVENT_BYTES:
            break
    header = find_header(first, options, fields)
    if header is None:
        return None, iter(())
    line = options.skip_rows + header.lines + 1
    splitter = RowSplitter(header.separator, options.quotes, len(header.names), line)
    return header, splitter.split(chain([first[header.lines :]], batches))


class Table:
    """Makes records of one table's rows.

    What a flag could settle stops a file, which is read through before it is used. On a pipe it
    is too late for that, so such a row is a bad record.
    """

    def __init__(
        self, header: Header, fields: Fields, decimal: str | None, *, piped: bool, lenient: bool
    ) -> None:
        self._piped = piped
        self._lenient = lenient
        self._width = len(header.keys)
        self._named = [index for index, key in enumerate(header.keys) if key]
        self._needed = self._named[-1] + 1
        self._keys = [header.keys[index] for index in self._named]
        self._lists = {
            key: [at for at, own in enumerate(self._keys) if own == key] for key in header.repeated
        }
        self._folded = [fold(header.names[index]) for index in self._named]
        self._signature = repr(self._folded).encode()
        self._numbers = [field for field in fields.numbers if field in self._keys]
        self._absent_id = None if fields.needed_id in self._keys else fields.needed_id
        self._guarded_id = fields.events.id if fields.events and is_output(self._keys) else None
        self._decimals = Decimals(decimal, header.separator)
        self._doubt = ""
        self._overflowing = 0
        self._first_overflow = 0
        self._last: Row | None = None

    def records(self, batches: Iterable[list[Row]], warn_as: str | None) -> Iterator[Records]:
        for rows in batches:
            records = Records()
            for row in rows:
                self._add(row, records)
            yield records
        if self._decimals.doubtful and not self._piped:
            raise InputError(self._doubt)
        for warning in self._warnings() if warn_as else ():
            log.warning("%s: %s", warn_as, warning)

    def _warnings(self) -> Iterator[str]:
        if self._absent_id:
            absent = f"there is no column {quote(self._absent_id)}"
            yield f"{absent}, so feedback cannot name these events; set events.id"
        for column, doubt in self._decimals.unsettled():
            yield f"column {quote(column)} {doubt}"
        if self._last and _is_totals(self._last.cells):
            totals = f"line {self._last.line} looks like a row of totals"
            yield f"{totals}, but is read as a record; delete it if it is not one"
        if self._overflowing:
            yield (
                f"cells to the right of the last named column are left out, in {self._overflowing} "
                f"row(s) from line {self._first_overflow} on; to read them, name every column with "
                "--columns and pass --skip-rows 1"
            )

    def _add(self, row: Row, records: Records) -> None:
        if row.misquoted and not self._lenient:
            raise InputError(f"line {row.line}: {row.problem}")
        cells = list(map(str.strip, row.cells))
        if not any(cells) and len(row.text) <= limits.EVENT_BYTES:
            return
        problem = row.problem or self._fault(row, cells)
        if problem is None:
            if len(self._named) < len(cells):
                cells = [cells[index] for index in self._named]
            if fold(cells[0]) == self._folded[0] and list(map(fold, cells)) == self._folded:
                return  # The header again, as in exports that were joined.
            event: dict[str, Any] = dict(zip(self._keys, cells, strict=True))
            for key, places in self._lists.items():
                event[key] = [cells[at] for at in places if cells[at]]
            if self._guarded_id and self._guarded_id in event:
                event[self._guarded_id] = unguarded(event[self._guarded_id])
            problem = self._read_numbers(event, row.line)
        if problem is None:
            self._last = row
            records.values.append(_encode(event))
            records.contents.append(self._signature + _encode(cells))
        else:
            original = as_bytes(row.text)
            records.problems[len(records)] = f"line {row.line}: {problem}"
            records.values.append(original)
            records.contents.append(original)

    def _fault(self, row: Row, cells: list[str]) -> str | None:
        try:
            if len(row.text.encode()) > limits.EVENT_BYTES:
                return f"the row is longer than {limits.EVENT_BYTES:,} bytes"
        except UnicodeEncodeError:
            return "the row is not UTF-8; name the encoding with --encoding"
        if len(cells) < self._needed or any(cells[self._width :]):
            hint = "; a cell that holds the separator needs quotes" * (len(cells) > self._width)
            hint = single_quotes_hint(cells) or hint
            return f"the row has {len(cells)} cell(s) and the header {self._width}{hint}"
        if any(cells[self._needed :]):
            self._overflowing += 1
            self._first_overflow = self._first_overflow or row.line
        return None

    def _read_numbers(self, event: dict[str, str], line: int) -> str | None:
        doubtful = None
        for field in self._numbers:
            try:
                event[field] = self._decimals.read(event[field], field)
            except InputError as error:
                problem = f"column {quote(field)}: {error}"
                if self._piped or self._decimals.is_settled:
                    return problem
                raise InputError(f"line {line}: {problem}") from None
            why = self._decimals.doubtful
            if why and not doubtful and self._decimals.is_doubtful(event[field]):
                doubtful = f"column {quote(field)}: {why}"
                self._doubt = self._doubt or f"line {line}: {doubtful}"
        return doubtful if self._piped and self._decimals.doubtful else None


def _is_totals(cells: list[str]) -> bool:
    first, *rest = (cell.strip() for cell in cells if cell.strip())
    are_numbers = all(plain(cell, ".") or plain(cell, ",") for cell in rest)
    return fold(first).rstrip(":") in _TOTALS and bool(rest) and are_numbers
