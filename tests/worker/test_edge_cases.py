"""Small cases that naive implementations get wrong, through the worker and every store."""

import math

import pytest

from tests.worker.rig import Rig, configured


def logistic(log_odds):
    return 1 / (1 + math.exp(-log_odds))


TEXT, NUMBER, CATEGORY = {"x": "text"}, {"x": "gaussian"}, {"x": "categorical"}
BIG = 10**9

# Features, the values learned by label, the value scored, and the probability of the first label.
CASES = {
    "a lone value borrows the pooled variance": (
        NUMBER,
        [("a", [1]), ("b", [5])],
        1.1,
        logistic((3.9**2 - 0.1**2) / 8),
    ),
    "a class with no spread gets the least variance": (
        NUMBER,
        [("a", [0, 0]), ("b", [1, 3])],
        0,
        logistic(2 - math.log(1.5e-9) / 2),
    ),
    "a small spread survives among large values": (
        NUMBER,
        [("a", [BIG, BIG + 1, BIG + 2]), ("b", [BIG + 3, BIG + 4, BIG + 5])],
        BIG + 2,
        logistic(2.25),
    ),
    "a missing number counts toward the prior": (
        NUMBER,
        [("a", [1, 3, None]), ("b", [5, 7])],
        4,
        4 / 7,
    ),
    "an unseen category drops only its feature": (
        {"x": "categorical", "y": "categorical"},
        [("a", [{"x": "red", "y": "small"}] * 2), ("b", [{"x": "blue", "y": "large"}])],
        {"x": "green", "y": "small"},
        27 / 35,
    ),
    "a late class takes its share": (TEXT, [("a", "x"), ("b", "y"), ("c", "z")], "z", 1 / 4),
    "unknown words favour nobody": (TEXT, [("a", ["x " * 9]), ("b", "y")], "p q", 1 / 2),
    "a long text does not underflow": (
        TEXT,
        [("a", "x"), ("b", "y")],
        "x " * 1500 + "y " * 1499,
        2 / 3,
    ),
    "empty text gives the prior": (TEXT, [("a", "xx"), ("b", "y")], "", 3 / 5),
    "a label has many spellings": (
        TEXT,
        [(1, "x"), ("1", "x"), (1.0, "x"), (0, "y")],
        "x",
        24 / 29,
    ),
    "other scripts have words too": (
        TEXT,
        [("good", ["味道很好", "очень вкусно"]), ("bad", ["送餐太慢", "очень плохо"])],
        "很好吃",
        8 / 9,
    ),
    "names may hold separators": (CATEGORY, [("a:b", "c"), ("a", ["b:c"])], "c", 2 / 3),
    "names may hold anything": (CATEGORY, [("{a}\0/", ["\0"]), ("a\nb", ["*"])], "\0", 2 / 3),
    "with every class impossible the prior is left": (
        {"x": {"type": "text", "alpha": 0}},
        [("a", "xx"), ("b", "y")],
        "x y",
        3 / 5,
    ),
}


def event(value):
    return value if isinstance(value, dict) else {"x": value}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("batch_size", [1, 2000])
def test_case(case, batch_size, store_url):
    features, learned, scored, expected = CASES[case]
    rig = Rig(configured(store_url, features, worker={"batch_size": batch_size}))
    rig.feed(*(event(x) | {"label": label} for label, values in learned for x in values))
    [prediction] = Rig(rig.config, rig.store, "other:0").feed(event(scored))
    assert prediction["probabilities"][str(learned[0][0])] == pytest.approx(expected, abs=1e-9)


def test_without_any_smoothing_the_prior_that_is_left_is_empirical():
    rig = Rig(configured(features=TEXT, model={"alpha": 0}))
    labelled = ({"x": x, "label": label} for x, label in zip("xxy", "aab", strict=True))
    [prediction] = rig.feed(*labelled, {"x": "x y"})
    assert prediction["probabilities"] == pytest.approx({"a": 2 / 3, "b": 1 / 3})
