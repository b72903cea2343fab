"""The head against the streams that could mislead it."""

import json
import math
from random import Random

import numpy as np
import pytest

from streamnb import Classifier
from streamnb.model.regression import MOST_WEIGHTS
from streamnb.model.sample import FEWEST_PAIRS
from tests.model.kinds import events_of
from tests.model.tables import GENERATED, curved, weak
from tests.tiers import long
from tests.worker.rig import Rig, close_to, configured


def numbers_of(events):
    return dict.fromkeys(sorted(events[0].keys() - {"label"}), "gaussian")


def labels_of(events):
    return [event["label"] for event in events]


def losses(model, events):
    rows = zip(model.predict_proba_many(events), events, strict=True)
    return [-math.log(max(chances.get(event["label"], 0), 1e-4)) for chances, event in rows]


def log_loss(model, events):
    return np.mean(losses(model, events))


def stream(model, events, size=10):
    """Test and then train, in the small batches of a live worker. Returns each event's log loss."""
    found = []
    for some in (events[at : at + size] for at in range(0, len(events), size)):
        found += losses(model, some)
        model.learn_many(some, labels_of(some))
    return found


def loaded(features, events, **options):
    (model := Classifier(features, **options)).learn_many(events, labels_of(events))
    return model


def sample_of(model):
    return model._model.head.samples["shared"]


def by_label(events):
    return sorted(events, key=lambda event: event["label"])


@pytest.mark.parametrize(
    "options", [{}, {"calibrate": True}, {"weigh": False, "recent": 9}], ids=str
)
def test_the_answers_are_the_textbooks_while_there_are_fewer_than_50_pairs(options):
    events, features = events_of("text", Random(0), FEWEST_PAIRS), {"x": "text", "k": "categorical"}
    model, plain = (loaded(features, events[:-1], **own) for own in (options, {"weigh": False}))
    textbook = plain.predict_proba_many(events)
    assert model.predict_proba_many(events) == textbook
    for one in (model, plain):
        one.learn_one(events[-1], events[-1]["label"])
    assert model.predict_proba_many(events) != close_to(plain.predict_proba_many(events))
    if "recent" not in options:
        model.unlearn_one(events[-1], events[-1]["label"])
        assert model.predict_proba_many(events) == close_to(textbook)


def test_a_long_event_is_never_answered_as_surely_as_by_the_textbook():
    """Labels that say nothing of the text, of which a model should not grow sure."""
    random, features = Random(0), {"x": "text"}
    words = [f"w{number}" for number in range(300)]
    events = [
        {"x": " ".join(random.choices(words, k=200)), "label": "ab"[n % 2]} for n in range(40)
    ]
    models = [Classifier(features, classes=["a", "b"], weigh=on) for on in (True, False)]
    weighed, plain = (np.mean(stream(model, events)) for model in models)
    assert weighed < 1.2 * np.log(2) < plain / 2
    why = models[0].explain_one(events[0])
    assert sum(part["share"] for part in why["contributions"]) == pytest.approx(why["log_odds"])


BEST_PEER = {
    "moons": 0.145,
    "rings far from zero": 0.245,
    "exclusive or": 0.335,
    "wave": 0.360,
    "50 weak numbers": 0.579,
    "200 weak numbers": 0.595,
    "30 weak, correlated numbers": 0.518,
}
"""Over the whole stream, as `make bench ARGS=quality` finds them."""


@pytest.mark.parametrize("name", GENERATED)
def test_curved_boundaries_and_many_weak_numbers(name, request):
    if name == "200 weak numbers":
        why = "it is 0.6% behind: past 64 numbers, only correlations within blocks are counted"
        request.applymarker(pytest.mark.xfail(strict=True, reason=why))
    events = GENERATED[name]()
    model = Classifier(numbers_of(events), classes=["a", "b"])
    assert np.mean(stream(model, events)) < BEST_PEER[name]
    assert len(sample_of(model).state.weights) <= MOST_WEIGHTS


@pytest.mark.parametrize("options", [{}, {"calibrate": True}], ids=str)
def test_a_field_that_is_given_ten_times_is_not_believed_ten_times(options):
    random, events = Random(0), []
    for label in random.choices("ab", k=5_000):
        value = label if random.random() < 0.5 else random.choice("ab")
        events.append(dict.fromkeys("0123456789", value) | {"label": label})
    model = loaded(dict.fromkeys("0123456789", "categorical"), events, **options)
    assert model.predict_proba_one(dict.fromkeys("0123456789", "a"))["a"] == pytest.approx(
        0.75, abs=0.04
    )


