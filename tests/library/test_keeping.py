"""Saving, copying and following a model."""

import copy
import json
import multiprocessing
import pickle
from random import Random

import joblib
import pytest

from streamnb import Classifier, ConfigError, InputError, StreamnbError
from tests.evaluation.support import write, write_config
from tests.model.kinds import KINDS, events_of, features_of

MAIL = [{"text": "lunch at noon", "label": "ham"}, {"text": "win a prize", "label": "spam"}]
LOSS = {
    "pass": {"a": 0, "b": {"field": "n", "times": 2, "default": 1}, "c": 1},
    "stop": {"a": 1, "b": 0, "c": 0},
}
SETTINGS = {
    "weighed": {"weigh": True, "recent": 20},
    "calibrated": {"calibrate": True, "half_life": 30, "loss": LOSS},
    "timed": {"half_life": "36h", "prior": {"a": 0.5, "b": 0.25, "c": 0.25}},
    "tenants": {"tenants": {"field": "k", "loss": {"u": LOSS}}, "loss": LOSS},
}


def learn(model, events):
    model.learn_many(events, [event["label"] for event in events])
    return model


def chances(model, events):
    return [p for row in model.predict_proba_many(events) for p in row.values()]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(kind, {}) for kind in KINDS]
    + [(kind, settings) for kind in ("text", "gaussian") for settings in SETTINGS.values()],
)
def test_a_copy_answers_and_goes_on_learning_like_the_original(tmp_path, kind, settings):
    events = [
        event | {"labeled_at": 1.7e9 + 600 * n}
        for n, event in enumerate(events_of(kind, Random(1), 120))
    ]
    model = learn(Classifier(features_of(kind), **settings), events[:80])
    model.save(tmp_path / "model.jsonl.gz")
    joblib.dump(model, tmp_path / "model.joblib")
    copies = [
        Classifier.load(tmp_path / "model.jsonl.gz"),
        joblib.load(tmp_path / "model.joblib"),
        copy.deepcopy(model),
    ]
    before = model.decide_many(events)
    expected = chances(learn(model, events[80:]), events)
    for other in copies:
        decisions = other.decide_many(events)
        assert [one["decision"] for one in decisions] == [one["decision"] for one in before]
        assert decisions[0]["risks"] == pytest.approx(before[0]["risks"], abs=1e-9)
        assert chances(learn(other, events[80:]), events) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_unlearning_leaves_the_model_of_the_other_labels(kind):
    events = events_of(kind, Random(2), 60)
    model = learn(Classifier(features_of(kind)), events)
    model.unlearn_many(events[30:59], [event["label"] for event in events[30:59]])
    model.unlearn_one(events[59], events[59]["label"])
    fresh = learn(Classifier(features_of(kind)), events[:30])
    assert chances(model, events) == pytest.approx(chances(fresh, events), abs=1e-7)


def test_what_cannot_be_unlearned_is_refused_and_changes_nothing():
    model = learn(Classifier({"text": "text"}), MAIL)
    for labels in (["ham", "HAM"], ["ham", "eggs"]):
        with pytest.raises(InputError, match="the model holds"):
            model.unlearn_many(MAIL, labels)
    assert model.decide_one(MAIL[0])["model_version"] == 2
    with pytest.raises(ConfigError, match="half_life"):
        learn(Classifier({"text": "text"}, half_life=9), MAIL).unlearn_one(MAIL[0], "ham")


def test_a_saved_model_is_imported_and_explained_alike(streamnb):
    model = learn(Classifier({"text": "text"}), MAIL)
    model.save("model.jsonl")
    write_config(features={"text": "text"})
    streamnb("import", "model.jsonl")
    event = {"text": "a prize at noon"}
    printed = json.loads(streamnb("explain", write("new.jsonl", [event]), "--json").out)
    explained = model.explain_one(event)
    assert explained == {key: printed[key] for key in explained}
    assert sum(part["share"] for part in explained["contributions"]) == pytest.approx(
        explained["log_odds"]
    )
    streamnb("export", "exported.jsonl")
    assert Classifier.load("exported.jsonl").decide_one(event) == model.decide_one(event)


def test_loading_under_a_config_takes_its_costs_and_refuses_other_counts(streamnb):
    learn(Classifier({"text": "text"}), MAIL).save("model.jsonl")
    loss = {"keep": {"ham": 0, "spam": 1}, "junk": {"ham": 99, "spam": 0}}
    write_config(features={"text": "text"}, loss=loss)
    assert Classifier.load("model.jsonl", "streamnb.toml").decide_one(MAIL[1])["decision"] == "keep"
    write_config(features={"text": "categorical"})
    with pytest.raises(ConfigError, match="was trained with 'text'"):
        Classifier.load("model.jsonl", "streamnb.toml")
    with pytest.raises(ConfigError, match="is not a snapshot"):
        Classifier({"text": "text"}).save("streamnb.toml")


def version(model):
    return model.decide_one({"text": "a"})["model_version"]


@pytest.mark.parametrize("store_url", ["sqlite", "redis"], indirect=True)
def test_an_opened_model_follows_the_store_and_cannot_change_it(streamnb, store_url):
    write_config(features={"text": "text"}, store={"url": store_url})
    with pytest.raises(StreamnbError, match="holds no model"):
        Classifier.open("streamnb.toml")
    streamnb("run", "--input", write("first.jsonl", MAIL))
    model = Classifier.open("streamnb.toml")
    copied = pickle.loads(pickle.dumps(model))
    assert model.predict_one({"text": "win"}) == "spam"
    streamnb("run", "--input", write("more.jsonl", [{"text": "win win win", "label": "ham"}]))
    assert [one.predict_one({"text": "win"}) for one in (model, copied)] == ["ham", "ham"]
    with pytest.raises(ConfigError, match="read-only"):
        model.learn_one({"text": "a"}, "ham")
    model.save("copy.jsonl")
    assert version(Classifier.load("copy.jsonl")) == 3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_other_processes_can_use_a_model(streamnb):
    write_config(features={"text": "text"})
    streamnb("run", "--input", write("first.jsonl", MAIL))
    opened = Classifier.open("streamnb.toml")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for model in (opened, learn(Classifier({"text": "text"}), MAIL)):
            assert pool.map(model.predict_one, MAIL) == ["ham", "spam"]
    forked = multiprocessing.get_context("fork")
    answers = forked.SimpleQueue()
    (child := forked.Process(target=lambda: answers.put(version(opened)))).start()
    child.join()
    assert (child.exitcode, answers.get(), version(opened)) == (0, 2, 2)
