"""Each way to evaluate, against a recount with the library and scikit-learn."""

import tracemalloc
from random import Random

import numpy as np
import pytest
from sklearn import metrics

from streamnb import Classifier
from streamnb.config import Config
from streamnb.evaluation import Dataset, cross_validate, dataset, hold_out, prequential
from streamnb.stores import open_store
from streamnb.transports.files import ReadOptions
from tests.evaluation.support import LOSS, stream, write
from tests.model.kinds import events_of, features_of
from tests.worker.rig import Rig, configured

FEATURES = {"text": "text"}
EVENTS = stream(120)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """So that batches, delays and folds cross the edges of what is read at once."""
    monkeypatch.setattr(dataset, "_CHUNK", 17)


@pytest.fixture
def data(tmp_path):
    def make(events=EVENTS, name="events.jsonl", loss=LOSS, **model):
        config = Config.parse(
            {"features": FEATURES, "loss": loss, "model": {"weigh": False} | model}
        )
        return Dataset(write(tmp_path / name, events), config, ReadOptions())

    return make


def decided(known, event):
    model = Classifier(FEATURES, LOSS, weigh=False)
    model.learn_many(known, [one["label"] for one in known])
    return model.decide_one(event)


def cost(action, event):
    given = LOSS[action][event["label"]]
    return event["amount"] + 1 if isinstance(given, dict) else given


def check(scores, events, answers):
    pairs, mean = list(zip(events, answers, strict=True)), lambda v: pytest.approx(np.mean(v))
    assert scores.events == len(events)
    assert scores.accuracy == mean([e["label"] == a["predicted"] for e, a in pairs])
    assert scores.log_loss == mean([-np.log(a["probabilities"][e["label"]]) for e, a in pairs])
    assert scores.mean_loss == mean(
        [cost(min(a["risks"], key=a["risks"].get), e) for e, a in pairs]
    )
    assert scores.expected_loss == mean([min(a["risks"].values()) for a in answers])
    assert scores.expected_accuracy == mean([max(a["probabilities"].values()) for a in answers])


