"""Values as real streams have them: times, lists, and fields that are odd or not used."""

import json
import random
import tomllib
from pathlib import Path

import pytest

from streamnb import Classifier, ConfigError
from tests.evaluation.support import write, write_config
from tests.worker.rig import Rig, close_to, configured, fresh_fit

DAY = 86_400
LOSS = {
    "approve": {"legit": 0, "fraud": {"field": "size", "times": 2, "plus": 1, "default": 50}},
    "block": {"legit": 5, "fraud": 0},
}


@pytest.mark.parametrize("part", ["hour", "weekday", "hour_of_week"])
def test_a_time_is_counted_in_its_zone_however_it_is_written(part):
    model = Classifier({"at": {"type": "time", "part": part, "zone": "Europe/Oslo"}})
    model.learn_many([{"at": "2026-01-04T23:30:00Z"}, {"at": "2026-01-04T22:30Z"}], ["a", "b"])
    summer = 1_783_290_600  # 2026-07-05T22:30Z: also half past midnight on a Monday in Oslo.
    same = [summer, summer * 1_000, summer * 10**6, f"{summer}000", "2026-01-05T00:10+01:00"]
    assert model.predict_proba_many([{"at": at} for at in same]) == close_to(
        [{"a": 2 / 3, "b": 1 / 3}] * 5
    )
    with pytest.raises(ConfigError, match="the nearest is 'Europe/Oslo'"):
        Classifier({"at": {"type": "time", "zone": "Europe/Olso"}})


def test_a_path_through_a_list_gives_tokens_and_a_number_is_its_digits():
    model = Classifier({"items.sku": "text"})
    model.learn_many([{"items": [{"sku": 12}, {"sku": ["A 1"]}, {}]}, {"items.sku": 7.0}], "ab")
    events = [{"items.sku": value} for value in ("12", ["a 1"], "7", 12)]
    assert model.predict_many(events) == ["a", "a", "b", "a"]


@pytest.mark.parametrize("seed", range(3))
def test_a_half_life_in_time_fades_by_the_labels_own_times_in_any_order(store_url, seed):
    rig = Rig(configured(store_url, model={"half_life": "1d"}, feedback={}))
    rig.now, draw = 1e9, random.Random(seed)
    events = [
        {"id": n, "colour": colour, "label": label, "labeled_at": 1e9 - age * DAY}
        for n, (colour, label, age) in enumerate(
            [("x", "a", 2), ("y", "b", 0), ("x", "b", 1), ("x", "a", 3), ("y", "a", 5_000)]
        )
    ]
    for event in draw.sample(events, len(events)):
        rig.feed(event)
    rig.feed({"id": 3, "retract": True})
    a, b = (0.25 + 1) * (0.25 + 1) / (0.25 + 2), (1.5 + 1) * (0.5 + 1) / (1.5 + 2)
    expected = close_to([{"a": a / (a + b), "b": b / (a + b)}])
    found = rig.restarted(rig.config).probabilities([{"colour": "x"}])
    assert found == expected
    assert found == fresh_fit(events[:3], [{"colour": "x"}], half_life="24h")
    with pytest.raises(ConfigError, match="trained with 86400s"):
        rig.restarted(configured(store_url, model={"half_life": DAY}))


def test_a_label_from_the_future_does_not_wipe_a_model_that_fades_in_time():
    rig = Rig(configured(model={"half_life": "1h"}))
    rig.feed({"size": 1, "label": "a"}, {"size": 2, "label": "b", "labeled_at": "2099-01-01"})
    assert rig.model.classes.weights.tolist() == [1, 1]


