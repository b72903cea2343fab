"""The demo, judged by what it prints."""

import io
import json
import re
import signal
import subprocess
import sys
from collections import Counter
from typing import NamedTuple

import pytest
from rich.console import Console

from streamnb.demo.show import show
from streamnb.demo.stream import DELAYS, ERA, records

pytestmark = pytest.mark.slow

DEMO = [sys.executable, "-m", "streamnb", "demo"]


class Row(NamedTuple):
    payments: float
    labels: float
    accuracy: float
    least_risk: float
    most_probable: float
    reviewed: float
    unseen: float


def rows(text):
    lines = (line.replace(",", "") for line in text.splitlines() if re.match(r" +\d.*%$", line))
    return [Row(*map(float, re.findall(r"[\d.]+", line))) for line in lines]


def demo(*arguments, **options):
    command = [*DEMO, "--rate", "0", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, **options)


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", str(folder))
        patch.setenv("STREAMNB_STORE__URL", f"sqlite:///{folder}/mine.db")
        patch.setenv("STREAMNB_MODEL__HALF_LIFE", "nonsense")
        done = demo(cwd=folder)
    assert done.stderr == ""
    assert list(folder.iterdir()) == [], "the demo must leave nothing behind"
    return done.stdout


def test_it_says_that_the_stream_is_generated_and_fits_80_columns(shown):
    assert "generated stream" in shown.splitlines()[0]
    assert max(map(len, shown.splitlines())) < 80


def test_it_learns_and_then_recovers_from_a_drift(shown):
    before, after = map(rows, shown.split("Drift:"))
    assert before[-1].payments == ERA
    assert before[0].accuracy < 85 < 90 < before[-1].accuracy
    assert after[0].accuracy < 85 < 90 < after[-1].accuracy
    assert before[-1].unseen < 2 < 10 < after[0].unseen


def test_labels_trail_their_payments(shown):
    assert all(DELAYS.start < row.payments - row.labels < DELAYS.stop for row in rows(shown))


def test_least_risk_costs_less_than_the_most_probable_class(shown):
    assert all(row.least_risk < row.most_probable for row in rows(shown))


def test_the_totals_are_those_of_the_stream(shown):
    stream = list(records(13_800))
    payments = Counter(record["amount"] == "lots" for record in stream if "memo" in record)
    assert f"{payments[False]:,} scored" in shown
    assert f"{payments[True]:,} rejected" in shown
    assert f"{sum('retract' in record for record in stream)} retracted" in shown


@pytest.mark.parametrize("encoding", ["utf-8", "ascii", "cp1252"])
@pytest.mark.parametrize("events", [1, 1_200])
def test_the_live_view_suits_any_terminal_and_length(monkeypatch, encoding, events):
    monkeypatch.setenv("TERM", "xterm")
    screen = io.TextIOWrapper(io.BytesIO(), encoding)
    view = show(0, events, Console(file=screen, force_terminal=True, width=80))
    assert view.rows[-1].payments == sum("memo" in record for record in records(events))
    screen.seek(0)
    assert "Now try your own data" in screen.read()


def test_ctrl_c_ends_an_endless_demo_with_its_totals():
    with subprocess.Popen(
        [*DEMO, "--events", "0"],
        stdout=subprocess.PIPE,
        text=True,
        # A shell's background job would otherwise hand down its deafness to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            next(line for line in process.stdout if rows(line))
            process.send_signal(signal.SIGINT)
            assert " scored, " in process.communicate(timeout=60)[0]
        finally:
            process.kill()
    assert process.returncode == 0


def test_emit_prints_the_stream_with_new_ids_each_time():
    runs = [demo("--emit", "--events", "300") for _ in range(2)]
    assert "generated" in runs[0].stderr
    first, second = ([json.loads(line) for line in run.stdout.splitlines()] for run in runs)
    assert not {record.pop("id") for record in first} & {record.pop("id") for record in second}
    assert first == second
    assert len(first) == 300
