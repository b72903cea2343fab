"""`evaluate --against`."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter

from streamnb.evaluation.comparison import interval
from tests.evaluation.support import stream, write, write_config


@pytest.mark.parametrize("correlation", [0, 0.9, 0.98])
@pytest.mark.parametrize("kind", ["costs", "mistakes"])
def test_the_interval_covers_the_truth_though_neighbours_are_alike(correlation, kind):
    noise = np.random.default_rng(0).normal(size=(600, 5_500))
    series = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise)[:, 500:]
    series = series if kind == "costs" else np.sign(series) * (np.abs(series) > 1.3)
    covered = np.mean([low <= 0 <= high for low, high in map(interval, series)])
    assert 0.92 < covered < 0.98
    naive = np.abs(series.mean(axis=1)) < 1.96 * series.std(axis=1) / np.sqrt(5_000)
    assert not correlation or naive.mean() < 0.6


@pytest.mark.parametrize("method", [(), ("--folds", 3), ("--test", "in.jsonl")])
def test_both_are_judged_on_the_same_events(streamnb, method):
    write("in.jsonl", stream(400))
    write_config()
    write_config("poor.toml", features={"amount": "categorical"})

    def scores(*flags):
        return json.loads(streamnb("evaluate", "in.jsonl", "--json", *method, *flags).out)

    ours, theirs = scores("--against", "poor.toml"), scores("-c", "poor.toml")
    against = ours["against"]
    assert (against["events"], against["mean_loss"]) == (400, theirs["mean_loss"])
    assert against["difference"] == pytest.approx(ours["mean_loss"] - theirs["mean_loss"])
    assert against["interval"][0] < against["difference"] < against["interval"][1] < 0
    assert scores("--against", "streamnb.toml")["against"]["interval"] == [0, 0]
    text = streamnb(
        "evaluate", "in.jsonl", *method, "--against", "poor.toml", "--report", "r.html"
    ).out
    for shown in (text, Path("r.html").read_text()):
        assert "This config is better than poor.toml" in shown


def test_events_that_only_one_can_score_and_too_few_are_told_of(streamnb):
    write("in.jsonl", [*stream(20), {"text": "w1", "amount": "lots", "label": "a"}])
    write_config()
    write_config("other.toml", features={"amount": "gaussian"})
    said = streamnb("evaluate", "in.jsonl", "--against", "other.toml")
    assert "too few events to tell" in said.out
    assert "over the 20 events that both" in said.err


@pytest.mark.parametrize("method", [(), ("--folds", 3), ("--backtest",)])
def test_the_difference_goes_by_the_weights_as_the_losses_do(streamnb, method):
    events = [
        event | {"weight": 9 if event["label"] == "b" else 1, "at": 1_700_000_000 + 600 * n}
        for n, event in enumerate(stream(120))
    ]
    shared = {
        "events": {"time": "at", "weight": "weight"},
        "feedback": {},
        "model": {"weigh": False},
    }
    write_config(**shared)
    write_config("poor.toml", features={"amount": "categorical"}, **shared)
    said = streamnb(
        "evaluate", write("in.jsonl", events), "--json", "--against", "poor.toml", *method
    )
    against = (ours := json.loads(said.out))["against"]
    assert against["difference"] == pytest.approx(ours["mean_loss"] - against["mean_loss"])
    assert np.mean(against["interval"]) == pytest.approx(against["difference"])
