"""What any release stored opens whole: counts, calibration, weights, ledger and positions."""

import json
import shutil
from pathlib import Path

import pytest

from streamnb.stores.protocol import FORMAT


def lines(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def as_format_1_took_it(monkeypatch):
    """A prediction may know later labels of its batch. There, two knew just the next label."""
    first, second, third, label, *rest = Path("sequel.jsonl").read_text().splitlines()
    Path("sequel.jsonl").write_text("\n".join([first, label, second, third, *rest]))
    monkeypatch.setenv("STREAMNB_WORKER__BATCH_SIZE", "1")


@pytest.mark.parametrize("kind", ["sqlite", "redis", "snapshot"])
@pytest.mark.parametrize(
    "version", [*range(1, FORMAT + 1), *(f"{n}-weighed" for n in range(2, FORMAT + 1))]
)
def test_a_recorded_model_goes_on_as_it_did(
    streamnb, tmp_path, monkeypatch, request, version, kind
):
    shutil.copytree(Path(__file__).with_name(str(version)), tmp_path, dirs_exist_ok=True)
    url = "sqlite:///store.sqlite"
    if kind == "redis":
        url = request.getfixturevalue("redis_url")
        for command in lines("redis.jsonl"):
            request.getfixturevalue("redis_server").call(*(p.encode("latin-1") for p in command))
    elif kind == "snapshot":
        url = "sqlite:///imported.db"
        streamnb("import", "snapshot.jsonl", "--store", url)

    again = streamnb("run", "--input", "stored.jsonl", "--store", url)
    assert f"took in this file's first {len(lines('stored.jsonl'))} records" in again.err
    if version == 1:
        as_format_1_took_it(monkeypatch)
    streamnb("run", "--input", "sequel.jsonl", "--output", "now.jsonl", "--store", url)
    for now, then in zip(lines("now.jsonl"), lines("predictions.jsonl"), strict=True):
        for field in then.keys() - {"model_epoch"}:
            assert now[field] == pytest.approx(then[field], abs=1e-9)
