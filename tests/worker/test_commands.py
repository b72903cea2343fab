"""`export`, `import` and `retract`, as a user types them."""

import json
from pathlib import Path

import pytest

from tests.files.support import save

EVENTS = [
    {"id": 1, "text": "tea", "label": "ham", "labeler": "ann", "labeled_at": "2026-01-01"},
    {"id": 2, "text": "prize", "label": "spam", "labeler": "bot", "labeled_at": "2026-01-01"},
    {"id": 3, "text": "cash", "label": "spam", "labeler": "Bot", "labeled_at": "2026-03-01"},
]


@pytest.fixture
def trained(streamnb, tmp_path):
    save(tmp_path, 'features.text = "text"\n[feedback]\n', "streamnb.toml")
    streamnb("run", "--input", save(tmp_path, json.dumps(EVENTS), "events.json"))


@pytest.fixture
def classes(streamnb, trained):
    return lambda *flags: json.loads(streamnb("inspect", "--json", *flags).out)["classes"]


def test_a_model_moves_from_a_laptop_into_redis_and_rolls_back(streamnb, classes, redis_url):
    redis = "--store", redis_url
    streamnb("export", "model.jsonl.gz")
    streamnb("import", "model.jsonl.gz", *redis)
    assert classes(*redis) == classes() == {"ham": 1, "spam": 2}
    assert "none is learned twice" in streamnb("run", "--input", "events.json", *redis).err

    streamnb("retract", "--labeler", "bot", *redis)
    assert "--rewind" in streamnb("import", "model.jsonl.gz", *redis, status=1).err
    assert classes(*redis) == {"ham": 1}
    streamnb(
        "run", "--input", save(Path(), '{"text": "new", "label": "eggs"}', "more.jsonl"), *redis
    )
    streamnb("import", "model.jsonl.gz", "--rewind", *redis)
    assert classes(*redis) == {"ham": 1}, "the later label has gone, and the retraction holds"


def test_retract_keeps_to_its_time_and_a_dry_run_changes_nothing(streamnb, classes):
    command = "retract", "--labeler", "BOT", "--since", "2026-02-01"
    foretold = streamnb(*command, "--dry-run").out
    assert classes() == {"ham": 1, "spam": 2}
    assert streamnb(*command).out == foretold.replace("Would withdraw", "Withdrew")
    assert classes() == {"ham": 1, "spam": 1}
    assert "nearest labeler in the ledger is 'ann'" in streamnb("retract", "--labeler", "anne").out


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["export", "streamnb.toml"], 2, "would overwrite"),
        (["export", "streamnb.db"], 2, "would overwrite"),
        (["export", "nowhere/model.jsonl"], 2, "folder does not exist"),
        (["export", "model.jsonl", "--store", "sqlite:///other.db"], 1, "is empty"),
        (["import", "absent.jsonl"], 1, "cannot read absent.jsonl"),
        (["import", "events.json", "--replace"], 1, "not a streamnb snapshot"),
        (["import", "events.json", "--replace", "--rewind"], 2, "not both"),
        (["retract", "--labeler", " "], 2, "give a name"),
        (["retract", "--labeler", "bot", "--since", "yesterday"], 2, "ISO 8601"),
        (["retract", "--labeler", "bot", "--since", "null"], 2, "is blank"),
        (["run", "--output", "out.jsonl"], 2, "go with --input"),
        (["run", "--input", "events.json", "--review", "out.jsonl"], 2, "[review]"),
    ],
)
def test_a_mistake_is_named_and_leaves_every_file_as_it_was(
    streamnb, trained, tmp_path, arguments, status, cause
):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert cause in streamnb(*arguments, status=status).err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_keys_in_any_letter_case_are_read_and_new_classes_are_named(streamnb, tmp_path):
    (tmp_path / "streamnb.toml").write_text('features.text = "text"')
    (tmp_path / "a.jsonl").write_text(
        '{"Text": "win", "LABEL": "spam"}\n{"text": "hi", "label": "ham"}'
    )
    assert "New classes: 'ham' (1), 'spam' (1)." in streamnb("run", "--input", "a.jsonl").err
    lines = (
        '{"text": "a", "label": "spma"}',
        '{"text": "b", "label": "ham"}',
        '{"ID": 7, "TEXT": "win"}',
    )
    (tmp_path / "b.jsonl").write_text("\n".join(lines))
    out, said = streamnb("run", "--input", "b.jsonl")
    assert "New class: 'spma' (1)." in said
    assert '"id":7,"status":"ok","predicted":"spam"' in out
