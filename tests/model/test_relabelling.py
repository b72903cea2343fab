"""After a rename, a merge or a drop, every table is that of a fit on the relabelled labels."""

import pickle
from random import Random

import numpy as np
import pytest

from streamnb import Classifier
from streamnb.errors import ConfigError, InputError
from tests.model.contents import assert_same_counts
from tests.model.kinds import KINDS, events_of, features_of
from tests.tiers import long

TENANTS = {"field": "shop"}
CHANGES = {"rename": ("a", "z"), "merge": ("a", "b"), "drop": ("a", "")}


def fit(features, events, **options):
    model = Classifier(features, **options)
    model.learn_many(events, [event["label"] for event in events])
    return model


def change(model, old, new, tenant=None):
    if not new:
        model.drop_class(old, tenant)
    elif new in model.label_counts(tenant):
        model.merge_classes(old, new, tenant)
    else:
        model.rename_class(old, new, tenant)


def relabelled(events, old, new, tenant=None):
    def is_changed(event):
        return event["label"] == old and tenant in (None, event.get("shop"))

    changed = (event | {"label": new} if is_changed(event) else event for event in events)
    return [event for event in changed if event["label"]]


def with_shops(kind, count=60):
    random = Random(kind)
    return [
        one | {"shop": random.choice(["s", "t", None])} for one in events_of(kind, random, count)
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_term_follows_each_change_for_all_tenants_or_for_one(kind):
    events, features = with_shops(kind), features_of(kind)
    trained = pickle.dumps(fit(features, events, tenants=TENANTS))
    for old, new in CHANGES.values():
        for tenant in (None, "s"):
            change(model := pickle.loads(trained), old, new, tenant)
            fresh = fit(features, relabelled(events, old, new, tenant), tenants=TENANTS)
            assert_same_counts(model._model, fresh._model, products=bool(new))
            assert model.label_counts(tenant) == fresh.label_counts(tenant)


@pytest.mark.parametrize(
    ("options", "actions"),
    [
        ({"half_life": 20, "recent": 5}, ["rename", "merge"]),  # Dropped labels have aged the rest.
        long({"half_life": "1h", "tenants": TENANTS | {"shared": False}}, list(CHANGES)),
    ],
)
def test_decayed_counts_follow_too(options, actions):
    features = {"x": "text", "n": "gaussian", "m": "gaussian", "v": "vector"}
    events, options = with_shops("text"), {"tenants": TENANTS} | options
    for at, event in enumerate(events):
        event |= {"n": at % 7, "m": at / 3, "v": [1, at % 3, at % 5], "labeled_at": 1.7e9 + 99 * at}
    events[-1]["label"] = "c"
    for old, new in map(CHANGES.get, actions):
        for tenant in (None, "s"):
            change(model := fit(features, events, **options), old, new, tenant)
            fresh = fit(features, relabelled(events, old, new, tenant), **options)
            assert_same_counts(model._model, fresh._model, products=bool(new))


@pytest.mark.parametrize("tenant", [None, "s"])
def test_several_classes_go_at_once(tenant):
    features = {"x": "text", "n": "gaussian", "v": "vector"}
    events = [
        one | {"n": at % 7, "v": [1, at % 3], "label": "abcde"[at % 5]}
        for at, one in enumerate(with_shops("text"))
    ]
    model = fit(features, events, tenants=TENANTS)
    model.merge_classes(["a", "b"], "c", tenant)
    events = relabelled(relabelled(events, "a", "c", tenant), "b", "c", tenant)
    assert_same_counts(model._model, fit(features, events, tenants=TENANTS)._model)
    model.drop_class(["c", "d"], tenant)
    events = relabelled(relabelled(events, "c", "", tenant), "d", "", tenant)
    assert_same_counts(model._model, fit(features, events, tenants=TENANTS)._model, products=False)


def tickets(count, seed=0):
    random = Random(seed)
    labels = random.choices("abcd", k=count)
    words = {
        label: [f"{label}{n}" for n in range(8)] + ["the", "my", "card"] * 9 for label in "abcd"
    }
    return [{"text": " ".join(random.choices(words[y], k=5)), "label": y} for y in labels]


def test_a_rename_changes_no_answer_and_the_head_keeps_its_pairs_through_any_change():
    model, probes = fit({"text": "text"}, events := tickets(300)), tickets(20, seed=1)
    sample = model._model.head.samples["shared"]
    before, weights = model.predict_proba_many(probes), sample.state.weights
    model.rename_class("a", "z")
    renamed = [{"z": row.pop("a")} | row for row in before]
    assert model.predict_proba_many(probes) == [pytest.approx(row) for row in renamed]
    assert sample.state.weights == weights

    model.merge_classes("z", "b")
    model.drop_class("c")
    kept = relabelled(relabelled(events, "a", "b"), "c", "")
    assert sorted(pair.label for pair in sample.pairs.values()) == sorted(e["label"] for e in kept)
    assert sample.state.labels == model.label_counts()
    assert sample.state.weights not in ([], weights)
    fresh = fit({"text": "text"}, kept)
    ours, theirs = ([row["b"] for row in one.predict_proba_many(probes)] for one in (model, fresh))
    assert np.abs(np.subtract(ours, theirs)).mean() < 0.05


def test_former_names_stay_aliases_in_a_snapshot_until_they_are_given_anew(tmp_path):
    model, event = fit({"text": "text"}, tickets(0)), {"text": "hello"}
    model.learn_many([event] * 4, ["Bills", "refunds", "junk", "other"])
    model.rename_class("BILLS", "billing")
    model.merge_classes(["refunds"], "bills")
    model.drop_class("junk")
    model.save(tmp_path / "model.jsonl")
    model = Classifier.load(tmp_path / "model.jsonl")
    model.learn_many([event] * 3, ["bills", "Refunds", "junk"], [1, 1, 1])
    model.unlearn_one(event, "refunds")
    assert model.label_counts() == {"billing": 3, "other": 1}

    model.rename_class("other", "bills")
    model.rename_class("junk", "junk")
    model.rename_class("billing", "Billing")
    model.learn_many([event] * 3, ["bills", "refunds", "junk"])
    assert model.label_counts() == {"Billing": 4, "bills": 2, "junk": 1}


@pytest.mark.parametrize(
    ("method", "arguments", "complaint"),
    [
        ("rename_class", ("aa", "z"), "'aa' is not a class; the nearest is 'a'"),
        ("rename_class", ("a", "B"), "'b' is a class already"),
        ("rename_class", ("a", " "), "needs a name"),
        ("rename_class", ("d", "z"), "'d' is now 'c'"),
        ("merge_classes", ("a", "z"), "To give a class a new name, rename it"),
        ("merge_classes", ("c", "d"), "into itself"),
        ("drop_class", (["a", "nothing"],), "'nothing' is not a class"),
        ("drop_class", ("a", "acme"), "a model with `tenants`"),
    ],
)
def test_a_slip_is_refused_and_changes_nothing(method, arguments, complaint):
    model = fit({"text": "text"}, tickets(60), weigh=False)
    model.merge_classes("d", "c")
    before = model.label_counts()
    with pytest.raises((InputError, ConfigError), match=complaint):
        getattr(model, method)(*arguments)
    assert model.label_counts() == before


def test_the_settings_of_a_declared_class_change_with_it():
    costs = {"keep": dict(zip("abcd", range(4), strict=True)), "ask": dict.fromkeys("abcd", 1)}
    prior = {"a": 0.1, "b": 0.2, "c": 0.2, "d": 0.5}
    model = fit({"text": "text"}, events := tickets(40), loss=costs, prior=prior, weigh=False)
    model.rename_class("a", "z")
    model.merge_classes("b", "c")
    model.drop_class("d")
    model.learn_one(events[0], "a")
    for old, new in (("a", "z"), ("b", "c"), ("d", "")):
        events = relabelled(events, old, new)
    costs, prior = {"keep": {"z": 0, "c": 2}, "ask": {"z": 1, "c": 1}}, {"z": 0.2, "c": 0.8}
    events.append(tickets(40)[0] | {"label": "z"})
    fresh = fit({"text": "text"}, events, loss=costs, prior=prior, weigh=False)
    for event in events:
        ours, theirs = model.decide_one(event), fresh.decide_one(event)
        assert ours["probabilities"] == pytest.approx(theirs["probabilities"])
        assert ours["risks"] == pytest.approx(theirs["risks"])
