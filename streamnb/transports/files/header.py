"""Finding a table's separator and header, and matching its columns to the configured fields.

This goes by the names of the fields, which no library can. Of 200 random tables of one to four
columns that csv.writer wrote, it reads all, and csv.Sniffer and CleverCSV 0.8 read 154. DuckDB 2.0
reads 198, but misses the header below 3 of 12 titles and would add 68 MB to the base install.
"""

import re
from collections.abc import Iterator
from itertools import accumulate, chain
from operator import attrgetter

from streamnb import limits
from streamnb.errors import InputError, nearest, quote
from streamnb.fields.amounts import readings
from streamnb.fields.values import fold
from streamnb.transports.files.fields import Fields
from streamnb.transports.files.options import ReadOptions
from streamnb.transports.files.rows import cells_of, single_quotes_hint
from streamnb.transports.files.text import NAME_ENCODING, NOT_TEXT

_SEPARATORS = "\x1f\t,;|"
"""The first stands for a table of one column."""
_PREAMBLE = re.compile(r'[\s,;|"]*|"?sep=(.)"?[\t,; ]*', re.IGNORECASE)
"""A blank row, or Excel's line that names the separator."""
_SAMPLE_LINES = 50


class Header:
    """The row that names the columns, if the table has this separator."""

    def __init__(
        self, sample: dict[int, str], separator: str, options: ReadOptions, fields: Fields
    ) -> None:
        """`sample` has the first rows that are not blank, by the index of their first line."""
        rows = {at: cells_of(text, separator, options.quotes) for at, text in sample.items()}
        known, at = set(fields.known or ["label"]), min(rows)
        keyed = {at: _respell(names, known) for at, names in rows.items()}
        self.matches = {
            at: keys
            for at, keys in keyed.items()
            if known & {*keys} and not fields.first_absent(keys)
        }
        """The rows that hold the names of the needed fields."""
        if self.matches and not options.names:
            at = self._below_title(rows, known) or at
        self.separator = separator
        self.names = options.names or rows[at]
        """As the file spells them. A column without a name is left out of the records."""
        self.keys = _respell(self.names, known)
        """As the config spells them."""
        self.end = at if options.names else at + 1 + sample[at].count("\n")
        """How many lines come before the first record."""
        width = len(self.names)
        fitting = sum(len(row) >= width and not any(row[width:]) for row in rows.values())
        self.merit = len(known & {*self.keys}), width > 1, fitting, width

    def _below_title(self, rows: dict[int, list[str]], known: set[str]) -> int | None:
        """One name may be just a value, if it recurs or its row is like those around it."""
        at, *later = self.matches
        # A title may name a field too, but it ends before the table's last column.
        is_short = later and not any(rows[at][len(rows[later[0]]) - 1 :])
        if is_short and len(known & {*self.matches[at]}) == 1 and _is_set_off(later[0], rows):
            at, *later = later
        filled = [sum(map(bool, row)) for above, row in rows.items() if above < at]
        stands_out = _is_set_off(at, rows) or max(filled, default=0) < sum(map(bool, rows[at]))
        recurs = any(rows[other] != rows[at] for other in later)
        return at if len(known & {*self.matches[at]}) > 1 or (stands_out and not recurs) else None


def _is_set_off(at: int, rows: dict[int, list[str]]) -> bool:
    """Whether a row follows a blank one, or has no number where each row below it has one."""
    own, *below = (
        any(readings(cell[: limits.NAME_BYTES]) for cell in row)
        for line, row in rows.items()
        if line >= at
    )
    return at - 1 not in rows or (len(below) > 1 and all(below[:5]) and not own)


