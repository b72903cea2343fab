import base64
import json
import time
from contextlib import nullcontext
from random import Random
from threading import Event

import pytest
from msgspec.structs import replace

from streamnb.errors import (
    ConfigError,
    ConflictError,
    KafkaUnavailableError,
    UnavailableError,
    UnsafeError,
)
from streamnb.ledger import scoring
from streamnb.stores.protocol import ENTRIES, NO_EDIT
from tests.model.kinds import KINDS, events_of, features_of, unlabelled
from tests.worker.rig import FEATURES, Rig, close_to, configured, fresh_fit

HAM, SPAM = {"text": "see you soon", "label": "ham"}, {"text": "win cash", "label": "spam"}


def test_a_prediction_has_the_documented_fields():
    loss = {"keep": {"ham": 0, "spam": 1}, "bin": {"ham": 9, "spam": 0}}
    rig = Rig(configured(model={"name": "sms"}, loss=loss))
    first, second = rig.feed(HAM, SPAM, {"id": 7, "text": "cash"}, {"text": "x", "label": " "})
    assert first == {
        "id": 7,
        "status": "ok",
        "predicted": "spam",
        "decision": "keep",
        "probabilities": pytest.approx({"ham": 7 / 23, "spam": 16 / 23}),
        "risks": pytest.approx({"keep": 16 / 23, "bin": 63 / 23}),
        "model": "sms",
        "model_epoch": rig.store.head().epoch,
        "model_version": 2,
    }
    assert second["id"] == "events:0:3"
    assert rig.outcomes == {"learned": 2, "scored": 2}


