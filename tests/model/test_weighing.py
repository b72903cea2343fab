"""The views against plain Python, and the weights against the streams that could mislead them."""

import math
import re
from collections import Counter, defaultdict
from itertools import pairwise
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamnb import Classifier, ConfigError
from streamnb.model.analysis.explanation import explain
from streamnb.model.learning import Changes, apply
from streamnb.model.naive_bayes import Model
from streamnb.model.spec import ModelSpec
from streamnb.model.weighing.cells import pairs_of
from streamnb.model.weighing.weights import MOST_WEIGHTS
from tests.model.kinds import KINDS, events_of, features_of
from tests.model.tables import GENERATED, curved, weak


def weighed(features, **options):
    return Model(ModelSpec.parse({"features": features, "model": {"weigh": True, **options}}))


def teach(model, events):
    """The mean log loss of the predictions that the labels met."""
    labels, losses = [event["label"] for event in events], []
    for test in apply(model, Changes(model.read(events, {}), labels)):
        for change, chances in zip(test.changes, test.predictions.probability_dicts(), strict=True):
            losses.append(-math.log(max(chances.get(labels[change], 0), 1e-4)))
    return np.mean(losses)


def stream(model, events):
    """The same, with the labels in the small batches that a live worker would get."""
    size = max(len(events) // 500, 1)
    return np.mean([teach(model, events[at : at + size]) for at in range(0, len(events), size)])


def log_loss(model, events):
    rows = zip(model.predict(model.read(events, {})).probability_dicts(), events, strict=True)
    return np.mean([-math.log(max(chances[event["label"]], 1e-4)) for chances, event in rows])


def views(model, events):
    """By owner and kind, as (events, classes)."""
    found = model.predict(model.read(events, {})).views
    return {tuple(one): found[:, :, place] for place, one in enumerate(model.weighing.outputs)}


def numbers_of(events):
    return dict.fromkeys(events[0].keys() - {"label"}, "gaussian")


def text_keys(text):
    words, padded = re.findall(r"\w+|[!😍]", text), f" {text} "
    return {
        "words": set(words),
        "pairs": {" ".join(pair) for pair in pairwise(["^", *words, "$"])} if words else set(),
        "runs": {padded[at : at + 4] for at in range(min(len(padded) - 3, 500))},
    }


def expected_evidence(lessons, probe, doubt):
    """For the classes a and b, the sum over a probe's keys and the strongest of them."""
    counts, totals = defaultdict(Counter), Counter()
    for keys, label in lessons:
        totals[label] += len(keys)
        for key in keys:
            counts[key][label] += 1
    known, sums, peaks = [counts[key] for key in probe if key in counts], [], []
    for label in "ab":
        share = totals[label] / (totals.total() or 1) or 1
        logs = [math.log(1 + own[label] / share / doubt) for own in known]
        usual = [math.log(1 + own.total() / doubt) for own in known]
        sums.append(sum(logs) / math.sqrt(len(known) + 1))
        peaks.append(max([0, *np.subtract(logs, usual)]))
    return sums, peaks


TEXTS = st.text("abé !😍", max_size=12).map(str.strip) | st.just("abé a " * 150 + "bbbb")


@given(st.lists(st.tuples(TEXTS, st.sampled_from("ab")), min_size=1, max_size=8), TEXTS)
def test_a_texts_views_are_those_of_the_formula(lessons, probe):
    model = weighed({"t": "text"}, classes=["a", "b"])
    teach(model, [{"t": text, "label": label} for text, label in lessons])
    found = views(model, [{"t": probe}])
    for kind, doubt in (("words", 5), ("pairs", 1), ("runs", 2)):
        counted = [(text_keys(text)[kind], label) for text, label in lessons]
        sums, peaks = expected_evidence(counted, text_keys(probe)[kind], doubt)
        assert found["t", kind][0] == pytest.approx(sums)
        if kind != "runs":
            assert found["t", f"strongest of {kind}"][0] == pytest.approx(peaks)


def band(value, each_doubling):
    doublings = math.floor(math.log2(abs(value))) if value else 0
    return value and (value < 0, doublings, int((abs(value) / 2**doublings - 1) * each_doubling))


def test_bands_and_pairs_of_fields_are_those_of_the_formula():
    random = Random(0)
    events = [
        {
            "c": random.choice(["x", "y", None]),
            "d": random.choice("xyz"),
            "n": random.choice([0, -3, 3, 3.1, 3.2, 5, 7, 1e-9, 1e90]),
            "label": random.choice("aab"),
        }
        for _ in range(300)
    ]

    def pairs(event):
        cells = [(field, event[field]) for field in "cd" if event[field]] + [band(event["n"], 2)]
        return {(one, other) for place, one in enumerate(cells) for other in cells[:place]}

    model = weighed({"c": "categorical", "d": "categorical", "n": "gaussian"})
    teach(model, events)
    found = views(model, events[:30])
    for view, keys, scale in [
        (("n", "coarse bands"), lambda event: {band(event["n"], 2)}, math.sqrt(2)),
        (("n", "fine bands"), lambda event: {band(event["n"], 16)}, math.sqrt(2)),
        (("pairs of fields", "pairs of fields"), pairs, 1),
    ]:
        lessons = [(keys(event), event["label"]) for event in events]
        expected = [expected_evidence(lessons, keys(event), 5)[0] for event in events[:30]]
        np.testing.assert_allclose(found[view], np.array(expected) * scale)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"recent": 5, "half_life": 40, "alpha": 0}], ids=str)
