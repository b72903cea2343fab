"""The default model on public data: how well it decides, and how it takes bad labels."""

import gzip
import json
from random import Random

import numpy as np
import pytest

from streamnb import Classifier
from streamnb.config import Config
from streamnb.evaluation import Dataset, prequential
from streamnb.transports.files import ReadOptions
from tests.tiers import long
from tests.worker.rig import Rig, close_to, configured, retract


@pytest.fixture
def public(data_dir):
    def read(name):
        """The events, and a feature for each of their fields."""
        with gzip.open(data_dir / f"{name}.jsonl.gz") as file:
            events = list(map(json.loads, file))
        kinds = {
            field: "categorical" if isinstance(value, str) else "gaussian"
            for field, value in events[0].items()
        }
        del kinds["id"], kinds["label"]
        return events, {"text": "text"} if "text" in kinds else kinds

    return read


def accuracy(rows, events):
    return np.mean(
        [max(row, key=row.get) == one["label"] for row, one in zip(rows, events, strict=True)]
    )


@pytest.mark.parametrize(
    ("name", "least"), [("sms", 0.95), long("adult-train", 0.82), long("banking77-train", 0.78)]
)
def test_300_wrong_labels_do_little_harm_and_can_be_undone(public, name, least):
    events, features = public(name)
    good, bad, probes = events[:3_000], events[3_000:3_300], events[3_300:5_300]
    classes = sorted({event["label"] for event in events})
    wrong = dict(zip(classes, [*classes[1:], classes[0]], strict=True))
    rig = Rig(configured(features=features, feedback={}))
    rig.feed(*good, *(one | {"label": wrong[one["label"]], "labeler": "bad"} for one in bad))
    assert accuracy(rig.probabilities(probes, textbook=False), probes) >= least

    rig.feed(*({"id": one["id"], "label": one["label"], "labeler": "lead"} for one in bad[:150]))
    retract(rig.config, rig.store, "bad")
    never = Rig(configured(features=features))
    never.feed(*good, *bad[:150])
    found, expected = (
        accuracy(one.probabilities(probes, textbook=False), probes) for one in (rig, never)
    )
    assert found == pytest.approx(expected, abs=0.02)
    assert rig.probabilities(probes) == close_to(never.probabilities(probes))


@pytest.mark.parametrize(
    ("name", "wild"),
    [
        ("adult-train", {"age": 999_999_999}),
        ("sms", {"text": "you " * 250_000}),
        ("sms", {"text": "zzz " * 250_000}),
    ],
    ids=["age", "a common word", "a new word"],
)
def test_one_wild_record_moves_accuracy_by_less_than_a_point(public, name, wild):
    events, features = public(name)
    labels, probes = [event["label"] for event in events], events[2_000:5_000]
    (model := Classifier(features)).learn_many(events[:2_000], labels[:2_000])
    before = accuracy(model.predict_proba_many(probes), probes)
    for label in set(labels):
        model.learn_one(events[0] | wild, label)
        assert accuracy(model.predict_proba_many(probes), probes) == pytest.approx(before, abs=0.01)
        model.unlearn_one(events[0] | wild, label)


def test_a_config_of_features_and_costs_beats_every_constant(public, tmp_path):
    events, features = public("movie-reviews")
    Random(0).shuffle(events)
    (path := tmp_path / "reviews.jsonl").write_text("\n".join(map(json.dumps, events)))
    loss = {"publish": {"pos": 0, "neg": 5}, "hide": {"pos": 1, "neg": 0}}
    scores = prequential(
        Dataset(path, Config.parse({"features": features, "loss": loss}), ReadOptions())
    ).scores
    assert scores.mean_loss < scores.baselines.best_constant.mean_loss < scores.plain.mean_loss


@pytest.mark.long
def test_tenants_with_the_head_beat_either_alone_and_lose_little_by_hiding_rare_words(data_dir):
    tenants = {"tenants": {"field": "shop"}}
    unhidden = {"tenants": {"field": "shop", "min_sharing": 1}}
    both, tenants_only, head_only, sharing_all = (
        prequential(
            Dataset(
                data_dir / "shops-zh.jsonl.gz",
                Config.parse({"features": {"text": "text"}} | own),
                ReadOptions(),
            )
        ).scores
        for own in (tenants, tenants | {"model": {"weigh": False}}, {}, unhidden)
    )
    assert both.log_loss < min(tenants_only.log_loss, head_only.log_loss)
    assert both.accuracy > sharing_all.accuracy - 0.005
    assert tenants_only.shared_alone.accuracy == pytest.approx(0.888, abs=0.001)