@pytest.mark.parametrize(
    "options", [{}, {"calibrate": True}, {"tenants": {"field": "who"}}], ids=str
)
def test_a_list_gives_the_same_model_sorted_or_shuffled(options):
    """It is longer than the sample, and some of its rows are alike."""
    events = curved("moons", 4_000)
    features, events = numbers_of(events), [one | {"who": n % 3} for n, one in enumerate(events)]
    events += events[:100] * 3
    one, other = (loaded(features, own, **options) for own in (events, by_label(events)))
    assert len(sample_of(one).pairs) < len(events)
    assert one.predict_proba_many(events[:200]) == close_to(other.predict_proba_many(events[:200]))
    assert log_loss(one, curved("moons", 500, seed=1)) < (0.4 if "calibrate" in options else 0.15)


@pytest.mark.parametrize("more", ["", long('[feedback]\n[store]\nread = "lazy"\n')])
def test_so_does_a_file_in_batches_even_if_its_load_is_interrupted(
    streamnb, tmp_path, more, monkeypatch
):
    events = curved("moons", 3_600)
    config = 'features = {x0 = "gaussian", x1 = "gaussian"}\nworker.batch_size = 700\n'
    (tmp_path / "streamnb.toml").write_text(config + more)
    expected = close_to(loaded(numbers_of(events), events).predict_proba_many(events[:100]))
    for name, rows in (("shuffled", events), ("sorted", by_label(events))):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        url = f"sqlite:///{name}.db"
        run = "run", "--input", f"{name}.jsonl", "--store", url
        with monkeypatch.context() as patch:
            if name == "sorted":
                patch.setattr("streamnb.replica.writer.Writer.finish", lambda *_: None)
            streamnb(*run)
        streamnb(*run)
        assert Classifier.open("streamnb.toml", url).predict_proba_many(events[:100]) == expected


@pytest.mark.parametrize("recent", [None, 20])
def test_a_stream_that_is_sorted_by_label_does_not_wreck_the_weights(recent):
    events = curved("moons", 1_500)
    model = Classifier(numbers_of(events), recent=recent)
    stream(model, by_label(events[:1_000]), 50)
    assert log_loss(model, events[1_000:]) < 0.3
    assert np.mean(stream(model, events[1_000:])) < 0.2


def test_nor_does_one_that_comes_on_top_of_a_trained_model():
    events = weak(10, 5_000)
    model = loaded(numbers_of(events), events[:1_000])
    before = log_loss(model, events[4_000:])
    stream(model, by_label(events[1_000:4_000]), 50)
    assert log_loss(model, events[4_000:]) < before + 0.02


def test_nor_does_a_class_that_comes_late():
    events = curved("moons", 3_000)
    for event in events[2_000::3]:
        event |= {"x0": event["x0"] + 5, "label": "c"}
    model = Classifier(numbers_of(events))
    before = np.mean(stream(model, events[:2_000], 20))
    stream(model, events[2_000:2_030])  # Its first ten labels, which nothing could foresee.
    assert np.mean(stream(model, events[2_030:2_300])) < before
    assert log_loss(model, events[2_300:]) < before


@pytest.mark.parametrize("weigh", [None, False])
def test_recent_terms_follow_drift(weigh):
    events = weak(3, 1_200)
    for event in (event for start in (200, 600, 1_000) for event in events[start : start + 200]):
        event["label"] = "ab"[event["label"] == "a"]
    steady, drifting = (Classifier(numbers_of(events), recent=r, weigh=weigh) for r in (None, 20))
    assert np.mean(stream(drifting, events, 2)) < np.mean(stream(steady, events, 2)) - 0.1


def test_the_sample_is_bounded_and_a_rare_class_keeps_its_share():
    random = Random(0)
    labels = random.choices("ab", [199, 1], k=40_000)
    events = [{"x": random.gauss(2 * (label == "b"), 1), "label": label} for label in labels]
    model = Classifier({"x": "gaussian"})
    stream(model, events, 1_000)
    pairs = sample_of(model).pairs.values()
    assert len(pairs) < 4_000
    assert sum(pair.label == "b" for pair in pairs) == labels.count("b")
    given = np.mean([row["b"] for row in model.predict_proba_many(events)])
    assert given == pytest.approx(labels.count("b") / len(labels), rel=0.2)


