"""A label with a weight is counted as so many labels."""

import json

import numpy as np
import pytest
from sklearn.datasets import load_iris

from streamnb import Classifier
from streamnb.errors import InputError
from streamnb.sklearn import StreamNBClassifier
from tests.evaluation.support import LOSS, stream, write, write_config
from tests.worker.rig import FEATURES, Rig, close_to, configured, erase, fresh_fit, retract

EVENTS = [
    event | {"id": n, "size": event["amount"], "colour": f"c{n % 3}", "w": n % 4}
    for n, event in enumerate(stream(40))
]
PROBES = [event | {"label": None} for event in EVENTS[:5]]


def repeated(events):
    return [event for event in events for _ in range(event["w"])]


@pytest.mark.parametrize("feedback", [{}, {"feedback": {}}])
def test_the_counts_are_those_of_so_many_copies(store_url, feedback):
    rig = Rig(configured(store_url, events={"weight": "w"}, **feedback))
    rig.feed(*EVENTS)
    assert rig.outcomes == {"learned": 30, "skipped": 10}
    assert rig.restarted(rig.config).probabilities(PROBES) == fresh_fit(repeated(EVENTS), PROBES)


def test_weights_are_corrected_and_undone_exactly():
    rig = Rig(configured(events={"weight": "w"}, feedback={}))
    rig.feed(*EVENTS, EVENTS[1] | {"id": "late", "label": None, "w": 5})
    rig.feed({"id": "late", "label": "a"}, {"id": 1, "label": EVENTS[1]["label"], "w": 7})
    rig.feed({"id": 2, "label": "c", "w": 0.5, "labeler": "bot"}, {"id": 3, "retract": True})
    assert rig.outcomes["corrected"] == 2
    retract(rig.config, rig.store, "bot")
    erase(rig.config, rig.store, "5")
    left = [e for e in EVENTS if e["id"] not in (1, 3, 5)]
    left += [EVENTS[1] | {"w": 7}, EVENTS[1] | {"w": 5, "label": "a"}]
    assert rig.probabilities(PROBES) == fresh_fit(repeated(left), PROBES)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("weighted", [0, 1])
def test_an_events_weight_holds_for_its_labels_in_either_order(order, weighted):
    rig = Rig(configured(events={"weight": "w"}, feedback={}))
    records = [{"id": 1, "text": "x"}, {"id": 1, "text": "x", "label": "a"}]
    records[weighted]["w"] = 5
    for record in records[::order]:
        rig.feed(record)
    assert rig.model.classes.weights.tolist() == [5]
    rig.feed({"id": 1, "label": "b"})
    assert rig.model.classes.weights.tolist() == [0, 5]


def test_an_erased_tenant_takes_its_weights_along():
    rig = Rig(configured(events={"weight": "w"}, tenants={"field": "colour"}))
    rig.feed(*EVENTS)
    erase(rig.config, rig.store, tenant="c0")
    left = [event for event in EVENTS if event["colour"] != "c0"]
    assert rig.model.classes.weights.sum() == pytest.approx(len(repeated(left)))
    [sample] = rig.model.head.samples.values()
    assert sum(sample.state.labels.values()) == pytest.approx(len(repeated(left)))


def test_labels_are_exported_with_their_weights(streamnb):
    write_config(features=FEATURES, events={"weight": "w"}, feedback={}, model={"weigh": False})
    streamnb("run", "--input", write("first.jsonl", EVENTS))
    exported = write("again.jsonl", streamnb("labels").out.splitlines())
    both = write(
        "both.jsonl", [*exported.read_text().splitlines(), *(p | {"id": None} for p in PROBES)]
    )
    printed = streamnb("run", "--input", both, "--store", "memory://").out.splitlines()
    assert [json.loads(one)["probabilities"] for one in printed] == fresh_fit(
        repeated(EVENTS), PROBES
    )


@pytest.mark.parametrize("bad", [-1, 1e7, "heavy", [1]])
def test_a_bad_weight_is_rejected(bad):
    rig = Rig(configured(events={"weight": "w"}))
    rig.feed(EVENTS[1] | {"w": bad})
    [(reason, message)] = rig.letters()
    assert (reason, "'w'" in message, rig.counts()) == ("bad_value", True, {})


def test_the_library_takes_sample_weight_and_undoes_it():
    model, labels = Classifier(FEATURES, weigh=False), [event["label"] for event in EVENTS]
    model.learn_many(EVENTS, labels, np.array([event["w"] for event in EVENTS]))
    model.learn_one(EVENTS[0], "a", sample_weight=2.5)
    model.unlearn_one(EVENTS[0], "a", sample_weight=2.5)
    assert model.predict_proba_many(PROBES) == fresh_fit(repeated(EVENTS), PROBES)
    with pytest.raises(InputError, match="40 events but 2 weights"):
        model.learn_many(EVENTS, labels, [1, 2])


def test_weights_move_a_weighed_model_as_copies_would():
    xs, ys = load_iris(return_X_y=True)
    weights, noise = 1 + 9 * (ys == 1), np.random.default_rng(0).normal(0, 0.6, xs.shape)
    plain, weighted = (StreamNBClassifier().fit(xs + noise, ys, w) for w in (None, weights))
    shares = [model.predict_proba(xs + noise[::-1])[:, 1].mean() for model in (plain, weighted)]
    assert shares[1] > shares[0] + 0.1


def test_evaluate_counts_by_weight(streamnb):
    write_config(events={"weight": "w"}, loss=LOSS, model={"weigh": False})
    train, found = write("train.jsonl", EVENTS[:20]), []
    for test in (EVENTS[20:], [event | {"w": 1} for event in repeated(EVENTS[20:])]):
        found.append(
            json.loads(
                streamnb("evaluate", train, "--test", write("test.jsonl", test), "--json").out
            )
        )
    assert found[0]["confusion"] == found[1]["confusion"]
    figures = [{name: one[name] for name in ("events", "mean_loss", "log_loss")} for one in found]
    assert figures[:1] == close_to(figures[1:])
