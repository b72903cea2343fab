"""`[feedback] assume`: labels that never come."""

import pytest

from streamnb.positions import Position
from streamnb.snapshots.backup import copy_store
from streamnb.transports.protocol import SourceStatus
from tests.stores.kinds import on_every_store
from tests.worker.rig import Rig, configured, fresh_fit, retract

LOSS = {"approve": {"legit": 0, "fraud": {"field": "size"}}, "block": {"legit": 50, "fraud": 0}}
SMALL, LARGE = {"text": "milk", "size": 1}, {"text": "gold", "size": 1e6}


def assuming(url="memory://", read="replica", more=None, **bounds):
    feedback = {"window": "100s", "assume": {"approve": "legit"}, **bounds}
    sections = {"loss": LOSS, "feedback": feedback, "model": {"min_labels": 0}} | (more or {})
    return Rig(configured(url, {"text": "text"}, read, **sections))


def later(rig, seconds):
    rig.now += seconds
    rig.feed()
    return rig.counts()


@pytest.mark.parametrize("read", ["replica", "lazy"])
@on_every_store
def test_only_an_unlabelled_event_with_that_decision_is_assumed_and_only_once(store_url, read):
    rig = assuming(store_url, read)
    rig.feed(*(SMALL | {"id": n} for n in range(4)), LARGE | {"id": 4})
    rig.feed({"id": 0, "label": "fraud"}, {"id": 1, "retract": True})
    assert later(rig, 0.5) == {"legit": 0, "fraud": 1}
    other = rig.restarted(rig.config)
    other.now = rig.now
    assert later(rig, 101) == later(other, 101) == later(rig, 500) == {"legit": 2, "fraud": 1}
    labelled = [SMALL | {"label": label} for label in ("legit", "legit", "fraud")]
    assert rig.probabilities([SMALL]) == fresh_fit(labelled, [SMALL], {"text": "text"})
    assert sum(report.assumed_labels for report in rig.reports) == 2
    assert sum(len(verdicts.truths) for verdicts in rig.verdicts) == 3
    assert rig.last_state.totals["ledger_size"] == 0


def test_for_a_second_window_an_assumption_can_be_corrected_or_withdrawn(store_url):
    rig = assuming(store_url)
    rig.feed(*(SMALL | {"id": n} for n in range(3)))
    assert later(rig, 101) == {"legit": 3, "fraud": 0}
    assert copy_store(rig.store)[2]["window"][b"kept"] == b"3"
    rig.feed({"id": 0, "label": "fraud", "labeled_at": 1_001})
    assert rig.counts() == {"legit": 2, "fraud": 1}
    assert retract(rig.config, rig.store, "assumed").changes.total() == 3
    assert later(rig, 101) == {"legit": 0, "fraud": 1}


def test_an_id_that_is_pushed_out_is_not_assumed_and_assumed_ones_take_no_room():
    rig = assuming(max_events=10)
    rig.feed(*(SMALL | {"id": f"crowd{n}"} for n in range(15)))
    assert later(rig, 101)["legit"] == 10
    for step in range(6):
        rig.feed(*(SMALL | {"id": f"{step}-{n}"} for n in range(5)))
        later(rig, 51)
    assert later(rig, 101)["legit"] == 40


def test_an_event_whose_decision_a_crash_kept_from_the_store_is_still_assumed():
    rig = assuming()
    rig.worker.ledger.keep = lambda *_: []
    rig.feed(SMALL | {"id": 1}, LARGE | {"id": 2})
    assert later(rig, 101) == {"legit": 1, "fraud": 0}


def test_nothing_is_assumed_until_every_partition_has_been_read_past_the_window():
    rig, reached = assuming(), {}
    rig.status = lambda: SourceStatus(streams=["events:0", "labels:0"], reached=reached)
    rig.now, rig.timestamp = 1e6, 1_000
    rig.feed(SMALL | {"id": 1})
    held = Position(1, "topic")
    reached["events:0"] = held, 1e6
    assert later(rig, 1)["legit"] == 0

    other = rig.beside("labels")
    other.now, other.status = 1e6, rig.status
    other.feed(b"{")
    for at, expected in ((1_099, 0), (1_101, 1)):
        reached["labels:0"] = held, at
        assert later(other, 1)["legit"] == expected


