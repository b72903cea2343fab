"""JSON messages as a table that is safe to open in a spreadsheet."""

import codecs
import csv
import json
import re
from collections.abc import Collection, Iterator
from typing import IO, Any, BinaryIO

_FORMULA = re.compile(r"[\t\r\n]|[\s\0]*[-=+@－＝＋＠]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
_OWN_COLUMNS = ({"id", "status", "predicted", "decision", "model_epoch"}, {"id", "why", "event"})

Column = tuple[str, ...]


def write_table(messages: IO[bytes], file: BinaryIO, separator: str, first: list[Column]) -> None:
    """Write spooled JSON Lines, with a column for each key of each object in them.

    The messages are read twice, since a class may first appear in the last of them.
    """
    found = dict.fromkeys(first)
    for row in _rows(messages):
        found.update(dict.fromkeys(row))
    groups = list(dict.fromkeys(column[0] for column in found))
    columns = sorted(found, key=lambda column: groups.index(column[0]))
    # The mark tells Excel that this is UTF-8. The quotes keep a cell whole in a spreadsheet that
    # splits on another separator.
    file.write(codecs.BOM_UTF8)
    text = codecs.getwriter("utf-8")(file, "backslashreplace")
    writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_cell(".".join(column)) for column in columns)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in _rows(messages))


def _rows(messages: IO[bytes]) -> Iterator[dict[Column, Any]]:
    messages.seek(0)
    for line in messages:
        yield dict(_flat(json.loads(line), ()))


def _flat(value: Any, column: Column) -> Iterator[tuple[Column, Any]]:
    # An event may have any keys at all, so it stays in one cell.
    if isinstance(value, dict) and column != ("event",):
        for key, inner in value.items():
            yield from _flat(inner, (*column, key))
    else:
        yield column, value


def is_output(names: Collection[str]) -> bool:
    """Whether these are the columns of predictions or reviews, to which labels may be added."""
    return any(own.issubset(names) for own in _OWN_COLUMNS)


def unguarded(cell: str) -> str:
    """The text that was written as this cell."""
    return cell[1:] if _cell(cell[1:]) == cell else cell


def _cell(value: object) -> str | int | float:
    """A value that no spreadsheet takes for a formula.

    >>> [_cell(value) for value in ("=1+1", "-1", -0.5, None, True)]
    ["'=1+1", '-1', -0.5, '', 'true']
    """
    if isinstance(value, str):
        is_formula = _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value)
        return f"'{value}" if is_formula else value
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)