def test_the_shares_add_up_and_the_textbooks_answer_is_still_there(kind, options):
    events, features = events_of(kind, Random(1), 80), features_of(kind) | {"z": "poisson"}
    events = [event | {"z": number % 4} for number, event in enumerate(events)]
    model = weighed(features, **options)
    teach(model, events)
    made = model.predict(inputs := model.read(events[:20], {}), reasons=3)
    for why, row, reasons in zip(
        explain(model, inputs, made), made.probabilities, made.reasons, strict=True
    ):
        second, first = np.sort(row)[-2:]
        assert why.log_odds == pytest.approx(math.log(first / second))
        assert sum(part.share for part in why.contributions) == pytest.approx(why.log_odds)
        for part in (part for part in why.contributions if part.tokens):
            assert sum(token.share for token in part.tokens) == pytest.approx(part.share)
            assert part.feature != "x" or all(token.token for token in part.tokens)
        assert len(reasons) == 3

    textbook = Classifier(features, **{key: options[key] for key in options.keys() - {"recent"}})
    textbook.learn_many(events, [event["label"] for event in events])
    expected = [pytest.approx(row) for row in textbook.predict_proba_many(events[:20])]
    assert model.rivals()["plain"].predict(inputs).probability_dicts() == expected


BEST_PEER = {
    "moons": 0.145,
    "rings far from zero": 0.245,
    "exclusive or": 0.335,
    "wave": 0.360,
    "50 weak numbers": 0.579,
    "200 weak numbers": 0.595,
    "30 weak, correlated numbers": 0.518,
}
"""As `make bench ARGS=quality` finds them."""


@pytest.mark.parametrize("name", GENERATED)
def test_curved_boundaries_and_many_weak_numbers(name):
    events = GENERATED[name]()
    model = weighed(numbers_of(events), classes=["a", "b"])
    assert stream(model, events) < BEST_PEER[name]
    assert len(model.weighing.weights.values) <= MOST_WEIGHTS


def test_a_field_that_is_given_ten_times_is_not_believed_ten_times():
    random, events = Random(0), []
    for label in random.choices("ab", k=2_000):
        value = label if random.random() < 0.5 else random.choice("ab")
        events.append(dict.fromkeys("0123456789", value) | {"label": label})
    model = weighed(dict.fromkeys("0123456789", "categorical"))
    teach(model, events)
    [chances] = model.predict(model.read([dict.fromkeys("0123456789", "a")], {})).probabilities
    assert chances[0] == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize("recent", [None, 20])