@pytest.mark.parametrize(
    ("record", "reason", "cause"),
    [
        (b'{"text": "cut', "malformed", "not valid JSON"),
        (b"", "malformed", "empty or null"),
        (b"null", "malformed", "not null"),
        (b"[1]", "malformed", "not a list"),
        (b'{"size": 1' + b"0" * 5000 + b"}", "bad_value", "outside"),
        (b'{"text": "caf\xe9"}', "not_utf8", "byte 14 is 0xe9"),
        (b'{"text": "\\ud83d"}', "not_utf8", "surrogate"),
        (b'{"size": "big"}', "bad_value", "'size': expected a number, not 'big'"),
        (b'{"size": 1e999}', "bad_value", "outside"),
        (b'{"text": {"a": 1}}', "bad_value", "'text': expected text"),
        (b'{"text": "", "id": [1]}', "bad_value", "'id'"),
        (b'{"text": "", "id": "%s"}' % (b"i" * 513), "bad_value", "512 bytes"),
        (b'{"text": "x", "label": "spma"}', "unknown_label", "nearest is 'spam'"),
        (b'{"txet": "x"}', "no_features", "'text'"),
        (b'{"id": 1, "label": "ham"}', "feedback_off", "[feedback]"),
        (b'{"id": 1, "retract": true}', "feedback_off", "[feedback]"),
        (b'{"a":' * 65 + b"1" + b"}" * 65, "too_large", "64 levels"),
        (b"[" * 500_000, "too_large", "64 levels"),
        (b'{"text": "%s"}' % (b"x" * 2**20), "too_large", "1 MiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_record_is_a_dead_letter_and_its_neighbours_are_handled(record, reason, cause):
    rig = Rig(configured(model={"classes": ["ham", "spam"]}, output={"originals": True}))
    predictions = rig.feed(HAM, record, SPAM, {"text": "win"})
    [letter] = rig.messages["dead_letters"]
    assert (letter["reason"], letter["source"]) == (reason, "events:0:1")
    assert cause in letter["message"]
    original = base64.b64decode(letter["original_base64"])
    assert record.startswith(original)
    assert letter["truncated"] == (original != record)
    assert len(json.dumps(letter)) < 1_000_000
    assert [prediction["predicted"] for prediction in predictions] == ["spam"]
    assert rig.counts() == {"ham": 1, "spam": 1}


@pytest.mark.parametrize(
    "record",
    [
        b'{"size": NaN, "label": NaN, "id": NaN}',
        b'\xef\xbb\xbf{"text": "a"}',
        b'{"size": "n/a", "colour": null, "retract": false}',
        b'{"text": "%s"}' % (b'[{\\"' * 100),
        b'{"text": "", "a":' + b"[" * 63 + b"]" * 63 + b"}",
    ],
)
def test_odd_but_sound_records_are_scored(record):
    assert len(Rig(configured()).feed(record)) == 1


def test_the_class_past_the_limit_is_rejected():
    rig = Rig(configured())
    rig.feed(*({"text": "x", "label": n} for n in [*range(1001), 0]))
    [letter] = rig.messages["dead_letters"]
    assert (letter["reason"], letter["source"]) == ("unknown_label", "events:0:1000")
    assert (len(rig.counts()), rig.counts()["0"]) == (1000, 2)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.covering
def test_workers_share_one_model_of_any_type_and_lazy_reads_agree(kind, store_url):
    random, features = Random(3), features_of(kind)
    first = Rig(configured(store_url, features))
    second_read = "replica" if kind == "absences" else "lazy"
    second = Rig(configured(store_url, features, second_read), first.store, "events:1")
    events, probes = events_of(kind, random, 60), unlabelled(events_of(kind, random, 8))
    for start in range(0, 60, 10):
        (second if start % 20 else first).feed(*events[start : start + 10])
    for rig in (first, second, Rig(first.config, first.store, "events:2")):
        served = [prediction["probabilities"] for prediction in rig.feed(*probes)]
        assert served == close_to(first.probabilities(probes, textbook=False))
        assert rig.probabilities(probes) == fresh_fit(events, probes, features) != served


def test_a_lazy_worker_holds_only_its_batch():
    rig = Rig(configured(read="lazy", worker={"batch_size": 10}))
    rig.feed(*({"text": f"t{n}", "label": "a"} for n in range(500)))
    assert rig.worker.replica.model.tables[0].vocabulary.size <= 10
    assert rig.last_state.series["vocabulary_size"]["text"] == 500


def test_records_that_come_again_are_scored_but_not_learned(store_url):
    rig = Rig(configured(store_url))
    rig.feed(HAM, {"text": "win"})
    again = Rig(rig.config, rig.store)
    assert len(again.feed(HAM, {"text": "win"}, SPAM)) == 1
    assert again.outcomes == {"replayed": 1, "scored": 1, "learned": 1}
    assert again.counts() == {"ham": 1, "spam": 1}


@pytest.mark.parametrize("feedback", [None, {}])
def test_records_that_are_learned_again_are_neither_published_nor_measured_again(feedback):
    rig = Rig(configured(feedback=feedback))
    rig.published = 3
    [only] = rig.feed(HAM, SPAM, {"text": HAM["text"]}, {"text": SPAM["text"]})
    assert only["decision"] == "spam"
    assert [made.decisions for report in rig.reports for made in report.predictions] == [["spam"]]


@pytest.mark.parametrize("feedback", [None, {}])
@pytest.mark.parametrize(
    ("error", "written"),
    [(ConflictError, False), (UnavailableError, False), (UnavailableError, True)],
)
def test_a_failed_write_is_undone_and_tried_again(store_url, error, written, feedback):
    rig = Rig(configured(store_url, feedback=feedback))
    rig.feed(HAM | {"size": 1})
    commit = rig.store.commit

    def fail_once(*arguments):
        rig.store.commit = commit
        if written:
            commit(*arguments)
        raise error("the connection broke")

    rig.store.commit = fail_once
    events = [HAM | {"size": 1}, SPAM | {"size": 5}, HAM | {"size": 2, "colour": "red"}]
    probes = [{"text": "win soon", "size": 2, "colour": "red"}]
    assert [p["probabilities"] for p in rig.feed(*events[1:], *probes)] == fresh_fit(events, probes)
    assert rig.outcomes == {"learned": 3, "scored": 1}


def test_scoring_goes_on_during_a_commit_and_ends_before_a_refused_one_is_undone(monkeypatch):
    rig, steps, begun = Rig(configured()), [], Event()
    commit, sync = rig.store.commit, rig.worker.replica.sync

    def score(*arguments, score=scoring.score):
        begun.set()
        time.sleep(0.05)
        steps.append("scored")
        return score(*arguments)

    def refuse(*_):
        rig.store.commit = commit
        assert begun.wait(60)
        rig.worker.replica.sync = lambda *inputs: steps.append("synced") or sync(*inputs)
        raise ConflictError("another worker was first")

    rig.store.commit = refuse
    monkeypatch.setattr(scoring, "score", score)
    [answer] = rig.feed(HAM, SPAM, probe := {"text": "win"})
    assert steps[:2] == ["scored", "synced"]
    assert [answer["probabilities"]] == fresh_fit([HAM, SPAM], [probe])


@pytest.mark.parametrize("lasting", [False, True])
def test_a_stop_is_clean_if_its_last_commit_is_refused_but_not_if_kafka_is_away(lasting):
    rig, flushes = Rig(configured()), []

    def flush():
        flushes.append("tried")
        if lasting or len(flushes) == 1:
            raise KafkaUnavailableError("refused")

    rig.flush = flush
    rig.worker.stop()
    with pytest.raises(KafkaUnavailableError) if lasting else nullcontext():
        rig.worker.run()
    assert len(flushes) == 2


def test_a_flushed_store_stops_the_worker(redis_server, redis_url):
    rig = Rig(configured(redis_url))
    rig.feed(HAM)
    rig.worker.writer.open = lambda: None  # As if it had never paused.
    redis_server.call("FLUSHALL")
    with pytest.raises(UnsafeError, match=r"is empty.*streamnb import.*streamnb recover"):
        rig.feed(SPAM)
    assert rig.store.head() is None


def test_calibration_is_shared_and_kept_when_the_model_changes(store_url):
    events = events_of("text", Random(4), 400)
    features, probes = features_of("text"), unlabelled(events[:5])
    rig = Rig(configured(store_url, features, model={"calibrate": True}))
    rig.feed(*events)
    assert max(len(verdicts.truths) for verdicts in rig.verdicts) == 14
    answers = rig.probabilities(probes, textbook=False)
    assert answers != fresh_fit(events, probes, features)
    assert Rig(rig.config, rig.store).probabilities(probes, textbook=False) == close_to(answers)
    changed = configured(store_url, features, model={"calibrate": True, "alpha": 2})
    assert Rig(changed, rig.store).model.head.weights(["shared"], bool)[1] is True


def test_calibration_follows_a_run_of_one_class_from_worker_to_worker(store_url):
    events = sorted(events_of("text", Random(4), 150, "ab"), key=lambda event: event["label"])
    config = configured(store_url, features_of("text"), model={"calibrate": True})
    alone, first = (
        Rig(configured("memory://", features_of("text"), model={"calibrate": True})),
        Rig(config),
    )
    alone.feed(*events)
    cut = [event["label"] for event in events].index("b") + 4
    first.feed(*events[:cut])
    Rig(config, first.store, "events:1").feed(*events[cut:])
    probes = unlabelled(events[:5])
    assert first.probabilities(probes, textbook=False) == close_to(
        alone.probabilities(probes, textbook=False)
    )


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"features": {"text": {"type": "text", "ngrams": 2}}}, r"features\.text: ngrams"),
        ({"features": {"size": "categorical"}}, r"features\.size: type"),
        ({"features": {"size": {"type": "gaussian", "field": "n"}}}, r"features\.size: fields"),
        ({"model": {"half_life": 100}}, r"model\.half_life"),
        ({"model": {"classes": ["ham", "eggs"]}}, "class 'spam'"),
    ],
)
def test_a_change_to_what_is_counted_is_refused_by_name(change, named):
    rig = Rig(configured())
    Rig(configured(**change), rig.store)  # Nothing is counted yet.
    rig.feed(HAM, SPAM)
    with pytest.raises(ConfigError, match=named):
        Rig(configured(**change), rig.store)


