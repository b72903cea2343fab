"""Numbers, times and labels as spreadsheets and labelling tools write them."""

import csv
import io
import json
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from streamnb.config import Config
from streamnb.errors import InputError
from streamnb.fields.values import label_text, moment, number
from streamnb.inference import propose
from streamnb.transports.files import ReadOptions
from tests.files.support import read, save

CONFIG = Config.parse({"features": {"at": "time", "amount": "gaussian"}})
TIMES = [datetime(2025, 3, 4, 0, 5, tzinfo=UTC), datetime(2025, 3, 13, 14, 30, tzinfo=UTC)]


def saved(folder, form=",", **columns):
    """A table with this separator, or JSON Lines."""
    count = max(map(len, columns.values()))
    columns = {"at": [""] * count, "amount": ["1"] * count} | columns
    rows = list(zip(*columns.values(), strict=True))
    if form == "json":
        lines = (json.dumps(dict(zip(columns, row, strict=True))) for row in rows)
        return save(folder, "\n".join(lines), "data.jsonl")
    csv.writer(text := io.StringIO(), delimiter=form).writerows([columns, *rows])
    return save(folder, text.getvalue())


def times(path, **flags):
    return [datetime.fromtimestamp(moment(e["at"]), UTC) for e in read(path, CONFIG, **flags)]


@pytest.mark.parametrize("form", [",", ";", "json"])
@pytest.mark.parametrize(
    "cells",
    [
        ("04/03/2025 00:05", "13/03/2025 14:30"),
        ("3/4/25 12:05 AM", "3/13/25 2:30 PM"),
        ("04.03.2025, 00:05:00", "13.03.2025, 14:30:00"),
        ("03.04.2025 0.05", "03.13.2025 14.30"),
        ("04-03-2025 01:05 +01:00", "13-03-2025 14:30 UTC"),
        ("2025/03/04 0:05", "2025年3月13日 14:30"),
        ("4 Mar 2025 00:05", "13-MAR-25 14:30"),
        ("March 4th, 2025 at 12:05 a.m.", "Thu, 13 Mar 2025 09:30:00 -0500"),
        ("4. März 2025 00:05", "13 de marzo de 2025 14:30"),
        ("Tue Mar  4 00:05:00 2025", "Thu Mar 13 15:30:00 +0100 2025"),
        ("2025/03/03 7:05:00 PM EST", "2025/03/13 3:30:00 PM GMT+1"),
        ("04MAR2025:00:05:00", "Thu Mar 13 2025 20:00:00 GMT+0530 (India Standard Time)"),
        ("00:05 04/03/2025", "13/03/2025 à 14h30"),
        ("2025/3/4 上午12:05", "2025년 3월 13일 오후 2:30"),
        ("45720.003472222", "45729,604166667"),
        (45720.003472222, "2025-03-13T14:30Z"),
    ],
    ids=str,
)
def test_times_are_read_by_their_whole_column(tmp_path, form, cells):
    assert times(saved(tmp_path, form, at=cells)) == TIMES


def test_the_last_row_of_a_long_file_settles_the_first(tmp_path):
    cells = {"at": ["03/04/2025 0:05"] * 9_000, "amount": ["1.234"] * 9_000}
    path = saved(tmp_path, at=[*cells["at"], "03/13/2025"], amount=[*cells["amount"], "0,5"])
    assert read(path, CONFIG)[0] == {"at": "2025-03-04T00:05:00", "amount": "1234"}


@pytest.mark.parametrize("others", [[], ["13/03/2025", "03/13/2025"]])
def test_an_order_that_the_column_does_not_tell_is_asked_for(tmp_path, others):
    path = saved(tmp_path, at=["04/03/2025", *others])
    with pytest.raises(InputError, match=r"line 2: column 'at'.*--dates day-first.*month-first"):
        read(path, CONFIG)
    assert read(path, CONFIG, dates="month-first")[0]["at"] == "2025-04-03T00:00:00"


