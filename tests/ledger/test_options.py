"""Configs in which every pair of options occurs, each held to the same invariants."""

import io
import math
import re
from itertools import chain, combinations, product
from random import Random

import numpy as np
import pytest

from streamnb import Classifier, ConfigError
from streamnb.model.analysis.explanation import explain
from streamnb.model.decisions import predict
from streamnb.snapshots.backup import copy_store, restore
from streamnb.snapshots.format import Snapshot, write_snapshot
from streamnb.stores import open_store
from tests.tiers import covering, long
from tests.worker.rig import Rig, configured, retract

OPTIONS = {
    "head": [{}, {"weigh": False}, {"calibrate": True}, {"weigh": True, "calibrate": True}],
    "recent": [{}, {"recent": 200}],
    "half_life": [{}, {"half_life": 300}, {"half_life": "1h"}],
    "prior": [{}, {"prior": "uniform", "alpha": 0.5}, {"classes": [*"abc"], "prior": "empirical"}],
    "tenants": [None, {"field": "who", "strength": 9}, {"field": "who", "shared": False}],
    "read": ["replica", "lazy"],
    "event_model": [
        {"event_model": name} for name in ("multinomial", "binary", "bernoulli", "positional")
    ],
    "smoothing": [{}, {"m": 3, "p": {"red": 0.4, "never": 0.1}}, {"unseen": "smooth"}],
    "tokens": [
        {},
        {"ngrams": 2, "case_sensitive": True},
        {"views": ["runs"], "max_vocabulary": 999},
    ],
    "numbers": [
        {"x": "gaussian", "y": {"type": "gaussian", "variance": "sample"}},
        {"x": {"type": "histogram", "edges": [0, 1]}, "n": "poisson"},
        {"both": {"type": "multivariate_gaussian", "fields": ["x", "y"]}},
        dict.fromkeys("xyn", "gaussian")
        | {f"x{n}": {"type": "gaussian", "field": f"more.{n}"} for n in range(6)},
    ],
}
NEEDS_A_WHOLE_TABLE = (
    r'"lazy" cannot serve .* with (event_model = "bernoulli"|max_vocabulary|model.half_life)'
)


def config_of(choice, url="memory://"):
    one = {name: values[choice[name]] for name, values in OPTIONS.items()}
    # Under forgetting, lazy reading serves only categories whose values are declared.
    features = {"k": {"type": "categorical", "values": ["red", "blue", "never"], "m": 2}}
    if not (one["read"] == "lazy" and one["half_life"]):
        features["t"] = {"type": "text"} | one["event_model"] | one["smoothing"] | one["tokens"]
    model = one["head"] | one["recent"] | one["half_life"] | one["prior"]
    sections = {"model": model, "tenants": one["tenants"], "feedback": {}}
    return configured(url, features | one["numbers"], one["read"], **sections)


def pairs_in(choice, config):
    unused = () if "t" in config.features else ("event_model", "smoothing", "tokens")
    return set(combinations([item for item in choice.items() if item[0] not in unused], 2))


def drawn_choices():
    """Greedily, from a seeded pool. Then the pairs that no config of the pool could have."""
    random, pool = Random(0), []
    for _ in range(400):
        choice = {name: random.randrange(len(values)) for name, values in OPTIONS.items()}
        try:
            pool.append((choice, pairs_in(choice, config_of(choice))))
        except ConfigError as refusal:
            if not re.search(NEEDS_A_WHOLE_TABLE, str(refusal)):
                raise
    values = [[(name, place) for place in range(len(own))] for name, own in OPTIONS.items()]
    lacking, chosen = {pair for two in combinations(values, 2) for pair in product(*two)}, []
    while (best := max(pool, key=lambda one: len(one[1] & lacking)))[1] & lacking:
        chosen.append(best[0])
        lacking -= best[1]
    return chosen, lacking


CHOICES, LACKING = drawn_choices()
FEW = covering({at: dict(chain(*pairs_in(one, config_of(one)))) for at, one in enumerate(CHOICES)})
CASES = [one if at in FEW else long(one) for at, one in enumerate(CHOICES)]


