"""What each release's own code stores opens, and answers as it did until new labels come."""

import json
from pathlib import Path
from random import Random

import pytest

from streamnb import Classifier
from tests.formats.record import generated
from tests.formats.released import FORMAT_1, FORMAT_2, Released
from tests.formats.test_format_1 import write
from tests.model import test_sharing as sharing
from tests.tiers import long

pytestmark = pytest.mark.slow

FEATURES = """\
feedback.window = "36500d"
[features]
memo = {type = "text", m = 2}
country = "categorical"
items = "poisson"
amount = "gaussian"
place = {type = "multivariate_gaussian", fields = ["x", "y"]}
"""
WIDE = "".join(f'x{n} = {{type = "gaussian", field = "more.{n}"}}\n' for n in range(30))
KINDS = {
    "plain, format 1": (FORMAT_1, FEATURES),
    "calibrated, format 1": (FORMAT_1, f"model.calibrate = true\n{FEATURES}"),
    "plain": (FORMAT_2, FEATURES),
    "calibrated": (FORMAT_2, f"model.calibrate = true\n{FEATURES}"),
    "weighed": (FORMAT_2, f'model = {{weigh = true, recent = 20, prior = "uniform"}}\n{FEATURES}'),
    "weighed and wide": (FORMAT_2, f"model.weigh = true\n{FEATURES}{WIDE}"),
    "tenants": (FORMAT_2, f'tenants.field = "who"\n{FEATURES}'),
    "tenants apart": (FORMAT_2, f'tenants = {{field = "who", shared = false}}\n{FEATURES}'),
}
FEW = ("calibrated, format 1", "plain", "weighed", "tenants")


def events_of(count, seed):
    draw = Random(seed)
    return [
        generated(draw, f"{seed}-{number}")
        | {
            "who": draw.choice("pq"),
            "more": [draw.random() for _ in range(30)],
            "labeler": str(seed),
        }
        for number in range(count)
    ]


def chances(output):
    return [json.loads(line)["probabilities"] for line in output.splitlines()]


@pytest.mark.parametrize("kind", [kind if kind in FEW else long(kind) for kind in KINDS])
def test_a_store_and_a_snapshot(streamnb, redis_url, kind):
    commit, config = KINDS[kind]
    released, stored, probes = Released(commit), events_of(300, 0), events_of(100, 1)
    stored[7]["amount"] = 1e7
    Path("streamnb.toml").write_text(config)
    on_redis = "--store", redis_url
    said = released.run_all(
        ["run", "--input", write("stored.jsonl", stored)],
        ["export", "old.jsonl"],
        ["import", "old.jsonl", *on_redis],
        ["explain", write("probes.jsonl", probes), "--json"],
    )
    then = [pytest.approx(row, abs=1e-9) for row in chances(said)]
    assert len(then) == 100
    if kind == "tenants":  # This is the changelog's upgrade step.
        Path("streamnb.toml").write_text(f"tenants.min_sharing = 1\n{config}")

    streamnb("import", "old.jsonl", *(imported := ("--store", "sqlite:///imported.db")))
    for store in ((), on_redis, imported):
        streamnb("run", "--input", write("asked.jsonl", [probes[0] | {"label": None}]), *store)
        assert chances(streamnb("explain", "probes.jsonl", "--json", *store).out) == then
    Classifier.load("old.jsonl", "streamnb.toml").save("again.jsonl")
    assert Classifier.load("again.jsonl").predict_proba_many(probes) == then

    # It goes on learning, and its old labels can be undone to the last.
    streamnb("run", "--input", write("new.jsonl", new := events_of(120, 2)))
    assert json.loads(streamnb("inspect", "--json", *["--tenant", "p"] * ("apart" in kind)).out)[
        "weights"
    ]
    assert "Withdrew 300" in streamnb("retract", "--labeler", "0").out
    streamnb("export", "left.jsonl")
    Path("plain.toml").write_text(
        "model.weigh = false\n" + config[config.startswith("model") and config.index("\n") :]
    )
    (fresh := Classifier.from_config("plain.toml")).learn_many(new, [one["label"] for one in new])
    expected = [pytest.approx(row, abs=1e-9) for row in fresh.predict_proba_many(probes)]
    assert Classifier.load("left.jsonl", "plain.toml").predict_proba_many(probes) == expected


def test_what_the_tenants_of_format_2_share_is_worked_out(streamnb):
    Path("streamnb.toml").write_text(
        f'tenants = {{field = "account", strength = {sharing.STRENGTH}}}\n'
        'features = {text = "text", plan = "categorical"}\n[feedback]\n'
    )
    events, probes = sharing.tickets(Random(0), 60), sharing.tickets(Random(1), 20)
    Released(FORMAT_2).run_all(["run", "--input", write("old.jsonl", events)], ["export", "copy"])
    expected = [sharing.by_formula(events, probe) for probe in probes]
    assert Classifier.load("copy", "streamnb.toml").predict_proba_many(probes) == expected
    assert chances(streamnb("explain", write("probes.jsonl", probes), "--json").out) == expected

    undone = [{"id": e["id"], "account": e["account"], "retract": True} for e in events[:25]]
    streamnb("run", "--input", write("undo.jsonl", undone))
    streamnb("erase", "--tenant", "q")
    left = [event for event in events[25:] if event["account"] != "q"]
    expected = [sharing.by_formula(left, probe) for probe in probes]
    assert chances(streamnb("explain", "probes.jsonl", "--json").out) == expected


def test_a_worker_of_format_2_stops_and_says_so(streamnb):
    Path("streamnb.toml").write_text('features.t = "text"\n')
    released = Released(FORMAT_2)
    released("run", "--input", write("old.jsonl", [{"t": "a", "label": "a"}]))
    streamnb("run", "--input", write("new.jsonl", [{"t": "b", "label": "b"}]))
    assert "upgrade streamnb" in released("inspect", status=1)
