"""Exploring, and reviews within a capacity."""

import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from msgspec.structs import replace

from streamnb.config import Config
from streamnb.errors import ConfigError, UnavailableError
from streamnb.ledger.history import history
from streamnb.ledger.review_queue import ITEMS
from tests.evaluation.support import write, write_config
from tests.loop.shop import (
    DAY,
    START,
    WITH_REVIEW,
    cost,
    play,
    sections,
    shop,
    through,
    total,
    worker,
)

UNSURE = {"min_labels": 0}
"""With no labels, every payment is then as likely a fraud as not."""


def payments(count, seconds=60, seed=0):
    draw = random.Random(seed)
    return [
        {
            "id": f"{seed}-{n}",
            "time": START + n * seconds,
            "country": "a",
            "amount": draw.lognormvariate(4, 1),
        }
        for n in range(count)
    ]


def reviewing(url="memory://", **review):
    review = {"actions": ["review"]} | review
    return worker(model=UNSURE, loss=WITH_REVIEW, review=review, explore=None, store={"url": url})


def test_the_share_is_explored_the_cheap_more_often_and_a_replay_agrees():
    events = payments(8_000)
    first, again = (worker(model=UNSURE).feed(*events) for _ in range(2))
    choices = [(one["decision"], one["propensity"], one.get("explored")) for one in first]
    assert choices == [(one["decision"], one["propensity"], one.get("explored")) for one in again]
    explored = [one for one in first if "explored" in one]
    assert {(one["decision"], one["instead_of"]) for one in explored} == {("approve", "block")}
    assert len(explored) / len(first) == pytest.approx(0.05, abs=0.008)
    assert sum(1 / one["propensity"] for one in explored) == pytest.approx(len(first), rel=0.15)
    ranked = [
        one for _, one in sorted(zip(events, first, strict=True), key=lambda p: p[0]["amount"])
    ]
    cheap, dear = (
        sum("explored" in one for one in half) for half in (ranked[:4_000], ranked[4_000:])
    )
    assert cheap > 1.5 * dear


def test_an_explored_label_counts_by_the_inverse_of_its_chance_and_is_looked_up_as_served():
    rig = worker(model=UNSURE)
    fraud, *others = [one for one in rig.feed(*payments(200)) if "explored" in one]
    rig.feed({"id": fraud["id"], "label": "fraud"})
    served = history(rig.config, rig.store, fraud["id"], None).served
    assert {key: served[key] for key in fraud} == fraud
    rig.feed(payments(1)[0] | {"id": "last", "time": START + 31 * DAY})
    expected = [sum(1 / one["propensity"] for one in others), 1 / fraud["propensity"]]
    assert rig.model.classes.weights.tolist() == pytest.approx(expected)
    assert sum(verdicts.weights.sum() for verdicts in rig.verdicts) == pytest.approx(sum(expected))


@pytest.mark.parametrize("weigh", [False, True])
def test_a_label_that_bears_a_block_out_counts_once_in_the_terms_and_is_undone_so(weigh):
    rig = worker(model=UNSURE | {"weigh": weigh})
    fraud, legit, *_ = [one for one in rig.feed(*payments(200)) if "explored" in one]

    def counts():
        [term] = [term for term in rig.model.likelihoods if "country" in term.specs]
        cells = term.counts.shared.matrix.get(term.counts.shared.filled())
        return np.bincount(cells.slots, cells.values[:, 0], 2).tolist()

    rig.feed({"id": fraud["id"], "label": "fraud"}, {"id": legit["id"], "label": "legit"})
    assert counts() == pytest.approx(
        [1 / legit["propensity"], 1 if weigh else 1 / fraud["propensity"]]
    )
    rig.feed({"id": fraud["id"], "label": "legit"})
    assert counts() == pytest.approx([1 / legit["propensity"] + 1 / fraud["propensity"], 0])


