import base64
import json
import math
from datetime import UTC, datetime
from random import Random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streamnb.errors import UnavailableError
from streamnb.ledger.queues import Totals
from streamnb.model.terms import extractor
from streamnb.model.tokens.tokenizer import tokenize
from tests.worker.rig import FEATURES, Rig, configured, fresh_fit, retract

E1, E2 = {"id": 1, "text": "win cash"}, {"id": 2, "text": "see you"}


def rig_with_ledger(url="memory://", bounds=None, **sections):
    return Rig(configured(url, feedback=bounds or {}, **sections))


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


@pytest.mark.parametrize("batch_size", [1, 2000])
def test_a_label_is_learned_repeated_corrected_and_retracted(store_url, batch_size):
    rig = rig_with_ledger(store_url, worker={"batch_size": batch_size})
    rig.feed(E1, {"id": "1", "label": "ham"}, {"id": 1, "label": "HAM"}, E1 | {"label": "spam"})
    assert (rig.counts(), rig.model.classes.version) == ({"spam": 1}, 2)
    rig.feed({"id": 1, "retract": True}, {"id": 1, "retract": "true"})
    assert (rig.counts(), rig.model.classes.version) == ({}, 3)
    assert rig.last_state.series["vocabulary_size"]["text"] == 0
    assert rig.outcomes == dict.fromkeys(("scored", "learned", "corrected", "retracted"), 1) | {
        "repeated": 2
    }


def test_feedback_waits_for_its_event_which_is_scored_without_it(store_url):
    labels = rig_with_ledger(store_url)
    labels.feed({"id": 1, "label": "spam"})
    assert (labels.counts(), labels.last_state.totals["waiting_feedback"]) == ({}, 1)
    events = Rig(labels.config, labels.store, "events:1")
    own, following = events.feed(E1, E2)
    assert (own["predicted"], following["predicted"]) == (None, "spam")
    assert (labels.counts(), events.last_state.totals["waiting_feedback"]) == ({"spam": 1}, 0)


def test_quality_judges_the_first_prediction_that_was_served_once():
    rig = rig_with_ledger()
    rig.feed({"text": "cash", "label": "ham"}, {"text": "you", "label": "spam"})
    [served] = rig.feed(E1)
    rig.feed(*[{"text": "win cash", "label": "spam"}] * 20, E1)
    rig.reports.clear()
    rig.now += 90
    rig.feed({"id": 1, "label": "spam"}, {"id": 1, "label": "ham"})
    [verdict] = rig.verdicts
    assert (verdict.truths, verdict.predicted, verdict.realised_loss) == (["spam"], ["ham"], [1])
    assert verdict.log_loss == pytest.approx([-math.log(served["probabilities"]["spam"])])
    assert verdict.expected_loss == [served["risks"]["ham"]]
    assert rig.reports[0].label_delays == [90]


def test_the_latest_statement_holds_whenever_it_arrives():
    rig = rig_with_ledger()
    rig.now = datetime(2026, 2, 1, tzinfo=UTC).timestamp()
    rig.feed(
        E1,
        {"id": 1, "label": "spam", "labeler": "ann", "labeled_at": "2026-01-01T12:00:00+02:00"},
        {"id": 1, "label": "ham", "labeler": "bob", "labeled_at": "2026-01-01T09:59:00Z"},
        {"id": 1, "retract": True, "labeler": "ann", "labeled_at": "2026-01-01"},
        {"id": 1, "label": "ham", "labeled_at": "yesterday"},
        {"retract": True},
    )
    assert rig.counts() == {"spam": 1}
    first, second = (letter["message"] for letter in rig.messages["dead_letters"])
    assert "'labeled_at': expected an ISO 8601 time" in first
    assert "needs the id" in second


def test_an_event_without_an_id_is_labelled_by_its_place():
    rig = rig_with_ledger()
    [prediction] = rig.feed({"text": "win"})
    rig.feed({"id": prediction["id"], "label": "spam"})
    assert rig.counts() == {"spam": 1}