@pytest.mark.parametrize("form", [",", "json"])
def test_one_unclear_time_among_plain_ones_spoils_only_its_record(tmp_path, form):
    good, (problem, _) = read(saved(tmp_path, form, at=["2025-03-04", "04/03/2025"]), CONFIG)
    assert (good["at"], "--dates" in problem) == ("2025-03-04", True)


def test_a_marker_among_times_is_missing(tmp_path):
    events = read(saved(tmp_path, at=["NULL", "NaT", "#N/A", "13/03/2025 14:30"]), CONFIG)
    assert [moment(event["at"]) for event in events] == [None, None, None, TIMES[1].timestamp()]


def test_seconds_from_the_start_of_a_log_are_no_serial_numbers(tmp_path):
    cells = [str(seconds) for seconds in range(0, 90_000, 5_000)]
    assert [event["at"] for event in read(saved(tmp_path, at=cells), CONFIG)] == cells


def test_a_time_that_comes_alone_is_read_only_if_its_form_tells_the_order():
    assert {moment(text) for text in ("04.03.2025 00:05", "4 Mar 2025 0:05")} == {
        TIMES[0].timestamp()
    }
    unclear = ("13/03/2025", "04/03/2025", "4/3 2025", "9:30 +0100 04/03/2025")
    for text in (*unclear, "31.02.2025", "1.5.x", "may", "4 Mar 2025 9:30 IST"):
        with pytest.raises(InputError, match="ISO 8601"):
            moment(text)


