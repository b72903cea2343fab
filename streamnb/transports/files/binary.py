"""Workbooks as CSV and Parquet as JSON Lines, so that the rest of the reader sees only text."""

import csv
import io
import shutil
from collections.abc import Callable, Iterator
from datetime import date
from itertools import islice
from tempfile import NamedTemporaryFile
from typing import IO

from streamnb.errors import InputError, printable, quote, unknown
from streamnb.transports.files.options import ReadOptions

_ROWS = 500


def workbook(file: IO[bytes], options: ReadOptions, warn: Callable[[str], None]) -> Iterator[bytes]:
    """The sheet that is asked for, or else the visible one with the most cells."""
    import python_calamine as calamine

    try:
        book = calamine.load_workbook(io.BytesIO(file.read()))
        if options.sheet and options.sheet not in book.sheet_names:
            raise InputError(unknown(options.sheet, "a sheet", book.sheet_names))
        seen = [
            s.name for s in book.sheets_metadata if s.visible == calamine.SheetVisibleEnum.Visible
        ]
        names = [options.sheet] if options.sheet else seen
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        sheet, *others = sorted(sheets, key=lambda sheet: -sheet.height * sheet.width)
    except calamine.CalamineError as error:
        raise InputError(
            f"this is a zip archive, or a workbook that cannot be read ({printable(str(error))})"
        ) from None
    if unread := ", ".join(quote(other.name) for other in others if other.height):
        warn(f"the sheet {quote(sheet.name)} is read, and not {unread}; choose with --sheet")
    rows = sheet.iter_rows() if sheet.height else iter(())
    while batch := [[_cell(cell, options) for cell in row] for row in islice(rows, _ROWS)]:
        csv.writer(text := io.StringIO()).writerows(batch)
        yield text.getvalue().encode()


def _cell(value: object, options: ReadOptions) -> object:
    """A workbook holds every number as a float, ids and codes too."""
    if isinstance(value, float):
        return str(value).removesuffix(".0").replace(".", options.decimal or ".")
    return value.isoformat() if isinstance(value, date) else value


def parquet(file: IO[bytes]) -> Iterator[bytes]:
    """DuckDB takes 68 MB where pyarrow takes 186 MB, and it writes the JSON of every type."""
    import duckdb

    # DuckDB reads only by name, takes a name for a pattern, and cannot read a pipe.
    with NamedTemporaryFile() as copy, duckdb.connect(config={"temp_directory": ""}) as database:
        shutil.copyfileobj(file, copy)
        copy.flush()
        try:
            query = "SELECT to_json(struct_pack(*COLUMNS(*))) FROM read_parquet(?)"
            database.execute(query, [copy.name])
            while rows := database.fetchmany(_ROWS):
                yield "".join(f"{line}\n" for (line,) in rows).encode()
        except duckdb.Error as error:
            why = printable(str(error).replace(copy.name, "").partition("\n")[0])
            raise InputError(f"this Parquet file cannot be read ({why})") from None
