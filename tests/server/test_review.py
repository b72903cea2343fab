"""The review queue, as workers feed it and reviewers take from it."""

import json
import time

import pytest

from streamnb.config import Config
from streamnb.ledger.answering import ANSWER_SECONDS, Answering
from streamnb.ledger.commands import Command
from streamnb.ledger.digests import key_of
from streamnb.ledger.entry import Statement
from streamnb.ledger.review_queue import ITEMS, LEASE_SECONDS, MESSAGES
from streamnb.ledger.undoing import give
from tests.server.support import LESSONS, MAIL
from tests.stores.kinds import on_every_store
from tests.worker.rig import Rig


def doubtful(count, start=1):
    """Mails that differ only in what it costs to deliver one that is spam."""
    return [{"id": n, "text": "free lunch", "size": n} for n in range(start, start + count)]


def worker(url="memory://", **review):
    sections = {"store": {"url": url}, "review": MAIL["review"] | review}
    rig = Rig(Config.parse(MAIL | sections))
    rig.feed(*LESSONS)
    return rig


def leased(rig, reviewer="ann", count=100, held=(), skipped=(), later=0):
    given, _, _ = rig.worker.ledger.queue.lease(
        reviewer, count, set(held), skipped, rig.now + later
    )
    return [json.loads(one.message)["id"] for one in given]


@on_every_store
def test_the_costliest_doubt_comes_first_and_goes_to_one_reviewer_at_a_time(store_url):
    rig = worker(store_url)
    rig.feed(*doubtful(3), {"id": "sure", "text": "lunch at noon " * 9}, *doubtful(2, 4))
    assert leased(rig, "ann", 2) == [5, 4]
    assert leased(rig, "bob", 2) == [3, 2]
    rig.feed(*doubtful(5))  # Repeats take no lease away.
    assert leased(rig, "eve") == [1]
    assert leased(rig, "new", later=LEASE_SECONDS) == [5, 4, 3, 2, 1]


def test_an_item_leaves_with_a_label_from_anywhere_or_with_the_window(store_url):
    rig = worker(store_url)
    rig.feed(*doubtful(3), {"id": 3, "label": "ham"})
    rig.beside("labels").feed({"id": 2, "label": "ham"})
    assert [len(rig.store.read({table: None})[1][table]) for table in (ITEMS, MESSAGES)] == [1, 1]
    rig.now += 31 * 86_400
    rig.feed()
    assert rig.store.read({ITEMS: None, MESSAGES: None})[1] == {ITEMS: {}, MESSAGES: {}}


def test_a_full_queue_drops_no_review_and_the_others_get_their_best_other_action():
    rig = worker(max_queue=10)
    decisions = {
        p["id"]: p["decision"] for p in rig.feed(*doubtful(14)) + rig.feed(*doubtful(2, 31))
    }
    reviewed = [given for given, decision in decisions.items() if decision == "review"]
    assert sorted(leased(rig)) == reviewed == [one["id"] for one in rig.messages["reviews"]]
    assert len(reviewed) == 10
    assert None not in decisions.values()
    assert sum(report.declined_reviews.total() for report in rig.reports) == 6


def test_audits_give_way_in_a_full_queue():
    rig = worker(max_queue=10, audit_share=1)
    rig.feed(*({"id": f"audit{n}", "text": "lunch at noon " * 9} for n in range(20)))
    rig.feed(*doubtful(8))
    ids = leased(rig)
    assert [n for n in ids if isinstance(n, int)] == list(range(8, 0, -1))
    assert len(ids) == len(rig.store.read({MESSAGES: None})[1][MESSAGES]) == 10
    assert worker(max_queue=0).worker.ledger.queue is None


def test_a_snapshot_holds_the_queue(streamnb, tmp_path):
    (tmp_path / "streamnb.toml").write_text('features.text = "text"')
    worker(f"sqlite:///{tmp_path}/streamnb.db").feed(*doubtful(2))
    streamnb("export", "copy.jsonl")
    streamnb("import", "copy.jsonl", "--store", "sqlite:///copy.db")
    assert leased(
        Rig(Config.parse(MAIL | {"store": {"url": f"sqlite:///{tmp_path}/copy.db"}}))
    ) == [2, 1]


@pytest.fixture
def desk(start):
    def open_(events, **sections):
        ask = start(**MAIL | sections)
        ask("/v1/events", LESSONS)
        ask("/v1/decide", events)
        return ask

    return open_


def take(ask, session="s", count=1, **more):
    return ask("/v1/review/next", {"session": session, "count": count, **more})


def label(ask, given, name, status=200, labeler="ann", **more):
    answer = {"session": "s", "id": given, "label": name, "labeler": labeler}
    return ask("/v1/review/label", answer | more, status)


