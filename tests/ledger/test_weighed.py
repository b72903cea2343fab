"""A weighed model in the worker: stores, replicas, late labels, undoing and snapshots."""

import json
from random import Random

import numpy as np
import pytest

from streamnb.errors import ConfigError
from streamnb.ledger.retraction import retract
from streamnb.model.weighing.numbers import Linear
from tests.model.test_weighing import teach, weighed
from tests.worker.rig import Rig, close_to, configured

FEATURES = {"text": "text", "colour": "categorical", "size": "gaussian", "items": "poisson"}
WEIGH = {"weigh": True, "classes": ["a", "b"]}


def traffic(count, seed=0):
    random = Random(seed)
    return [
        {
            "id": number,
            "text": " ".join(random.choices(["the", "of", "to", "éé", "😍", label * 4], k=4)),
            "colour": random.choice(["red", "blue", label, None]),
            "size": random.gauss(label == "a", 1),
            "items": random.randrange(5),
            "label": label,
        }
        for number, label in enumerate(random.choices("ab", k=count))
    ]


def asked(events):
    return [{key: event[key] for key in event if key != "label"} for event in events]


def answered(events, **more):
    return [{"id": event["id"], "label": event["label"], **more} for event in events]


def counts_say(model, probes):
    """All the evidence that comes from counts alone, which leaves out the correlations."""
    columns, order = model.read(probes, {}).columns, model.classes.order
    return [
        np.stack(part.moments.merged().means[:, order])
        if isinstance(part, Linear)
        else said[..., order]
        for part, (said, _) in zip(model.likelihoods, model.weighing.evidence(columns), strict=True)
    ]


@pytest.mark.parametrize("read", ["replica", "lazy"])
def test_workers_that_take_turns_give_the_librarys_answers(store_url, read):
    events, options = traffic(120), WEIGH | {"recent": 10}
    first = Rig(configured(store_url, FEATURES, read, model=options))
    rigs, alone = [first, first.beside("other")], weighed(FEATURES, **options)
    for turn, start in enumerate(range(0, 120, 15)):
        rigs[turn % 2].feed(*events[start : start + 15])
        teach(alone, events[start : start + 15])
    expected = close_to(alone.predict(alone.read(events, {})).probability_dicts())
    assert alone.weighing.weights.labels > 100
    for rig in (*rigs, first.restarted(first.config)):
        assert rig.probabilities(events) == expected


@pytest.mark.parametrize("read", ["replica", "lazy"])
@pytest.mark.parametrize(
    "since",
    [
        {"features": FEATURES, "model": WEIGH},
        {"features": FEATURES, "model": {}},
        {"features": FEATURES | {"text": {"type": "text", "views": ["runs"]}}, "model": WEIGH},
        {"features": {"colour": "categorical", "size": "gaussian"}, "model": WEIGH | {"recent": 9}},
    ],
    ids=["the same", "unweighed", "fewer views", "fewer features"],
)
def test_undoing_leaves_a_fresh_fits_counts_whatever_the_config_is_by_then(store_url, read, since):
    events = traffic(90)
    rig = Rig(configured(store_url, FEATURES, feedback={}, model=WEIGH))
    rig.feed(*asked(events), *answered(events[:60]))
    rig.feed(*answered(events[60:], labeler="bad"))
    for event in events[:10]:
        event["label"] = "ab"[event["label"] == "a"]
    rig.feed(*answered(events[:10]))
    later = rig.restarted(configured(store_url, read=read, feedback={}, **since))
    later.feed(*({"id": event["id"], "retract": True} for event in events[50:60]))
    retract(later.config, later.store, "bad", None, dry_run=False)

    teach(fresh := weighed(FEATURES, classes=["a", "b"]), events[:50])
    for found, expected in zip(
        counts_say(rig.model, events), counts_say(fresh, events), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-7)


