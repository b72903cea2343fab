"""`streamnb classes`: changes reach the counts, the ledger and running workers, once."""

import json
import time
from contextlib import closing
from itertools import count
from pathlib import Path
from random import Random

import pytest

from streamnb import Classifier, limits
from streamnb.config import load_config
from streamnb.errors import ConfigError
from streamnb.ledger import classes as changing
from streamnb.ledger.commands import Command
from streamnb.ledger.history import history
from streamnb.ledger.queues import Totals
from streamnb.ledger.undoing import give
from streamnb.model.decisions import predict
from streamnb.replica.replica import replica_of, stored_model
from streamnb.replica.writer import Writer
from streamnb.snapshots.backup import copy_store
from streamnb.stores import open_store
from streamnb.stores.protocol import NO_EDIT
from tests.evaluation.support import write
from tests.model.contents import assert_same_counts
from tests.model.test_relabelling import fit, relabelled, tickets
from tests.worker.rig import FEATURES, Rig, configured, erase, retract

WIDE = FEATURES | {"v": "vector"} | {f"n{at}": "gaussian" for at in range(8)}
"""Its vectors and its nine numbers have sums of products, which are not kept by class."""


def change(rig, action, old, new="", tenant="", **how):
    order = Command.change_classes(rig.config, action, old.split(), new, tenant)
    found = give(rig.config, rig.store, order, **how).relabelling
    rig.worker.commands.load()
    rig.now = rig.worker.commands.after(time.time())
    return found


def started(config, store=None):
    (rig := Rig(config, store)).now = time.time()
    return rig


def ticket(name, label=None, **more):
    return {"id": name, "text": f"about {name}", "colour": "red", "label": label} | more


def assert_is_fit_to(rig, events, **options):
    replica = replica_of(rig.config, rig.store, "replica")
    replica.sync()
    fresh = Classifier(rig.config.settings()["features"], **options)
    fresh.learn_many(events, [event["label"] for event in events])
    assert_same_counts(replica.model, fresh._model)


class Story:
    """Random labels and commands, and in plain Python the labels that they must leave."""

    def __init__(self, rig, seed):
        self.rig, self.random = rig, Random(seed)
        self.events, self.said, self.clock = {}, {}, count(1)
        self.means = {shop: {name: name for name in "abcdef"} for shop in "st"}

    def labelled(self):
        last = {name: said[-1][1] for name, said in self.said.items() if said}
        return [self.events[name] | {"label": label} for name, label in last.items() if label]

    def label(self):
        random, records = self.random, []
        for _ in range(8):
            name = f"e{random.randrange(30) if self.rig.config.feedback else len(self.events)}"
            numbers = {f"n{at}": random.randrange(2, 99) for at in range(8)}
            own = {"shop": random.choice("st"), "v": [1, random.random()], "size": random.random()}
            event = self.events.setdefault(name, ticket(name) | numbers | own)
            label, labeler = random.choice("abcdef"), random.choice(["ann", "bob", "bot"])
            self.said.setdefault(name, []).append([labeler, self.means[event["shop"]][label]])
            records.append(
                event | {"label": label, "labeler": labeler, "labeled_at": next(self.clock)}
            )
        self.rig.feed(*records)

    def change(self, action):
        shop = self.random.choice(["", "s"])
        held = sorted({one["label"] for one in self.labelled() if shop in ("", one["shop"])})
        old, *others = self.random.sample(held, len(held))
        unused = sorted(set("abcdefxyz") - set(held))
        new = {"rename": self.random.choice(unused), "merge": "".join(others[:1]), "drop": ""}[
            action
        ]
        if new or action == "drop":
            change(self.rig, action, old, new, shop)
            for means in (means for own, means in self.means.items() if shop in ("", own)):
                means |= {name: new for name, now in means.items() if now == old} | {new: new}
            for name, said in self.said.items():
                for one in said if shop in ("", self.events[name]["shop"]) else ():
                    one[1] = new if one[1] == old else one[1]

    def retract(self):
        retract(self.rig.config, self.rig.store, "bot")
        self.said = {name: [s for s in said if s[0] != "bot"] for name, said in self.said.items()}
        self.rig.worker.commands.load()
        self.rig.now = self.rig.worker.commands.after(time.time())