@pytest.mark.parametrize("form", [",", ";", "\t", "json"])
@pytest.mark.parametrize(
    ("cells", "amounts"),
    [
        (["1,169.5", "2,000", "7"], [1169.5, 2000, 7]),
        (["1169,5", "2.000", "7"], [1169.5, 2000, 7]),
        (["1,234", "0.5"], [1234, 0.5]),
        (["-1.234.567", "1.234"], [-1234567, 1234]),
        (["1\u202f234,5", "1,5E-03"], [1234.5, 0.0015]),
        (["CHF 1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["R$ 1.234", "R$ 12,50"], [1234, 12.5]),
        (["1.234 €", "(0.75 €)"], [1.234, -0.75]),
        (["$1.234", "$12,50"], [1234, 12.5]),
        (["1,5", "2.5"], [1.5, 2.5]),
        (["1.234,- €", "BRL 2.000", "–5 kr."], [1234, 2000, -5]),
        (["Rs.1,234.50", "CAD2,000", "3,000円"], [1234.5, 2000, 3000]),
        (["12,5 %", "7%"], [0.125, 0.07]),
    ],
    ids=str,
)
def test_numbers_are_read_by_their_whole_column(tmp_path, form, cells, amounts):
    events = read(saved(tmp_path, form, amount=cells), CONFIG)
    assert [number(event["amount"]) for event in events] == amounts


def test_another_column_settles_a_bare_number_but_no_amount(tmp_path):
    config = Config.parse({"features": {"amount": "gaussian", "rate": "gaussian"}})
    assert read(saved(tmp_path, ";", amount=["1.234"], rate=["0,5"]), config)[0]["amount"] == "1234"
    with pytest.raises(InputError, match="--decimal"):
        read(saved(tmp_path, amount=["R$ 1.234"], rate=["0.5"]), config)


def test_a_column_in_both_notations_does_not_settle_its_unclear_cells(tmp_path):
    with pytest.raises(InputError, match=r"line 4.*'1.234' is"):
        read(saved(tmp_path, amount=["0.5", "1,5", "1.234"]), CONFIG)


def test_a_field_inside_the_root_is_converted(tmp_path):
    config = Config.parse({"features": {"order.at": "time"}, "events": {"root": "after"}})
    path = save(tmp_path, '{"after": {"order": {"At": "13/03/2025"}}}\n' * 2, "data.jsonl")
    assert read(path, config)[0]["after"]["order.at"] == "2025-03-13T00:00:00"


def orders(folder, spell):
    moments = [TIMES[0] + timedelta(hours=7 * n) for n in range(120)]
    return saved(
        folder,
        ";",
        at=[n % 5 for n in range(120)],
        created=list(map(spell, moments)),
        amount=[f"{n * 37 % 11},5" for n in range(120)],
        label=[json.dumps({"choices": ["night" if at.hour < 8 else "day"]}) for at in moments],
    )


@pytest.mark.parametrize(
    "spell",
    [lambda at: f"{at:%d/%m/%Y %H:%M}", lambda at: at.timestamp() / 86_400 + 25_569],
    ids=["local", "serial"],
)
def test_every_command_reads_a_spreadsheets_export(streamnb, tmp_path, spell):
    file = orders(tmp_path, spell)
    file.write_text("Orders of March\n\n" + file.read_text())
    config = streamnb("init", file).out
    assert tomllib.loads(config)["features"]["created"]["type"] == "time"
    Path("streamnb.toml").write_text(config)
    assert json.loads(streamnb("evaluate", file, "--json").out)["events"] == 120
    assert "120 learned" in streamnb("run", "--input", file).err
    assert json.loads(streamnb("inspect", "--json").out)["classes"] == {"night": 40, "day": 80}


@pytest.mark.parametrize(
    ("name", "make", "kind"),
    [
        ("Eingang", lambda n: f"{45_000 + n * 431 / 1_440:.7f}", "time"),
        ("Eingang", lambda n: f"{45_000 + n * 1.3719371:.7f}", "gaussian"),
        ("order_time", lambda n: 45_000 + n * 37 % 300, "time"),
        ("candidate_pay", lambda n: 45_000 + n * 37 % 90 * 10, "gaussian"),
    ],
)
def test_init_tells_serial_numbers_by_their_name_or_their_clock(tmp_path, name, make, kind):
    rows = "".join(f"{make(n * 7 % 120)},{'ab'[n % 3 > 0]}\n" for n in range(120))
    [column] = propose(save(tmp_path, f"{name},label\n{rows}"), None, ReadOptions()).features
    assert column.type == kind


def test_init_leaves_out_what_label_studio_adds_to_a_table(tmp_path):
    rows = (f"{n},{n % 3},{n * 37 % 11}.5,see item {n} now,{'ab'[n % 2]}\n" for n in range(60))
    path = save(tmp_path, "annotation_id,annotator,lead_time,text,label\n" + "".join(rows))
    assert [column.name for column in propose(path, None, ReadOptions()).features] == ["text"]


def test_rows_stay_known_when_a_column_comes_to_be_read_as_times(streamnb, tmp_path):
    file = orders(tmp_path, lambda at: f"{at:%d/%m/%Y %H:%M}")
    for more in ("", 'events.time = "created"'):
        Path("streamnb.toml").write_text(f'features.amount = "gaussian"\n{more}')
        assert "at version 120." in streamnb("run", "--input", file).err


def test_init_asks_for_the_order_of_dates_that_it_has_to_leave_out(tmp_path):
    path = orders(tmp_path, lambda at: f"{at.day % 12 + 1}/{at:%m/%Y %H:%M}")
    proposal = propose(path, "label", ReadOptions())
    assert any("'created'" in said and "--dates day-first" in said for said in proposal.warnings)
    told = propose(path, "label", ReadOptions(dates="day-first"))
    assert {column.name: column.type for column in told.features}["created"] == "time"


@pytest.mark.parametrize(
    "cell",
    [
        '{"choices": ["spam"]}',
        "{'choices': ['spam']}",
        '[{"choices":["spam"]}]',
        '["spam"]',
        '{"id": 1, "choices": ["spam"]}',
        {"choices": ["spam"]},
    ],
    ids=str,
)
def test_a_label_is_taken_out_of_its_wrapping(cell):
    assert label_text(cell) == "spam"


def test_a_cell_of_several_choices_is_refused():
    with pytest.raises(InputError, match="several"):
        label_text('{"choices": ["spam", "ham"]}')
