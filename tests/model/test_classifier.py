import subprocess
import sys
from collections import OrderedDict

import numpy as np
import pytest

import streamnb
from streamnb import Classifier, ConfigError, InputError

LOSS = {
    "approve": {"legit": 0, "fraud": {"field": "amount", "times": 1.0, "plus": 2.0}},
    "block": {"legit": 5, "fraud": 0},
}


def test_the_library_loads_no_client_and_exports_little():
    program = (
        "import sys, streamnb; streamnb.Classifier({'x': 'text'});"
        "print([m for m in ('kafka', 'confluent_kafka', 'redis', 'typer') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
    assert streamnb.__all__ == ["Classifier", "ConfigError", "InputError"]


def test_with_no_class_known_nothing_is_predicted():
    answer = Classifier({"x": "text"}).decide_one({"x": "hello"})
    assert (answer["status"], answer["predicted"], answer["decision"]) == ("warming_up", None, None)
    assert answer["probabilities"] == answer["risks"] == {}


def test_the_fallback_holds_until_two_classes_have_enough_labels():
    model = Classifier({"x": "text"}, min_labels=2, fallback="ask")
    model.learn_many([{"x": "p"}] * 4, ["a", "a", "a", "b"])
    assert model.decide_one({"x": "p"})["decision"] == "ask"
    model.learn_one({"x": "q"}, "b")
    answer = model.decide_one({"x": "p"})
    assert (answer["status"], answer["decision"]) == ("ok", "a")


def test_ties_go_to_the_first_listed_even_through_rounding():
    loss = {"one": {"z": 0.1 + 0.2, "a": 0.1 + 0.2}, "two": {"z": 0.3, "a": 0.3}}
    answer = Classifier({"x": "text"}, loss, min_labels=0).decide_one({"x": ""})
    assert (answer["predicted"], answer["decision"]) == ("z", "one")
    discovered = Classifier({"x": "text"})
    discovered.learn_many([{"x": "p"}] * 2, ["z", "a"])
    assert discovered.predict_one({"x": "p"}) == "a"


def test_an_untrained_model_with_costs_decides_nothing():
    answer = Classifier({"x": "text"}, LOSS).decide_one({"x": "hello", "amount": 900})
    assert (answer["status"], answer["decision"]) == ("warming_up", None)


def test_a_key_in_another_letter_case_is_its_field():
    model = Classifier({"x": "text", "user.city": "categorical"}, LOSS)
    model.learn_many([{"X": "p", "User": {"CITY": "q"}}, {"x": "r"}], ["fraud", "legit"])
    event = {"x": "p", "user": {"city": "q"}, "amount": 9}
    assert model.decide_one({"X": "p", "USER": {"City": "q"}, "Amount": 9}) == model.decide_one(
        event
    )
    assert model.decide_one(event | {"X": "r"}) == model.decide_one(event)
    with pytest.raises(InputError, match="'Amount' and 'AMOUNT' are both 'amount'"):
        model.decide_one({"x": "p", "Amount": 1, "AMOUNT": 2})


def test_eight_digits_are_the_same_date_as_a_number_and_as_text():
    model = Classifier({"x": {"type": "time", "part": "weekday"}})
    model.learn_many([{"x": "2026-01-31"}, {"x": "1970-08-23"}], ["date", "seconds"])
    assert (
        model.predict_many([{"x": x} for x in (20260131, 20260131.0, "20260131")]) == ["date"] * 3
    )


def test_a_cost_may_depend_on_the_event():
    model = Classifier({"x": "text"}, LOSS, min_labels=0)
    small, large = model.decide_many([{"x": "", "amount": 1}, {"x": "", "amount": "100"}])
    assert (small["decision"], small["risks"]) == ("approve", {"approve": 1.5, "block": 2.5})
    assert (large["decision"], large["risks"]["approve"]) == ("block", 51)
    model.learn_one({"x": "no amount is needed to learn"}, "legit")
    refund = model.decide_one({"x": "", "amount": -3})
    assert (refund["decision"], refund["risks"]["approve"] < 0) == ("approve", True)
    with pytest.raises(InputError, match=r"'amount'.*missing"):
        model.decide_one({"x": ""})


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (1, "1.0", True),
        (1.0, " 1 ", True),
        (np.int64(1), "１", True),
        (True, "TRUE", True),
        ("Straße", "STRASSE", True),
        (1.5, "1.5", True),
        ("010", "10", False),
        (True, 1, False),
        (2**63, 2**63 + 1, False),
    ],
)
def test_labels_and_categories_compare_alike(one, other, same):
    model = Classifier({"x": "categorical"})
    model.learn_many([{"x": one}, {"x": "else"}], ["a", "b"])
    assert (model.predict_proba_one({"x": other})["a"] > 0.5) == same
    model.learn_many([{"x": None}] * 2, [one, other])
    assert len(model.predict_proba_one({"x": None})) == (3 if same else 4)