@pytest.mark.parametrize(("read", "ledger"), [("replica", True), ("lazy", True), ("lazy", False)])
@pytest.mark.covering
def test_any_history_of_labels_and_changes_leaves_a_fresh_fit(store_url, read, ledger):
    tenants, sections = {"field": "shop"}, {"feedback": {}} if ledger else {}
    features = WIDE if ledger and store_url == "memory://" else FEATURES
    rig = started(configured(store_url, features, read, tenants=tenants, **sections))
    story = Story(rig, seed=f"{store_url[:3]} {read} {ledger}")
    for action in ["rename", "merge", "rename", "drop", "rename", "merge"]:
        story.label()
        story.change(action)
    story.label()
    if ledger:
        story.retract()
    assert_is_fit_to(rig, story.labelled(), tenants=tenants)
    if ledger:
        erase(rig.config, rig.store, tenant="s")
        rest = [one for one in story.labelled() if one["shop"] != "s"]
        assert_is_fit_to(rig, rest, tenants=tenants)


def test_the_ledger_follows_so_that_corrections_and_erasures_stay_exact():
    rig = started(configured(feedback={"max_kept": 3}))
    rig.feed(*(ticket(f"r{label}", label) for label in "abc"))  # These are left as receipts.
    rig.feed(ticket("1", "a"), ticket("2", "a"), ticket("3", "c"), {"id": "4", "label": "a"})
    change(rig, "merge", "a", "b")
    change(rig, "drop", "c")
    assert rig.counts() == {"b": 4}
    told = [history(rig.config, rig.store, name, None) for name in ("1", "3", "ra", "rc")]
    assert [one and one.label for one in told] == ["b", None, "b", None]
    assert Totals.read(rig.store).receipts == 2

    erase(rig.config, rig.store, "2")
    rig.feed({"id": "1", "label": "d"}, ticket("4"), ticket("ra", "a"), ticket("5", "c"))
    assert_is_fit_to(
        rig, [ticket("ra", "b"), ticket("rb", "b"), ticket("1", "d"), ticket("4", "b")]
    )
    assert (rig.letters(), rig.outcomes["skipped"]) == ([], 1)


@pytest.mark.parametrize("sections", [{}, {"feedback": {}}])
def test_a_batch_that_was_planned_before_a_change_is_planned_again(monkeypatch, sections):
    rig, transaction = started(configured(**sections)), Writer.transaction
    rig.feed(ticket("1", "a"), ticket("2", "b"))
    monkeypatch.setattr(type(rig.worker.commands), "guard", NO_EDIT)

    def overtaken(writer, *inputs):
        monkeypatch.setattr(Writer, "transaction", transaction)
        change(rig, "merge", "a", "b")
        return transaction(writer, *inputs)

    monkeypatch.setattr(Writer, "transaction", overtaken)
    rig.feed(ticket("3", "a"))
    assert rig.counts() == {"b": 3}


