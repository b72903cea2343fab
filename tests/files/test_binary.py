"""Workbooks and Parquet files, as other libraries write them."""

import gzip
import json
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter

from streamnb.errors import InputError
from streamnb.fields.values import moment
from tests.files.support import read, save

ROWS = [
    ["Payments of May"],
    [],
    ["id", "Memo", "amount", "at", "paid"],
    [1, 'say "hi",\nnow', 1.234, datetime(2025, 3, 4, 9, 30), True],
    ["007", "café", 2000, date(2025, 3, 13), None],
]
EVENTS = [
    {"id": "1", "memo": 'say "hi",\nnow', "amount": "1.234", "at": "2025-03-04T09:30:00"},
    {"id": "007", "memo": "café", "amount": "2000", "at": "2025-03-13"},
]


def workbook(folder, **sheets):
    with xlsxwriter.Workbook(folder / "data.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at + 1, 1, row)
    return folder / "data.xlsx"


@pytest.mark.parametrize("flags", [{}, {"decimal": ","}, {"encoding": "cp1252"}, {"skip_rows": 2}])
def test_a_sheet_reads_like_a_table(tmp_path, caplog, flags):
    events = read(workbook(tmp_path, May=ROWS, Empty=[]), **flags)
    assert [event.pop("paid") for event in events] == ["True", ""]
    assert (events, caplog.messages) == (EVENTS, [])


def test_the_largest_sheet_is_read_unless_another_is_named(tmp_path, caplog):
    path = workbook(tmp_path, June=[["memo", "amount"], ["tea", 3]], May=ROWS)
    assert len(read(path)) == 2
    [warning] = caplog.messages
    assert "'May' is read, and not 'June'" in warning
    assert read(path, sheet="June") == [{"memo": "tea", "amount": "3"}]
    with pytest.raises(InputError, match="the nearest is 'June'"):
        read(path, sheet="Juni")


def test_a_bad_row_has_the_number_that_the_sheet_shows(tmp_path):
    path = workbook(tmp_path, May=[["memo", "amount"], ["tea", "1,234"]])
    with pytest.raises(InputError, match="line 3: column 'amount'"):
        read(path)


def test_parquet_keeps_its_types(tmp_path):
    at = datetime(2025, 3, 4, 9, 30, tzinfo=UTC)
    row = {"memo": "a\nb", "amount": Decimal("1.234"), "user": {"tags": ["x"]}, "id": 2**60 + 1}
    frame = pl.DataFrame([row | {"at": at, 'odd "name"': None}])
    frame = frame.with_columns(
        pl.col("at").dt.cast_time_unit("ns").dt.convert_time_zone("Asia/Tokyo")
    )
    frame.write_parquet(tmp_path / "part[1]", mkdir=False)
    zipped = save(tmp_path, gzip.compress((tmp_path / "part[1]").read_bytes()), "data.gz")
    for path in (tmp_path / "part[1]", zipped):
        [event] = read(path)
        assert moment(event.pop("at")) == at.timestamp()
        assert event == row | {"amount": 1.234, 'odd "name"': None}


@pytest.mark.parametrize("name", ["data.xlsx", "data.parquet"])
def test_every_command_reads_them(streamnb, tmp_path, name):
    amounts = [float("nan"), *(n * 37 % 11 + 0.5 for n in range(59))]
    columns = {"amount": amounts, "memo": [f"see item {n} now" for n in range(60)]}
    frame = pl.DataFrame(columns | {"label": [n % 3 for n in range(60)]})
    (frame.write_excel if name == "data.xlsx" else frame.write_parquet)(tmp_path / name)
    Path("streamnb.toml").write_text(streamnb("init", name).out)
    assert json.loads(streamnb("evaluate", name, "--json").out)["events"] == 60
    for _ in range(2):
        assert "at version 60." in streamnb("run", "--input", name).err
    model = json.loads(streamnb("inspect", "--json").out)
    assert (model["classes"], len(model["features"])) == ({"0": 20, "1": 20, "2": 20}, 2)


def test_without_the_extra_the_message_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(InputError, match=r"streamnb\[files\]"):
        read(workbook(tmp_path, May=ROWS))


def test_a_folder_is_named_as_one(tmp_path):
    with pytest.raises(InputError, match="a folder for each class"):
        read(tmp_path)
