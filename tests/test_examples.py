"""The commands in each example's README, run as written.

Downloads are not tested: each public data set is laid out from STREAMNB_DATA as it is published.
"""

import csv
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def follow(tmp_path):
    def run(name):
        """What each command printed."""
        for path in (EXAMPLES / name).iterdir():
            if path.suffix in (".toml", ".py"):
                shutil.copy(path, tmp_path)
        [block] = re.findall(r"```sh\n(.*?)```", (EXAMPLES / name / "README.md").read_text(), re.S)
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        options = {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "encoding": "utf-8"}
        outputs = []
        for line in block.splitlines():
            done = subprocess.run(line, shell=True, capture_output=True, **options)
            assert done.returncode == 0, done.stderr
            assert "rejected" not in done.stderr
            outputs.append(done.stdout)
        return outputs

    return run


def records(path):
    with gzip.open(path) as file:
        return list(map(json.loads, file))


def loss(table, row):
    return float(re.search(rf"^ *{row} .* (\S+)$", table, re.M)[1])


def beats_the_baselines(table):
    rivals = ("always deciding", "acting on the most probable", "repeating")
    return all(loss(table, "the model") < loss(table, rival) for rival in rivals)


def test_drug_inspection(follow):
    _, table, _, why = follow("drug-inspection")
    assert beats_the_baselines(table)
    assert re.match(r"new: good 9\d\.", why)
    assert "Decision: hold" in why


@pytest.mark.long
def test_sms_spam(follow, data_dir, tmp_path):
    shutil.copy(data_dir / "as-saved/sms-uci.tsv", tmp_path / "SMSSpamCollection")
    table, _, inspected, why = follow("sms-spam")
    assert table.startswith("5,574 events")
    assert beats_the_baselines(table)
    assert re.search("^spam .*prize", inspected, re.M)
    assert "Decision: junk" in why


@pytest.mark.long
def test_movie_reviews(follow, data_dir, tmp_path):
    for review in records(data_dir / "movie-reviews.jsonl.gz"):
        folder = tmp_path / "txt_sentoken" / review["label"]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{review['id']}.txt").write_text(review["text"], encoding="utf-8")
    _, calibrated, plain, _, why = follow("movie-reviews")
    assert beats_the_baselines(calibrated)
    assert loss(plain, "the model") == pytest.approx(loss(plain, "always deciding ask"), rel=0.05)
    assert "Decision: skip" in why


def test_credit_risk(follow, data_dir, tmp_path):
    loans = records(data_dir / "german-credit.jsonl.gz")
    fields = [field for field in loans[0] if field != "id"]
    with (tmp_path / "credit.csv").open("w", newline="") as file:
        header = ["class" if field == "label" else field for field in fields]
        csv.writer(file).writerows([header, *([loan[f] for f in fields] for loan in loans)])
    table, _, inspected, why = follow("credit-risk")
    assert beats_the_baselines(table)
    assert re.search(r"^feature .*\nchecking_status", inspected, re.M)
    assert why.count("Decision: ") == 2


@pytest.mark.long
def test_payments(follow):
    _, table = follow("payments")
    assert loss(table, "the model") < loss(table, "always deciding")
    assert "What did exploring cost?" in table