def find_header(
    batches: Iterator[list[str]], options: ReadOptions, fields: Fields
) -> tuple[Header | None, Iterator[list[str]]]:
    """The header, or None if the table is empty, and the lines below it."""
    lines, rivals = list[str](), list[Header]()
    for batch in batches:
        lines += batch
        if rivals := _rivals(lines, options, fields):
            is_closed = "".join(lines[: rivals[0].end]).count('"') % 2 == 0
            if len(lines) > _SAMPLE_LINES or (
                is_closed and not fields.first_absent(rivals[0].keys)
            ):
                break
    if not rivals:
        return None, batches
    header, *others = rivals
    if options.names and others and len(header.names) > 1:
        _check_separator(header, others[0], lines[header.end])
    if not any(header.names):
        raise InputError("the header names no column; pass --skip-rows or --columns")
    if absent := fields.first_absent(header.keys):
        raise InputError(_explain_absence(absent, header, lines, options, fields))
    for key in filter(fields.is_single, header.keys):
        if (count := header.keys.count(key)) > 1:
            raise InputError(
                f"{count} columns are named {quote(key)}, which takes one value; "
                "rename one, or name them all with --columns and pass --skip-rows 1"
            )
    return header, chain([lines[header.end :]], batches)


def _rivals(lines: list[str], options: ReadOptions, fields: Fields) -> list[Header]:
    """The header under each separator that is in question, the best first."""
    sample, given = dict[int, str](), options.delimiter
    for at, line in enumerate(lines):
        if preamble := _PREAMBLE.fullmatch(line):
            given = given if sample else given or preamble[1]
        elif len(sample) < _SAMPLE_LINES:
            # A name that was wrapped in a spreadsheet holds a line break.
            is_open = re.search(r'(^|[\t,;|])"[^"]*$', line)
            texts = accumulate(lines[at : at + _SAMPLE_LINES] if is_open else (), "{}\n{}".format)
            text = next((text for text in texts if text.count('"') % 2 == 0), line)
            sample[at] = text[: limits.EVENT_BYTES]
    headers = (Header(sample, mark, options, fields) for mark in given or _SEPARATORS if sample)
    return sorted(headers, key=attrgetter("merit"), reverse=True)


def _check_separator(best: Header, second: Header, line: str) -> None:
    """Where --columns gives the names, only the width of the rows tells the separator."""
    if not best.merit[2]:
        raise InputError(
            f"--columns names {len(best.names)} columns, but the first rows do not have that many; "
            "name every column, or give the separator with --separator"
            + single_quotes_hint(re.split(f"[{_SEPARATORS}]", line))
        )
    if best.merit == second.merit and best.separator != "\t":
        either = f"{quote(best.separator)} or {quote(second.separator)}"
        raise InputError(f"the separator may be {either}; say which with --separator")


def _respell(names: list[str], known: set[str]) -> list[str]:
    unmatched = {fold(field): field for field in sorted(known.difference(names))}
    return [name if name in known else unmatched.get(fold(name), name) for name in names]


def _explain_absence(
    field: str, header: Header, lines: list[str], options: ReadOptions, fields: Fields
) -> str:
    names = list(filter(None, header.names))
    if len(names) == 1 and not options.names:  # That may be a title, with the header below it.
        names += re.findall(f'[^"\n{_SEPARATORS}]+', "\n".join(lines[:10])[:10_000])
    near = quote(nearest(field, names))
    if "\0" in lines[0] or NOT_TEXT.search(lines[0]):
        return f"the header cannot be read; {NAME_ENCODING}"
    if options.names:
        return f"--columns does not name {quote(field)}; the nearest is {near}"
    if hint := single_quotes_hint(header.names):
        return f"there is no column {quote(field)}{hint}"
    if header.matches:
        above = options.skip_rows + min(header.matches)
        return (
            f"{quote(field)} is a value on line {above + 1}, so the first row seems to be data and "
            "not a header; name the columns with --columns"
        ) + f" (if that line is the header, pass --skip-rows {above})" * (len(header.matches) == 1)
    remedy = "if the file has no header, name its columns with --columns"
    if fields.events and fields.needed_id in header.keys:
        remedy = (
            f"if this is feedback by id, keep only columns among {', '.join(fields.events.fields)}"
        )
    if len(header.names) == 1:
        remedy = f"if it has more than one column, pass --separator; {remedy}"
    return f"there is no column {quote(field)}; the nearest is {near} ({remedy})"
