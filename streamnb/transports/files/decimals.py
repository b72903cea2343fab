"""Numbers with decimal commas or thousands separators, which are never guessed at."""

import re
from collections.abc import Iterator

from streamnb import limits
from streamnb.errors import InputError, quote
from streamnb.fields.amounts import bare
from streamnb.fields.values import fold


def _pattern(point: str, comma: str) -> re.Pattern[str]:
    """A number in one convention. Thousands come in threes, or in the Indian twos and a three."""
    threes = rf"[1-9][0-9]{{0,2}}(?:[{comma} '’][0-9]{{3}})+"
    twos = "[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if comma == "," else threes
    return re.compile(rf"([-+−]?)({threes}|{twos}|[0-9]*)(?:[{point}]([0-9]+))?(e[-+]?[0-9]+)?")


_CONVENTIONS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN = re.compile(r"[-+]?[0-9]*(\.[0-9]*)?")


def plain(cell: str, decimal: str) -> str | None:
    """A number without its separators, or None if it is no number with this decimal mark.

    >>> plain("1.234,5", ","), plain("1,234", "."), plain("1,23", ".")
    ('1234.5', '1234', None)
    """
    is_short = len(cell) <= limits.NAME_BYTES
    match = is_short and _CONVENTIONS[decimal].fullmatch(bare(fold(cell), decimal))
    if not match or not (match[2] or match[3]):
        return None
    sign, whole, fraction, exponent = match.groups("")
    return sign + re.sub("[^0-9]", "", whole) + (fraction and f".{fraction}") + exponent


class Decimals:
    """Reads the number cells of one table."""

    def __init__(self, decimal: str | None, separator: str) -> None:
        self._decimal = decimal
        # Semicolons are what spreadsheets write where 1.234 is over a thousand.
        self._points_in_doubt = separator == ";"
        self._met_comma = False
        self.doubtful: str | None = None
        """Why a cell that was let through may yet be wrong, until another settles the matter."""
        self._wholes: set[str] = set()
        self._thousands: dict[str, str] = {}
        """By column: a cell that may have a thousands point, or "" once one shows otherwise."""

    @property
    def is_settled(self) -> bool:
        """Whether the user has said which the decimal mark is."""
        return self._decimal is not None

    def is_doubtful(self, cell: str) -> bool:
        return self._points_in_doubt and "." in cell and plain(cell, ",") is not None

    def unsettled(self) -> Iterator[tuple[str, str]]:
        """The columns that mix whole numbers only with such as 1.234, each with a warning."""
        for column, cell in self._thousands.items():
            if cell and column in self._wholes:
                yield column, f"may have thousands points: {_either(cell)}"

    def read(self, cell: str, column: str) -> str:
        """The cell as the model should see it. Raises InputError if that takes a flag."""
        if cell.isdigit():
            self._wholes.add(column)
            return cell
        if not _PLAIN.fullmatch(cell) and len(cell) <= limits.NAME_BYTES:
            cell = bare(cell, self._decimal)
        if self._decimal is not None:
            number = plain(cell, self._decimal)
            if number is None and self._decimal == "," and plain(cell, ".") is not None:
                raise InputError(f"{quote(cell)} is not a number with a decimal comma")
            return cell if number is None else number
        if not _PLAIN.fullmatch(cell):
            self._refuse_separators(cell)
        elif self._points_in_doubt and "." in cell:
            if self.is_doubtful(cell):
                self.doubtful = _either(cell)
            elif not self._met_comma:
                self._points_in_doubt, self.doubtful = False, None
        elif "." in cell and self._thousands.get(column) != "":
            self._thousands[column] = cell if plain(cell, ",") else ""
        return cell

    def _refuse_separators(self, cell: str) -> None:
        with_point, with_comma = plain(cell, "."), plain(cell, ",")
        if (with_point is None and with_comma is None) or with_point == fold(cell):
            return
        if with_comma is None or with_comma == with_point:
            raise InputError(f"{quote(cell)} has thousands separators; pass --decimal .")
        self._points_in_doubt = self._met_comma = True
        if with_point is None:
            raise InputError(f"{quote(cell)} is written for a decimal comma; pass --decimal ,")
        raise InputError(_either(cell))


def _either(cell: str) -> str:
    return (
        f"{quote(cell)} is {plain(cell, '.')} with --decimal . and "
        f"{plain(cell, ',')} with --decimal , so pass one of them"
    )
