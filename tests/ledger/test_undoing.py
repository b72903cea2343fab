"""Undoing a label subtracts what was added for it, whatever has happened in between."""

from random import Random

import pytest

from tests.model.kinds import KINDS, events_of, features_of, unlabelled
from tests.worker.rig import Rig, close_to, configured, fresh_fit

T, C = {"t": "text"}, {"c": "categorical"}
HAM = {"id": 1, "t": "lunch noon", "c": "x", "label": "ham"}
SPAM = {"id": 2, "t": "win prize", "c": "y", "label": "spam"}


def config(features=T | C, **options):
    return configured(features=features, feedback={}, **options)


@pytest.fixture(params=[1, 2000], ids="batches of {}".format)
def rig(request):
    rig = Rig(config(worker={"batch_size": request.param}))
    rig.feed(HAM, SPAM)
    return rig


@pytest.mark.parametrize("blank", [{}, {"t": None}, {"t": " "}, {"t": []}])
@pytest.mark.parametrize("order", [1, -1])
def test_a_label_with_some_fields_does_not_hide_its_event(rig, order, blank):
    label, event = {"id": 3, "c": "y", "label": "spam"}, {"id": 3, "t": "cheap pills", "c": "y"}
    assert len(rig.feed(*[label | blank, event][::order])) == 1
    assert rig.probabilities([{"t": "pills"}])[0]["spam"] == pytest.approx(0.705882, abs=1e-6)
    rig.feed({"id": 3, "retract": True})
    assert rig.probabilities([event]) == fresh_fit([HAM, SPAM], [event], T | C)


def test_only_the_first_unlabelled_event_fills_in_and_it_overwrites_nothing():
    features, probes = T | C | {"n": "gaussian"}, [{"t": "a b", "c": "y", "n": 2}]
    rig = Rig(configured(features=features, feedback={"features": "first"}))
    rig.feed(HAM | {"n": 1}, SPAM | {"n": 5}, {"id": 3, "c": "y", "n": "n/a", "label": "spam"})
    rig.feed({"id": 3, "c": "x", "n": 9})
    rig.feed({"id": 3, "t": "a"})
    kept = [HAM | {"n": 1}, SPAM | {"n": 5}, {"c": "y", "n": 9, "label": "spam"}]
    assert rig.probabilities(probes) == fresh_fit(kept, probes, features)


def test_undoing_reaches_a_feature_that_has_left_the_config(rig):
    rig.feed({"id": 3, "t": "pills", "c": "y", "label": "ham"})
    without = rig.restarted(config(T))
    without.feed({"id": 3, "retract": True})
    assert without.restarted(config()).probabilities([{"c": "y"}])[0]["ham"] == pytest.approx(1 / 3)


def test_undoing_reaches_a_value_that_is_no_longer_declared(rig):
    rig.feed({"id": 3, "c": "z", "label": "ham"})
    narrow = rig.restarted(config(T | {"c": {"type": "categorical", "values": ["x", "y"]}}))
    narrow.feed({"id": 3, "retract": True})
    assert narrow.restarted(config()).probabilities([{"c": "y"}])[0]["ham"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("read", ["replica", "lazy"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_dropped_feature_of_any_type_is_undone_in_one_batch_with_others(kind, read):
    random, features = Random(5), features_of(kind)
    kept, first, second = (events_of(kind, random, count) for count in (30, 5, 5))
    rig = Rig(config(features))
    rig.feed(*kept, *first)
    rig = rig.restarted(config(features | {"extra": {"type": "categorical", "field": "k"}}))
    rig.feed(*second)
    rig = rig.restarted(config({"k": "categorical"}, read=read))
    rig.feed(*({"id": event["id"], "retract": True} for event in first + second))
    probes = unlabelled(events_of(kind, random, 8))
    assert rig.restarted(config(features)).probabilities(probes) == fresh_fit(
        kept, probes, features
    )


def test_undoing_a_dropped_feature_under_forgetting_subtracts_what_is_left():
    later = [{"t": "more", "label": "ham"}] * 7
    answers = []
    for features in (T, T | C):
        rig = Rig(config(model={"half_life": 5}))
        rig.feed(HAM, SPAM, HAM | {"id": 3, "c": "y"})
        rig = rig.restarted(config(features, model={"half_life": 5}))
        rig.feed(*later, {"id": 3, "retract": True})
        answers += [rig.restarted(config(model={"half_life": 5})).probabilities([{"c": "y"}])]
    assert answers[0] == close_to(answers[1])
