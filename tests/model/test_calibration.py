"""Calibration when labels do not come in a random order."""

from random import Random

import pytest

from streamnb import Classifier
from streamnb.model.fingerprint import fingerprint
from streamnb.model.likelihoods import gaussian
from streamnb.model.spec import ModelSpec
from tests.worker.rig import close_to


def events(count, classes, seed=0):
    random = Random(seed)
    labels = random.choices(classes, k=count)
    return [{"x": random.gauss(2 * ord(label), 1), "label": label} for label in labels]


def by_label(stream):
    return sorted(stream, key=lambda event: event["label"])


def trained(stream, *, calibrate=True, **options):
    model = Classifier({"x": "gaussian"}, calibrate=calibrate, **options)
    model.learn_many(stream, [event["label"] for event in stream])
    return model


@pytest.mark.parametrize("classes", ["ab", "aaaaaab", "abbbbbb", "abcdefgh"])
@pytest.mark.parametrize("declared", [False, True])
def test_a_sorted_load_calibrates_as_a_shuffled_one_does(classes, declared):
    stream, probes = events(1_000, classes), events(300, classes, seed=1)
    options = {"classes": sorted(set(classes))} if declared else {}
    expected = close_to(trained(stream, **options).predict_proba_many(probes))
    assert trained(by_label(stream), **options).predict_proba_many(probes) == expected


def test_a_new_class_loaded_in_bulk_leaves_the_others_alone():
    probes = events(300, "ab", seed=1)
    before = trained(events(1_000, "ab"))
    after = trained(events(1_000, "ab") + events(300, "z"))
    assert "z" not in after.predict_many(probes)
    pairs = zip(before.predict_many(probes), after.predict_many(probes), strict=True)
    assert sum(old != new for old, new in pairs) <= 6


def test_labels_that_come_in_daily_blocks_keep_the_base_rate():
    classes = "a" * 19 + "b"
    model = trained([event for day in range(20) for event in by_label(events(200, classes, day))])
    chances = [row["b"] for row in model.predict_proba_many(events(4_000, classes, seed=99))]
    assert sum(chances) / len(chances) == pytest.approx(0.05, abs=0.01)


def test_the_fingerprint_ignores_a_new_option_until_it_is_used():
    class Later(gaussian.Spec):
        added: int = 0

    def of(feature):
        return fingerprint(ModelSpec.parse({"features": {"x": feature}}))

    assert of(Later(type="gaussian")) == of("gaussian") != of(Later(type="gaussian", added=1))
    assert of("gaussian") != of({"type": "gaussian", "variance": "sample"})