def test_case_is_kept_on_request_and_classes_keep_their_first_spelling():
    model = Classifier({"x": {"type": "categorical", "case_sensitive": True}})
    model.learn_many([{"x": "p"}, {"x": "P"}, {"x": "P"}], ["Ham", "SPAM", "spam"])
    assert model.predict_many([{"x": "p"}, {"x": "P"}]) == ["Ham", "SPAM"]


def test_a_literal_dotted_key_wins_over_a_nested_one():
    model = Classifier({"c": {"type": "categorical", "field": "user.country"}})
    model.learn_many([{"user": {"country": "fr"}}, OrderedDict({"user.country": "de"})], "ab")
    assert model.predict_one({"user.country": "de", "user": {"country": "fr"}}) == "b"


@pytest.mark.parametrize(
    ("feature", "value", "cause"),
    [
        ("gaussian", "1,234", "expected a number"),
        ("gaussian", "1_000", "expected a number"),
        ("gaussian", True, "expected a number"),
        ("gaussian", 1e101, "outside"),
        ("gaussian", 10**400, "outside"),
        ("gaussian", float("inf"), "outside"),
        ("poisson", -1, "whole number"),
        ("poisson", 1.5, "whole number"),
        ("text", True, "expected text"),
        ("text", ["a", {}], "not an object"),
        ("time", "yesterday", "ISO 8601"),
        ("time", 1e30, "ISO 8601"),
        ("text", "\ud800", "surrogate"),
        ("categorical", ["a"], "not a list"),
        ("categorical", "x" * 513, "512 bytes"),
        ({"type": "categorical", "values": ["red", "blue"]}, "rad", "nearest is 'red'"),
        ("bernoulli", "maybe", "true or false"),
        ("likelihood", [1], "expected an object"),
    ],
)
def test_a_bad_event_is_named_and_nothing_of_its_call_is_learned(feature, value, cause):
    model = Classifier({"x": feature})
    with pytest.raises(InputError, match=f"event 1: field 'x': .*{cause}"):
        model.learn_many([{"x": None}, {"x": value}], "ab")
    assert model.decide_one({"x": None})["model_version"] == 0


@pytest.mark.parametrize(
    ("xs", "ys", "cause"),
    [
        ([{"x": "p"}], [], "1 events but 0 labels"),
        ([{"x": "p"}], [None], "label is missing"),
        ([{"y": "p"}], ["a"], "none of the configured fields"),
        (["p"], ["a"], "expected a dict"),
        (iter([{"x": "p"}]), ["a"], "expected a list"),
        ([{"x": "p"}] * 1001, range(1001), "at most 1,000 classes"),
    ],
)
def test_misuse(xs, ys, cause):
    with pytest.raises(InputError, match=cause):
        Classifier({"x": "text"}).learn_many(xs, ys)


def test_from_config(tmp_path):
    path = tmp_path / "streamnb.toml"
    path.write_text('[model]\nname = "m"\nclasses = [0, 1]\n[features]\nx = "text"\n')
    answer = Classifier.from_config(path).decide_one({"x": ""})
    assert (answer["model"], answer["probabilities"]) == ("m", {"0": 0.5, "1": 0.5})
    with pytest.raises(ConfigError, match=r"model\.alpha"):
        Classifier({"x": "text"}, alpha=-1)


@pytest.mark.parametrize(("case_sensitive", "chance"), [(False, 2 / 3), (True, 1 / 2)])
def test_ready_tokens_are_folded_like_any_text(case_sensitive, chance):
    model = Classifier({"t": {"type": "text", "case_sensitive": case_sensitive}})
    model.learn_many([{"t": ["Ｐrize"]}, {"t": ["lunch"]}], ["spam", "ham"])
    assert model.predict_proba_one({"t": ["prize"]})["spam"] == pytest.approx(chance)
    assert model.predict_proba_one({"t": "Prize"})["spam"] == pytest.approx(2 / 3)