def test_one_odd_field_still_gets_a_decision_and_is_never_counted():
    features = {"t": {"type": "text", "field": "text"}, "size": "gaussian"}
    features["colour"] = {"type": "categorical", "values": ["red"]}
    lenient = {"events": {"on_bad_value": "missing"}, "feedback": {}, "loss": LOSS}
    rig = Rig(configured(features=features, **lenient))
    odd = {"id": 1, "text": "gift", "size": "lots", "colour": "mauve"}
    first, refund, cut, fine = rig.feed(odd, {"size": -9}, {"text": "\ud83d"}, {"size": 4})
    assert (first["ignored"], first["risks"]["approve"]) == (["size", "colour"], 101 / 2)
    assert ("ignored" in refund, cut["ignored"], "ignored" in fine) == (False, ["t"], False)
    assert fine["risks"]["approve"] == 9 / 2
    rig.feed({"id": 1, "label": "fraud"}, {"id": 2, "colour": "red", "size": [], "label": "legit"})
    labelled = [{"text": "gift", "label": "fraud"}, {"colour": "red", "label": "legit"}]
    probes = [{"text": "gift", "colour": "red"}]
    assert rig.probabilities(probes) == fresh_fit(labelled, probes, features, loss=LOSS)
    assert rig.verdicts[0].realised_loss.tolist() == [0]
    assert rig.letters() == []


@pytest.mark.parametrize(
    "odd", [rb'"hi \ud83d"', b'"caf\xe9"', b"9" * 5_000, b"1e999", b"NaN"], ids=len
)
def test_a_field_that_is_not_used_cannot_reject_an_event(odd):
    sections = {"feedback": {}, "review": {"audit_share": 1}, "output": {"copy": ["preview"]}}
    rig = Rig(configured(**sections))
    assert len(rig.feed(b'{"text": "free prize", "preview": %s}' % odd)) == 1
    assert rig.messages["reviews"][0]["event"]["text"] == "free prize"


@pytest.mark.parametrize("field", ["text", "colour", "id", "label", "labeler", "größe"])
def test_a_field_that_is_used_and_is_not_text_still_does(field):
    rig = Rig(
        configured(features={"text": "text", "colour": "categorical", "größe": "text"}, feedback={})
    )
    rig.feed(json.dumps({"text": "x", field: "é"}, ensure_ascii=False).encode("cp1252"))
    assert [reason for reason, _ in rig.letters()] == ["not_utf8"]


def task(number, text, *choices):
    """As Label Studio exports one."""
    results = [{"result": [{"value": {"choices": list(choices)}}], "lead_time": number * 1.5}]
    annotations = results if choices else []
    return {
        "id": number,
        "annotations": annotations,
        "data": {"text": text},
        "inner_id": number % 3,
    }


def example(number, text, *labels):
    """As doccano exports one."""
    return {"id": number, "text": text, "label": list(labels), "Comments": []}


@pytest.mark.parametrize(("make", "feature"), [(task, "data.text"), (example, "text")])
def test_a_labelling_tools_export_goes_through_init_and_run(streamnb, make, feature):
    rows = [make(n, f"some words on topic {n % 2} and {n}", "ab"[n % 2]) for n in range(1, 41)]
    export = write("export.jsonl", [make(0, "none yet"), *rows, make(41, "both", "a", "b")])
    proposed = streamnb("init", export)
    assert tomllib.loads(proposed.out)["features"] == {feature: "text"}
    assert "record 42 has several labels" in proposed.err
    Path("streamnb.toml").write_text(proposed.out)
    done = streamnb("run", "--input", export).err
    assert "40 learned, 1 scored, 1 rejected" in done
    assert "has several: ['a', 'b']" in done


def test_an_index_reaches_label_studios_first_choice(streamnb):
    label = "annotations.0.result.0.value.choices.0"
    write_config(features={"data.text": "text"}, events={"label": label})
    export = write("export.jsonl", [task(1, "x", "spam"), task(2, "y")])
    assert "1 learned, 1 scored" in streamnb("run", "--input", export).err


def test_init_proposes_a_path_through_a_list(streamnb):
    events = [{"items": [{"sku": n % 5}, {"sku": 9}], "label": "ab"[n % 2]} for n in range(30)]
    proposed = streamnb("init", write("orders.jsonl", events)).out
    assert tomllib.loads(proposed)["features"] == {"items.sku": "text"}