def test_other_changes_need_no_retraining():
    rig, probes = Rig(configured()), [{"text": "win soon", "new": "x"}]
    rig.feed(HAM, SPAM)
    options = {"alpha": 0.2, "prior": "uniform", "classes": ["eggs", "SPAM", "ham"]}
    features = {"text": FEATURES["text"], "new": "categorical"}
    changed = Rig(configured(features=features, model=options), rig.store)
    assert changed.probabilities(probes) == fresh_fit([HAM, SPAM], probes, features, **options)


def test_uncertain_events_and_an_audit_sample_go_to_review():
    loss = {"keep": {"ham": 0, "spam": 9}, "ask": {"ham": 1, "spam": 1}}
    rig = Rig(configured(loss=loss, review={"actions": ["ask"], "audit_share": 0.1}))
    unsure = {"id": "u", "text": "cash", "extra": [1]}
    sure = [{"id": n, "text": "see you soon " * 3} for n in range(2000)]
    predictions = rig.feed(HAM, SPAM, unsure, *sure)
    first, *audits = rig.messages["reviews"]
    event = {"text": "cash", "colour": None, "size": None}
    assert first == {"id": "u", "why": "decision", "event": event, "prediction": predictions[0]}
    assert {message["why"] for message in audits} == {"audit"}
    assert 160 < len(audits) < 240
    other = Rig(rig.config, rig.store, "events:1")
    other.feed(*sure)
    assert [m["id"] for m in other.messages["reviews"]] == [m["id"] for m in audits]