def test_retracted_labels_leave_the_recent_views_too():
    events, options = traffic(60), WEIGH | {"recent": 20}
    rig = Rig(configured(features=FEATURES, feedback={}, model=options))
    rig.feed(*events)
    rig.feed(*({"id": event["id"], "retract": True} for event in events[:30]))
    teach(fresh := weighed(FEATURES, **options), events[30:])
    for found, expected in zip(
        counts_say(rig.model, events), counts_say(fresh, events), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_correction_leaves_the_weights_and_retracting_a_labeler_starts_them_afresh():
    events = traffic(100)
    rig = Rig(configured(features=FEATURES, feedback={}, model=WEIGH))
    start = rig.model.weighing.weights.values.tolist()
    rig.feed(*events[:80], *asked(events[80:]), *answered(events[80:90], labeler="bad"))
    learned = rig.model.weighing.weights.values.tolist()
    rig.feed({"id": 0, "label": "ab"[events[0]["label"] == "a"]})
    assert rig.model.weighing.weights.values.tolist() == learned != start
    retract(rig.config, rig.store, "bad", None, dry_run=False)
    rig.feed(*answered(events[90:]))  # Their predictions were made with the bad labels.
    assert rig.model.weighing.weights.values.tolist() == start


def test_late_labels_do_not_flatter_the_recent_views():
    """Labels come in runs, so the latest one tells much, but only if it comes before the event."""

    def trust_in_the_latest_label(delay):
        random, label, events = Random(0), "a", []
        for number in range(500):
            label = "ab"[label == "a"] if random.random() < 0.1 else label
            events.append({"id": number, "colour": "red", "label": label})
        sections = {"model": WEIGH | {"recent": 20}, "worker": {"batch_size": 1}, "feedback": {}}
        rig = Rig(configured(features={"colour": "categorical"}, **sections))
        rig.feed(*asked(events[:delay]))
        rig.feed(*(r for pair in zip(asked(events[delay:]), answered(events)) for r in pair))  # noqa: B905
        weighing = rig.model.weighing
        return weighing.weights.values[weighing.outputs.index(("recent labels", "latest label"))]

    assert trust_in_the_latest_label(0) > 0.6
    assert abs(trust_in_the_latest_label(40)) < 0.25


def test_switched_on_over_a_trained_model_the_new_views_earn_their_weight(store_url):
    events = traffic(900)
    plain = Rig(configured(store_url, FEATURES))
    plain.feed(*events[:500])
    rig = plain.restarted(configured(store_url, FEATURES, model={"weigh": True}))
    weighing = rig.model.weighing

    def weight_of_words():
        return weighing.weights.values[weighing.outputs.index(("text", "words"))]

    def accuracy(one):
        rows = zip(one.probabilities(events[700:]), events[700:], strict=True)
        return np.mean([chances[event["label"]] > 0.5 for chances, event in rows])

    assert weight_of_words() == 0
    assert accuracy(rig) > accuracy(plain) - 0.03
    rig.feed(*events[500:700])
    assert weight_of_words() != 0
    assert accuracy(rig) > accuracy(plain) - 0.03


def test_lazy_reading_with_forgetting_is_refused():
    with pytest.raises(ConfigError, match=r"cannot serve model\.weigh with model\.half_life"):
        configured(features={"x": "gaussian"}, read="lazy", model=WEIGH | {"half_life": 9})


def test_from_init_to_a_snapshot_and_back(streamnb, tmp_path):
    events = sorted(traffic(400), key=lambda event: (event["id"] // 20, event["label"]))
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, events)))
    config = streamnb("init", "in.jsonl").out
    assert "\nweigh = true" in config
    assert "\nrecent = 20" in config
    (tmp_path / "streamnb.toml").write_text(config + "\n[feedback]\n")
    scores = json.loads(streamnb("evaluate", "in.jsonl", "--json").out)
    assert scores["log_loss"] < scores["plain"]["log_loss"]
    assert "plain naive Bayes, unweighed" in streamnb("evaluate", "in.jsonl").out
    assert "unweighed" in streamnb("evaluate", "in.jsonl", "--folds", 2).out

    streamnb("run", "--input", "in.jsonl")
    weights = json.loads(streamnb("inspect", "--json").out)["weights"]
    assert {"feature": "text", "view": "runs"}.items() < weights[4].items()
    assert "strongest of words" in streamnb("inspect").out
    streamnb("export", "copy.snapshot")
    streamnb("import", "copy.snapshot", "--store", "sqlite:///copy.db")
    own, copied = (
        [json.loads(line) | {"model_epoch": ""} for line in output.out.splitlines()]
        for store in ((), ("--store", "sqlite:///copy.db"))
        for output in [streamnb("explain", "in.jsonl", "--json", *store)]
    )
    assert [one["probabilities"] for one in copied] == close_to(one["probabilities"] for one in own)
    assert "pairs of fields" in streamnb("explain", "in.jsonl").out