@pytest.mark.parametrize("bounds", [{"window": "1h"}, {"max_events": 600, "keep": "1h"}])
def test_the_ledger_is_bounded_and_unmatched_feedback_is_a_dead_letter(store_url, bounds):
    rig = rig_with_ledger(store_url, bounds, worker={"batch_size": 350}, output={"originals": True})
    rig.feed({"id": "lost", "label": "spam"}, E1 | {"label": "ham"})
    rig.now += 3601
    rig.feed(*({"id": f"n{n}", "text": "x"} for n in range(600)))
    [letter] = rig.messages["dead_letters"]
    assert (letter["reason"], letter["source"]) == ("unmatched_feedback", "events:0:0")
    assert json.loads(base64.b64decode(letter["original_base64"]))["id"] == "lost"
    assert (rig.last_state.totals["ledger_size"], rig.last_state.totals["waiting_feedback"]) == (
        600,
        0,
    )
    assert sum(map(len, rig.store.scan("entries"))) == 601  # One is a receipt.
    assert not any(rig.store.scan("dead-letters"))
    rig.feed({"id": "n0", "label": "spam"}, {"id": 1, "retract": True})
    assert rig.counts() == {"ham": 1, "spam": 1}


def test_unmatched_feedback_outlives_the_worker_that_was_to_publish_it():
    rig = rig_with_ledger(bounds={"window": "1s"})
    rig.feed({"id": "lost", "label": "spam"})

    def broken():
        rig.worker.stop()
        raise UnavailableError("no broker")

    rig.now, rig.flush = rig.now + 2, broken
    with pytest.raises(UnavailableError):
        rig.feed()
    heir = Rig(rig.config, rig.store)
    heir.now = rig.now + 61
    heir.feed()
    assert [letter["reason"] for letter in heir.messages["dead_letters"]] == ["unmatched_feedback"]


def test_a_feature_added_later_loses_nothing_to_an_older_label():
    before = rig_with_ledger()
    before.feed(E1 | {"label": "a"})
    features = FEATURES | {"pairs": {"type": "text", "field": "text", "ngrams": 2}}
    after = Rig(configured(features=features, feedback={}), before.store, "events:1")
    kept = [{"text": "win cash", "label": "a"}, {"text": "see you", "label": "b"}]
    after.feed(*kept, {"id": 1, "retract": True})
    assert after.probabilities([E1]) == fresh_fit(kept, [E1], features)


def test_retracting_a_labeler_keeps_the_others_and_brings_back_what_it_overwrote(store_url):
    rig = rig_with_ledger(store_url, model={"calibrate": True})
    said = [
        (1, "ann", "spam", 10),
        (1, "bot", "ham", 20),
        (2, "bot", "ham", 5),
        (3, "Bot", "x", 30),
    ]
    rig.feed(
        E1,
        E2,
        {"id": 3, "text": "poison"},
        *({"id": n, "labeler": who, "label": y, "labeled_at": at(t)} for n, who, y, t in said),
    )
    planned = retract(rig.config, rig.store, "bot", 15, dry_run=True)
    assert rig.counts() == {"ham": 2, "x": 1}
    done = retract(rig.config, rig.store, "bot", 15)
    assert planned.changes == done.changes == {"corrected": 1, "retracted": 1}
    assert rig.counts() == {"ham": 1, "spam": 1}
    pairs = rig.model.head.samples["shared"].pairs.values()
    assert sorted(pair.label for pair in pairs) == ["ham", "spam"]
    assert retract(rig.config, rig.store, "bot", 15).changes.total() == 0


