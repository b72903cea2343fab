"""Each tenant's model, against the formulas and against models that had no tenants."""

from collections import Counter
from random import Random

import numpy as np
import pytest
from scipy.stats import multivariate_normal, poisson

from streamnb import Classifier, ConfigError, InputError
from streamnb.model.analysis.explanation import explain
from streamnb.model.decisions import predict
from tests.model.kinds import KINDS, events_of, features_of
from tests.worker.rig import close_to

BY_ACCOUNT = {"field": "account"}


def accounts(kind, seed=0, count=120, names=("acme", "Acme", "zeta", None)):
    random = Random(seed)
    return [event | {"account": random.choice(names)} for event in events_of(kind, random, count)]


def trained(features, events, tenants=None, weigh=False, **options):
    model = Classifier(features, tenants=tenants and BY_ACCOUNT | tenants, weigh=weigh, **options)
    for start in range(0, len(events), 25):
        some = events[start : start + 25]
        model.learn_many(some, [event["label"] for event in some])
    return model


def test_counts_follow_the_formula():
    random, s = Random(0), 7
    events = [
        {
            "account": random.choice("pq"),
            "t": " ".join(random.choices("abcde", k=random.randint(1, 4))),
            "c": random.choice("xyz"),
            "label": random.choice("mnn"),
        }
        for _ in range(60)
    ]

    def chance(label, field, key):
        def counts(some):
            return Counter(w for e in some if e["label"] == label for w in e[field].split())

        shared, own = counts(events), counts(e for e in events if e["account"] == "p")
        size, length = (
            (5, np.mean([len(e["t"].split()) for e in events])) if field == "t" else (3, 1)
        )
        usual = (shared[key] + 1) / (shared.total() + size)
        return (own[key] + s * length * usual) / (own.total() + s * length)

    def joint(label):
        usual = (sum(e["label"] == label for e in events) + 1) / 62
        prior = sum(e["label"] == label and e["account"] == "p" for e in events) + s * usual
        return (
            prior * chance(label, "t", "a") ** 2 * chance(label, "t", "e") * chance(label, "c", "y")
        )

    model = trained({"t": "text", "c": "categorical"}, events, {"strength": s, "min_sharing": 1})
    found = model.predict_proba_one({"account": "p", "t": "a e a unknown", "c": "y"})
    assert found["m"] == pytest.approx(joint("m") / (joint("m") + joint("n")))


@pytest.mark.parametrize("kind", ["gaussian", "multivariate_gaussian", "poisson"])
def test_moments_are_merged_with_so_many_shared_observations(kind):
    random, s, fields = Random(0), 5, ["x", "y"][: 1 + (kind[0] == "m")]
    events = [
        {"account": who, "x": random.randrange(300 if who == "p" else 9), "y": random.random()}
        | {"label": random.choice("mn")}
        for who in random.choices("pq", k=80)
    ]
    probe = {"account": "p", "x": 90, "y": 0.4}

    def density(label):
        shared, own = (
            np.array(
                [
                    [e[f] for f in fields]
                    for e in events
                    if e["label"] == label and e["account"] in who
                ]
            )
            for who in ("pq", "p")
        )
        if kind == "poisson":
            rate = (shared.sum() + 1) / (len(shared) + 1)
            return poisson.logpmf(90, (own.sum() + s * rate) / (len(own) + s))
        mean = (own.sum(axis=0) + s * shared.mean(axis=0)) / (len(own) + s)
        squares = (own.T @ own + s * shared.T @ shared / len(shared)) / (len(own) + s)
        return multivariate_normal.logpdf(
            [probe[f] for f in fields], mean, squares - np.outer(mean, mean)
        )

    feature = {"type": kind} | ({"fields": fields} if len(fields) > 1 else {})
    found = trained({"x": feature}, events, {"strength": s}, prior="uniform").predict_proba_one(
        probe
    )
    assert np.log(found["m"] / found["n"]) == pytest.approx(density("m") - density("n"))


