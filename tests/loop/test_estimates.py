"""What a backtest and the dashboard say of a live model and a shadow."""

import json
import re

import pytest
import yaml

from streamnb.monitoring.estimates import Estimate
from streamnb.monitoring.sums import measure
from tests.deploy.files import query_of
from tests.evaluation.support import write, write_config
from tests.loop.shop import DAY, SECTIONS, play, sections, shop, worker
from tests.programs import output
from tests.tiers import long

FEEDBACK = SECTIONS["feedback"] | {"window": "26d"}
WARY = {"fallback": "approve", "prior": {"legit": 0.3, "fraud": 0.7}}
"""It blocks far more, and so is far worse, though on the labels of its own blocks it is perfect."""
BOLD = {"fallback": "approve", "min_labels": 10**9}
"""It approves all, so only exploring can show what it would cost."""


def backtest(streamnb, events, *flags):
    return json.loads(
        streamnb("evaluate", write("history.jsonl", events), "--backtest", "--json", *flags).out
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "explores", "verdict", "days", "per_day"),
    [
        (WARY, False, "worse", 40, 100),
        long(WARY, False, "worse", 50, 300),
        long(BOLD, False, "cannot tell", 50, 300),
        long(BOLD, True, "worse", 50, 300),
    ],
)
def test_a_shadow_is_put_in_the_right_order_or_in_none(
    streamnb, model, explores, verdict, days, per_day
):
    explore = SECTIONS["explore"] | {"share": 0.2} if explores else None
    write_config(**sections(explore=explore))
    other = write_config("other.toml", **sections(explore=explore, model=model))
    found = backtest(streamnb, shop(4, days, per_day), "--against", other)
    played, shadow = found["backtest"], found["backtest"]["shadow"]
    assert (shadow["verdict"], shadow["mean_loss"] > found["mean_loss"]) == (verdict, True)
    for estimate, true in ((played, found), (shadow, shadow)):
        assert (
            estimate["estimated_loss"]["low"]
            < true["mean_loss"]
            < estimate["estimated_loss"]["high"]
        )
    unknown = shadow["estimated_difference"]["unknown_share"]
    assert (unknown > 0.005) == (verdict == "cannot tell")
    assert (played["exploring_loss"] > 0, played["explored"] > 0) == (explores, explores)


def test_a_shadow_is_told_of_each_review_once(streamnb):
    """A batch of many reviews is followed by smaller ones that have none."""
    own = {
        "features": {"text": "text"},
        "events": {"time": "at"},
        "feedback": {},
        "review": {"actions": ["review"]},
        "model": {"classes": ["ham", "spam"], "fallback": "review", "min_labels": 1},
    }
    write_config(**own)
    times, names = [1.7e9 + day * DAY for day in [0] * 20 + [10, 20]], ["ham", "spam"] * 11
    events = [
        {"id": n, "at": at, "text": names[n], "label": names[n]} for n, at in enumerate(times)
    ]
    assert (
        backtest(streamnb, events, "--against", write_config("other.toml", **own))["events"] == 22
    )


@pytest.mark.long
def test_the_report_shows_the_loss_over_time_and_what_exploring_cost(streamnb, tmp_path):
    write_config(**sections())
    history = write("history.jsonl", reversed(list(shop(1, days=25, per_day=600))))
    printed = streamnb("evaluate", history, "--backtest", "--report", "page.html").out
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "What did exploring cost?" in printed
    assert "What did exploring cost?" in page
    [chart] = re.findall(r'aria-label="Loss over time".*?</svg>', page, re.S)
    assert [len(line.split()) for line in re.findall(r'points="(.*?)"', chart)] == [25, 25]
    assert "--backtest" in streamnb("evaluate", history).err


def test_a_refund_is_a_gain_in_every_figure(streamnb, tmp_path):
    write_config(**sections(explore=None))
    refunds = [one | {"amount": -100} for one in shop(1, days=9, per_day=100)]
    found = backtest(streamnb, refunds, "--report", "page.html")
    assert found["backtest"]["total_loss"] == pytest.approx(found["mean_loss"] * 900)
    assert found["mean_loss"] < 0
    assert "longer is better" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("changes", "odd", "cause"),
    [
        ({"events": None}, {}, "needs events.time"),
        ({"feedback": None}, {}, "[feedback]"),
        ({}, {"amount": None}, "no event can be decided; record 5: field 'amount'"),
        ({}, {"time": None}, "record 1: 'time' is missing"),
        ({}, {"time": "2999-01-01"}, "record 1: 'time' lies in the future"),
    ],
)
def test_a_backtest_that_cannot_be_played_says_why(streamnb, changes, odd, cause):
    write_config(**sections(**changes))
    history = write("history.jsonl", [one | odd for one in shop(1, days=1, per_day=5)])
    assert cause in streamnb("evaluate", history, "--backtest", status=1 if odd else 2).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("explores", "verdict", "days", "per_day"),
    [(False, 0, 40, 60), long(False, 0, 70, 200), long(True, 1, 70, 200)],
)
def test_the_dashboard_gives_the_same_estimates_and_verdict(
    tmp_path, explores, verdict, days, per_day
):
    own = {
        "feedback": FEEDBACK,
        "explore": SECTIONS["explore"] | {"share": 0.2} if explores else None,
    }
    live, shadow = worker(**own), worker(model=BOLD | {"shadow": True}, **own)
    journal = shadow.beside("streamnb.journal")
    journal.now = shadow.now

    def feed(labels, events):
        predictions = live.feed(*labels, *events)
        shadow.feed(*labels, *events)
        journal.feed(*live.messages.pop("journal"))
        return predictions

    play(feed, shop(4, days, per_day), step=DAY)
    reports = {"live": live.reports, "next": shadow.reports + journal.reports}
    sums = {name: measure(*some).counters["estimate"] for name, some in reports.items()}
    loss, other = (Estimate.of(sums[name], "loss") for name in reports)
    expected = {
        ("The other model is", 0): verdict,
        ("Events that cannot be compared", 0): Estimate.of(
            sums["next"], "difference"
        ).unknown_share,
        ("Cost of exploring", 0): Estimate.of(sums["live"], "exploring").mean,
        ("Loss per decision", 0): loss.mean,
    }
    for title, one in (("Estimated loss", loss), ("Estimated loss of the other model", other)):
        expected |= {(title, at): value for at, value in enumerate((one.low, one.mean, one.high))}
    series = [
        {
            "series": f'streamnb_estimate_total{{model="{name}", quantity="{of}", sum="{part}"}}',
            "values": f"0x20 {value:.9f}x20",
        }
        for name, own in sums.items()
        for (of, part), value in own.items()
    ]
    queries = {query_of(*panel, "live", "next"): value for panel, value in expected.items()}
    cases = [
        {
            "expr": f"abs(({query}) - {value}) < bool {0.01 * abs(value) + 1e-6}",
            "eval_time": "35m",
            "exp_samples": [{"labels": "{}", "value": 1}],
        }
        for query, value in queries.items()
    ]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": cases}
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"tests": [test]}))
    output("promtool", "test", "rules", tmp_path / "test.yml")