@pytest.mark.covering
@pytest.mark.parametrize("read", ["replica", "lazy"])
@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(seed=st.integers(0, 2**32))
def test_any_history_over_two_workers_equals_a_fresh_fit_on_the_surviving_labels(
    store_url, read, seed
):
    random = Random(seed)
    config = configured(
        store_url,
        read=read,
        feedback={},
        model={"name": f"m{seed}"},
        worker={"batch_size": random.choice([1, 4, 2000])},
    )
    rigs = [Rig(config)]
    rigs.append(Rig(config, rigs[0].store, "events:1"))
    events = {
        n: {
            "id": n,
            "text": " ".join(random.choices("abcdefghij", k=3)),
            "colour": random.choice(["red", "blue", f"only{n}"]),
            "size": 1e12 if n == 0 else random.gauss(10, 1),
        }
        for n in range(12)
    }
    arrived, statements = set(), {n: {} for n in events}

    def record(n, action, time):
        if action in ("event", "whole"):
            arrived.add(n)
        if action == "event":
            return events[n]
        who, label = random.choice(["ann", "bob", "bad"]), random.choice("xyz")
        if statements[n].get(who, (-1,))[0] <= time:
            statements[n].pop(who, None)
            statements[n][who] = time, None if action == "retract" else label
        body = {"retract": True} if action == "retract" else {"label": label}
        return (
            (events[n] if action == "whole" else {"id": n})
            | body
            | {
                "labeler": who,
                "labeled_at": at(time),
            }
        )

    def check():
        latest = {n: max(reversed(statements[n].values()), key=lambda s: s[0], default=(0, None))
                  for n in arrived}  # fmt: skip
        surviving = [events[n] | {"label": label} for n, (_, label) in latest.items() if label]
        probes = list(events.values())[1:]
        for rig in rigs:
            assert rig.probabilities(probes) == fresh_fit(surviving, probes)

    actions = ["event", "whole", "feedback", "feedback", "retract"]
    for _ in range(8):
        random.choice(rigs).feed(
            *(
                record(random.randrange(12), random.choice(actions), random.randrange(9))
                for _ in range(random.randint(1, 15))
            )
        )
        if random.random() < 0.2:
            retract(config, rigs[0].store, "bad")
            for by_labeler in statements.values():
                by_labeler.pop("bad", None)
        check()
    rigs[0].feed(record(0, "whole", 10))
    rigs[1].feed(record(0, "retract", 11))
    check()


def test_a_time_ahead_of_the_clock_gives_way_to_the_records_timestamp():
    rig = rig_with_ledger()
    rig.timestamp = 900
    rig.feed(E1, {"id": 1, "label": "ham", "labeled_at": "2099-01-01T00:00:00Z"})
    rig.feed({"id": 1, "label": "eggs", "labeler": "ann", "labeled_at": at(899)})
    assert rig.counts() == {"ham": 1}
    rig.timestamp = None
    rig.feed({"id": 1, "label": "spam"})
    assert rig.counts() == {"spam": 1}
    assert sum(report.future_labels for report in rig.reports) == 1


def test_a_record_stamped_ahead_of_the_clock_can_be_corrected_too():
    rig = rig_with_ledger()
    rig.timestamp = 4e9
    rig.feed(E1 | {"label": "ham"})
    rig.timestamp = None
    rig.feed({"id": 1, "label": "spam"})
    assert rig.counts() == {"spam": 1}


def test_waiting_feedback_cannot_pass_the_limit_on_classes():
    rig = rig_with_ledger(worker={"batch_size": 100})
    rig.feed(*({"id": n, "label": f"c{n}"} for n in range(1_003)))
    assert len(rig.feed(*({"id": n, "text": "x"} for n in range(1_003)))) == 1_003
    assert len(rig.counts()) == 1_000
    letters = rig.messages["dead_letters"]
    assert [(one["reason"], one["source"]) for one in letters] == [
        ("unknown_label", f"events:0:{n}") for n in (1_000, 1_001, 1_002)
    ]
    assert rig.last_state.totals["waiting_feedback"] == 0


def test_a_retraction_brings_no_class_back_past_the_limit():
    rig = rig_with_ledger()
    rig.feed(E1 | {"label": "gone", "labeler": "ann"}, {"id": 1, "label": "c0", "labeler": "bot"})
    rig.feed(*({"text": "x", "label": f"c{n}"} for n in range(1_000)))
    assert retract(rig.config, rig.store, "bot").changes == {"retracted": 1}
    assert (len(rig.counts()), rig.counts()["c0"]) == (1_000, 1)


def test_waiting_feedback_of_a_class_that_is_no_longer_declared_is_a_dead_letter():
    rig = rig_with_ledger()
    rig.feed({"id": 1, "label": "eggs"})
    rig = rig.restarted(configured(feedback={}, model={"classes": ["ham", "spam"]}))
    rig.feed(E1)
    [letter] = rig.messages["dead_letters"]
    assert "'eggs' is not a declared class" in letter["message"]