@pytest.mark.parametrize(("batch", "delay"), [(1, 0), (1, 5), (7, 0), (7, 30), (50, 3), (1, 999)])
def test_each_event_is_predicted_from_just_the_labels_that_have_come(data, batch, delay):
    known = (EVENTS[: max(i // batch * batch - delay, 0)] for i in range(len(EVENTS)))
    check(prequential(data(), batch, delay).scores, EVENTS, list(map(decided, known, EVENTS)))


@pytest.mark.parametrize("delay", [0, 9])
def test_growing_batches_start_as_one_at_a_time(data, delay):
    growing, single = (prequential(data(EVENTS[:50]), size, delay) for size in (None, 1))
    assert growing.scores == single.scores


@pytest.mark.parametrize("options", [{"weigh": None}, {"calibrate": True}], ids=str)
def test_the_head_goes_as_in_the_library(data, options):
    model, answers = Classifier(FEATURES, LOSS, **options), []
    for event in EVENTS:
        answers.append(model.decide_one(event))
        model.learn_one(event, event["label"])
    check(prequential(data(**options), 1).scores, EVENTS, answers)


@pytest.mark.parametrize("weigh", [None, False])
def test_it_reports_the_model_that_a_worker_serves(data, monkeypatch, weigh):
    monkeypatch.setattr(dataset, "_CHUNK", 2_000)
    events = data(stream(2_500), weigh=weigh)
    (rig := Rig(events.config, open_store(configured()))).feed(*stream(2_500))
    served = np.concatenate([verdicts.log_loss for verdicts in rig.verdicts])
    assert prequential(events).scores.log_loss == pytest.approx(served.mean(), abs=1e-9)


def test_late_labels_calibrate_alike_however_the_file_is_cut(data, monkeypatch):
    events = [event | {"text": f"{event['text']} " * 5} for event in stream(600)]  # Overconfident.
    cut = prequential(data(events, calibrate=True), 10, 25).scores
    monkeypatch.setattr(dataset, "_CHUNK", 1_000)
    whole = prequential(data(events, calibrate=True), 10, 25).scores
    assert cut.log_loss == pytest.approx(whole.log_loss, rel=1e-3)
    assert whole.log_loss < prequential(data(events), 10, 25).scores.log_loss


def test_record_i_is_in_fold_i_mod_k_even_after_records_that_are_left_out(data):
    records = [*EVENTS[:10], "not JSON", {"text": "no label", "amount": 1}, *EVENTS[10:]]
    folds = [i % 4 for i, record in enumerate(records) if "label" in record]
    others = ([e for e, f in zip(EVENTS, folds, strict=True) if f != fold] for fold in folds)
    scores = cross_validate(data(records), 4).scores
    check(scores, EVENTS, list(map(decided, others, EVENTS)))
    assert (scores.rejected, scores.unlabelled) == (1, 1)


@pytest.mark.parametrize("model", [{}, {"half_life": 9}, {"calibrate": True}], ids=str)
@pytest.mark.parametrize("kind", ["bigrams", "absences", "categorical", "poisson", "multivariate"])
def test_folds_are_judged_as_by_fresh_models_even_with_a_class_of_one(tmp_path, kind, model):
    events = events_of(kind, Random(1), 30) + events_of(kind, Random(2), 1, "d")
    config = Config.parse({"features": features_of(kind), "model": model})
    scores = cross_validate(
        Dataset(write(tmp_path / "events", events), config, ReadOptions()), 3
    ).scores
    sure = []
    for fold in range(3):
        fresh = Classifier(features_of(kind), **model)
        for event in (event for i, event in enumerate(events) if i % 3 != fold):
            fresh.learn_one(event, event["label"])
        sure += [max(row.values()) for row in fresh.predict_proba_many(events[fold::3])]
    assert scores.expected_accuracy == pytest.approx(np.mean(sure), abs=1e-9)


def test_the_test_file_is_never_learned_and_its_tables_agree_with_scikit_learn(data):
    events = stream(200, seed=1)
    answers = [decided(EVENTS, event) for event in events]
    scores = hold_out(data(), data(events, "test.jsonl")).scores
    check(scores, events, answers)

    truths, predicted = [e["label"] for e in events], [a["predicted"] for a in answers]
    matrix = [list(row.values()) for row in scores.confusion.values()]
    assert matrix == metrics.confusion_matrix(truths, predicted).tolist()
    ours = [(c.precision, c.recall, c.f1, c.events) for c in scores.per_class.values()]
    theirs = metrics.precision_recall_fscore_support(truths, predicted)
    assert np.transpose(ours) == pytest.approx(np.array(theirs))
    sure = np.array([max(answer["probabilities"].values()) for answer in answers])
    gaps = np.bincount((sure * 10).astype(int), np.equal(truths, predicted) - sure)
    assert scores.calibration_error == pytest.approx(np.abs(gaps).sum() / len(events))


@pytest.mark.parametrize(
    ("evaluate", "lag"),
    [(prequential, 1), (lambda d: prequential(d, 3, 4), 5), (lambda d: cross_validate(d, 3), 1)],
)
def test_baselines(data, evaluate, lag):
    baselines = evaluate(data()).scores.baselines
    losses = {action: np.mean([cost(action, event) for event in EVENTS]) for action in LOSS}
    assert baselines.best_constant.action == min(losses, key=losses.get)
    assert baselines.best_constant.mean_loss == pytest.approx(min(losses.values()))
    believed = [None] * lag + [event["label"] for event in EVENTS[:-lag]]
    pairs = list(zip(believed, EVENTS, strict=True))
    repeat = baselines.repeat_last_label
    assert repeat.accuracy == np.mean([label == event["label"] for label, event in pairs])
    costs = [cost("stop" if label in ("b", "c") else "pass", event) for label, event in pairs]
    assert repeat.mean_loss == pytest.approx(np.mean(costs))


def test_losses_and_their_baselines_cover_only_events_with_known_costs(data):
    events = [event | {"amount": None} if i % 2 else event for i, event in enumerate(EVENTS)]
    scores = prequential(data(events)).scores
    costs = [cost(scores.baselines.best_constant.action, event) for event in events[::2]]
    assert scores.baselines.best_constant.mean_loss == pytest.approx(np.mean(costs))
    assert scores.events == 120
    assert "leave out 60" in scores.notes[0]


def test_a_class_has_one_spelling_and_every_event_is_in_the_confusion_matrix(data):
    events = [{"text": "x", "label": label} for label in ("Spam", "SPAM", "ham", " spam", "HAM")]
    for scores in (
        prequential(data(events, loss=None)).scores,
        cross_validate(data(events, loss=None), 5).scores,
        hold_out(data(events[:2], loss=None), data(events[::-1], "test", loss=None)).scores,
    ):
        sums = {name.lower(): sum(row.values()) for name, row in scores.confusion.items()}
        assert sums == {"ham": 2, "spam": 3}


def test_the_curve_is_short_and_adds_up_to_the_whole(data):
    evaluation = prequential(data(stream(2_500)))
    events, hits, costed, loss = evaluation.curve.sum(axis=0)
    assert 40 <= len(evaluation.curve) <= 80
    scores = evaluation.scores
    assert (events, costed) == (2_500, 2_500)
    assert (hits / events, loss / costed) == pytest.approx((scores.accuracy, scores.mean_loss))


def test_memory_does_not_grow_with_the_file(data):
    prequential(data())

    def peak(count):
        source = data([event | {"text": "w" * 5_000} for event in stream(count)])
        tracemalloc.start()
        try:
            prequential(source, 50, 10)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3_000) < 1.3 * peak(1_000)
