"""What a model makes of the decisions and reviews that the journal tells of."""

import json
import time

import pytest

from streamnb.ledger.copying import LedgerCopy
from streamnb.ledger.entry import ENTRIES, decode_entries, keys_of
from streamnb.ledger.review_queue import ITEMS
from streamnb.positions import log_name
from streamnb.server.callers import Owners
from streamnb.snapshots.backup import copy_store, restore
from streamnb.snapshots.format import open_snapshot, write_snapshot
from tests.worker.rig import Rig, configured, erase

LABELS = [{"id": name, "text": name, "label": name} for name in ("ham", "spam")]
KINDS_OF_MESSAGE = ["predictions", "reviews", "dead_letters", "journal"]
LOOPS = pytest.mark.parametrize("loop", [{}, {"assume": {"spam": "spam"}}], ids=["open", "closed"])


def reviewing(feedback=(), model=(), review=(), **sections):
    """Until it has labels it sends each event to review, and after them none."""
    model = {"classes": ["ham", "spam"], "fallback": "review", "min_labels": 1} | dict(model)
    review = {"actions": ["review"]} | dict(review)
    rig = Rig(configured(feedback=dict(feedback), model=model, review=review, **sections))
    rig.log = log_name(rig.stream, "topic")
    return rig


def tell(rig, teller):
    journal = rig.beside("streamnb.journal")
    journal.now = journal.timestamp = rig.now
    journal.feed(*teller.messages["journal"])
    return journal


def queue_of(rig):
    leased = rig.worker.ledger.queue.lease("ann", 99, (), (), time.time())[0]
    return {json.loads(one.message)["id"]: (one.item.is_owed, one.entry.event) for one in leased}


@pytest.mark.parametrize("order", ["before", "after"])
def test_reviews_return_to_a_store_that_learns_their_events_again(order):
    live, again = reviewing(), reviewing()
    events = [{"id": name, "text": name} for name in "abc"]
    assert [one["decision"] for one in live.feed(*events)] == ["review"] * 3
    live.feed(*(later := [*LABELS, {"id": "c", "label": "ham"}]))
    assert queue_of(live) == {name: (True, {"text": name}) for name in "ab"}

    journal, again.published = again.beside("streamnb.journal"), len(live.records)
    journal.feed(*live.messages["journal"] * (order == "before"))
    again.feed(*events, *later)
    journal.feed(*live.messages["journal"] * (order == "after"))
    assert queue_of(again) == queue_of(live)
    assert not any(rig.messages[kind] for rig in (again, journal) for kind in KINDS_OF_MESSAGE)


def test_a_review_returns_if_only_its_item_was_lost_and_not_once_it_has_left():
    rig = reviewing()
    advance, journal = rig.store.advance, rig.beside("streamnb.journal")
    rig.store.advance = lambda moves, edit: ITEMS in edit.rows or advance(moves, edit)
    rig.feed({"id": "a", "text": "a"})
    rig.store.advance = advance
    assert not queue_of(rig)
    journal.feed(*rig.messages["journal"])
    assert queue_of(rig) == {"a": (True, {"text": "a"})}
    rig.worker.ledger.queue.remove(rig.store.rows(ITEMS))
    journal.feed(*rig.messages["journal"])
    assert not queue_of(rig)


@LOOPS
@pytest.mark.parametrize("shadow", [False, True])
def test_word_of_an_event_that_has_left_takes_no_room_from_those_that_wait(loop, shadow):
    bounds, events = loop | {"max_events": 2}, [{"id": name, "text": name} for name in "abcd"]
    live = reviewing(bounds)
    live.feed(*events)
    reader = reviewing(bounds, {"shadow": True}) if shadow else live
    reader.feed(*events * shadow)
    assert not tell(reader, live).outcomes
    assert reader.store.rows(ENTRIES).keys() == set(keys_of([b"c", b"d"]))
    assert queue_of(reader).keys() == {"c", "d"}
    reader.feed({"id": "c", "label": "ham"}, {"id": "d", "label": "spam"})
    assert reader.counts() == {"ham": 1, "spam": 1}


@LOOPS
@pytest.mark.parametrize("order", ["before", "after"])
def test_a_live_model_takes_no_review_from_another_for_an_event_that_it_decides(loop, order):
    doubting, sure = reviewing(loop), reviewing(loop, {"name": "sure"})
    sure.feed(*LABELS)
    assert doubting.feed(event := {"id": "a", "text": "ham"})[0]["decision"] == "review"
    if order == "before":
        tell(sure, doubting)
    assert sure.feed(event)[0]["decision"] == "ham"
    if order == "after":
        tell(sure, doubting)
    assert not queue_of(sure)


def test_a_shadow_queues_what_the_live_model_did_and_not_what_it_would():
    live, shadow = reviewing(), reviewing(model={"shadow": True, "min_labels": 9})
    records = [{"id": "a", "text": "ham"}], LABELS, [{"id": "b", "text": "ham"}]
    for rig, decisions in ((live, ["review", "ham"]), (shadow, ["review", "review"])):
        assert [one["decision"] for some in records for one in rig.feed(*some)] == decisions
    tell(shadow, live)
    assert queue_of(shadow) == queue_of(live) == {"a": (True, {"text": "ham"})}


def test_a_rebuild_counts_no_review_as_expired_that_was_due_before_it():
    live, again = (reviewing(review={"deadline": "100s"}) for _ in range(2))
    live.timestamp = again.timestamp = live.now
    live.feed(event := {"id": "a", "text": "a"})
    again.now, again.published = 5_000.0, 1
    again.feed(event)
    journal = again.beside("streamnb.journal")
    journal.now, journal.timestamp = again.now, live.now
    journal.feed(*live.messages["journal"])
    assert decode_entries(again.store.rows(ENTRIES)).popitem()[1].review
    assert not any(report.expired_reviews for report in journal.reports)