def test_a_file_sorted_by_label_does_not_wreck_the_weights(recent):
    events = curved("moons", 1_500)
    by_label, later = sorted(events[:1_000], key=lambda event: event["label"]), events[1_000:]
    model = weighed(numbers_of(events), recent=recent)
    start = model.weighing.weights.values
    teach(model, by_label)
    assert model.weighing.weights.values.tolist() == start.tolist()
    assert log_loss(model, later) < 0.3
    assert teach(model, later) < 0.2


def test_nor_does_one_that_comes_on_top_of_a_trained_model():
    events = weak(10, 5_000)
    model = weighed(numbers_of(events))
    teach(model, events[:1_000])
    before = log_loss(model, events[4_000:])
    teach(model, sorted(events[1_000:4_000], key=lambda event: event["label"]))
    assert log_loss(model, events[4_000:]) < before + 0.02


def test_nor_does_a_class_that_comes_late():
    events = curved("moons", 3_000)
    for event in events[2_000::3]:
        event |= {"x0": event["x0"] + 5, "label": "c"}
    model = weighed(numbers_of(events))
    before = teach(model, events[:2_000])
    teach(model, events[2_000:2_030])  # Its first ten labels, which nothing could foresee.
    assert stream(model, events[2_030:2_300]) < before
    assert log_loss(model, events[2_300:]) < before


def test_recent_views_follow_drift():
    events = weak(3, 1_200)
    for event in (event for start in (200, 600, 1_000) for event in events[start : start + 200]):
        event["label"] = "ab"[event["label"] == "a"]
    steady, drifting = (weighed(numbers_of(events), recent=recent) for recent in (None, 20))
    assert teach(drifting, events) < teach(steady, events) - 0.1


def test_wild_constant_and_missing_numbers_give_finite_answers():
    random, values = Random(0), [0, 1, 1, -1e100, 1e100, 5e-324, None]
    events = [
        {"x": random.choice(values), "y": 7, "z": None, "w": 1e15 + n % 2, "label": "ab"[n % 2]}
        for n in range(200)
    ]
    for fields in ("xyzw", "xyw"):
        model = weighed(dict.fromkeys(fields, "gaussian"), recent=3, classes=["a", "b", "unseen"])
        assert math.isfinite(teach(model, events))
        made = model.predict(model.read([*events, {}], {}))
        np.testing.assert_allclose(made.probabilities.sum(axis=1), 1)


def test_an_empty_model_and_an_empty_batch():
    features = {"t": "text", "c": "categorical", "x": "gaussian", "y": "poisson"}
    model = Classifier(features, weigh=True, recent=20)
    assert model.predict_proba_one({"t": "hi", "x": 1}) == {}
    model.learn_many([], [])
    model.learn_one({"t": "hi", "x": 1}, "only")
    assert model.predict_proba_many([{"t": "hi", "x": 1}]) == [{"only": 1}]
    assert model.predict_proba_many([]) == []


def test_views_limits_what_is_counted_and_each_view_is_bounded():
    features = {"t": {"type": "text", "views": ["pairs"], "max_vocabulary": 50}}
    features |= {"x": {"type": "gaussian", "views": []}, "c": "categorical"}
    model = weighed(features)
    kinds = [output.kind for output in model.weighing.outputs]
    assert kinds == ["prior", "tokens", "gaussian", "value", "pairs", "strongest of pairs"]
    teach(model, [{"t": f"a{n} b{n}", "label": "ab"[n % 2]} for n in range(500)])
    assert 0 < model.tables[-1].sizes[0] <= 50
    assert [len(set(pairs_of(fields))) for fields in (2, 3, 20, 21, 200)] == [1, 3, 190, 200, 200]


@pytest.mark.parametrize(
    ("features", "options", "cause"),
    [
        ({"t": "text"}, {"recent": 20}, "model: recent adds views, so it needs weigh = true"),
        ({"t": {"type": "text", "views": ["bands"]}}, {}, "'bands' is not one of this type's"),
    ],
)
def test_what_cannot_work_is_refused(features, options, cause):
    with pytest.raises(ConfigError, match=cause):
        Classifier(features, **options)
