"""Who has labelled, who is suspect, and who is blocked."""

import gzip
import json
from collections import Counter
from itertools import cycle
from random import Random

import pytest

from streamnb.ledger.answering import Answering
from streamnb.ledger.digests import key_of
from streamnb.ledger.entry import Statement
from streamnb.ledger.labelers import list_labelers
from streamnb.monitoring.agreement import suspects
from streamnb.monitoring.telemetry import Telemetry
from tests.tiers import long
from tests.worker.rig import Rig, configured

TEXT = {"text": "text"}


def census(rig):
    return {one.labeler: one for one in list_labelers(rig.config, rig.store)}


def test_the_command_adds_up_each_labelers_statements(streamnb, tmp_path):
    (tmp_path / "streamnb.toml").write_text('features.text = "text"\n[feedback]')
    assert "No label is in" in streamnb("labelers").err
    rig = Rig(configured(f"sqlite:///{tmp_path}/streamnb.db", TEXT, feedback={}))
    rig.feed({"id": 1, "text": "tea", "label": "ham"}, {"id": 2, "text": "win", "label": "spam"})
    rig.feed({"id": 3, "text": "tea"}, {"id": 4, "text": "win"})
    rig.feed(*({"id": n, "label": "spam", "labeler": "Ann\x1b[0m"} for n in (3, 4)))
    rig.feed(
        {"id": 3, "label": "ham", "labeler": "bob"}, {"id": 4, "label": "Spam", "labeler": "BOB"}
    )
    rig.feed({"id": 1, "retract": True, "labeler": "bob"})
    bob, unnamed, ann = json.loads(streamnb("labelers", "--json").out)
    [ann_class] = {"spam", "Spam"} & ann["classes"].keys()
    assert ann == {
        "labeler": "Ann\x1b[0m",
        "statements": 2,
        "classes": {ann_class: 2},
        "agrees_with_model": 0.5,
        "agrees_with_others": 0.5,
        "overruled": 1,
        "suspect": False,
        "undo": None,
    }
    assert (bob["statements"], bob["agrees_with_model"], bob["overruled"]) == (3, 1, 0)
    # The second label met a model that knew only the first one's class.
    assert (unnamed["agrees_with_model"], unnamed["agrees_with_others"]) == (0, None)
    assert "Ann\\x1b[0m" in streamnb("labelers").out


def test_a_blocked_labeler_is_ignored_and_an_event_that_names_one_is_still_decided():
    rig = Rig(configured(features=TEXT, feedback={"blocked_labelers": ["Bot"]}))
    rig.feed({"id": 1, "text": "tea", "label": "ham"})
    said = [{"id": 1, "label": "spam"}, {"id": 1, "retract": True}, {"text": "a", "label": "spam"}]
    assert len(rig.feed(*(one | {"labeler": " BOT"} for one in [*said, {"text": "a"}]))) == 1
    assert (rig.counts(), rig.outcomes["skipped"]) == ({"ham": 1}, 3)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sms", {}),
        long("sms", {"weigh": True}),
        long("movie-sentences", {"calibrate": True}),
        long("takeaway-zh", {}),
        long("banking77-train", {}),
    ],
    ids=str,
)
def test_on_real_data_just_the_inverter_and_the_guesser_are_suspect(data_dir, name, options):
    with gzip.open(data_dir / f"{name}.jsonl.gz") as file:
        events = list(map(json.loads, file))[:5_000]
    random, classes = Random(0), sorted({event["label"] for event in events})
    rig = Rig(configured(features=TEXT, feedback={}, model=options))

    def statement(number, event, doubt):
        label, lot = event["label"], random.random()
        if number < 300:
            labeler = "founder"  # Honest, while the model knows next to nothing.
        elif lot < 0.06:
            labeler, label = "inverter", classes[classes.index(label) - 1]
        elif lot < 0.12:
            labeler, label = "guesser", random.choice(classes)
        elif doubt > (0.2 if len(classes) == 2 else 0.6):
            labeler = "given the doubtful"
        else:
            labeler = random.choice(["ann", "bob"])
        return {"id": event["id"], "label": label, "labeler": labeler}

    for start in range(0, len(events), 50):
        some = events[start : start + 50]
        made = rig.feed(*({"id": event["id"], "text": event["text"]} for event in some))
        doubts = (1 - max(one["probabilities"].values(), default=0) for one in made)
        rig.feed(*map(statement, range(start, start + 50), some, doubts))
    found = census(rig)
    assert {name for name, one in found.items() if one.suspect} == {"inverter", "guesser"}
    assert found["given the doubtful"].statements > 50
    hard, easy = (1 - found[name].agrees_with_model for name in ("given the doubtful", "ann"))
    assert hard > 1.5 * easy  # Else it would be no feat to leave that labeler alone.

    opinions = [opinion for report in rig.reports for opinion in report.opinions]
    assert suspects(Counter(opinions)) == {"inverter", "guesser"}
    telemetry = Telemetry(configured(metrics={"port": 0}))
    for report in rig.reports:
        telemetry.batch(report)
    telemetry.state(rig.last_state)
    assert (
        telemetry.registry.get_sample_value("streamnb_suspect_labelers", {"model": "default"}) == 2
    )


@pytest.mark.parametrize(("name", "taught"), [("takeaway-zh", 1_000), ("banking77-train", 2_000)])
def test_bad_reviewers_are_suspect_by_their_40th_label(data_dir, name, taught):
    with gzip.open(data_dir / f"{name}.jsonl.gz") as file:
        events = Random(0).sample(list(map(json.loads, file)), taught + 200)
    classes = [label for label, _ in Counter(one["label"] for one in events).most_common()]
    rig = Rig(configured(features=TEXT, feedback={}, review={"audit_share": 1}))
    rig.feed(*events[:taught])
    reviewers = {
        "ann": lambda truth: truth,
        "bob": lambda truth: truth,
        "always wrong": lambda truth: classes[classes.index(truth) - 1],
        "first key": lambda _: classes[0],
        "last key": lambda _: classes[-1],
    }
    rig.feed(*({"id": one["id"], "text": one["text"]} for one in events[taught:]))
    answers = []
    for event, (labeler, answer) in zip(events[taught:], cycle(reviewers.items())):
        said = Statement(rig.now, answer(event["label"]), labeler)
        key = key_of(rig.config, str(event["id"]), None)
        Answering(rig.store, key, said).take(rig.now, overrule=False)
        answers.append({"id": event["id"], "label": said.label, "labeler": labeler})
    rig.feed(*answers)
    assert {name: one.undo for name, one in census(rig).items() if one.suspect} == {
        name: f"streamnb retract --labeler '{name}'" for name in list(reviewers)[2:]
    }


def test_whole_labelled_events_are_judged_too_and_a_feed_of_one_class_is_not_suspect():
    random, rig = Random(0), Rig(configured(features=TEXT, feedback={}))
    for labeler, count in (("ann", 2_500), ("inverter", 100), ("bank", 100)):
        for _ in range(count // 50):
            truths = ["a"] * 50 if labeler == "bank" else random.choices("ab", k=50)
            labels = truths if labeler == "ann" else ["ab"[truth == "a"] for truth in truths]
            pairs = zip(truths, labels, strict=True)
            rig.feed(*({"text": text, "label": y, "labeler": labeler} for text, y in pairs))
    assert [name for name, one in census(rig).items() if one.suspect] == ["inverter"]
