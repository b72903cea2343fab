"""A weighed model in the worker: stores, replicas, late labels, undoing and snapshots."""

import json
from random import Random

import numpy as np
import pytest

from streamnb.ledger.entry import keys_of
from streamnb.model.decisions import predict
from tests.model.test_terms import teach, weighed
from tests.worker.rig import Rig, close_to, configured, retract

FEATURES = {"text": "text", "colour": "categorical", "size": "gaussian", "items": "poisson"}
WEIGH = {"classes": ["a", "b"]}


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
    """All the evidence that comes from counts alone."""
    return model.evidence(model.read(probes, {}), None)[0]


def weight_of(rig, owner, kind):
    [weights], _ = rig.model.head.weights(["shared"], bool)
    return weights[[one[:2] for one in rig.model.head.layout.outputs].index((owner, kind))]


@pytest.mark.parametrize("read", ["replica", "lazy"])
@pytest.mark.covering
def test_workers_that_take_turns_give_the_librarys_answers(store_url, read):
    events, options = traffic(120), WEIGH | {"recent": 10}
    first = Rig(configured(store_url, FEATURES, read, model=options))
    rigs, alone = [first, first.beside("other")], weighed(FEATURES, **options)
    for turn, start in enumerate(range(0, 120, 15)):
        rigs[turn % 2].feed(*events[start : start + 15])
        teach(alone, events[start : start + 15])
    expected = close_to(predict(alone, alone.read(events, {})).probability_dicts())
    assert len(alone.head.samples["shared"].pairs) == 120
    for rig in (*rigs, first.restarted(first.config)):
        assert rig.probabilities(events, textbook=False) == expected


@pytest.mark.parametrize("read", ["replica", "lazy"])
@pytest.mark.parametrize(
    "since",
    [
        {"features": FEATURES, "model": WEIGH},
        {"features": FEATURES, "model": {"weigh": False}},
        {"features": FEATURES | {"text": {"type": "text", "views": ["runs"]}}, "model": WEIGH},
        {"features": {"colour": "categorical", "size": "gaussian"}, "model": WEIGH | {"recent": 9}},
    ],
    ids=["the same", "unweighed", "fewer views", "fewer features"],
)
@pytest.mark.covering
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
    retract(later.config, later.store, "bad")

    teach(fresh := weighed(FEATURES, classes=["a", "b"]), events[:50])
    assert len(rig.model.head.samples["shared"].pairs) == 50
    np.testing.assert_allclose(counts_say(rig.model, events), counts_say(fresh, events), atol=1e-7)


def test_retracted_labels_leave_the_recent_terms_too():
    events, options = traffic(60), WEIGH | {"recent": 20}
    rig = Rig(configured(features=FEATURES, feedback={}, model=options))
    rig.feed(*events)
    rig.feed(*({"id": event["id"], "retract": True} for event in events[:30]))
    teach(fresh := weighed(FEATURES, **options), events[30:])
    np.testing.assert_allclose(counts_say(rig.model, events), counts_say(fresh, events), atol=1e-6)


@pytest.mark.parametrize("read", ["replica", "lazy"])
@pytest.mark.covering
def test_a_correction_changes_its_pair_and_a_retraction_removes_it(store_url, read):
    events = traffic(400)
    rig = Rig(configured(store_url, FEATURES, read, feedback={}, model=WEIGH))
    rig.feed(*events[1:], events[0] | {"labeler": "bad"})
    before, [key] = rig.probabilities(events, textbook=False), keys_of([b"7"])
    rig.beside("other").feed({"id": 7, "label": (other := "ab"[events[7]["label"] == "a"])})
    rig.feed({"id": 8, "retract": True})
    retract(rig.config, rig.store, "bad")
    pairs = (
        Rig(configured(store_url, FEATURES, model=WEIGH), rig.store)
        .model.head.samples["shared"]
        .pairs
    )
    assert (pairs[key].label, len(pairs)) == (other, 398)
    assert pairs.keys().isdisjoint(keys_of([b"0", b"8"]))
    # Nothing starts afresh.
    after = rig.probabilities(events, textbook=False)
    assert (
        np.mean([abs(old["a"] - new["a"]) for old, new in zip(before, after, strict=True)]) < 0.01
    )


def test_late_labels_do_not_flatter_the_recent_terms():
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
        return weight_of(rig, "recent labels", "latest label")

    assert trust_in_the_latest_label(0) > 0.6
    assert abs(trust_in_the_latest_label(40)) < 0.25


def test_a_plain_model_answers_as_it_did_until_50_new_labels_and_then_no_worse(store_url):
    events = traffic(900)
    plain = Rig(configured(store_url, FEATURES, model={"weigh": False}))
    plain.feed(*events[:500])
    rig = plain.restarted(configured(store_url, FEATURES))

    def accuracy(**how):
        rows = zip(rig.probabilities(events[700:], **how), events[700:], strict=True)
        return np.mean([chances[event["label"]] > 0.5 for chances, event in rows])

    rig.feed(*events[500:549])
    assert rig.probabilities(events, textbook=False) == rig.probabilities(events)
    for some in (events[549:550], events[550:700]):
        rig.feed(*some)
        assert weight_of(rig, "text", "words") != 0
        assert accuracy(textbook=False) > accuracy() - 0.03


def test_weights_outlast_a_change_of_features(store_url):
    events = traffic(300)
    rig = Rig(configured(store_url, {"text": "text"}))
    rig.feed(*events[:200])
    wider, before = rig.restarted(configured(store_url, FEATURES)), weight_of(rig, "text", "words")
    wider.feed(*events[200:210])
    assert (weight_of(wider, "text", "words"), weight_of(wider, "size", "gaussian")) == (before, 0)
    wider.feed(*events[210:])
    assert weight_of(wider, "size", "gaussian") != 0
    assert len(wider.model.head.samples["shared"].pairs) == 100


def test_from_init_to_a_snapshot_and_back(streamnb, tmp_path):
    events = sorted(traffic(400), key=lambda event: (event["id"] // 20, event["label"]))
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, events)))
    config = streamnb("init", "in.jsonl").out
    assert '\nfallback = "review"' in config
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
