"""Random trees: their formula in plain Python, and what they can learn that other terms cannot."""

import math
from collections import Counter, defaultdict
from random import Random

import numpy as np
import pytest

from streamnb import Classifier
from streamnb.model.terms.trees import Trees
from tests.model.test_terms import teach, weighed

FEATURES = {"x": "gaussian", "y": "gaussian", "z": "gaussian", "c": "categorical"}


def parity(count, unit=1.0, seed=0):
    """Whether an odd number of four conditions hold, of which no pair tells anything."""
    random, events = Random(seed), []
    for _ in range(count):
        x, y, z = (random.choice([3, 40]) * random.uniform(1, 3) for _ in range(3))
        odd = (x > 10) ^ (y > 10) ^ (z > 10) ^ ((c := random.choice("uv")) == "u")
        events.append({"x": x * unit, "y": -y * unit, "z": z * unit, "c": c, "label": "ab"[odd]})
    return events


def trees_of(model, events):
    [(term, column)] = [
        pair
        for pair in zip(model.terms, model.read(events, {}).columns, strict=True)
        if isinstance(pair[0], Trees)
    ]
    return term, column


def paths(model, event):
    keys = trees_of(model, [event])[1].to_bytes()
    return [keys[at : at + 4] for at in range(0, len(keys), 4)]


def test_the_evidence_is_that_of_the_formula():
    model, events = weighed(FEATURES, classes=["a", "b"]), parity(400)
    events[0]["x"], events[1]["c"], events[2]["y"] = None, None, 1e99
    teach(model, events[:380])
    counts, totals = defaultdict(Counter), Counter(event["label"] for event in events[:380])
    for event in events[:380]:
        for key in (key for path in paths(model, event) for key in path):
            counts[key][event["label"]] += 1
    for event in events[:3] + events[380:]:
        lifts = []
        for path in paths(model, event):
            held, lift = totals, np.ones(2)
            for key in path:
                held = held & counts[key]
                own = np.array([held[name] / totals[name] * 380 for name in "ab"])
                lifts.append((lift := (own + lift / 2) / (held.total() + 1 / 2)) + 1e-4)
        lifts = np.reshape(lifts, (32, 4, 2))
        expected = [*np.log(lifts).mean(axis=0), np.log(lifts[:, -1].mean(axis=0))]
        term, column = trees_of(model, [event])
        np.testing.assert_allclose(term.evidence(column, None).logs[0], expected, atol=1e-9)


def test_an_event_with_no_value_and_an_empty_table_say_nothing():
    model = weighed(FEATURES, classes=["a", "b"])
    term, column = trees_of(model, parity(3))
    assert not term.evidence(column, None).logs.any()
    teach(model, parity(50))
    term, column = trees_of(model, [{"x": None}, *parity(1)])
    assert term.evidence(column, None).logs.any(axis=(1, 2)).tolist() == [False, True]


@pytest.mark.parametrize("unit", [0.01, 1, 1e6])
def test_fields_that_only_tell_together_are_learned_in_any_unit(unit):
    events, probes, losses = parity(1_500, unit), parity(300, unit, seed=1), []
    others = {"type": "gaussian", "views": ["gaussian", "bands", "pairs", "joint"]}
    for features in (FEATURES, FEATURES | dict.fromkeys("xyz", others)):
        model = Classifier(features)
        model.learn_many(events, [event["label"] for event in events])
        answers = zip(model.decide_many(probes), probes, strict=True)
        losses.append(np.mean([-math.log(a["probabilities"][e["label"]]) for a, e in answers]))
    assert losses[0] < 0.2 < 0.6 < losses[1]
