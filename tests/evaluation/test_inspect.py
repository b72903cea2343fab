import json
import math
from random import Random

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import mutual_info_score

from tests.evaluation.support import HOSTILE, stream, write, write_config
from tests.model.kinds import KINDS, events_of, features_of


@pytest.fixture
def inspect(streamnb):
    def call(events, **config):
        write_config(**config)
        streamnb("run", "--input", write("events.jsonl", events))
        return json.loads(streamnb("inspect", "--json").out)

    return call


def bits(model):
    return {name: feature["mutual_information"] for name, feature in model["features"].items()}


def test_categories_are_ranked_by_scikit_learns_mutual_information(inspect):
    events = [event | {"word": event["text"][:2]} for event in stream(400)]
    model = inspect(events, features={"amount": "categorical", "word": "categorical"})
    labels = [event["label"] for event in events]
    assert model["classes"] == {name: labels.count(name) for name in "abc"}
    assert model["model_version"] == 400
    assert [(name, f["size"]) for name, f in model["features"].items()] == [
        ("word", 6),
        ("amount", 10),
    ]
    for name, told in bits(model).items():
        nats = mutual_info_score(labels, [event[name] for event in events])
        assert told == pytest.approx(nats / math.log(2))


@pytest.mark.parametrize("kind", ["gaussian", "poisson"])
def test_numbers_agree_with_the_sum_over_their_fitted_densities(inspect, kind):
    values = {"a": [1, 2, 3, 6] * 30, "b": [4, 5, 9] * 20}
    events = [{"x": x, "label": label} for label in values for x in values[label]]
    if kind == "gaussian":
        grid = np.linspace(-20, 30, 2_000)
        fits = [stats.norm(np.mean(xs), np.std(xs)).pdf(grid) for xs in values.values()]
    else:
        fits = [stats.poisson(np.mean(xs)).pmf(np.arange(60)) for xs in values.values()]
    joint = np.array(fits) * [[2], [1]]
    parts = (joint.sum(axis=0), joint.sum(axis=1), joint.ravel())
    expected = np.dot([stats.entropy(part, base=2) for part in parts], [1, 1, -1])
    model = inspect(events, features={"x": kind}, model={"alpha": 0})
    assert bits(model)["x"] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("kind", ["categorical", "gaussian"])
def test_a_feature_tells_nothing_of_the_events_that_lack_it(inspect, kind):
    events = [{"x": i % 2 if i < 10 else None, "label": i % 2} for i in range(40)]
    assert bits(inspect(events, features={"x": kind}))["x"] == pytest.approx(0.25)


@pytest.mark.parametrize("model", [{}, {"alpha": 0, "half_life": 30, "classes": [*"abcd"]}])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("likelihood", "vector")])
def test_every_type_tells_little_of_random_labels(inspect, streamnb, kind, model):
    found = inspect(events_of(kind, Random(1), 300), features=features_of(kind), model=model)
    assert 0 <= bits(found)["x"] < found["class_entropy"] / (1 if model else 3)
    assert f"{bits(found)['x']:.3f}" in streamnb("inspect").out


@pytest.mark.parametrize("event_model", ["multinomial", "binary", "bernoulli", "positional"])
def test_telling_tokens_are_those_that_point_to_a_class_often(inspect, event_model):
    texts = {"ham": ["the lunch"] * 50, "spam": ["the prize"] * 49 + ["the oddity"]}
    events = [{"text": text, "label": label} for label in texts for text in texts[label]]
    features = {"text": {"type": "text", "event_model": event_model}}
    text = inspect(events, features=features)["features"]["text"]
    assert text["top_tokens"] == {"ham": ["lunch"], "spam": ["prize", "oddity"]}
    assert text["size"] == 4
    assert text["mutual_information"] > 0.5


def test_features_with_nothing_counted(inspect, streamnb):
    features = {"other": "likelihood", "t": "text", "g": "gaussian", "c": "categorical"}
    events = [{"other": None, "label": label} for label in HOSTILE]
    assert bits(inspect(events, features=features)) == {"other": None, "t": 0, "g": 0, "c": 0}
    assert r"[red]\x1b[2J" in streamnb("inspect").out


def test_an_empty_store_is_at_version_0_and_is_not_made(streamnb, tmp_path):
    write_config()
    output = streamnb("inspect", "--json")
    assert json.loads(output.out)["model_version"] == 0
    assert "no such model yet" in output.err
    assert not (tmp_path / "streamnb.db").exists()