def test_a_worker_whose_writes_are_refused_waits_ever_longer(monkeypatch):
    rig, waits = Rig(configured()), []
    commit = rig.store.commit

    def refuse(*arguments):
        if len(waits) < 12:
            raise ConflictError("another worker was first")
        return commit(*arguments)

    monkeypatch.setattr(rig.store, "commit", refuse)
    monkeypatch.setattr("random.uniform", max)
    monkeypatch.setattr("time.sleep", waits.append)
    rig.feed(HAM, SPAM)
    assert (waits[0], waits[-1], waits) == (0, 2, sorted(waits))
    assert rig.counts() == {"ham": 1, "spam": 1}


@pytest.mark.parametrize(
    ("topic", "section", "seconds", "limit"),
    [
        ("events", {}, 0.01, 10_000),
        ("events", {}, 0.25, 4_000),
        ("events", {}, 3.0, 2_000),
        ("events", {"batch_size": 2_000}, 0.01, 2_000),
        ("", {}, 0.01, 2_000),
    ],
)
def test_batches_of_a_topic_grow_while_they_are_quick(topic, section, seconds, limit):
    rig, limits = Rig(configured(worker=section)), []
    poll, process = rig.poll, rig.worker.process

    def polled(most):
        limits.append(most)
        return (runs := poll(most)) and [replace(run, log=topic) for run in runs]

    rig.poll, rig.worker.process = polled, lambda runs: process(runs)._replace(seconds=seconds)
    assert len(rig.feed(*[{"text": "x"}] * 2_000)) == 2_000
    assert limits == [2_000, limit]


def test_no_position_passes_events_that_the_store_lost_just_before_the_commit(store_url):
    rig = Rig(configured(store_url, feedback={}))
    rig.feed(SPAM)
    advance = rig.store.advance

    def lose_the_arrivals(moves, edit=NO_EDIT, head=None):
        if ENTRIES in edit.new:
            rig.store.advance = advance
        else:
            advance(moves, edit, head)

    rig.store.advance = lose_the_arrivals
    assert len(rig.feed({"id": 1, "text": "win"}, HAM)) == 1
    assert rig.store.advance is advance
    rig.feed({"id": 1, "label": "spam"})
    assert rig.counts() == {"ham": 1, "spam": 2}