def test_word_that_waits_for_its_event_is_its_tenants():
    live, again = (reviewing(tenants={"field": "org", "scoped_ids": False}) for _ in range(2))
    live.feed({"id": "a", "text": "a", "org": "acme"})
    tell(again, live)
    owners, keys = Owners(again.config, again.store), keys_of([b"a"])
    assert (owners.foreign("acme", keys), owners.foreign("other", keys)) == (set(), set(keys))
    erase(again.config, again.store, tenant="acme")
    assert b"acme" not in again.store.rows(ENTRIES)[keys[0]]


def test_a_shadows_queue_keeps_to_its_size():
    review = {"max_queue": 5, "audit_share": 1}
    live, shadow = reviewing(review=review), reviewing(review=review, model={"shadow": True})
    for rig in (live, shadow):
        rig.feed(*LABELS)
        for number in range(20):
            rig.feed({"id": number, "text": "ham"})
    tell(shadow, live)
    assert len(shadow.store.rows(ITEMS)) == len(live.store.rows(ITEMS)) == 5


@pytest.mark.parametrize("order", ["before", "after"])
def test_a_backlogs_review_is_due_from_when_it_was_decided(order):
    live, again = (reviewing(review={"deadline": "100s"}) for _ in range(2))
    live.timestamp = again.timestamp = live.now - 500
    live.feed(event := {"id": "a", "text": "a"})
    again.published = 1
    again.feed(*[event] * (order == "after"))
    tell(again, live)
    again.feed(*[event] * (order == "before"))
    assert queue_of(again) == queue_of(live) == {"a": (True, {"text": "a"})}


def export(rig, path):
    with path.open("wb") as file:
        write_snapshot(file, rig.config, *copy_store(rig.store))


def imported(path, **model):
    rig = reviewing(model=model)
    with open_snapshot(path) as snapshot:
        restore(rig.config, rig.store, snapshot, "rewind")
    return Rig(rig.config, rig.store)


def test_a_snapshot_has_the_reviews_that_came_while_it_was_taken(tmp_path, monkeypatch):
    live, catch_up = reviewing(), LedgerCopy.catch_up
    live.feed({"id": "a", "text": "a"})
    coming = [{"id": "b", "text": "b"}]

    def late(copy):
        live.feed(*coming)
        coming.clear()
        catch_up(copy)

    monkeypatch.setattr(LedgerCopy, "catch_up", late)
    export(live, tmp_path / "snapshot")
    assert queue_of(imported(tmp_path / "snapshot")).keys() == {"a", "b"}


def test_a_shadow_gets_the_review_that_its_snapshot_was_just_too_early_for(tmp_path):
    live = reviewing()
    queue, add = live.worker.ledger.queue, live.worker.ledger.queue.add
    queue.add = lambda offered: (export(live, tmp_path / "snapshot"), add(offered))[1]
    live.feed({"id": "a", "text": "a"})
    shadow = imported(tmp_path / "snapshot", name="next", shadow=True)
    assert not queue_of(shadow)
    tell(shadow, live)
    assert queue_of(shadow) == {"a": (True, {"text": "a"})}


@LOOPS
@pytest.mark.parametrize("between", ["", "bcd"], ids=["edited", "used anew"])
def test_an_ids_second_review_takes_the_place_of_its_first(loop, between):
    bounds, review = loop | {"max_events": 2}, {"deadline": "100s"}
    live, shadow = reviewing(bounds, review=review), reviewing(bounds, {"shadow": True}, review)
    for rig in (live, shadow):
        rig.timestamp = rig.now
        rig.feed({"id": "a", "text": "old"}, *({"id": name, "text": name} for name in between))
        rig.timestamp = rig.now = rig.now + 500
        rig.feed({"id": "a", "text": "new"})
    journal = shadow.beside("streamnb.journal")
    journal.now = live.now
    for message in live.messages["journal"]:
        journal.timestamp = message["~at"]
        journal.feed(message)
    assert queue_of(shadow) == queue_of(live) == {"a": (True, {"text": "new"})}


def test_a_models_own_word_does_not_end_a_lease_on_a_review_that_it_was_once_told_of():
    live, again = reviewing(), reviewing()
    live.timestamp = again.timestamp = live.now
    live.feed(event := {"id": "a", "text": "old"})
    again.published = 1
    again.feed(event)
    journal = tell(again, live)
    again.timestamp = again.now = journal.timestamp = journal.now = again.now + 5
    again.feed({"id": "a", "text": "new"})
    assert queue_of(again).keys() == {"a"}
    leased = again.store.rows(ITEMS)
    journal.feed(*again.messages["journal"])
    assert again.store.rows(ITEMS) == leased


def test_a_shadow_gets_the_second_review_of_an_id_whose_first_is_in_its_snapshot(tmp_path):
    live = reviewing()
    live.feed({"id": "a", "text": "old"})
    live.worker.ledger.queue.remove(live.store.rows(ITEMS))
    export(live, tmp_path / "snapshot")
    shadow = imported(tmp_path / "snapshot", name="next", shadow=True)
    shadow.records = list(live.records)
    live.messages["journal"].clear()
    for rig in (live, shadow):
        rig.feed({"id": "a", "text": "new"})
    tell(shadow, live)
    assert queue_of(shadow) == queue_of(live) == {"a": (True, {"text": "new"})}
