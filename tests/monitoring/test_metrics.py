"""Each metric, held against what was sent and what was published."""

import math
import re
from collections import Counter
from random import Random
from typing import get_args

import pytest

from streamnb import limits
from streamnb.events.rejects import Reason
from streamnb.monitoring.metrics import COUNTERS, GAUGES, HISTOGRAMS
from streamnb.monitoring.protocol import Outcome, Stage
from tests.monitoring.watched import LOSS, Watched
from tests.programs import ROOT, output
from tests.worker.rig import Rig

WORDS = {"ham": ["lunch", "mum", "see", "now", "call"], "spam": ["win", "cash", "now", "call"]}


def mail(count, seed):
    """Pairs of an event and its label. A fifth of the labels are at odds with the words."""
    random = Random(seed)
    for number in range(count):
        kind, other = random.sample(list(WORDS), 2)
        text = " ".join(random.choices(WORDS[kind], k=3))
        yield {"id": f"{seed}-{number}", "text": text}, other if random.random() < 0.2 else kind


@pytest.fixture(scope="module")
def judged():
    """A trained worker, and its 200 served predictions with the labels that came 20 s later."""
    worker = Watched(loss=LOSS, feedback={}, review={"actions": ["review"], "audit_share": 0.2})
    trainer = Rig(worker.config, worker.store, stream="earlier:0")
    trainer.feed(*({**event, "label": label} for event, label in mail(100, seed=1)))
    events, labels = zip(*mail(200, seed=2), strict=True)
    served = worker.feed(*events)
    worker.now += 20
    worker.feed(*({"id": e["id"], "label": label} for e, label in zip(events, labels, strict=True)))
    return worker, list(zip(served, labels, strict=True))


def confidence(prediction):
    return max(prediction["probabilities"].values())


def test_decisions_and_reviews_are_those_published(judged):
    worker, pairs = judged
    assert worker.nonzero("decisions_total") == Counter(p["decision"] for p, _ in pairs)
    whys = Counter(message["why"] for message in worker.messages["reviews"])
    assert worker.nonzero("reviews_total") == whys
    assert worker.metric("prediction_confidence_bucket")["0.8"] == sum(
        confidence(p) <= 0.8 for p, _ in pairs
    )
    assert worker.metric("prediction_confidence_count") == 200


def test_classes_are_judged_by_the_predictions_served(judged):
    worker, pairs = judged
    confusion = Counter((p["predicted"], truth) for p, truth in pairs)
    assert len(confusion) == 4
    assert worker.metric("confusion_total") == confusion
    assert worker.metric("class_labels_total") == Counter(truth for _, truth in pairs)
    assert worker.metric("class_predictions_total") == Counter(p["predicted"] for p, _ in pairs)
    assert worker.metric("class_hits_total") == {name: confusion[name, name] for name in WORDS}


def test_losses_are_those_of_the_predictions_served(judged):
    worker, pairs = judged
    certain = {"ham": "pass", "spam": "drop"}
    expected = {
        "costed_labels": 200,
        "realised_loss": sum(LOSS[p["decision"]][truth] for p, truth in pairs),
        "expected_loss": sum(p["risks"][p["decision"]] for p, _ in pairs),
        "most_probable_loss": sum(LOSS[certain[p["predicted"]]][truth] for p, truth in pairs),
        "log_loss": -sum(math.log(p["probabilities"][truth]) for p, truth in pairs),
    }
    assert {name: worker.metric(f"{name}_total") for name in expected} == pytest.approx(expected)


def test_calibration_is_counted_in_ten_bins(judged):
    worker, pairs = judged
    expected = {name: Counter() for name in ("labels", "hits", "confidence")}
    for p, truth in pairs:
        edge = f"{math.floor(confidence(p) * 10 + 1) / 10}"
        expected["labels"][edge] += 1
        expected["hits"][edge] += p["predicted"] == truth
        expected["confidence"][edge] += confidence(p)
    for name, bins in expected.items():
        assert worker.nonzero(f"calibration_{name}_total") == pytest.approx(dict(+bins))


def test_label_delay_runs_from_the_event_to_its_label(judged):
    worker, _ = judged
    buckets = worker.metric("label_delay_seconds_bucket")
    assert (buckets["10.0"], buckets["30.0"], buckets["+Inf"]) == (0, 200, 200)
    assert worker.metric("label_delay_seconds_sum") == 200 * 20


def test_gauges_describe_the_whole_model(judged):
    worker, pairs = judged
    labels = [label for _, label in [*mail(100, seed=1), *pairs]]
    assert worker.metric("model_labels") == Counter(labels)
    assert worker.metric("model_version") == worker.metric("ledger_size") == 300
    assert worker.metric("vocabulary_size") == {"text": 7, "colour": 0}
    assert worker.metric("store_used_bytes") > 0
    assert worker.metric("batch_duration_seconds_count") == dict.fromkeys(get_args(Stage), 2) | {
        "learn": 1
    }


