"""Numbers and times in local notation, which is told from a whole column and never guessed.

A cell that has only one reading settles its column, and failing that the table's other columns do.
On a pipe, only the rows that have arrived can. Where nothing does, 1.234 has a decimal point unless
the separator is a semicolon, and 04.03.2025 has the day first. Otherwise the message asks for
--decimal or --dates.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any

from streamnb import limits
from streamnb.errors import InputError, quote
from streamnb.fields import amounts, dates
from streamnb.fields.parsing import BadValues
from streamnb.fields.paths import Event, field_values
from streamnb.fields.values import fold
from streamnb.transports.files.fields import Fields
from streamnb.transports.files.options import ReadOptions

_WHOLE = re.compile(r"[-+]?[0-9]+([eE][0-9]+)?")
_DECIMAL = re.compile(r"[-+]?(?![1-9][0-9]{0,2}\.[0-9]{3}$)[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?")
_ISO = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[-+:.0-9Z]*)?")
_NO_CURRENCY = re.compile(r"[-+−()0-9.,%]+")
_DAYS = re.compile(r"[0-9]+([.,][0-9]+)?")


class Column:
    """A column of numbers, each of which may fit one notation or both."""

    flag, parser, plain = "--decimal", amounts, _WHOLE
    types: tuple[type, ...] = (str,)

    def __init__(self, given: str | None, peers: set[str], separator: str | None) -> None:
        """`peers` gathers the notations that a table's columns of this kind have shown."""
        self.given, self._peers, self._separator = given, peers if separator else set(), separator
        self._shown: set[str] = set()
        self.has_plain = False
        self.unclear: dict[bool, tuple[str, int]] = {}
        """The first cell that fits both, with its line, by whether it has a usual reading."""

    def survey(self, cell: Any, line: int) -> None:
        if not isinstance(cell, str) or self.plain.fullmatch(cell):
            self.has_plain |= bool(cell)
        elif len(found := self._readings(cell)) == 1:
            self._shown.update(found)
            self._peers.update(found)
            self.plain = _DECIMAL if "." in found and self.given != "," else self.plain
        elif len(set(found.values())) > 1:
            self.unclear.setdefault(bool(self._usual(cell)), (cell, line))

    def read(self, cell: Any) -> Any:
        """The cell in plain notation. One that fits none is left for the model to judge."""
        if not isinstance(cell, str) or self.plain.fullmatch(cell):
            return cell
        found = self._readings(cell)
        if self.given == "," and [*found] == ["."]:  # The model would take it, unlike the reverse.
            raise InputError(f"{quote(cell)} is not a number with a decimal comma")
        if self.given:
            return found.get(self.given, cell)
        if len(set(found.values())) < 2:
            return next(iter(found.values()), cell)
        if len(shown := self.evidence(cell)) == 1:
            return found[min(shown)]
        if not self._shown and (usual := self._usual(cell)):
            return usual
        raise InputError(self.either(cell))

    def evidence(self, cell: str) -> set[str]:
        """Each currency is written in its own way, so other columns say nothing of an amount."""
        has_peers = self.parser is dates or _NO_CURRENCY.fullmatch(cell)
        return self._shown or (self._peers if has_peers else set())

    def either(self, cell: str) -> str:
        ways = (f"{plain} with {self.flag} {way}" for way, plain in self._readings(cell).items())
        return f"{quote(cell)} is {' and '.join(ways)} (the column does not tell); pass one of them"

    def _readings(self, cell: str) -> dict[str, str]:
        return self.parser.readings(fold(cell).strip()) if len(cell) <= limits.NAME_BYTES else {}

    def _usual(self, cell: str) -> str | None:
        # Semicolons are what spreadsheets write where 1.234 is over a thousand.
        in_doubt = self._separator == ";" and self.parser is amounts and "," not in cell
        return None if in_doubt else self.parser.usual(fold(cell).strip())


class TimeColumn(Column):
    """A column of times. Its numbers are a spreadsheet's serial ones if nearly all could be."""

    flag, parser, plain = "--dates", dates, _ISO
    types = (str, int, float)
    _serials = _numbers = 0

    def survey(self, cell: Any, line: int) -> None:
        if not _DAYS.fullmatch(str(cell)):
            super().survey(cell, line)
        else:
            self._numbers += 1
            self._serials += bool(serial_time(cell))

    def read(self, cell: Any) -> Any:
        return (self._serials > 0.9 * self._numbers and serial_time(cell)) or super().read(cell)


def serial_time(cell: object) -> str | None:
    """The time that a spreadsheet counts as so many days, if it lies in the years 1970 to 2050.

    >>> serial_time("45729,75")
    '2025-03-13T18:00:00'
    """
    days = float(text.replace(",", ".")) if _DAYS.fullmatch(text := str(cell)) else 0
    if not 25_569 <= days < 55_154:
        return None
    return (datetime(1899, 12, 30) + timedelta(seconds=round(days * 86_400))).isoformat()


class Notation:
    """The columns of numbers and of times in one file.

    A file is surveyed on one pass and converted on the next, and a pipe a batch at a time.
    """

    def __init__(self, fields: Fields, options: ReadOptions, separator: str | None) -> None:
        """The separator of a workbook is empty, and JSON has none."""
        self._separator, marks, orders = separator, set[str](), set[str]()
        self._columns = {name: Column(options.decimal, marks, separator) for name in fields.numbers}
        self._columns |= {
            name: TimeColumn(options.dates, orders, separator) for name in fields.times
        }
        self.surveys = self.converts = True
        self.is_needed = False
        """Whether any cell so far was of a type that may have to be converted."""

    def read(
        self, events: Sequence[Event], lines: Sequence[int], bad: BadValues
    ) -> dict[int, dict[str, str]]:
        """By event, the values that change. `bad` gets those that cannot be read."""
        changes, found = defaultdict[int, dict[str, str]](dict), []
        for field, column in self._columns.items():
            if not {*map(type, cells := field_values(events, field))}.isdisjoint(column.types):
                self.is_needed = True
                found.append((field, column, cells))
                for cell, line in zip(cells, lines, strict=True) if self.surveys else ():
                    column.survey(cell, line)
        for field, column, cells in found:
            for at, cell in enumerate(cells) if self.converts or column.given == "," else ():
                try:
                    if (plain := column.read(cell)) is not cell and self.converts:
                        changes[at][field] = plain
                except InputError as error:
                    bad[at, field] = str(error)
        return changes

    def settle(self, warn: Callable[[str], None], *, refuses: bool) -> None:
        """End the survey. If a table needs a flag, it is refused whole."""
        self.surveys = False
        for field, column in self._columns.items():
            for cell, line in () if column.given else column.unclear.values():
                try:
                    column.read(cell)
                except InputError as error:
                    # Among times in ISO 8601, one in another form spoils only its row.
                    if refuses and not (column.parser is dates and column.has_plain):
                        place = f"line {line}: " * bool(line)
                        raise InputError(f"{place}column {quote(field)}: {error}") from None
                else:
                    is_guess = self._separator and not column.evidence(cell) and "," not in cell
                    if is_guess and column.has_plain and column.parser is amounts:
                        warn(f"{quote(field)} may have thousands points: {column.either(cell)}")