def test_labels_that_come_either_way_are_not_counted_twice():
    explore = {"actions": {"review": "approve"}, "share": 0.3}
    rig = worker(model=UNSURE, loss=WITH_REVIEW, review={"actions": ["review"]}, explore=explore)
    predictions = rig.feed(*payments(100))
    reviewed = [one["id"] for one in predictions if one["decision"] == "review"]
    assert 50 < len(reviewed) < 90
    assert [one["id"] for one in rig.messages["reviews"]] == reviewed
    rig.feed(*({"id": one["id"], "label": "fraud"} for one in predictions))
    assert rig.model.classes.weights.sum() == 100


def test_exploring_by_review_stays_within_the_capacity():
    loss = WITH_REVIEW | {"review": {"legit": 1e6, "fraud": 1e6}}
    explore, review = (
        {"actions": {"block": "review"}, "share": 0.5},
        {"actions": ["review"], "capacity": "50/d"},
    )
    rig = worker(model=UNSURE, loss=loss, review=review, explore=explore)
    reviewed = [one for one in rig.feed(*payments(9_000, 300)) if one["decision"] == "review"]
    assert 0 < len(reviewed) <= 50 * 32
    assert [one["id"] for one in rig.messages["reviews"]] == [one["id"] for one in reviewed]
    assert sum(1 / one["propensity"] for one in reviewed) == pytest.approx(9_000, rel=0.15)


def test_an_id_that_comes_again_keeps_its_review_and_takes_no_more_capacity():
    rig = reviewing(capacity="5/d")
    assert {rig.feed(*payments(1))[0]["decision"] for _ in range(7)} == {"review"}


def test_a_queue_has_room_again_as_soon_as_its_items_are_answered():
    rig = reviewing(max_queue=2)
    for event in payments(9):
        assert rig.feed(event | {"amount": 500})[0]["decision"] == "review"
        rig.feed({"id": event["id"], "label": ["legit", "fraud"][int(event["id"][-1]) % 2]})


def test_a_snapshot_holds_the_used_capacity(streamnb):
    review = {"actions": ["review"], "capacity": "9/d"}
    explore = {"actions": {"review": "approve"}}
    write_config(
        **sections(model=UNSURE, loss=WITH_REVIEW, review=review, explore=explore, store=None)
    )
    streamnb("run", "--input", write("first.jsonl", payments(50)))
    streamnb("export", "copy.jsonl")
    streamnb("import", "copy.jsonl", "--store", "sqlite:///copy.db")
    more = ("run", "--input", write("more.jsonl", payments(50, seed=1)))
    here, there = (streamnb(*more, *flags).out for flags in ((), ("--store", "sqlite:///copy.db")))
    assert here.count('"decision":"review"') == there.count('"decision":"review"') < 5


def test_capacity_holds_across_workers_and_every_review_has_its_item(redis_url):
    first = reviewing(redis_url, capacity="100/d")
    rigs = [first, *(reviewing(redis_url, capacity="100/d") for _ in range(2))]
    streams = [payments(2_400, 180, seed) for seed in range(3)]

    def run(number):
        rigs[number].stream, events = f"events:{number}", streams[number]
        return [
            p for at in range(0, len(events), 20) for p in rigs[number].feed(*events[at : at + 20])
        ]

    with ThreadPoolExecutor() as pool:
        pairs = [
            pair
            for n, made in enumerate(pool.map(run, range(3)))
            for pair in zip(streams[n], made, strict=True)
        ]
    times = sorted(event["time"] for event, one in pairs if one["decision"] == "review")
    assert all(later - at >= DAY for at, later in zip(times, times[100:], strict=False))
    assert len(times) > 0.85 * 500
    assert len(first.store.read({ITEMS: None})[1][ITEMS]) == len(times)
    assert {one["decision"] for _, one in pairs} == {"review", "block"}


