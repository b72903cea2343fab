"""The command: what it prints, what it warns of, what it refuses, and its report."""

import json
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests.evaluation.support import HOSTILE, LOSS, stream, write, write_config

PLAIN = {"model": {"weigh": False}}
IN_RUNS = [{"text": "x", "label": i // 10 % 2} for i in range(300)]


@pytest.fixture
def evaluate(streamnb):
    def call(events, *flags, status=0, **config):
        write_config(**config)
        return streamnb("evaluate", write("events.jsonl", events), *flags, status=status)

    return call


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_the_table_shows_the_json_figures_and_no_store_is_made(evaluate, tmp_path):
    config = {"loss": LOSS, "model": {"fallback": "stop"}}
    scores = json.loads(evaluate(stream(300), "--json", **config).out)
    shown = evaluate(stream(300), **config).out
    [row] = (line.split() for line in shown.splitlines() if line.startswith("the model"))
    assert row[2:] == [f"{scores['accuracy']:.2%}", f"{scores['mean_loss']:.4f}"]
    assert sum(scores["decisions"].values()) == scores["events"] == 300
    assert {path.name for path in tmp_path.iterdir()} == {"events.jsonl", "streamnb.toml"}


def test_a_good_model_on_a_good_file_draws_no_note(evaluate):
    assert evaluate(stream(300)).err == ""


@pytest.mark.parametrize(
    ("events", "config", "note"),
    [
        (sorted(stream(300), key=lambda event: event["label"]), {}, "sorted by label"),
        ([event | {"text": "same"} for event in stream(300)], {}, "no better than always"),
        (IN_RUNS, {}, "try model.recent"),
        (IN_RUNS, PLAIN, "try model.half_life"),
        (stream(99, labels=["a", "b", "b."]), {}, "'b' and 'b.' differ only in punctuation"),
        (stream(30, labels="a"), {}, "needs two classes"),
        (
            [e | {"text": f"{e['text']} " * 9} for e in stream(300)],
            {"loss": LOSS} | PLAIN,
            "`weigh = false`",
        ),
        ([*stream(50), "{", {"text": "x"}], {}, "1 rejected, 1 with no label"),
        ([*stream(50), {"text": {}, "label": "a"}], {}, "Record 51 is rejected (bad_value)"),
        ([*stream(50), {"id": 1, "label": "a"}], {"feedback": {}}, "1 of feedback by id"),
    ],
)
def test_notes(evaluate, events, config, note):
    output = evaluate(events, "--json", **config)
    assert note in output.err
    assert output.err.splitlines() == json.loads(output.out)["notes"]


@pytest.mark.parametrize(
    ("events", "flags", "status", "cause"),
    [
        ([], [], 1, "it is empty"),
        ([{"text": "x", "class": "a"}], [], 1, "events.label"),
        ([{"txt": "x", "label": "a"}], [], 1, "none of the configured fields"),
        (stream(3), ["--folds", 4], 1, "cannot fill 4 folds"),
        (stream(9), ["--folds", 1], 2, "--folds"),
        (stream(9), ["--batch", 0], 2, "--batch"),
        (stream(9), ["--delay", -1], 2, "--delay"),
        (stream(9), ["--folds", 2, "--delay", 1], 2, "choose one"),
        (stream(9), ["--test", "absent.csv"], 1, "cannot read absent.csv"),
        (stream(9), ["--report", "events.jsonl"], 2, "would overwrite"),
        (stream(9), ["--report", "streamnb.toml"], 2, "would overwrite"),
        (stream(9), ["--report", "streamnb.db"], 2, "would overwrite"),
        (stream(9), ["--test", "t.csv", "--report", "t.csv"], 2, "would overwrite"),
        (stream(9), ["--report", "absent/page.html"], 2, "folder does not exist"),
    ],
)
def test_refusals(evaluate, events, flags, status, cause):
    output = evaluate(events, *flags, status=status)
    assert (output.out, cause in output.err) == ("", True), output.err


@pytest.mark.parametrize("classes", [3, 30])
def test_users_text_stays_text_and_the_report_stands_alone(evaluate, classes):
    labels = HOSTILE + [f"c{i}" for i in range(classes - len(HOSTILE))]
    loss = {action: dict.fromkeys(labels, 1) for action in HOSTILE}
    events = [*stream(300, labels=labels), {"text": "x", "label": "<script>"}]
    output = evaluate(events, "--report", "page.html", loss=loss)
    assert "\x1b" not in output.out + output.err
    assert r"[red]\x1b[2J" in output.out
    page = Page("page.html")
    assert not page.tags & {"script", "img", "link"}
    assert not page.attributes & {"src", "href"}
    for text in (*HOSTILE[:2], "{{ 7*7 }}", "Learning curve", "Reliability", "baselines"):
        assert text in page.text


@pytest.mark.parametrize(
    ("events", "flags", "config"),
    [
        (stream(1), [], {}),
        (stream(1), [], {"loss": LOSS}),
        (stream(40, labels="a"), ["--folds", 2], {"loss": LOSS}),
        (stream(40), ["--test", "events.jsonl"], {"loss": {"free": dict.fromkeys("abc", 0)}}),
        ([event | {"amount": None} for event in stream(40)], [], {"loss": LOSS}),
        ([event | {"amount": 1e100} for event in stream(40)], [], {"loss": LOSS}),
        (stream(40), [], {"model": {"fallback": "wait", "min_labels": 99}}),
        ([{"text": "x", "label": i} for i in range(1_001)], ["--batch", 300], {}),
    ],
)
def test_odd_results_still_give_a_table_and_a_report(evaluate, events, flags, config):
    assert "accuracy" in evaluate(events, "--report", "page.html", *flags, **config).out
    assert "nan" not in Path("page.html").read_text()


def test_labels_that_are_skipped_are_not_said_to_be_missing(streamnb):
    write_config(events={"weight": "weight"})
    weightless = [event | {"weight": 0} for event in stream(5)]
    assert "5 skipped" in streamnb("evaluate", write("in.jsonl", weightless), status=1).err
    said = streamnb("evaluate", write("in.jsonl", weightless + stream(20))).err
    assert "left out: 5 that a worker would skip too." in said