@pytest.mark.parametrize("action", ["merge", "drop"])
def test_a_worker_finishes_a_change_that_was_interrupted(monkeypatch, action):
    rig, new = started(configured(feedback={})), "b" * (action == "merge")
    rig.feed(ticket("1", "a"), ticket("2", "a"), ticket("3", "b"))
    with monkeypatch.context() as patched:
        patched.setattr(changing, "rewrite", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            change(rig, action, "a", new)
    rig.worker.commands.load()
    rig.records.append(json.dumps(ticket("1", "c")).encode())
    rig.worker.process(rig.poll(1))  # A correction meets an entry that has not followed yet.
    rig.feed()
    assert_is_fit_to(rig, [ticket("1", "c"), ticket("3", "b"), *[ticket("2", "b")] * bool(new)])
    assert not rig.worker.commands.started


def test_a_record_from_before_a_name_was_given_anew_means_the_class_that_had_it_then():
    rig = started(configured())
    rig.feed(ticket("1", "a"), ticket("2", "b"), ticket("3", "b"))
    for old, new in ("at", "ba", "tb"):
        change(rig, "rename", old, new)
    rig.feed(ticket("4", "a"))
    rig.timestamp = 1_000_000
    rig.feed(ticket("5", "a"))
    assert rig.counts() == {"a": 3, "b": 2}


def test_a_prediction_from_before_a_change_is_not_judged_wrong_for_its_name():
    rig = started(configured(feedback={}))
    rig.feed(*(ticket(label, label, text=label * 3) for label in "abc"))
    served = rig.feed(ticket("1", text="aaa"), ticket("2", text="bbb"))
    assert [one["decision"] for one in served] == ["a", "b"]
    change(rig, "rename", "a", "z")
    change(rig, "merge", "b", "c")
    rig.feed({"id": "1", "label": "a"}, {"id": "2", "label": "c"})
    judged = [(one.predicted, one.truths, one.realised_loss.sum()) for one in rig.verdicts[-2:]]
    assert judged == [(["z"], ["z"], 0), (["c"], ["c"], 0)]


def test_a_feature_that_has_left_the_config_follows_too():
    rig = started(configured())
    rig.feed(ticket("1", "a"), ticket("2", "b"))
    change(rig.restarted(configured(features={"colour": "categorical"})), "merge", "a", "b")
    assert_is_fit_to(rig, [ticket("1", "b"), ticket("2", "b")])


@pytest.mark.parametrize("way", ["drop", "retract"])
def test_classes_that_junk_has_filled_can_be_freed(way):
    rig = started(configured(features={"text": "text"}, model={"weigh": False}, feedback={}))
    junk = [f"junk{n}" for n in range(limits.CLASSES - 1)]
    rig.feed(ticket("1", "a"), *(ticket(name, name, labeler="bot") for name in junk))
    rig.feed(ticket("2", "b"))
    assert [reason for reason, _ in rig.letters()] == ["unknown_label"]
    if way == "drop":
        change(rig, "drop", " ".join(junk))
    else:
        retract(rig.config, rig.store, "bot")
    rig.feed(ticket("2", "b"), ticket("3", "c"))
    assert_is_fit_to(rig, [ticket("1", "a"), ticket("2", "b"), ticket("3", "c")], weigh=False)


@pytest.mark.parametrize("weigh", [False, True])
def test_the_names_in_a_tenants_changes_are_erased_with_it(weigh):
    tenants = {"field": "shop"}
    rig = started(configured(tenants=tenants, model={"weigh": weigh}, feedback={}))
    theirs = ["secret1", "secret1", "secret2", "secret3"]
    rig.feed(*(ticket(at, label, shop="s") for at, label in enumerate(theirs, 1)))
    rig.feed(ticket("1", "a", shop="t"), ticket("2", "b", shop="t"))
    change(rig, "rename", "secret1", "secret4", "s")
    change(rig, "drop", "secret3", tenant="s")
    change(rig, "rename", "a", "c", "t")
    asked = rig.feed(ticket(9, shop="s", text="about 1"), ticket(9, shop="t"))
    assert asked[0]["decision"] == "secret4"

    erase(rig.config, rig.store, tenant="s")
    rig.feed(ticket("3", "a", shop="t"))
    assert "secret" not in repr(copy_store(rig.store))
    assert rig.counts() == {"b": 1, "c": 2}
    assert history(rig.config, rig.store, "9", "t").served["decision"] == asked[1]["decision"]

    rebuilt = started(rig.config)
    rebuilt.worker.commands.load(rig.worker.commands.known.values())
    rebuilt.feed(ticket("1", "a", shop="t"))
    assert (rebuilt.counts(), rebuilt.worker.commands.started) == ({"c": 1}, {})

    rig.now = rig.worker.commands.after(time.time())
    rig.feed(ticket("10", "d", shop="s"))
    change(rig, "rename", "d", "e", "s")
    rig.feed(ticket("11", "d", shop="s"))
    assert rig.counts() == {"b": 1, "c": 2, "e": 2}


def test_an_old_prediction_does_not_show_the_class_that_has_taken_a_slot_since():
    rig = started(configured(features={"text": "text"}, model={"weigh": False}, feedback={}))
    rig.feed(*(ticket(name, name) for name in ("gone", "a", "b")))
    [served] = rig.feed(ticket("1"))
    rig.feed(*(ticket(f"c{n}", f"c{n}") for n in range(limits.CLASSES - 3)))
    change(rig, "drop", "gone")
    change(rig, "rename", "a", "z")
    rig.feed(ticket("2", "later"))
    assert rig.model.classes.slot("later") == 0
    names = {"gone": "(removed 0)", "a": "z", "b": "b"}
    assert history(rig.config, rig.store, "1", None).served["probabilities"] == {
        names[name]: pytest.approx(chance) for name, chance in served["probabilities"].items()
    }


DECLARED = """\
[features]
text = "text"  # It tells spam from ham.

[model]
classes = [
    "ham", 'Spam', "ads",
]

[loss]
deliver = {ham = 0, spam = 1, ads = 1}

[loss.spam]
ham = 5
spam = 0
ads = 0

[feedback]
assume = {deliver = "ham", spam = "spam"}
"""


@pytest.fixture
def mail(streamnb):
    Path("streamnb.toml").write_text(DECLARED)
    labels = ["ham", "spam", "spam", "ads"]
    streamnb("run", "--input", write("old.jsonl", [ticket(*pair) for pair in enumerate(labels, 1)]))
    streamnb("export", "before.jsonl")
    return lambda *words, **how: streamnb("classes", *words, **how)


def with_junk():
    text = DECLARED.replace("'Spam'", "'junk'").replace("spam = 1", "junk = 1")
    Path("streamnb.toml").write_text(
        text.replace("spam = 0", "junk = 0").replace('"spam"', '"junk"')
    )


def held():
    return stored_model(load_config(Path("streamnb.toml"))).model.classes.held()


def test_the_command_names_the_lines_to_edit_and_workers_go_on_meanwhile(mail, streamnb):
    config = load_config(Path("streamnb.toml"))
    with closing(open_store(config)) as store:
        rig = started(config, store)
        [before] = rig.feed(ticket("8", text="about 2"))
        assert mail("rename", "spam", "junk", "--dry-run").out.splitlines() == [
            "Would rename 'Spam' (2 labels) to 'junk'.",
            "In the config, write 'junk' for 'spam', and then restart the workers and servers:",
            "  streamnb.toml:6   model.classes",
            "  streamnb.toml:10  loss.deliver",
            "  streamnb.toml:14  loss.spam",
            "  streamnb.toml:18  feedback.assume",
        ]
        assert "junk" not in mail().out
        assert mail("rename", "spam", "junk").out.startswith("Renamed")
        assert "has been made already" in mail("rename", "spam", "junk").out
        [after] = rig.feed(ticket("9", text="about 2"))
        assert (after["probabilities"], after["risks"]) == (
            before["probabilities"],
            before["risks"],
        )
        rig.feed({"id": "8", "label": "spam"}, {"id": "9", "label": "junk"})
        assert rig.counts() == {"ham": 1, "Spam": 4, "ads": 1}
    with_junk()
    streamnb("run", "--input", write("late.jsonl", [ticket("10", "spam")]))
    assert mail().out.splitlines() == [
        "class  labels  share  aliases",
        "ham         1  14.3%",
        "junk        5  71.4%  Spam",
        "ads         1  14.3%",
    ]
    assert {json.loads(line)["label"] for line in streamnb("labels").out.splitlines()} == {*held()}


def test_the_config_may_be_edited_first_and_an_older_snapshot_follows(mail, streamnb):
    with_junk()
    with pytest.raises(ConfigError, match="streamnb classes rename"):
        held()
    assert "streamnb classes" in streamnb("import", "--rewind", "before.jsonl", status=2).err
    assert mail("rename", "spam", "junk").out == "Renamed 'Spam' (2 labels) to 'junk'.\n"
    assert "take out 'ads'" in mail("merge", "ads", "junk").out
    assert "at least two classes" in mail("drop", "ham", status=1).err
    streamnb("import", "--rewind", "before.jsonl")
    assert json.loads(mail("--json").out) == {
        "classes": [
            {"name": "ham", "labels": 1, "aliases": []},
            {"name": "junk", "labels": 3, "aliases": ["Spam", "ads"]},
        ],
        "dropped": [],
    }


@pytest.mark.parametrize("words", [["remove", "ham"], ["rename", "ham"], ["drop"], ["merge", "a"]])
def test_bad_usage_is_explained(streamnb, words):
    Path("streamnb.toml").write_text(DECLARED)
    assert words[0] in streamnb("classes", *words, status=2).err


@pytest.mark.parametrize(("action", "new"), [("merge", "a"), ("drop", "")])
def test_the_head_is_no_longer_unsure_for_a_class_that_is_gone(action, new):
    events, rig = tickets(400), started(configured(features={"text": "text"}, feedback={}))
    for at, event in enumerate(events):
        event |= {"id": at + 1} | ({"label": "twin"} if event["label"] == "a" and at % 2 else {})
    rig.feed(*events)
    change(rig, action, "twin", new)
    kept, probes = relabelled(events, "twin", new), tickets(50, seed=1)
    [sample] = rig.model.head.samples.values()
    assert len(sample.pairs) == len(kept)
    row = 2 * len(rig.model.head.layout.pooling)
    assert {len(pair.leads) // row for pair in sample.pairs.values()} == {3}
    ours = predict(rig.model, rig.model.read(probes, {})).probability_dicts()
    theirs = fit({"text": "text"}, kept).predict_proba_many(probes)
    assert sum(abs(p["a"] - q["a"]) for p, q in zip(ours, theirs, strict=True)) / 50 < 0.02