def test_a_label_is_assumed_once_real_ones_would_usually_have_come_and_is_judged_at_the_end():
    rig = assuming(keep="1s")
    rig.feed(*(SMALL | {"id": n} for n in range(5)))
    rig.now += 40
    rig.feed(SMALL | {"id": "new"}, {"id": 0, "label": "fraud"})
    assert rig.counts() == {"legit": 4, "fraud": 1}
    assert later(rig, 9)["legit"] == 4  # One delay of 40, and three of none, make a mean of 10.
    assert later(rig, 2)["legit"] == 5
    assert later(rig, 30)["legit"] == 5
    rig.feed({"id": 1, "label": "fraud"})  # However short `keep` is, its window is still open.
    assert (rig.counts(), rig.verdicts) == ({"legit": 4, "fraud": 2}, [])
    later(rig, 100)
    truths = [truth for verdicts in rig.verdicts for truth in verdicts.truths]
    assert sorted(truths) == ["fraud"] * 2 + ["legit"] * 4
    assert [delay for report in rig.reports for delay in report.label_delays] == [40, 81]


def test_an_event_with_no_decision_is_taken_to_have_had_the_first_that_assumes():
    rig = assuming(more={"model": {}})
    assert rig.feed(LARGE | {"id": 1})[0]["decision"] is None
    assert later(rig, 101) == {"legit": 1, "fraud": 0}


@pytest.mark.parametrize("order", ["first", "soon", "late"])
def test_a_shadow_assumes_by_the_decision_that_was_served(order):
    live, events = assuming(), [SMALL | {"id": 1}, LARGE | {"id": 2}, SMALL | {"id": 3}]
    live.feed(*events)
    contrary = {"approve": LOSS["block"], "block": LOSS["approve"]}
    shadow = assuming(more={"loss": contrary, "model": {"min_labels": 0, "shadow": True}})
    journal = shadow.beside("streamnb.journal")
    journal.feed(*live.messages["journal"] * (order == "first"))
    assert [one["decision"] for one in shadow.feed(*events)] == ["block", "approve", "block"]
    journal.feed(*live.messages["journal"] * (order == "soon"))
    shadow.now += 40
    shadow.feed({"id": 3, "label": "fraud"})
    journal.feed(*live.messages["journal"] * (order == "late"))
    assert later(shadow, 101) == {"legit": 1, "fraud": 1}
    assert shadow.probabilities([SMALL, LARGE]) == fresh_fit(
        [SMALL | {"label": "legit"}, SMALL | {"label": "fraud"}], [SMALL, LARGE], {"text": "text"}
    )
    assert (shadow.messages["journal"], shadow.letters()) == ([], [])


def test_a_live_model_goes_by_its_own_decisions_whatever_another_has_served():
    live, other = assuming(), assuming(more={"model": {"fallback": "block"}})
    for rig in (live, other):
        rig.feed(SMALL | {"id": 1})
    live.beside("streamnb.journal").feed(*other.messages["journal"], *live.messages["journal"])
    assert later(live, 101) == {"legit": 1, "fraud": 0}


def test_an_assumed_label_leaves_the_item_in_the_queue():
    rig = assuming(more={"review": {"audit_share": 1}})
    rig.feed(SMALL | {"id": 1}, SMALL | {"id": 2})
    rig.now += 40
    rig.feed({"id": 1, "label": "fraud"})
    assert rig.counts() == {"legit": 1, "fraud": 1}
    assert rig.worker.ledger.queue.lease("ann", 5, (), (), rig.now)[2] == 1


def test_an_event_whose_only_labeler_is_retracted_is_assumed():
    rig = assuming()
    rig.feed(SMALL | {"id": 1}, {"id": 1, "label": "fraud", "labeler": "bot"})
    retract(rig.config, rig.store, "bot")
    assert later(rig, 101) == {"legit": 1, "fraud": 0}


def test_a_labelled_event_that_is_pushed_out_is_judged_then():
    rig = assuming(max_events=2)
    rig.feed(SMALL | {"id": 0})
    rig.feed({"id": 0, "label": "fraud"}, SMALL | {"id": 1}, SMALL | {"id": 2})
    assert [verdicts.truths for verdicts in rig.verdicts] == [["fraud"]]


@pytest.mark.parametrize("crashes", [False, True])
def test_a_replay_assumes_an_event_that_it_meets_after_the_word_of_its_decision(crashes):
    live, rebuilt = assuming(), assuming()
    live.feed(SMALL | {"id": 1}, LARGE | {"id": 2})
    rebuilt.beside("streamnb.journal").feed(*live.messages["journal"])
    rebuilt.published = 2
    if crashes:
        rebuilt.worker.ledger.keep = lambda *_: []
    assert rebuilt.feed(SMALL | {"id": 1}, LARGE | {"id": 2}) == []
    assert later(rebuilt, 101) == {"legit": 1, "fraud": 0}
    assert [verdicts.truths for verdicts in rebuilt.verdicts] == [["legit"]]
