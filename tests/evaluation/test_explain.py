import json
import math
from random import Random

import pytest

from tests.evaluation.support import HOSTILE, LOSS, stream, write, write_config
from tests.model.kinds import KINDS, events_of, features_of, unlabelled


def lines(output):
    return list(map(json.loads, output.out.splitlines()))


@pytest.fixture
def explain(streamnb):
    def call(learned, asked, *flags, status=0, **config):
        write_config(**config)
        streamnb("run", "--input", write("learned.jsonl", learned))
        return streamnb("explain", write("asked.jsonl", asked), *flags, status=status)

    return call


@pytest.mark.parametrize(
    "model", [{}, {"weigh": False}, {"calibrate": True, "half_life": 50}], ids=str
)
@pytest.mark.parametrize("kind", KINDS)
def test_shares_add_up_to_the_log_odds_of_the_workers_prediction(explain, streamnb, kind, model):
    learned, asked = events_of(kind, Random(1), 60), unlabelled(events_of(kind, Random(2), 20))
    explained = lines(explain(learned, asked, "--json", features=features_of(kind), model=model))
    served = lines(streamnb("run", "--input", "asked.jsonl"))
    assert len(explained) == 20
    for why, prediction in zip(explained, served, strict=True):
        assert {key: why[key] for key in prediction} == prediction
        first, second = (why["probabilities"][why[key]] for key in ("predicted", "against"))
        assert [first, second] == pytest.approx(sorted(why["probabilities"].values())[:-3:-1])
        if second > 1e-300:
            assert why["log_odds"] == pytest.approx(math.log(first / second), abs=1e-9)
        parts = why["contributions"]
        assert sum(part["share"] for part in parts) == pytest.approx(why["log_odds"], abs=1e-9)
        assert (parts[-1]["source"] == "calibration") == ("calibrate" in model)
        for part in (part for part in parts if "tokens" in part):
            shares = (token["share"] for token in part["tokens"])
            assert sum(shares) == pytest.approx(part["share"], abs=1e-8)
            is_whole = kind != "absences" and part["source"] == "feature"
            assert not is_whole or all(token["token"] for token in part["tokens"])


CHINA = [
    {"text": "Chinese Beijing Chinese", "label": "yes"},
    {"text": "Chinese Chinese Shanghai", "label": "yes"},
    {"text": "Chinese Macao", "label": "yes"},
    {"text": "Tokyo Japan Chinese", "label": "no"},
]


def test_the_shares_of_a_textbook_example(explain):
    [why] = lines(explain(CHINA, [{"text": "Chinese Chinese Chinese Tokyo Paris"}], "--json"))
    prior, text = why["contributions"]
    assert prior == {"source": "prior", "share": pytest.approx(math.log(4 / 2))}
    assert [tuple(token.values()) for token in text["tokens"]] == [
        ("chinese", 3, pytest.approx(3 * math.log((6 / 14) / (2 / 9)))),
        ("tokyo", 1, pytest.approx(math.log((1 / 14) / (2 / 9)))),
        ("paris", 1, 0),
    ]


@pytest.mark.parametrize("kind", ["bigrams", "positional", "m-estimate", "multivariate"])
def test_lazy_reading_explains_alike_in_any_store(explain, streamnb, redis_url, kind):
    learned, asked = events_of(kind, Random(1), 60), events_of(kind, Random(2), 250)
    expected = lines(explain(learned, asked, "--json", features=features_of(kind)))
    inspected = json.loads(streamnb("inspect", "--json").out)["features"]
    store = {"url": redis_url, "read": "lazy"}
    lazily = lines(explain(learned, asked, "--json", features=features_of(kind), store=store))
    for ours, theirs in zip(lazily, expected, strict=True):
        assert ours["log_odds"] == pytest.approx(theirs["log_odds"])
        assert ours["model_version"] == 60
    for name, feature in json.loads(streamnb("inspect", "--json").out)["features"].items():
        bits = pytest.approx(inspected[name]["mutual_information"], abs=0.01)
        assert feature == inspected[name] | {"mutual_information": bits}


def test_impossible_classes(explain, streamnb):
    asked = [{"text": "Macao"}, {"text": "Macao Tokyo"}]
    one, both = lines(explain(CHINA, asked, "--json", model={"alpha": 0}))
    assert (one["log_odds"], one["contributions"][1]["tokens"][0]["share"]) == (None, None)
    assert [part["share"] for part in both["contributions"]] == pytest.approx([math.log(3), 0])
    assert "+inf" in streamnb("explain", "asked.jsonl").out


def test_one_class_leaves_nothing_to_weigh(explain):
    assert "nothing to weigh" in explain(CHINA[:1], CHINA[:1]).out


def test_the_text_shows_the_risks_and_sums_up_the_smaller_tokens(explain):
    asked = [{"id": HOSTILE[2], "text": " ".join(f"w{i}" for i in range(12)), "amount": 3}]
    shown = explain(stream(99), asked, loss=LOSS, model={"weigh": False}).out
    assert shown.startswith(r"[red]\x1b[2J")
    assert "4 more" in shown
    assert "Decision: stop. Risks: stop " in shown


def test_rejects_are_named_and_their_neighbours_explained(explain):
    asked = ["{", {"text": "w1", "label": "a"}, {"id": 7, "text": "w1", "amount": 1}]
    output = explain(stream(30), asked, "--json", loss=LOSS)
    assert [why["id"] for why in lines(output)] == [7]
    assert "Record 1 is rejected (malformed)" in output.err
    assert "Record 2 is rejected (bad_value): field 'amount'" in output.err
    assert "every record" in explain(stream(30), asked[:2], loss=LOSS, status=1).err


def test_an_empty_store_is_named_and_not_made(streamnb, tmp_path):
    write_config()
    assert "holds no model" in streamnb("explain", write("x.jsonl", CHINA), status=1).err
    assert not (tmp_path / "streamnb.db").exists()