@pytest.mark.long
def test_rationing_costs_less_than_first_come_first_served():
    def rig(**review):
        return worker(loss=WITH_REVIEW, review={"actions": ["review"], **review}, explore=None)

    unrationed, used = rig(), Counter()

    def first_come(labels, events):
        predictions = unrationed.feed(*labels, *events)
        for event, one in zip(events, predictions, strict=True):
            used[event["time"] // DAY] += one["decision"] == "review"
            if one["decision"] == "review" and used[event["time"] // DAY] > 8:
                one["decision"] = min(("approve", "block"), key=one["risks"].get)
        return predictions

    history = list(shop(1, days=90))
    rationed = play(through(rig(capacity="8/d")), history)
    assert (
        total(rationed)
        < total(play(first_come, history))
        < sum(cost("approve", p) for p in history)
    )
    assert (
        max(
            Counter(p["time"] // DAY for p, one in rationed if one["decision"] == "review").values()
        )
        <= 8
    )


def test_audits_take_at_most_a_fifth_of_a_full_capacity():
    rig = reviewing(capacity="100/d", audit_share=0.5)
    rig.feed(*payments(5 * 1_440))
    late = Counter(one["why"] for one in rig.messages["reviews"][200:])
    assert 0.1 < late["audit"] / late.total() < 0.3
    assert len(rig.messages["reviews"]) <= 500


def test_an_item_past_its_deadline_is_not_offered_and_is_counted_once():
    rig = reviewing(deadline="4h")
    other = rig.restarted(rig.config)
    other.now = rig.now
    rig.feed(*payments(6, 3_600))
    other.feed()
    given, *_ = rig.worker.ledger.queue.lease("ann", 9, (), (), rig.now)
    assert sorted(json.loads(one.message)["id"] for one in given) == [f"0-{n}" for n in range(1, 6)]
    assert sum(report.expired_reviews for report in rig.reports + other.reports) == 1


def test_no_review_is_published_before_its_item_is_stored(monkeypatch):
    rig = reviewing()
    add, failures = rig.worker.ledger.queue.add, [UnavailableError("away")] * 2

    def flaky(offered):
        assert not rig.messages["predictions"]
        if failures:
            raise failures.pop()
        return add(offered)

    monkeypatch.setattr(rig.worker.ledger.queue, "add", flaky)
    assert rig.feed(*payments(1))[0]["decision"] == "review"
    assert (len(rig.store.read({ITEMS: None})[1][ITEMS]), len(rig.outages)) == (1, 2)


def test_without_costs_a_class_can_go_to_review_and_keeps_its_decision_when_there_is_no_room():
    model = {"classes": ["legit", "fraud"], "min_labels": 0}
    review = {"actions": ["legit"], "capacity": "5/d"}
    rig = worker(model=model, loss=None, explore=None, feedback=None, review=review)
    assert {one["decision"] for one in rig.feed(*payments(50))} == {"legit"}
    assert 0 < len(rig.messages["reviews"]) <= 5


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (
            {"loss": None, "model": {}, "review": {"actions": ["review"]}},
            "nothing decides 'review'",
        ),
        ({"review": {"capacity": "many"}}, "not a rate such as"),
        ({"review": {"capacity": "0/d"}}, "not a rate such as"),
        ({"review": {"deadline": "4h"}, "feedback": None}, "deadline needs the queue"),
        ({"explore": {"actions": {"block": "aprove"}}}, "approve"),
        ({"explore": {"actions": {"block": "block"}}}, "its own place"),
    ],
)
def test_a_config_that_could_not_work_is_refused(changes, cause):
    with pytest.raises(ConfigError, match=cause):
        Config.parse(sections(**changes))


def test_a_shadow_rations_a_backlog_by_the_times_of_its_records():
    review = {"actions": ["review"], "capacity": "2/d"}
    rig = worker(model=UNSURE | {"shadow": True}, loss=WITH_REVIEW, review=review, events=None)
    poll = rig.poll
    rig.poll = lambda limit: (runs := poll(limit)) and [replace(runs[0], backlog_end=99)]
    for day, event in enumerate(payments(5)):
        rig.timestamp = START + 2 * day * DAY
        assert rig.feed(event | {"amount": 500})[0]["decision"] == "review"