@pytest.mark.parametrize("calibrate", [False, True])
def test_a_fixed_prior_moves_the_odds(calibrate):
    events = weak(3, 600)
    share = (labels_of(events).count("a") + 1) / 602
    usual, fixed = (
        loaded(numbers_of(events), events, calibrate=calibrate, **own).predict_proba_one(events[0])
        for own in ({}, {"prior": {"a": 0.99, "b": 0.01}})
    )
    ratio = fixed["a"] / fixed["b"] / (usual["a"] / usual["b"])
    assert ratio == pytest.approx(99 / (share / (1 - share)))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *(("text", {"event_model": model}) for model in ("positional", "bernoulli", "binary")),
        *(("text", own) for own in ({"m": 3}, {"unseen": "smooth"}, {"alpha": 0.1}, {"ngrams": 2})),
        *(("categorical", own) for own in ({"m": 3}, {"unseen": "smooth"}, {"alpha": 9})),
        ("gaussian", {"variance": "sample"}),
        ("poisson", {"m": 3}),
    ],
    ids=str,
)
def test_an_option_of_a_feature_shapes_its_term(kind, options):
    events = events_of(kind, Random(0), 120)

    def answers(own):
        return loaded({"x": {"type": kind, **own}}, events).predict_proba_many(events)

    assert answers(options) != close_to(answers({}))
    if "m" in options:
        p = 40 if kind == "poisson" else {"red": 0.6}
        assert answers(options | {"p": p}) != close_to(answers(options))


def messages(count, seed=0):
    random, words = Random(seed), [f"w{number}" for number in range(300)]
    return [
        {
            "text": " ".join(random.choices(words[60 * (label == "b") :][:240], k=12)),
            "amount": random.gauss(50 + 8 * (label == "b"), 5),
            "year": random.gauss(2_000 + 10 * (label == "b"), 8),
            "items": sum(random.random() < 0.3 + 0.2 * (label == "b") for _ in range(8)),
            "label": label,
        }
        for label in random.choices("ab", [4, 1], k=count)
    ]


@pytest.mark.parametrize(
    "wild",
    [
        {"text": "w100 " * 200_000},
        {"text": " ".join(f"junk{number}" for number in range(90_000))},
        {"amount": 99_999},
        {"amount": -1e100},
        {"year": 300},
        {"amount": 4e4, "year": 6e4, "items": 1e9},
    ],
    ids=lambda wild: str(wild)[:30],
)
@pytest.mark.parametrize("label", "ab")
def test_one_wild_record_moves_accuracy_by_less_than_a_point(wild, label):
    kinds = {"text": "text", "amount": "gaussian", "year": "gaussian", "items": "poisson"}
    features = {"text": "text"} if "text" in wild else {key: kinds[key] for key in list(kinds)[1:]}
    events, probes = messages(1_000), messages(2_000, seed=1)
    model = loaded(features, events)

    def accuracy():
        return np.mean(np.array(model.predict_many(probes)) == labels_of(probes))

    before = accuracy()
    model.learn_one(events[0] | wild, label)
    assert abs(accuracy() - before) < 0.01 < before - 0.8


def test_wild_constant_and_missing_numbers_give_finite_answers():
    random, values = Random(0), [0, 1, 1, -1e100, 1e100, 5e-324, None]
    events = [
        {"x": random.choice(values), "y": 7, "z": None, "w": 1e15 + n % 2, "label": "ab"[n % 2]}
        for n in range(200)
    ]
    for fields in ("xyzw", "xyw"):
        features = dict.fromkeys(fields, "gaussian")
        model = Classifier(features, recent=3, classes=["a", "b", "unseen"])
        assert np.isfinite(stream(model, events)).all()
        for chances in model.predict_proba_many([*events, {"x": None}]):
            assert sum(chances.values()) == pytest.approx(1)


@pytest.mark.parametrize("tenants", [None, {"field": "who"}, {"field": "who", "shared": False}])
def test_an_empty_model_and_an_empty_batch(tenants):
    features = {"t": "text", "c": "categorical", "x": "gaussian", "y": "poisson"}
    model = Classifier(features, recent=20, tenants=tenants)
    assert model.predict_proba_one({"t": "hi", "x": 1}) == {}
    model.learn_many([], [])
    for labels in (1, 60):
        model.learn_many([{"t": "hi", "x": 1}] * labels, ["only"] * labels)
        assert model.predict_proba_many([{"t": "hi", "x": 1}]) == [{"only": 1}]
        assert model.predict_proba_many([]) == model.explain_many([]) == []


def test_a_pair_holds_no_field_of_its_event():
    rig = Rig(configured(features={"text": "text"}, feedback={}))
    rig.feed(*({"id": f"secret{n}", "text": f"secret{n}", "label": "ab"[n % 2]} for n in range(60)))
    rows = [key + row for page in rig.store.scan("pairs") for key, row in page.items()]
    assert len(rows) == 60
    assert b"secret" not in b"".join(rows)
