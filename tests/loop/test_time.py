"""`events.time`: windows, half-lives and deadlines by the events' own clock."""

import json
import time

import pytest

from streamnb.events.timing import EventClock
from tests.evaluation.support import write, write_config
from tests.loop.shop import DAY, START, sections, worker
from tests.worker.rig import Rig, configured, fresh_fit, retract


def payment(day, given=None, **more):
    return {
        "id": given or f"on {day}",
        "time": START + day * DAY,
        "country": "a",
        "amount": 5,
    } | more


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([[5, None, 6, 7]], [5, 5, 6, 7]),
        ([[None, 5, 4, 6]], [5, 5, 5, 6]),
        ([[5, 900, 6, 7, 8]], [5, 7, 7, 7, 8]),
        ([[5], [900], [6]], [5, 5, 6]),
        ([[5], [900], [901], [902]], [5, 5, 900, 902]),
        ([[5, 900, 901, 902]], [5, 900, 901, 902]),
        ([[None], [5]], [0, 5]),
    ],
)
def test_the_clock_never_goes_back_and_one_record_cannot_move_it_far(times, expected):
    clock = EventClock(configured(feedback={"window": "10s"}))
    assert [at for batch in times for at in clock.follow(batch)] == expected


def test_a_window_ends_by_the_events_and_not_by_the_wall_clock(store_url):
    rig = worker(store={"url": store_url})
    rig.feed(payment(0), payment(20))
    rig.now += 90 * DAY
    rig.feed()
    assert rig.counts()["legit"] == 0
    other = rig.restarted(rig.config)
    other.now = rig.now
    other.feed(payment(51))
    assert other.counts()["legit"] == 2


@pytest.mark.parametrize("assume", [{}, {"approve": "legit"}])
def test_the_first_event_after_a_long_gap_gets_its_whole_window(assume):
    rig = worker(feedback={"assume": assume}, explore=None)
    for day in (0, 200, 200.1):
        rig.feed(payment(day))
    rig.feed({"id": "on 200", "label": "fraud", "labeled_at": START + 201 * DAY})
    assert rig.outcomes == {"scored": 3, "learned": 1}


def test_a_label_moves_the_clock_and_its_delay_is_in_event_time():
    rig = worker()
    rig.feed(payment(0), payment(0, "good"))
    rig.feed({"id": "on 0", "label": "fraud", "labeled_at": START + 8 * DAY})
    assert [delay for report in rig.reports for delay in report.label_delays] == [8 * DAY]
    assert rig.counts() == {"legit": 1, "fraud": 1}


def test_feedback_from_before_the_clock_began_waits_for_its_event():
    rig = worker()
    rig.feed({"id": "on 3", "label": "fraud"})
    rig.feed(payment(0))
    rig.feed(payment(3))
    assert (rig.counts()["fraud"], rig.letters()) == (1, [])


def test_retracting_the_assumed_labels_spares_later_ones():
    rig = worker()
    for day in (0, 31):
        rig.feed(payment(day))
    assert retract(rig.config, rig.store, "assumed").changes.total() == 1
    rig.feed(payment(62))
    assert rig.counts()["legit"] == 1


@pytest.mark.parametrize("feedback", [{}, {"feedback": {}}])
def test_a_half_life_goes_by_the_time_of_the_event(feedback):
    rig = Rig(configured(model={"half_life": "1d"}, events={"time": "time"}, **feedback))
    rig.now = time.time()
    events = [payment(day, colour="red", label=label) for day, label in ((0, "a"), (2, "b"))]
    rig.feed(*(event | {"labeled_at": START + 9 * DAY} for event in events))
    assert rig.model.classes.weights.tolist() == [0.25, 1]
    dated = [event | {"labeled_at": event["time"]} for event in events]
    assert rig.probabilities(events) == fresh_fit(dated, events, half_life="1d")


def test_a_file_is_played_in_order_so_no_event_knows_a_later_label(streamnb):
    write_config(**sections())
    labels = [
        {"id": f"on {day}", "label": "fraud", "labeled_at": START + 9 * DAY} for day in (0, 1)
    ]
    records = [*map(payment, range(9)), *labels, payment(10), payment(11)]
    printed = streamnb("run", "--input", write("all.jsonl", records)).out.splitlines()
    assert [json.loads(line)["status"] for line in printed] == ["warming_up"] * 9 + ["ok"] * 2


def test_a_missing_future_or_bad_time_is_told_of(streamnb):
    write_config(**sections())
    records = [
        payment(0),
        payment(1, time=None),
        payment(2, time="2999-01-01"),
        payment(3, time="noon"),
    ]
    done = streamnb("run", "--input", write("all.jsonl", records))
    assert len(done.out.splitlines()) == 3
    for told in ("1 event had no 'time'", "1 record lay in the future", "'time'", "not 'noon'"):
        assert told in done.err
