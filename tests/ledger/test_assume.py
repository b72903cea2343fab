"""`[feedback] assume`: labels that never come."""

import pytest

from streamnb.positions import Position
from streamnb.snapshots.backup import copy_store
from streamnb.transports.protocol import SourceStatus
from tests.worker.rig import Rig, configured, fresh_fit, retract

LOSS = {"approve": {"legit": 0, "fraud": {"field": "size"}}, "block": {"legit": 50, "fraud": 0}}
SMALL, LARGE = {"text": "milk", "size": 1}, {"text": "gold", "size": 1e6}


def assuming(url="memory://", read="replica", **bounds):
    feedback = {"window": "100s", "assume": {"approve": "legit"}, **bounds}
    return Rig(configured(url, {"text": "text"}, read, loss=LOSS, feedback=feedback))


def later(rig, seconds):
    rig.now += seconds
    rig.feed()
    return rig.counts()


@pytest.mark.parametrize("read", ["replica", "lazy"])
def test_only_an_unlabelled_event_with_that_decision_is_assumed_and_only_once(store_url, read):
    rig = assuming(store_url, read)
    rig.feed(*(SMALL | {"id": n} for n in range(4)), LARGE | {"id": 4})
    rig.feed({"id": 0, "label": "fraud"}, {"id": 1, "retract": True})
    assert later(rig, 99) == {"legit": 0, "fraud": 1}
    other = rig.restarted(rig.config)
    other.now = rig.now
    assert later(rig, 2) == later(other, 2) == later(rig, 500) == {"legit": 2, "fraud": 1}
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