def test_label_undo_and_skip(desk):
    ask = desk(doubtful(3), feedback={"blocked_labelers": ["bot"]})
    first, second = take(ask, count=2)["items"]
    assert (first["id"], second["id"]) == ("3", "2")
    assert label(ask, "3", "eggs", 422)["reason"] == "unknown_label"
    assert label(ask, "3", "ham", 403, "Bot")["reason"] == "forbidden"
    assert label(ask, "99", "ham", 422)["reason"] == "unmatched_feedback"
    effect = label(ask, "3", "spam")
    assert (effect["outcome"], effect["guess"]) == ("learned", "ham")
    assert effect["after"] > effect["before"] == dict(first["guess"]["probabilities"])["spam"]
    offer = take(ask, count=0, held=[first["key"]], skipped=[second["key"]])
    assert (offer["gone"], offer["length"]) == ([first["key"]], 2)
    assert take(ask, "other")["items"][0]["id"] == "2"

    original = {"audit": True, "at": 5, "event": {"note": "as it was"}}
    undo = {"session": "s", "id": "3", "label": None, "labeler": "ann", "original": original}
    assert ask("/v1/review/label", undo)["outcome"] == "retracted"
    assert ask("/v1/model")["classes"] == {"ham": 1, "spam": 1}
    items = {item["id"]: item for item in take(ask, count=5)["items"]}
    assert (items.keys(), items["3"]["at"], items["3"]["guess"]) == ({"3", "1"}, 5, None)
    assert items["3"]["fields"][0]["pieces"] == [["as it was", 0]]


def test_an_undo_brings_back_the_label_that_it_had_overruled(desk):
    ask = desk(doubtful(1))
    ask("/v1/events", {"id": 1, "label": "spam", "labeler": "bank"})
    outcomes = [label(ask, "1", name, overrule=True)["outcome"] for name in ("ham", None)]
    assert outcomes == ["corrected"] * 2
    assert (ask("/v1/model")["classes"], take(ask)["items"]) == ({"ham": 1, "spam": 2}, [])


def test_a_stale_answer_is_refused_and_a_late_one_keeps_its_time(desk):
    ask, earlier = desk(doubtful(3)), time.time() - 60
    label(ask, "1", "spam", labeler="bob")
    for at in (earlier, 0):
        assert label(ask, "1", "ham", 409, at=at)["message"] == "'bob' has labelled it 'spam'"
    assert label(ask, "1", "ham", 409, "bob", at=earlier)["reason"] == "stale"
    assert label(ask, "1", None, 409)["reason"] == "not_labelled"
    assert label(ask, "1", "SPAM")["outcome"] == "repeated"
    assert label(ask, "1", "ham")["outcome"] == "corrected"

    label(ask, "2", "ham", at=earlier)  # A newer label is still on its way.
    ask("/v1/events", {"id": 2, "label": "spam", "labeled_at": earlier + 1})
    label(ask, "3", "ham", at=earlier + 1e6)
    ask("/v1/events", {"id": 3, "label": "spam"})
    assert [ask(f"/v1/events/{n}")["label"] for n in (2, 3)] == ["spam", "spam"]


def test_an_answer_that_no_worker_has_read_yet_holds_its_item_for_a_while(store_url):
    rig = worker(store_url)
    rig.feed(*doubtful(1))
    ann, bob = (
        Answering(rig.store, key_of(rig.config, "1", None), Statement(rig.now, name, who))
        for name, who in (("ham", "ann"), ("spam", "bob"))
    )
    assert ann.take(rig.now, overrule=False) is None
    rig.feed(*doubtful(1))
    assert (bob.take(rig.now, overrule=False).labeler, leased(rig)) == ("ann", [])
    ann.release()
    assert bob.take(rig.now, overrule=False) is None
    assert leased(rig, later=ANSWER_SECONDS) == [1]


def test_events_return_to_the_queue_when_their_labels_are_taken_back(store_url):
    rig = worker(store_url)
    rig.feed(*doubtful(4), {"id": "sure", "text": "lunch at noon " * 9})
    rig.feed({"id": 3, "label": "ham", "labeler": "ann"})
    rig.feed(*({"id": n, "label": "spam", "labeler": "eve"} for n in (1, 2, 3, "sure")))
    rig.feed({"id": 4, "label": "spam", "labeler": "bob"})
    assert leased(rig) == []
    give(rig.config, rig.store, Command.retract(rig.config, "eve"))
    rig.feed({"id": 4, "retract": "own", "labeler": "bob"})
    assert leased(rig) == ["4", "2", "1"]


def test_a_labeler_is_retracted_over_http_after_a_dry_run(desk):
    ask = desk(doubtful(3))
    keys = {item["id"]: item["key"] for item in take(ask, count=3)["items"]}
    label(ask, "1", "ham")
    for given in "123":
        label(ask, given, "spam", labeler="eve", overrule=True)
    answered = dict.fromkeys(keys.values(), "eve")
    assert take(ask, answered=answered)["overruled"] == {}
    retract, counts = "/v1/review/retract", {"statements": 3, "removed": 2, "restored": 1}
    assert "ISO 8601" in ask(retract, {"labeler": "eve", "since": "noon"}, 422)["message"]
    assert ask(retract, {"labeler": "eve", "since": " "}, 422)["reason"] == "malformed"
    assert ask(retract, {"labeler": "eve", "since": "2999-01-01"})["statements"] == 0
    for dry_run, spam, queued in ((True, 4, 0), (False, 1, 2)):
        told = ask(retract, {"labeler": "Eve", "dry_run": dry_run})
        assert told == counts | {"requeued": 2, "problems": []}
        assert (ask("/v1/model")["classes"]["spam"], take(ask)["length"]) == (spam, queued)
    assert take(ask, answered=answered)["overruled"].keys() == answered.keys()