def test_every_record_has_one_outcome():
    worker = Watched(
        feedback={"window": "1m"}, model={"classes": ["ham", "spam"]}, events={"on_delete": "skip"}
    )
    for event in [
        b"",
        {"id": 1, "text": "win"},
        {"id": 1, "label": "ham"},
        {"id": 1, "label": "ham"},
        {"id": 1, "label": "spam"},
        {"id": 1, "retract": True},
        {"id": 2, "label": "ham"},
        {"id": 3, "text": "win", "label": "eggs"},
        b"{",
    ]:
        worker.feed(event)
    once = set(get_args(Outcome)) - {"replayed", "erased"}  # A delete is skipped here.
    assert worker.nonzero("events_total") == dict.fromkeys(once, 1) | {"rejected": 2}
    assert worker.metric("waiting_feedback") == 1

    worker.now += 61
    worker.feed()
    reasons = ("unknown_label", "malformed", "unmatched_feedback")
    assert worker.nonzero("rejects_total") == dict.fromkeys(reasons, 1)
    assert sum(worker.metric("events_total").values()) == 9
    assert worker.metric("waiting_feedback") == worker.metric("ledger_size") == 0


def test_a_label_read_again_is_not_judged_again():
    worker = Watched(loss=LOSS)
    worker.feed({"text": "win", "label": "spam"})
    worker.cursor = 0
    worker.feed()
    assert worker.nonzero("events_total") == {"learned": 1, "replayed": 1}
    assert worker.nonzero("class_labels_total") == {"spam": 1}


def test_drift_shows_without_labels():
    worker = Watched()
    worker.feed({"text": "win cash", "colour": "red", "size": 1, "label": "spam"})
    worker.feed({"text": "win new words", "colour": "teal"}, {"text": "cash"})
    assert worker.metric("feature_lookups_total") == {"text": 4, "colour": 1}
    assert worker.metric("feature_unseen_total") == {"text": 2, "colour": 1}
    assert worker.metric("feature_missing_total") == {"text": 0, "colour": 1, "size": 2}


def test_known_series_start_at_zero_so_that_a_rate_sees_their_first_rise():
    worker = Watched(loss=LOSS)
    assert worker.metric("events_total") == dict.fromkeys(get_args(Outcome), 0)
    assert worker.metric("rejects_total") == dict.fromkeys(get_args(Reason), 0)
    assert worker.metric("decisions_total") == dict.fromkeys(LOSS, 0)
    assert list(worker.metric("confusion_total").values()) == [0] * 4


def test_above_twenty_classes_only_totals_by_class_are_kept():
    worker = Watched()
    events = [{"text": f"word{n}", "label": f"class{n}"} for n in range(21)]
    worker.feed(*events[:20])
    worker.feed(*events[:20])
    assert worker.metric("confusion_total")["class7", "class7"] == 1
    worker.feed(events[20])
    assert worker.metric("confusion_total") == {}
    assert worker.nonzero("class_labels_total") == {f"class{n}": 1 + (n < 20) for n in range(21)}
    assert sum(worker.metric("class_predictions_total").values()) == 41
    assert sum(worker.metric("class_hits_total").values()) == 20


def test_classes_that_come_and_go_do_not_add_series_without_end(monkeypatch):
    monkeypatch.setattr(limits, "CLASSES", 5)
    worker = Watched(feedback={})
    worker.feed({"text": "other", "label": "class0"})  # A decision takes two classes.
    for n in range(1, 8):
        worker.feed({"id": n, "text": "word", "label": f"class{n}"})
        worker.feed({"text": "word"})
        worker.feed({"id": n, "retract": True})
    kept = {f"class{n}": 1 for n in range(5)} | {"": 3}
    assert (
        worker.nonzero("class_labels_total")
        == worker.nonzero("decisions_total") | {"class0": 1}
        == kept
    )


def test_promtool_accepts_the_output_whatever_the_classes_are_called():
    names = ['say "hi"', "back\\slash", "two\nlines", "好评"]
    worker = Watched()
    worker.feed(*({"text": name, "label": name} for name in names), {"text": "hi"}, b"[")
    assert set(worker.metric("model_labels")) == set(names)
    output("promtool", "check", "metrics", input=worker.exposition(), encoding="utf-8")


def test_the_manual_lists_every_metric_label_and_value():
    pages = ("reference/metrics.md", "reference/output.md", "operations.md")
    page = "".join((ROOT / "docs" / name).read_text(encoding="utf-8") for name in pages)
    metrics = {f"{name}_total": entry for name, entry in COUNTERS.items()} | HISTOGRAMS | GAUGES
    rows = re.findall(r"^\| `streamnb_(\w+)` \|(.*?)\|", page, re.MULTILINE)
    assert {name: re.findall(r"`(\w+)`", labels) for name, labels in rows} == {
        name: labels for name, (_, *labels) in metrics.items()
    }
    worker = Watched()
    worker.feed()
    [summary] = worker.messages["metrics"]
    values = [*get_args(Outcome), *get_args(Reason), *get_args(Stage), *summary]
    assert [name for name in [*values, *summary["quality"]] if f"`{name}`" not in page] == []
