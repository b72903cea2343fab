"""Deciding well where labels depend on the decisions."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import pytest

from tests.evaluation.support import write, write_config
from tests.loop.shop import DAY, START, cost, play, sections, shop, through, total, worker
from tests.tiers import long

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", [1, *map(long, range(2, 7))])
def test_no_week_of_the_first_costs_more_than_approving_all(seed):
    played = play(through(worker(explore=None)), shop(seed, days=28), step=DAY)
    for _, some in groupby(played, lambda pair: (pair[0]["time"] - START) // (7 * DAY)):
        week = list(some)
        assert total(week) <= 1.05 * sum(cost("approve", payment) for payment, _ in week)
    assert total(week) < 0.8 * sum(cost("approve", payment) for payment, _ in week)


def assert_the_backtest_loses(real, payments, streamnb):
    played = streamnb("evaluate", write("history.jsonl", payments), "--backtest", "--json")
    found = json.loads(played.out)["backtest"]
    assert found["total_loss"] == pytest.approx(real, rel=0.05)
    assert found["constant_loss"] == pytest.approx(sum(cost("approve", one) for one in payments))
    return found


def test_a_backtest_has_the_loss_of_a_short_real_loop(streamnb):
    write_config(**sections())
    payments = list(shop(1, days=24, per_day=200))
    assert_the_backtest_loses(total(play(through(worker()), payments)), payments, streamnb)


@pytest.mark.long
def test_a_backtest_has_the_loss_of_the_real_loop_through_a_pipe(streamnb):
    write_config(**sections())
    payments, command = (
        list(shop(1, days=70)),
        [sys.executable, "-m", "streamnb", "run", "--input", "-"],
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, **pipes) as process, ThreadPoolExecutor() as pool:

        def feed(labels, events):
            pool.submit(process.stdin.write, "".join(f"{json.dumps(e)}\n" for e in labels + events))
            return [json.loads(process.stdout.readline()) for _ in events]

        real = total(play(feed, payments, step=DAY // 4))
    found = assert_the_backtest_loses(real, payments, streamnb)
    assert found["total_loss"] < 0.8 * found["constant_loss"]


@pytest.mark.parametrize("explores", [False, True])
@pytest.mark.long
def test_a_group_that_was_wrongly_blocked_is_approved_again_only_by_exploring(explores):
    def payments():
        """For ten days all payments from one country are frauds, and from then on none is."""
        for number, payment in enumerate(shop(2, days=90, per_day=200)):
            if number % 10 == 0:
                is_fraud = payment["time"] < START + 10 * DAY
                payment |= {"country": "new", "label": "fraud" if is_fraud else "legit"}
                payment |= {"labeled_at": payment["time"] + 2 * DAY, "product": "voucher"}
                payment |= {"device": "kiosk", "amount": 300, "account_days": 2}
            yield payment

    rig = worker(
        feedback=sections()["feedback"] | {"window": "26d"}, **{} if explores else {"explore": None}
    )
    played = [pair for pair in play(through(rig), payments()) if pair[0]["country"] == "new"]

    def blocked(first, last):
        days = range(START + first * DAY, START + last * DAY)
        own = [p.get("instead_of", p["decision"]) for one, p in played if one["time"] in days]
        return own.count("block") / len(own)

    assert blocked(10, 15) > 0.9
    assert blocked(80, 90) < 0.1 if explores else blocked(80, 90) > 0.9


@pytest.mark.long
def test_a_model_that_blocks_everything_does_not_stay_stuck():
    rig = worker(model={"fallback": "block"})
    played = play(through(rig), shop(3, days=60))
    decisions = [prediction["decision"] for _, prediction in played]
    assert decisions[:2_000].count("block") > 1_800
    assert decisions[-2_000:].count("block") < 300
