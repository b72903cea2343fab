"""Finding a table's separator and header, and matching its columns to the configured fields."""

import re
from collections import Counter
from dataclasses import dataclass

from streamnb.errors import InputError, nearest, quote
from streamnb.fields.values import fold
from streamnb.transports.files.fields import Fields
from streamnb.transports.files.options import ReadOptions
from streamnb.transports.files.rows import cells_of, single_quotes_hint

_SEPARATORS = "\t,;|"
_NO_SEPARATOR = "\x1f"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[\t,; ]*', re.IGNORECASE)
_BLANK_ROW = re.compile(r'[\s,;|"]*')
_SAMPLE_LINES = 50


@dataclass
class Header:
    """A table's first row."""

    separator: str
    names: list[str]
    """As the file spells them. A column without a name is left out of the records."""
    keys: list[str]
    """As the config spells them."""
    lines: int
    """How many lines come before the first row."""

    @property
    def repeated(self) -> list[str]:
        """The keys of several columns, whose cells make one list."""
        return [key for key, count in Counter(self.keys).items() if key and count > 1]


def has_header(lines: list[str]) -> bool:
    """Whether enough has arrived to look for the header."""
    return any(not _is_preamble(line) for line in lines) and _header_end(lines, 0) is not None


def find_header(lines: list[str], options: ReadOptions, fields: Fields) -> Header | None:
    """Read the start of a table, or give None if it is empty."""
    start = next((at for at, line in enumerate(lines) if not _is_preamble(line)), None)
    if start is None:
        return None
    hints = (hint[1] for line in lines[:start] if (hint := _EXCEL_HINT.fullmatch(line)))
    given = options.delimiter or next(hints, None)
    if options.names is not None:
        sample = [line for line in lines[start : start + _SAMPLE_LINES] if line.strip()]
        separator = given or _separator_for_width(sample, len(options.names), options.quotes)
        names, end = options.names, start
    else:
        end = _header_end(lines, start) or start + 1
        sample = [" ".join(lines[start:end]), *lines[end : end + _SAMPLE_LINES]]
        separator = given or _separator_for_header(sample, fields, options.quotes)
        names = cells_of(sample[0], separator, options.quotes)
    if not any(names):
        raise InputError("the header names no column; pass --skip-rows or --columns")
    keys = _respell(names, fields)
    if (absent := fields.first_absent(keys)) is not None:
        raise InputError(_explain_absence(absent, names, lines, start, options, fields))
    header = Header(separator, names, keys, end)
    for key in filter(fields.is_single, header.repeated):
        raise InputError(
            f"{keys.count(key)} columns are named {quote(key)}, which takes one value; "
            "rename one, or name them all with --columns and pass --skip-rows 1"
        )
    return header


def _is_preamble(line: str) -> bool:
    return bool(_BLANK_ROW.fullmatch(line) or _EXCEL_HINT.fullmatch(line))


def _header_end(lines: list[str], start: int) -> int | None:
    """Where the header ends. A name that was wrapped in a spreadsheet holds a line break."""
    start = next(at for at in range(start, len(lines)) if not _is_preamble(lines[at]))
    if not re.search(r'(^|[\t,;|])"[^"]*$', lines[start]) or lines[start].count('"') % 2 == 0:
        return start + 1
    quotes = 0
    for at in range(start, min(start + _SAMPLE_LINES, len(lines))):
        quotes += lines[at].count('"')
        if quotes % 2 == 0:
            return at + 1
    return None if len(lines) < start + _SAMPLE_LINES else start + 1


def _separator_for_header(sample: list[str], fields: Fields, quotes: str | None) -> str:
    """The separator that yields the known names, or else the most rows as wide as the header."""

    def merit(separator: str) -> tuple[int, bool, int, int]:
        names, *rows = (cells_of(line, separator, quotes) for line in sample)
        known = len(set(_respell(names, fields)) & set(fields.known))
        return known, len(names) > 1, sum(len(row) == len(names) for row in rows), len(names)

    return max(_NO_SEPARATOR + _SEPARATORS, key=merit)


def _separator_for_width(sample: list[str], width: int, quotes: str | None) -> str:
    if width == 1:
        return _NO_SEPARATOR

    def fits(line: str, separator: str) -> bool:
        cells = cells_of(line, separator, quotes)
        return len(cells) >= width and not any(cells[width:])

    fitting = {mark: sum(fits(line, mark) for line in sample) for mark in _SEPARATORS}
    best = [mark for mark in _SEPARATORS if fitting[mark] == max(fitting.values())]
    if not fitting[best[0]]:
        raise InputError(
            f"--columns names {width} columns, but the first rows do not have that many; "
            "name every column, or give the separator with --separator"
            + single_quotes_hint(re.split(f"[{_SEPARATORS}]", sample[0]))
        )
    if len(best) > 1 and best[0] != "\t":
        raise InputError(
            f"the separator may be {quote(best[0])} or {quote(best[1])}; say which with --separator"
        )
    return best[0]


def _respell(names: list[str], fields: Fields) -> list[str]:
    unmatched = {fold(field): field for field in fields.known if field not in names}
    return [name if name in fields.known else unmatched.get(fold(name), name) for name in names]


def _explain_absence(
    field: str, names: list[str], lines: list[str], start: int, options: ReadOptions, fields: Fields
) -> str:
    near = quote(nearest(field, filter(None, names)))
    if options.columns is not None:
        return f"--columns does not name {quote(field)}; the nearest is {near}"
    if hint := single_quotes_hint(names):
        return f"there is no column {quote(field)}{hint}"
    below = enumerate(lines[start + 1 : start + _SAMPLE_LINES], options.skip_rows + start + 1)
    rows = [
        (at, cells_of(line, mark, options.quotes))
        for at, line in below
        for mark in options.delimiter or _SEPARATORS
    ]
    if found := [
        (at, cells) for at, cells in rows if not fields.first_absent(_respell(cells, fields))
    ]:
        above, cells = found[0]
        skip = (
            f"the header seems to be on line {above + 1}, below a title; pass --skip-rows {above}"
        )
        recurs = any(other != cells and len(other) == len(cells) for _, other in found)
        if not recurs and len(list(filter(None, names))) != len(cells):
            return skip
        return (
            f"{quote(field)} is a value on line {above + 1}, so the first row seems to be data and "
            "not a header; name the columns with --columns"
        ) + f" (but if that line is the header, pass --skip-rows {above})" * (not recurs)
    remedy = "if the file has no header, name its columns with --columns"
    if (events := fields.events) and fields.needed_id in _respell(names, fields):
        own = ", ".join(events.fields)
        remedy = f"if this is feedback by id, keep only columns among {own}"
    if len(names) == 1:
        remedy = f"if it has more than one column, pass --separator; {remedy}"
    return f"there is no column {quote(field)}; the nearest is {near} ({remedy})"