@pytest.mark.parametrize("options", [{}, {"half_life": 30, "alpha": 0.5}], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_a_new_tenant_and_an_event_with_none_get_the_shared_answer(kind, options):
    events, features = accounts(kind), features_of(kind)
    model, plain = (
        trained(features, events, {"min_sharing": 1}, **options),
        trained(features, events, **options),
    )
    for account in ("new", None):
        probes = [event | {"account": account} for event in events[:20]]
        expected = [pytest.approx(row, abs=1e-6) for row in plain.predict_proba_many(probes)]
        assert model.predict_proba_many(probes) == expected
    assert model.predict_proba_many(events[:20]) != close_to(plain.predict_proba_many(events[:20]))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_tenants_that_share_nothing_get_the_answers_of_a_model_of_their_own(kind, seed):
    events, features = accounts(kind, seed, 10 * 3**seed), features_of(kind)
    events += [event | {"account": "loud", "label": "theirs"} for event in accounts(kind, 9, 30)]
    options = {
        "min_labels": 2,
        "fallback": "wait",
        "prior": ["smoothed", "empirical", "uniform"][seed],
    }
    model, probes = trained(features, events, {"shared": False}, **options), accounts(kind, 7, 12)
    for account in ("acme", "Acme", "new"):
        alone = trained(features, [e for e in events if e["account"] == account], **options)
        asked = [probe | {"account": account} for probe in probes]
        for found, expected in zip(model.decide_many(asked), alone.decide_many(asked), strict=True):
            for field in ("status", "decision", "probabilities", "risks"):
                assert found[field] == pytest.approx(expected[field], abs=1e-6), field
            assert (found["tenant"], found["predicted"] is None) == (
                account,
                not expected["predicted"],
            )


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("kind", ["text", "categorical", "gaussian"])
def test_explain_adds_up_and_tells_the_tenants_own_part(kind, shared):
    events, features = accounts(kind), features_of(kind)
    model = trained(features, events, {"shared": shared, "strength": 3})._model
    plain = trained(features, events)._model
    inputs = model.read(probes := [*events[:30], events[0] | {"account": "new"}], {})
    made, usual = predict(model, inputs, reasons=2), predict(plain, plain.read(probes, {}))
    rows = explain(model, inputs, made), made.predicted, usual.probability_dicts(), probes
    for why, winner, chances, probe in zip(*rows, strict=True):
        if not shared and probe["account"] == "new":
            assert (why.against, why.contributions, made.reasons[-1]) == (None, [], [])
            continue
        assert sum(part.share for part in why.contributions) == pytest.approx(why.log_odds)
        assert all(token.token for part in why.contributions for token in part.tokens or ())
        common = np.log(chances[winner] / chances[why.against]) * (shared or not probe["account"])
        assert sum(part.own for part in why.contributions) == pytest.approx(
            why.log_odds - common, abs=1e-9
        )


def test_a_tenants_own_costs_decide():
    loss = {"allow": {"ok": 0, "bad": 1}, "block": {"ok": 1, "bad": 0}}
    tenants = BY_ACCOUNT | {"loss": {7: {"allow": {"ok": 0, "bad": {"field": "sum"}}}}}
    model = Classifier({"t": "text"}, loss, tenants=tenants, min_labels=0)
    asked = [{"t": "a", "account": account, "sum": 9} for account in ("other", 7, None)]
    assert [one["risks"]["allow"] for one in model.decide_many(asked)] == [0.5, 4.5, 0.5]
    assert model.decide_one({"t": "a", "account": "other"})["decision"] == "allow"
    with pytest.raises(InputError, match="a cost depends on it"):
        model.decide_one({"t": "a", "account": "7"})


def test_many_classes_and_long_texts_are_scored_in_parts_with_the_same_answers(monkeypatch):
    events = [event | {"y": n} for n, event in enumerate(accounts("text"))]
    model = trained({"x": "text", "y": "gaussian"}, events, {"max": 9}, weigh=None)
    whole = model.predict_proba_many(events)
    monkeypatch.setattr("streamnb.model.model._MOST_CELLS", 10)
    assert model.predict_proba_many(events) == close_to(whole)
    assert model.predict_proba_many([]) == []


@pytest.mark.parametrize("options", [{}, {"calibrate": True}], ids=str)
@pytest.mark.parametrize("kind", ["text", "multivariate"])
def test_a_tenant_that_shares_nothing_has_a_head_of_its_own(kind, options):
    events = accounts(kind, 1, 140, ("acme", "zeta"))
    events = [
        one | {"label": "theirs"} if one["account"] == "zeta" and one["k"] == "u" else one
        for one in events
    ]
    own = [event for event in events if event["account"] == "acme"]
    apart = Classifier(features_of(kind), tenants=BY_ACCOUNT | {"shared": False}, **options)
    alone = Classifier(features_of(kind), **options)
    for model, some in ((apart, events), (alone, own)):
        for event in some:
            model.learn_one(event, event["label"])
    assert alone._model.head.weights(["shared"], bool)[1] is True
    expected = [pytest.approx(row, abs=1e-4) for row in alone.predict_proba_many(own)]
    assert apart.predict_proba_many(own) == expected


def test_costs_of_a_tenant_need_costs_for_all():
    with pytest.raises(ConfigError, match=r"tenants.loss needs a \[loss\]"):
        Classifier({"x": "text"}, tenants=BY_ACCOUNT | {"loss": {"a": {"x": {"y": 1}}}})