def test_every_pair_occurs_unless_lazy_reading_would_need_a_whole_table():
    assert sorted(LACKING) == [(("read", 1), ("event_model", 2)), (("read", 1), ("tokens", 2))]


def traffic(count, seed):
    random = Random(seed)
    return [
        {
            "id": f"{seed}-{number}",
            "who": random.choice(["p", "p", "p", "p", "q", None]),
            "t": " ".join(
                random.choices(["red", "Red", "好吃", "!", label * 3], k=random.randrange(5))
            ),
            "k": random.choice(["red", "blue", None]),
            "x": random.gauss(label == "a", 1) if random.random() < 0.9 else None,
            "y": random.lognormvariate(label == "b", 1),
            "n": random.randrange(4),
            "more": [random.random() for _ in range(6)],
            "labeled_at": 900,
            "label": label,
        }
        for number, label in enumerate(random.choices("abc", k=count))
    ]


def close(rows):
    return [pytest.approx(row, abs=1e-7) for row in rows]


def evidence_of(rig, probes):
    """All that the counts say: the textbook's answers, and what the head would weigh."""
    textbook, model = rig.probabilities(probes), rig.worker.replica.model
    inputs = model.read(probes, {})
    return textbook, model.evidence(inputs, model.scope(inputs))[0] if model.has_head else 0


@pytest.mark.parametrize("choice", CASES, ids=lambda choice: "".join(map(str, choice.values())))
def test_the_invariants_hold(choice, tmp_path, redis_url):
    events, bad, probes = traffic(90, 0), traffic(12, 1), traffic(12, 2)
    bad[0] |= {"x": 1e12, "t": "red " * 999}
    # The bad labels come first, so that the others are as old as in a model that never had them.
    history = [*(one | {"labeler": "bad"} for one in bad), events[0] | {"label": "c"}, *events]
    rig, other = (Rig(config_of(choice, url)) for url in (f"sqlite:///{tmp_path}/a.db", redis_url))
    for one in (rig, other):
        one.feed(*history[:40])
        one.beside("more").feed(*history[40:])
        retract(one.config, one.store, "bad")
    answers = rig.probabilities(probes, textbook=False)

    assert other.probabilities(probes, textbook=False) == close(answers), "both stores agree"
    assert [rig.probabilities([probe], textbook=False)[0] for probe in probes] == close(answers)

    fresh = Rig(
        config_of(choice).model_copy(update={"worker": configured(worker={"batch_size": 1}).worker})
    )
    fresh.feed(*events)
    (textbook, evidence), (fresh_textbook, fresh_evidence) = (
        evidence_of(one, probes) for one in (rig, fresh)
    )
    assert textbook == close(fresh_textbook), "undoing equals a fresh fit, one event at a time"
    np.testing.assert_allclose(evidence, fresh_evidence, atol=1e-6)

    write_snapshot(file := io.BytesIO(), rig.config, *copy_store(rig.store))
    store = open_store(config := config_of(choice))
    restore(config, store, Snapshot(io.BytesIO(file.getvalue()), "snapshot"), None)
    copy = Rig(config, store)
    for one in (rig, copy):
        one.beside("later").feed(
            *traffic(12, 3), {"id": "0-5", "who": events[5]["who"], "retract": True}
        )
    answers = rig.probabilities(probes, textbook=False)
    assert copy.probabilities(probes, textbook=False) == close(answers), "a snapshot returns whole"
    write_snapshot(file := io.BytesIO(), rig.config, *copy_store(rig.store))
    (tmp_path / "saved").write_bytes(file.getvalue())
    assert Classifier.load(tmp_path / "saved").predict_proba_many(probes) == close(answers)

    model = rig.worker.replica.model
    made = predict(model, inputs := model.read(probes, {}), reasons=2)
    assert np.any(model.weights(inputs)[1]) == model.has_head
    for why, chances, winner in zip(
        explain(model, inputs, made), answers, made.predicted, strict=True
    ):
        assert why.log_odds == pytest.approx(math.log(chances[winner] / chances[why.against]))
        assert sum(part.share for part in why.contributions) == pytest.approx(why.log_odds)
        for part in (part for part in why.contributions if part.tokens):
            assert sum(token.share for token in part.tokens) == pytest.approx(part.share)
