"""Both promises, held against the code of the release that wrote format 1."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

from streamnb.config import load_config
from streamnb.ledger import upgrade
from streamnb.stores import open_store
from tests.formats.record import CONFIG, generated
from tests.formats.released import FORMAT_1, Released
from tests.worker.rig import Rig

pytestmark = pytest.mark.slow

# With batches of one, a prediction knows just the labels before it, in every release.
ONE_BY_ONE = "[worker]\nbatch_size = 1\n"


@pytest.fixture(scope="module")
def released():
    return Released(FORMAT_1)


@pytest.fixture(params=["sqlite", "redis"])
def url(request):
    return request.getfixturevalue("redis_url") if request.param == "redis" else "sqlite:///old.db"


def write(name, events):
    Path(name).write_text("".join(json.dumps(event) + "\n" for event in events))
    return name


def answers(name):
    return [json.loads(line) | {"model_epoch": ""} for line in Path(name).read_text().splitlines()]


def history():
    """What format 1 stores, and a sequel that needs every part of it."""
    draw = Random(7)
    labelled = [generated(draw, n) | {"labeler": "bot" if n % 9 else "ann"} for n in range(150)]
    asking = [generated(draw, f"u{n}") | {"label": None} for n in range(40)]
    for event in (*labelled[::7], *asking[::3]):
        event["memo"] = ["Gift", "gift", draw.choice(["Tea", "RENT"])]
    waiting = [{"id": f"u{n}", "label": "fraud"} for n in range(20, 25)]
    late = [{"id": f"u{n}", "label": draw.choice(["legit", "fraud"])} for n in range(10)]
    changed = [{"id": n, "label": "fraud", "labeler": "eve"} for n in range(0, 30, 2)]
    retracted = [{"id": n, "retract": True} for n in range(35, 60, 7)]
    sequel = [*asking[15:30], *late, *changed, *retracted, *asking[30:]]
    return [*labelled, *asking[:15], *waiting], sequel


@pytest.mark.parametrize("through_snapshot", [False, True])
@pytest.mark.covering
def test_its_model_gives_the_same_answers_and_its_labels_can_be_changed(
    streamnb, released, url, through_snapshot
):
    # Which of two equally rare tokens is pruned depends on the order in which a store gives them.
    config = CONFIG.replace(", max_vocabulary = 30", "").replace("calibrate = true\n", "")
    Path("streamnb.toml").write_text(config)
    stored, sequel = history()
    released.run_all(
        ["run", "--input", write("stored.jsonl", stored), "--store", url],
        ["export", "old.jsonl", "--store", url],
        ["import", "old.jsonl"],
    )
    if through_snapshot:
        streamnb("import", "old.jsonl", "--store", url := "sqlite:///new.db")
    Path("streamnb.toml").write_text(config + ONE_BY_ONE)
    Path("upgraded.toml").write_text(
        config.replace("[model]", "[model]\nweigh = false") + ONE_BY_ONE
    )

    plan = ("retract", "--labeler", "ann", "--dry-run")
    assert streamnb(*plan, "--store", url).out.splitlines() == released(*plan).splitlines()[:-1]
    released("run", "--input", write("sequel.jsonl", sequel), "--output", "then.jsonl")
    streamnb(
        "run",
        "--input",
        "sequel.jsonl",
        "--output",
        "now.jsonl",
        "--store",
        url,
        "-c",
        "upgraded.toml",
    )
    assert len(answers("now.jsonl")) == 25
    for now, then in zip(answers("now.jsonl"), answers("then.jsonl"), strict=True):
        assert now == {key: pytest.approx(value, abs=1e-9) for key, value in then.items()}
    done = streamnb(*plan[:-1], "--store", url).out
    assert done.splitlines() == released(*plan[:-1]).splitlines()[:-1]


def test_its_texts_are_still_spelt_and_cut_as_they_were(streamnb, released):
    features = 'features.t = {type = "text", m = 2, p = {"مَبْرُوك" = 0.1}}\n'
    Path("streamnb.toml").write_text(features)
    texts = ["รับเงินฟรี مَبْرُوك İndirim", "พรุ่งนี้ประชุม fr\u200bee ٥", "รับเงิน مبروك indirim free 5"]
    stored = [{"t": text, "label": label} for text, label in zip(texts, "abb", strict=True)]
    released("run", "--input", write("stored.jsonl", stored))
    probes = write("probes.jsonl", [{"t": word} for text in texts for word in text.split()])
    then = released("explain", probes, "--json").splitlines()
    streamnb("run", "--input", write("more.jsonl", [{"t": "a"}]))
    for now, old in zip(streamnb("explain", probes, "--json").out.splitlines(), then, strict=True):
        assert json.loads(now)["probabilities"] == pytest.approx(json.loads(old)["probabilities"])
    assert (
        "Trained in format 1, and still cut into tokens by its rules: t" in streamnb("inspect").out
    )


def test_an_interrupted_upgrade_loses_nothing(streamnb, released, url, monkeypatch):
    Path("streamnb.toml").write_text(f'features.t = "text"\nstore.url = "{url}"\n[feedback]\n')
    events = [{"id": n, "t": f"w{n}", "label": "ab"[n % 2]} for n in range(1_000)]
    future = {"id": 0, "label": "b", "labeled_at": "2099-01-01"}
    released("run", "--input", write("stored.jsonl", [*events, future, {"id": "x", "label": "c"}]))
    monkeypatch.setattr(upgrade, "_PAGE_IDS", 300)
    config = load_config(Path("streamnb.toml"))
    rig = Rig(config, store := open_store(config))
    commit = store.commit

    def die_after_a_page(*arguments):
        commit(*arguments)
        raise KeyboardInterrupt

    store.commit = die_after_a_page
    with pytest.raises(KeyboardInterrupt):
        rig.feed()
    assert 0 < sum(map(len, store.scan("ledger"))) < 1_000
    streamnb("export", "halfway.jsonl")
    streamnb("import", "halfway.jsonl", "--store", "sqlite:///copy.db")

    undo = [{"id": n, "retract": True} for n in range(1_000)]
    for place in (url, "sqlite:///copy.db"):
        run = ("run", "--input", write("undo.jsonl", [*undo, {"id": "x", "t": "w"}]))
        assert "1,000 retracted, 1 scored" in streamnb(*run, "--store", place).err
        assert json.loads(streamnb("inspect", "--json", "--store", place).out)["classes"] == {
            "c": 1
        }
    assert not any(page for table in upgrade.OLD_TABLES for page in store.scan(table))


def test_its_tests_of_the_public_surface_pass(released, tmp_path):
    """The library's and the commands' own tests, as released, on today's code.

    They get the changelog's upgrade step for the textbook's answers. Left out are those that
    expect a decision while warming up, refuse a number as a text, or have an
    import undo a retraction.
    """
    names = ["model/test_classifier.py", "model/test_references.py", "worker/test_commands.py"]
    shutil.copytree(released.folder / "tests", tmp_path / "tests")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(released.folder / name, tmp_path)
    with (tmp_path / "tests/conftest.py").open("a") as conftest:
        conftest.write(
            "\nfrom streamnb import Classifier\n"
            'Classifier.__init__.__kwdefaults__["weigh"] = False\n'
        )
    command = [sys.executable, "-m", "pytest", "-q", *(f"tests/{name}" for name in names)]
    changed = "text-5-expected", "text-value9-only", "ties_go_to", "a_cost_may_depend", "rolls_back"
    command += ["-k", f"not ({' or '.join(changed)})"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_lazy_worker_opens_its_model(streamnb, released, url):
    config = 'features.text = "text"\n'
    Path("streamnb.toml").write_text(config)
    stored = [{"text": "win a prize", "label": "spam"}, {"text": "lunch?", "label": "ham"}]
    write("asked.jsonl", [{"id": 1, "text": "a prize"}])
    released.run_all(
        ["run", "--input", write("stored.jsonl", stored), "--store", url],
        ["run", "--input", "asked.jsonl", "--output", "old.jsonl", "--store", url],
    )
    Path("streamnb.toml").write_text(config + 'store.read = "lazy"\n')
    streamnb("run", "--input", "asked.jsonl", "--output", "new.jsonl", "--store", url)
    (old,), (new,) = answers("old.jsonl"), answers("new.jsonl")
    assert new["probabilities"] == pytest.approx(old["probabilities"])
    assert new["probabilities"]["spam"] > 0.5
