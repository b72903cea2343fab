"""Cutting lines into rows of cells, so that a stray quote spoils at most its own row.

The csv module alone loses 2 of the SMS Spam Collection's 5,574 rows to such quotes, in silence.
DuckDB and CleverCSV choose one rule of quoting for a whole file, from a sample of its lines.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from streamnb import limits

csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.EVENT_BYTES))

_STRAY = (
    "a quote is stray or never closed; correct it, or pass --quotes none "
    "if quotes are ordinary characters in this file"
)
_SWALLOWS = (
    "a quote opens a cell that takes in what look like further rows; pass --quotes none "
    "if quotes are ordinary characters in this file, or --quotes standard if it is one cell"
)


@dataclass(slots=True)
class Row:
    """One row of a table, as cells."""

    line: int
    text: str
    cells: list[str]
    problem: str | None = None
    misquoted: bool = False
    """The problem puts in doubt where the rows around this one begin and end."""


def single_quotes_hint(cells: list[str]) -> str:
    is_quoted = any(c.startswith("'") for c in cells) and any(c.endswith("'") for c in cells)
    return "; if cells are quoted with ', pass --quotes single" * is_quoted


def _dialect(separator: str, quotes: str | None) -> dict[str, Any]:
    return {
        "delimiter": separator,
        "quotechar": "'" if quotes == "single" else '"',
        "skipinitialspace": separator != " ",
    }


def cells_of(text: str, separator: str, quotes: str | None) -> list[str]:
    """One row's cells, read leniently: for looking at a file, not for learning from it."""
    cells = next(csv.reader([text.replace("\n", " ")], **_dialect(separator, quotes)))
    return [cell.strip() for cell in cells]


class RowSplitter:
    """Cuts lines into rows and cells."""

    def __init__(self, separator: str, quotes: str | None, width: int, line: int) -> None:
        self._separator, self._width, self._line = separator, width, line
        self._dialect, self._is_told = _dialect(separator, quotes), quotes in ("standard", "none")
        self._dialect["quoting"] = csv.QUOTE_NONE if quotes == "none" else csv.QUOTE_MINIMAL
        self._mark = mark = self._dialect["quotechar"]
        inside, between = f"(?:{mark}{mark}|[^{mark}]|{mark}(?!{mark}))*?", re.escape(separator)
        self._cell = re.compile(
            f"{between}(?: *{mark}({inside}){mark} *(?={between}|$)|([^{between}]*))"
        )
        """Takes a quote to close a cell only where a separator or the line's end follows."""

    def split(self, batches: Iterable[list[str]]) -> Iterator[list[Row]]:
        held = list[str]()  # The lines of a row whose quote is not closed yet.
        for lines in batches:
            held += lines
            yield self._take_rows(held, final=False)
        yield self._take_rows(held, final=True)

    def _take_rows(self, lines: list[str], *, final: bool) -> list[Row]:
        # A line that is too long was cut, and may have lost a closing quote.
        fed = [line + "\n" if len(line) <= limits.EVENT_BYTES else "\n" for line in lines]
        rows, at = [], 0
        while (start := at) < len(lines):
            reader = csv.reader(
                map(fed.__getitem__, range(at, len(fed))), strict=True, **self._dialect
            )
            try:
                for cells in reader:
                    end = start + reader.line_num
                    rows.append(Row(self._line + at, "\n".join(lines[at:end]), cells))
                    at = end
            except csv.Error as error:
                is_open = "end of data" in str(error)
                if is_open and not final and sum(map(len, lines[at:])) <= limits.EVENT_BYTES:
                    break
                # A last line whose quote is still open may be half written.
                unfinished = is_open and at == len(lines) - 1
                rows.append(
                    self._misquoted(Row(self._line + at, lines[at], []), unfinished=unfinished)
                )
                at += 1
        del lines[:at]
        self._line += at
        if not self._is_told and at > len(rows):
            self._mark_swallowers(rows)
        return rows

    def _misquoted(self, row: Row, *, unfinished: bool) -> Row:
        """Read a line that breaks the rules of quoting, where there is just one way to."""
        mark, text = self._mark, row.text
        found = self._cell.finditer(self._separator + text)
        matches = list(islice(found, 2 * self._width + 50))
        row.cells = [
            own[2] if own[1] is None else own[1].replace(2 * mark, mark) for own in matches
        ]
        unclosed = sum(own[2] is not None and own[2].lstrip().startswith(mark) for own in matches)
        inner = any(mark in (own[1] or "").replace(2 * mark, "") for own in matches)
        if not (unclosed or inner):  # Its only fault is spaces after closing quotes.
            return row
        plain = text.split(self._separator)
        if len(plain) == self._width and sum(mark in cell for cell in plain) == 1:
            row.cells, unclosed = plain, 0
        if unfinished or self._is_told or unclosed or len(row.cells) != self._width:
            # With its quotes in pairs, the row is taken to end with its line.
            row.problem, row.misquoted = _STRAY, not unfinished and text.count(mark) % 2 == 1
        return row

    def _mark_swallowers(self, rows: list[Row]) -> None:
        """Two stray quotes make a well-formed cell of the rows between them.

        Such a cell gives itself away: each line is wide enough for a row, and has cells like
        those of the other rows.
        """
        suspects = [(row, lines) for row in rows if (lines := self._wide_lines(row))]
        if not suspects:
            return
        whole = [row.cells for row in rows if len(row.cells) == self._width]
        columns = [Counter(map(_shape, cells)) for cells in zip(*whole, strict=True)]
        for row, lines in suspects:
            broken = [index for index, cell in enumerate(row.cells) if "\n" in cell] or [0]
            before, after = broken[0], len(row.cells) - 1 - broken[-1]
            compared = [(at, lines[1:]) for at in range(min(before, len(columns)))]
            compared += [(~at, lines[:-1]) for at in range(min(after, len(columns)))]
            votes = sum(_alike([cells[at] for cells in own], columns[at]) for at, own in compared)
            # Prose has commas, but hardly a tab on each line.
            if votes + (self._separator == "\t" or not compared) > 0:
                row.problem, row.misquoted = _SWALLOWS, True

    def _wide_lines(self, row: Row) -> list[list[str]]:
        """The cells of each line of a row that spans several, if all are wide enough for a row."""
        if self._width <= 1 or "\n" not in row.text:
            return []
        lines = [line.split(self._separator) for line in row.text.split("\n") if line.strip()]
        return lines if all(len(cells) >= self._width for cells in lines) else []


def _alike(cells: list[str], column: Counter[str]) -> int:
    """1 if most cells are like a column's, else −1; but 0 if it is too varied to tell."""
    found = [shape in column for shape in map(_shape, cells) if shape]
    if 2 * sum(found) > len(found):
        return 1
    return -1 if found and 2 * len(column) <= column.total() else 0


def _shape(cell: str) -> str:
    """A cell, with all numbers, dates and codes made alike."""
    cell = cell.strip(' "')
    return "0" if " " not in cell and any(map(str.isdigit, cell)) else cell.casefold()
