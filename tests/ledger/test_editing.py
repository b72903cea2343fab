"""Events that are edited or erased, and getting the labels out."""

import json
from random import Random

import pytest

from streamnb.ledger.queues import Totals
from streamnb.snapshots.backup import copy_store
from tests.evaluation.support import write, write_config
from tests.stores.kinds import on_every_store
from tests.worker.rig import Message, Rig, configured, fresh_fit

TEXT = {"text": "text"}
LESSONS = [
    {"id": "a", "text": "lunch noon", "label": "ham"},
    {"id": "b", "text": "win", "label": "spam"},
]
PROBES = [{"text": word} for word in ("lunch", "win", "hello", "pills", "w0", "w1", "w2")]


def rig_for(url="memory://", size=2_000, events=None, **feedback):
    sections = {"feedback": feedback, "worker": {"batch_size": size}, "events": events or {}}
    return Rig(configured(url, TEXT, review={"audit_share": 1}, **sections))


@pytest.mark.parametrize("size", [1, 2_000])
@pytest.mark.parametrize(("features", "text"), [("first", "hello"), ("latest", "pills")])
def test_a_post_that_is_edited_into_spam(store_url, size, features, text):
    rig = rig_for(store_url, size, features=features)
    rig.feed(*LESSONS)
    post = [{"id": 1, "text": words} for words in ("hello", "hello", "pills")]
    assert len(rig.feed(*post)) == 3
    rig.feed({"id": 1, "label": "spam"})
    assert rig.probabilities(PROBES) == fresh_fit(
        [*LESSONS, {"text": text, "label": "spam"}], PROBES, TEXT
    )
    assert sum(report.edited_events for report in rig.reports) == 1


def test_the_prediction_of_the_latest_text_is_the_one_that_is_judged():
    rig = rig_for(features="latest")
    rig.feed(*LESSONS)
    for record in ({"text": "lunch"}, {"text": "win"}, {"label": "spam"}):
        rig.feed({"id": 1} | record)
    assert rig.verdicts[-1].predicted == ["spam"]


@pytest.mark.parametrize("seed", range(12))
def test_any_history_of_edits_labels_and_deletes_equals_a_fresh_fit(seed):
    random, texts, labels, erased = Random(seed), {}, {}, set()
    shape = {"id": "$key", "on_delete": "erase"}
    rig, asked = rig_for(size=random.choice([1, 5, 2_000]), events=shape, features="latest"), 0
    for _ in range(8):
        records = []
        for key in random.choices([b"1", b"2", b"3", b"4"], k=9):
            text, label = f"w{random.randrange(3)}", random.choice("xy")
            value = random.choice(
                [{"text": text}, {"label": label}, {"text": text, "label": label}, b""]
            )
            records.append(Message(value, key))
            if not value:
                erased.add(key)
                texts.pop(key, None)
                labels.pop(key, None)
            elif value and ("text" in value or key not in erased):
                erased.discard(key)
                texts |= {key: text} if "text" in value else {}
                labels |= {key: label} if "label" in value else {}
            asked += value == {"text": text}
        rig.feed(*records)
        surviving = [{"text": texts[key], "label": labels[key]} for key in texts.keys() & labels]
        assert rig.probabilities(PROBES) == fresh_fit(surviving, PROBES, TEXT)
        assert Totals.read(rig.store).waiting == len(labels.keys() - texts)
    assert (len(rig.messages["predictions"]), rig.letters()) == (asked, [])
    rig.now += 31 * 86_400
    rig.feed()
    left = Totals.read(rig.store)
    assert left.size == left.kept == len(surviving) == sum(map(len, rig.store.scan("entries")))


def test_debeziums_delete_erases_the_row_that_it_names():
    rig = rig_for(events={"root": "after", "on_delete": "erase"})
    rig.feed(*({"after": lesson} for lesson in LESSONS))
    rig.feed({"before": LESSONS[1] | {"text": {}}, "after": None}, {"before": None, "after": None})
    assert (rig.counts(), rig.outcomes["erased"]) == ({"ham": 1}, 1)
    assert "needs the id" in rig.letters()[0][1]


@on_every_store
def test_erase_by_id_leaves_nothing_and_says_what_it_cannot_reach(streamnb, store_url, tmp_path):
    url = store_url.replace("memory://", f"sqlite:///{tmp_path}/other.db")
    write_config(store={"url": url}, feedback={}, review={"audit_share": 1})
    rig = rig_for(url)
    rig.feed(*LESSONS, {"id": 1, "text": "secret1", "label": "ham"}, {"id": 2, "text": "secret2"})
    rig.feed({"id": "é", "label": "ham", "note": "secret3"})
    (tmp_path / "ids.txt").write_bytes("\ufeff2\r\n\r\né \r\nnever\u20281\r\n".encode())
    erase = ("erase", "--id", "1", "--ids", "ids.txt")
    planned = streamnb(*erase, "--dry-run").out
    assert "Would erase 1 label and 3 remembered ids.\nNot in the ledger: 1 id." in planned
    assert streamnb(*erase).out == planned.replace("Would erase", "Erased")
    assert "Erased 0 labels and 0" in streamnb(*erase).out

    assert rig.probabilities(PROBES) == fresh_fit(LESSONS, PROBES, TEXT)
    files = [file.read_bytes() for file in tmp_path.glob("*.db*")]
    assert not any(b"secret" in part for part in (repr(copy_store(rig.store)).encode(), *files))
    rig.feed({"id": 1, "label": "spam"})
    assert (rig.outcomes["skipped"], Totals.read(rig.store).waiting) == (1, 0)
    assert "say what to erase" in streamnb("erase", status=2).err


def test_labels_gives_what_survives_ready_to_be_learned_again(streamnb):
    features = {"text": "text", "city": {"type": "categorical", "field": "user.city"}}
    write_config(features=features, feedback={}, events={"id": "key", "label": "verdict"})
    events = [{"key": n, "text": f"w{n}", "user": {"city": f"c{n % 2}"}} for n in range(5)]
    said = [{"key": n, "verdict": "xy"[n % 2], "labeler": "ann"} for n in (3, 0, 1, 2)]
    later = [{"key": 0, "verdict": "y"}, {"key": 1, "retract": True}, {"key": 9, "verdict": "x"}]
    streamnb("run", "--input", write("in.jsonl", [*events, *said, *later]))
    lines = streamnb("labels").out.splitlines()
    found = [(one["key"], one["verdict"], one.get("labeler")) for one in map(json.loads, lines)]
    assert found == [("3", "y", "ann"), ("2", "x", "ann"), ("0", "y", None)]
    streamnb("run", "--input", write("labels.jsonl", lines), "--store", "sqlite:///new.db")
    old, new = (
        [json.loads(line)["probabilities"] for line in output.out.splitlines()]
        for url in ("sqlite:///streamnb.db", "sqlite:///new.db")
        for output in [streamnb("explain", write("asked.jsonl", events), "--json", "--store", url)]
    )
    assert new == [pytest.approx(row) for row in old]


def test_replace_says_what_it_strands(streamnb):
    write_config(feedback={"blocked_labelers": ["old"]}, model={"calibrate": True})
    streamnb("run", "--input", write("in.jsonl", [one | {"labeler": 'b"t'} for one in LESSONS]))
    streamnb("export", "copy.jsonl")
    said = streamnb("import", "copy.jsonl", "--replace", "--dry-run").err
    assert "which remembers 2 ids" in said
    assert "Would import" in said
    assert "Withdrew 2" in streamnb("retract", "--labeler", 'b"t').out
