"""A file's row is learned once."""

import json
from pathlib import Path
from random import Random

import pytest

from tests.worker.rig import fresh_fit

TEXT = 'features.text = "text"\nmodel.weigh = false\n'


@pytest.fixture(params=["", "[feedback]\n"], ids=["plain", "ledger"])
def load(streamnb, request):
    def load(rows, name="rows.csv", config="", status=0):
        Path("streamnb.toml").write_text(TEXT + config + request.param)
        lines = [",".join(map(str, row.values())) for row in rows]
        Path(name).write_text("\n".join([",".join(rows[0]), *lines]))
        return streamnb("run", "--input", name, status=status).err

    load.has_ledger = bool(request.param)
    load.classes = lambda: json.loads(streamnb("inspect", "--json").out)["classes"]
    return load


def table(count, ids=True, start=0):
    rows = ({"text": f"w{n} v{n % 3}", "label": "ab"[n % 2]} for n in range(start, start + count))
    return [{"id": n} | row if ids else row for n, row in enumerate(rows, start)]


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_however_it_is_sorted_trimmed_and_extended(streamnb, load, ids, seed):
    random, rows = Random(seed), table(60, ids)
    for stop in range(20, 61, 10):
        load(random.sample(part := rows[random.randrange(stop - 19) : stop], len(part)))
    load(rows)
    Path("asked.jsonl").write_text("\n".join(json.dumps({"text": row["text"]}) for row in rows))
    found = [
        json.loads(line)["probabilities"]
        for line in streamnb("run", "--input", "asked.jsonl").out.splitlines()
    ]
    assert found == fresh_fit(rows, rows, {"text": "text"})


def test_rows_that_are_alike_each_count_as_do_another_files(load):
    same, other = {"text": "x", "label": "a"}, {"text": "y", "label": "b"}
    load([same, same, other])
    load([other, same, same, same])
    assert load.classes() == {"a": 3, "b": 1}
    load([same, other], "other.csv")
    assert load.classes() == {"a": 4, "b": 2}


def test_a_copy_under_another_name_is_known_and_stays_so(load):
    load(rows := table(9, ids=False))
    assert "took in 9 records" in load(rows, "copy.csv")
    load(rows[::-1], "copy.csv")
    assert load.classes() == {"a": 5, "b": 4}


def test_a_mended_cell_is_a_correction_or_is_reported(load):
    load(rows := table(10))
    said = load([rows[0] | {"label": "b"}, *rows[1:]])
    assert load.classes() == ({"a": 4, "b": 6} if load.has_ledger else {"a": 5, "b": 5})
    assert ("1 corrected" if load.has_ledger else "Left as first learned: 1 record") in said
    load(rows)
    assert load.classes() == {"a": 5, "b": 5}


@pytest.mark.parametrize("ids", [True, False])
def test_rejected_rows_are_learned_once_the_config_is_mended(load, ids):
    rows = table(6, ids)
    rows[1]["label"] = "c"
    assert "1 rejected" in load(rows, config='model.classes = ["a", "b"]\n')
    load(rows, config='model.classes = ["a", "b", "c"]\n')
    assert load.classes() == {"a": 3, "b": 2, "c": 1}


def test_ids_that_restart_are_refused_with_their_rows(streamnb, load):
    rows = [row | {"id": row["id"] % 1_500} for row in table(3_000)]
    said = load(rows, status=1)
    assert "records 1,501 to 3,000 have the ids of records 1 to 1,500" in said
    assert "holds no such model" in streamnb("inspect").err


def test_events_and_then_their_labels_are_no_restart(load):
    events = [row | {"label": ""} for row in table(30)]
    load(events + table(30))
    assert load.classes() == {"a": 15, "b": 15}


@pytest.mark.parametrize("change", ['events.id = "order"', 'tenants.field = "order"'])
@pytest.mark.parametrize("ids", [True, False])
def test_rows_are_still_known_once_ids_are_read_otherwise(load, change, ids):
    rows = [row | {"order": f"o{n}"} for n, row in enumerate(table(6, ids))]
    load(rows)
    assert "6 replayed" in load(rows[::-1], config=f"{change}\n")


@pytest.mark.parametrize("ids", [True, False])
def test_numbers_that_a_spreadsheet_wrote_again_make_no_new_row(load, ids):
    load(rows := [row | {"price": "1.50"} for row in table(4, ids)])
    again = [row | {"price": "1.5E+00"} | ({"id": f"{row['id']}.0"} if ids else {}) for row in rows]
    assert "4 replayed" in load(again)


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize("how", ["column", "config"])
def test_rows_that_get_their_labels_later_are_learned(load, ids, how):
    rows = table(4, ids)
    if how == "column":
        load([{key: row[key] for key in row if key != "label"} for row in rows])
    else:
        load(rows, config='events.label = "verdict"\n')
    load(rows)
    load(rows)
    assert load.classes() == {"a": 2, "b": 2}
