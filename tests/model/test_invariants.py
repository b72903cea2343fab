"""One list of invariants, over every feature type."""

import math
from random import Random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from streamnb import Classifier, InputError
from streamnb.model.decisions import predict
from streamnb.model.likelihoods import TYPES
from streamnb.model.model import Model
from streamnb.model.spec import ModelSpec
from tests.model.kinds import KINDS, events_of, features_of
from tests.worker.rig import close_to

every_kind = pytest.mark.parametrize("kind", KINDS)
randoms = st.integers(0, 2**32).map(Random)
few = settings(max_examples=15)

numbers = st.floats(-1e100, 1e100) | st.integers(-(10**30), 10**30) | st.sampled_from([0, 1, 1e100])
anything = (
    numbers
    | st.none()
    | st.booleans()
    | st.text(max_size=12)
    | st.lists(st.text(max_size=3), max_size=3)
    | st.fixed_dictionaries(dict.fromkeys("abc", numbers))
)


def trained(kind, events, random=None, **options):
    """With the textbook's answers, which depend on the counts alone."""
    model = Classifier(features_of(kind), weigh=False, **options)
    while events:
        size = random.randint(1, len(events)) if random else len(events)
        model.learn_many(events[:size], [event["label"] for event in events[:size]])
        events = events[size:]
    return model


def test_the_list_covers_every_type():
    covered = {spec if isinstance(spec, str) else spec["type"] for spec, _ in KINDS.values()}
    assert covered == set(TYPES)


@every_kind
@few
@given(randoms)
def test_order_and_batch_size_do_not_matter(kind, random):
    events, probes = events_of(kind, random, 40), events_of(kind, random, 8)
    at_once = trained(kind, events).predict_proba_many(probes)
    random.shuffle(events)
    piecemeal = trained(kind, events, random)
    assert [piecemeal.predict_proba_one(probe) for probe in probes] == close_to(at_once)


@every_kind
@few
@given(randoms)
def test_batch_size_does_not_matter_under_forgetting(kind, random):
    events, probes = events_of(kind, random, 40), events_of(kind, random, 8)
    at_once = trained(kind, events, half_life=15).predict_proba_many(probes)
    assert trained(kind, events, random, half_life=15).predict_proba_many(probes) == close_to(
        at_once
    )


@every_kind
@few
@given(randoms)
def test_scoring_changes_nothing(kind, random):
    events, probes = events_of(kind, random, 6), events_of(kind, random, 20)
    scored, untouched = trained(kind, events[:3]), trained(kind, events[:3])
    scored.decide_many(probes)
    for model in (scored, untouched):
        model.learn_many(events[3:], [event["label"] for event in events[3:]])
    assert scored.decide_many(probes) == untouched.decide_many(probes)


@every_kind
@given(
    st.lists(st.tuples(anything, anything, st.sampled_from("abc")), max_size=10),
    st.sampled_from([0, 1e-300, 1, 1e100]),
    st.sampled_from([None, 1]),
    st.booleans(),
)
@example([(1e100, 0, "a"), (-1e100, 1e-300, "b"), (0, 1e100, "a"), (1e-30, 0, "c")], 0, None, True)
def test_probabilities_are_finite_and_sum_to_one(kind, rows, alpha, half_life, calibrate):
    model = Classifier(features_of(kind), alpha=alpha, half_life=half_life, calibrate=calibrate)
    accepted = []
    for x, y, label in [(None, None, "a"), *rows]:
        try:
            model.learn_one({"x": x, "y": y}, label)
        except InputError:
            continue
        accepted.append({"x": x, "y": y})
        for answer in model.decide_many(accepted):
            assert all(0 <= p <= 1 for p in answer["probabilities"].values())
            assert sum(answer["probabilities"].values()) == pytest.approx(1)
            assert all(map(math.isfinite, answer["risks"].values()))
    assert accepted


@every_kind
@pytest.mark.parametrize("missing", [{}, {"x": None}, {"x": "  "}, {"x": math.nan}])
def test_a_missing_value_drops_only_its_feature(kind, missing):
    events = events_of(kind, Random(1), 40)
    without = Classifier({"k": "categorical"})
    without.learn_many(events, [event["label"] for event in events])
    probes = [{"k": "u", **missing}]
    assert trained(kind, events).predict_proba_many(probes) == close_to(
        without.predict_proba_many(probes)
    )


@pytest.mark.parametrize("kind", ["gaussian", "sample", "multivariate", "categorical", "text"])
@few
@given(randoms, st.sampled_from([0.1, -1e9 / 3, 0, 1e-40, 7e99]), st.sampled_from([None, 9]))
def test_a_constant_decides_nothing(kind, random, constant, half_life):
    value = "same" if kind == "text" else constant
    events = [event | {"x": value, "y": value} for event in events_of(kind, random, 60)]
    model = trained(kind, events, random, half_life=half_life)
    other = "other" if kind == "text" else 5
    probes = [{"x": value, "y": value}, {"x": other, "y": other}]
    assert model.predict_proba_many(probes) == close_to(model.predict_proba_many([{"x": None}] * 2))


@every_kind
@few
@given(randoms)
def test_unlearning_leaves_no_trace(kind, random):
    kept, probes = events_of(kind, random, 30, "ab"), events_of(kind, random, 8)
    undone = events_of(kind, random, 10)
    if ModelSpec.parse({"features": features_of(kind)}).number_fields:
        undone[0]["x"], undone[1]["x"], undone[2]["y"] = 1e12, 4e9, 1e100
    model = Model(ModelSpec.parse({"features": features_of(kind)}))
    for events in (kept[:10], undone, kept[10:]):
        model.learn(model.read(events, {}), [event["label"] for event in events])
    labels = [event["label"] for event in undone]
    model.unlearn(model.read(undone, {}), labels, range(11, 21))
    assert predict(model, model.read(probes, {})).probability_dicts() == close_to(
        trained(kind, kept).predict_proba_many(probes)
    )


@every_kind
def test_forgetting_stays_finite_while_a_class_is_away_and_a_feature_constant(kind):
    random = Random(2)
    model = trained(kind, events_of(kind, random, 50), half_life=20)
    probes = events_of(kind, random, 5)
    constant = next(event for event in probes if event["x"] is not None)
    for _ in range(50):
        model.learn_many([constant] * 2_000, ["a"] * 2_000)
        for probabilities in model.predict_proba_many(probes):
            assert list(probabilities) == ["a", "b", "c"]
            assert sum(probabilities.values()) == pytest.approx(1)