def test_an_answer_follows_a_renamed_class_and_is_told_of_a_dropped_one(start):
    ask = start(features={"text": "text"}, feedback={}, review={"audit_share": 1})
    ask("/v1/events", LESSONS)
    ask("/v1/decide", doubtful(2))
    keys = [item["key"] for item in take(ask, count=2)["items"]]
    label(ask, "1", "spam")
    ask("/v1/classes/rename", {"old": "spam", "new": "junk"})
    assert label(ask, "1", "spam", labeler="bob")["outcome"] == "repeated"
    ask("/v1/classes/drop", {"old": "junk"})
    assert label(ask, "2", "spam", 422)["message"] == "the class 'spam' has been dropped"
    offer = take(ask, "other", answered=dict.fromkeys(keys, "ann"))
    [item] = offer["items"]
    assert (item["id"], offer["overruled"]) == ("1", {item["key"]: {"labeler": "", "label": None}})


def test_a_queue_that_was_full_takes_cheap_doubts_again_once_it_has_room(monkeypatch):
    monkeypatch.setattr("streamnb.ledger.review_queue._FULL_SECONDS", 0)
    rig = worker(max_queue=2)
    rig.feed(*doubtful(4, 11))
    rig.feed({"id": 14, "label": "ham"}, {"id": 13, "label": "spam"})
    rig.feed({"id": 1, "text": "free lunch"})
    assert leased(rig) == [1]


@pytest.mark.parametrize("weigh", [False, True])
def test_the_words_that_weighed_most_are_marked_as_they_were_written(desk, weigh):
    text = "FR\u200bEE, unknown <b>Lunch</b>… 免费领取"
    event = {"id": 1, "user": {"tags": ["a"], "age": None}, "text": text, "size": 9}
    ask = desk([], model={"weigh": weigh}, review={"actions": ["review"], "fields": "all"})
    ask("/v1/events", {"text": "免费", "label": "spam"})
    ask("/v1/decide", event)
    [item] = take(ask)["items"]
    assert [field["name"] for field in item["fields"]] == ["text", "size", "user.tags"]
    pieces = item["fields"][0]["pieces"]
    assert "".join(piece for piece, _ in pieces) == text
    is_spam = item["guess"]["probabilities"][0][0] == "spam"
    sides = {piece: (share > 0) == is_spam for piece, share in pieces if share}
    assert (sides.pop("FR\u200bEE"), sides.pop("Lunch")) == (True, False)
    assert ("".join(sides), set(sides.values())) == ("免费", {True})


def test_an_audit_hides_the_guess_until_it_is_answered_and_audits_are_mixed_in(desk):
    sure = [{"id": f"audit{n}", "text": "lunch at noon " * 9} for n in range(100)]
    ask = desk([*sure, *doubtful(100)], review=MAIL["review"] | {"audit_share": 1})
    items = [item for session in "abcde" for item in take(ask, session, 20)["items"]]
    audits = [item for item in items if item["audit"]]
    assert 0 < len(audits) < 50
    for item in audits:
        assert item["guess"] is None
        assert item["fields"] == [{"name": "text", "pieces": [[sure[0]["text"], 0]], "share": 0}]
    assert label(ask, audits[0]["id"], "spam")["guess"] == "ham"
    assert abs(audits[0]["at"] - time.time()) < 600


def test_of_a_large_event_the_configured_fields_are_shown(desk):
    [item] = take(desk([doubtful(1)[0] | {"attachment": "x" * 20_000}]))["items"]
    assert [field["name"] for field in item["fields"]] == ["text", "size"]


@pytest.mark.parametrize(
    ("fields", "shown"), [(["size"], {"size"}), ("configured", {"text", "size"})]
)
def test_an_item_that_returns_shows_no_field_that_it_did_not_at_first(desk, fields, shown):
    events = [event | {"email": "ann@example.com"} for event in doubtful(1)]
    ask = desk(events, feedback={"subject": "email"}, review=MAIL["review"] | {"fields": fields})
    [first] = take(ask)["items"]
    label(ask, first["id"], "ham", labeler="bot")
    ask("/v1/review/retract", {"labeler": "bot"})
    [again] = take(ask)["items"]
    assert [{field["name"] for field in one["fields"]} for one in (first, again)] == [shown] * 2


def test_without_its_sections_there_is_no_queue(start):
    ask = start(features={"text": "text"})
    assert "[review]" in ask("/v1/review/next", {"session": "s"}, 404)["message"]
    assert "[feedback]" in ask("/v1/review/labelers", status=404)["message"]
