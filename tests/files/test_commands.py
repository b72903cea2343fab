"""A user's file through the real commands."""

import csv
import json
import subprocess
import sys

import pytest

from tests.files.support import save
from tests.tiers import long

pytestmark = pytest.mark.slow

FEEDBACK = 'features.text = "text"\nfeedback = {}'
TABLE = "Nr;Memo;Amount;Outcome\n" + "".join(
    f"{n};{memo} number {n};{amount},5;{outcome}\n"
    for n, (memo, amount, outcome) in enumerate(
        [("lunch with friends", 12, "legit"), ("wire the money", 900, "fraud")] * 4, 1
    )
)


@pytest.mark.parametrize(
    ("name", "label", "flags", "rows", "features"),
    [
        long("bank.csv", "y", [], 4_521, 16),
        ("play-tennis.csv", "PlayTennis", [], 14, 4),
        ("watermelon.csv", "好瓜", [], 17, 8),
        ("sms-kaggle.csv", "v1", ["--encoding", "latin-1"], 5_572, 1),
        ("sms-uci.tsv", "label", ["--columns", "label,text"], 5_574, 1),
    ],
)
def test_published_files_go_through_init_evaluate_and_run(
    streamnb, tmp_path, data_dir, name, label, flags, rows, features
):
    file = data_dir / "as-saved" / name
    if flags:
        assert flags[0] in streamnb("init", file, "--label", label, status=1).err
    save(tmp_path, streamnb("init", file, "--label", label, *flags).out, "streamnb.toml")
    assert json.loads(streamnb("evaluate", file, "--json", *flags).out)["events"] == rows
    streamnb("run", "--input", file, *flags)
    assert "none is learned twice" in streamnb("run", "--input", file, *flags).err
    model = json.loads(streamnb("inspect", "--json").out)
    assert (sum(model["classes"].values()), len(model["features"])) == (rows, features)


def test_an_export_becomes_a_model_and_a_table_of_decisions(streamnb, tmp_path):
    old = save(tmp_path, TABLE, "old.csv")
    save(tmp_path, streamnb("init", old, "--label", "outcome").out, "streamnb.toml")
    assert "8 learned" in streamnb("run", "--input", old).err

    new = save(tmp_path, "amount,memo,nr\n900.5,wire money,=A1\nlots,x,2\n", "new.csv")
    assert "would overwrite" in streamnb("run", "--input", new, "--output", new, status=2).err
    streamnb("run", "--input", new, "--output", "out.csv", "--rejects", "bad.jsonl")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        [row] = csv.DictReader(file)
    assert (row["id"], row["decision"], row["model_version"]) == ("'=A1", "fraud", "8")
    assert float(row["probabilities.fraud"]) > 0.5
    assert "'lots'" in json.loads((tmp_path / "bad.jsonl").read_text())["message"]


@pytest.mark.timeout(60)
def test_a_pipe_is_answered_line_by_line_and_stops_cleanly_while_open(tmp_path):
    save(tmp_path, '[features]\ntext = "text"\n', "streamnb.toml")
    command = [sys.executable, "-m", "streamnb", "run", "--input", "-", "--store", "memory://"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, bufsize=0, **pipes) as worker:
        worker.stdin.write(b"id,text,label\n1,tea,ham\n2,prize,spam\n")
        for text, expected in [(b"tea", "ham"), (b"prize", "spam")]:
            worker.stdin.write(b"3,%b,\n" % text)
            assert json.loads(worker.stdout.readline())["predicted"] == expected
        worker.terminate()
        assert worker.wait() == 0


def test_init_and_run_warn_of_a_blank_label_and_of_sorted_ones_under_forgetting(streamnb, tmp_path):
    rows = "".join(f"{label} words {n},{label}\n" for label in ("ham", "NA") for n in range(9))
    file = save(tmp_path, f"text,label\n{rows}")
    config, notes = streamnb("init", file, "--label", "label")
    assert "recent" not in config
    save(tmp_path, config, "streamnb.toml")
    save(tmp_path, config.replace("[model]", "[model]\nhalf_life = 99"), "forgets.toml")
    runs = (), ("-c", "forgets.toml", "--store", "memory://")
    default, forgetting = (streamnb("run", "--input", file, *flags).err for flags in runs)
    assert ["sorted by label" in said for said in (default, forgetting)] == [False, True]
    for said in (notes, default, forgetting):
        assert "the label 'NA' counts as a class" in said


@pytest.mark.parametrize("name", ["decisions.csv", "review.csv"])
def test_labels_can_be_added_to_an_output_and_loaded_back(streamnb, tmp_path, name):
    save(tmp_path, f"{FEEDBACK}\nreview.audit_share = 1", "streamnb.toml")
    file = save(tmp_path, "id,text,label\n1,lunch,ham\n2,prize,spam\n+47,a prize,\n-x,at lunch,\n")
    streamnb("run", "--input", file, "--output", "decisions.csv", "--review", "review.csv")
    header, first, second = (tmp_path / name).read_text(encoding="utf-8").splitlines()
    assert 'probabilities.spam"' in header
    filled = save(tmp_path, f"{header},label\n{first},spam\n{second},ham\n", "filled.csv")
    assert "2 records: 2 learned" in streamnb("run", "--input", filled).err


def test_under_feedback_a_table_is_told_which_columns_it_needs(streamnb, tmp_path):
    save(tmp_path, FEEDBACK, "streamnb.toml")
    labels = save(tmp_path, "id,label,comment\n1,ham,sure\n")
    assert "keep only columns among id, label" in streamnb("run", "--input", labels, status=1).err
    nameless = save(tmp_path, "key,text\n1,lunch\n")
    assert "there is no column 'id'" in streamnb("run", "--input", nameless).err