@pytest.mark.parametrize("labelled", [1, 3])
def test_a_label_that_comes_while_events_expire_is_not_lost(store_url, monkeypatch, labelled):
    rig = rig_with_ledger(store_url, {"window": "1h", "keep": "forever"})
    rig.feed(E1, E2, {"id": 9, "text": "other", "label": "a"})
    other, advance = rig.beside("labels"), rig.store.advance

    def overtaken(*given):
        monkeypatch.setattr(rig.store, "advance", advance)
        other.feed({"id": labelled, "label": "b"} | ({"text": "new"} if labelled == 3 else {}))
        advance(*given)

    rig.now += 4_000
    monkeypatch.setattr(rig.store, "advance", overtaken)
    rig.worker.expire()
    assert Totals.read(rig.store).unlabelled == (1 if labelled == 1 else 0)
    rig.feed({"id": labelled, "label": "c"})
    assert rig.counts() == {"a": 1, "c": 1}
    assert (Totals.read(rig.store).size, Totals.read(rig.store).kept) == (2, 2)


def test_a_batch_with_no_label_does_not_take_the_lock(store_url):
    rig = rig_with_ledger(store_url, {"max_events": 3})
    rig.feed(E1 | {"label": "ham"})
    head, rig.store.lock = rig.store.head(), None
    assert len(rig.feed(E1, E2, E2, *({"id": f"n{n}", "text": "x"} for n in range(5)))) == 8
    assert (rig.store.head(), rig.last_state.totals["ledger_size"]) == (head, 3 + 1)
    assert rig.store.positions()["events:0"].offset == 9
    assert [report.lock_seconds > 0 for report in rig.reports] == [True, False]


def test_an_id_that_comes_again_after_many_new_ones_keeps_its_first_fields(store_url):
    rig = rig_with_ledger(store_url, {"features": "first"}, worker={"batch_size": 2})
    rig.feed(E1, E2, {"id": "waits", "label": "b"}, *({"text": "x"} for _ in range(9)))
    assert len(rig.feed(E1 | {"text": "other"}, {"id": "waits", "text": "see"})) == 2
    rig.feed({"id": 1, "label": "a"})
    kept = [E1 | {"label": "a"}, {"text": "see", "label": "b"}]
    assert rig.probabilities([E1]) == fresh_fit(kept, [E1])


def test_predictions_keep_their_order_and_know_earlier_labels_but_not_their_own():
    rig = rig_with_ledger()
    events = [{"id": n, "text": f"w{n}"} for n in range(6)]
    labels = [{"id": n, "label": "ab"[n % 2]} for n in range(6)]
    records = [events[0], labels[0], events[1], events[5], events[2], labels[2], labels[1]]
    served = rig.feed(*records, labels[3], events[3])
    assert [(p["id"], p["model_version"]) for p in served] == [
        (0, 0),
        (1, 2),
        (5, 4),
        (2, 1),
        (3, 3),
    ]


@pytest.mark.parametrize("size", [10**30, 1e100, -0.0])
def test_any_number_that_an_event_may_hold_is_remembered(size):
    rig = rig_with_ledger()
    rig.feed({"id": 10**30, "size": size}, {"size": 1, "label": "a"})
    rig.feed({"id": str(10**30), "label": "b"})
    kept = [{"size": size, "label": "b"}, {"size": 1, "label": "a"}]
    assert rig.probabilities([{"size": 2}]) == fresh_fit(kept, [{"size": 2}])


def test_text_is_tokenised_once(monkeypatch):
    rig, texts = rig_with_ledger(), []
    rig.feed()
    monkeypatch.setattr(
        extractor, "tokenize", lambda some, *rest: texts.extend(some) or tokenize(some, *rest)
    )
    rig.feed(E1, {"id": 1, "label": "a"}, E2 | {"label": "b"}, {"text": "asks"})
    assert list(filter(None, texts)) == [b"win cash", b"see you", b"asks"]
