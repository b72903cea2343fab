"""What any release stored opens whole: counts, head, ledger and positions.

The sequel brings new labels, after which the weights and the calibration of formats 1 and 2 give
way. So for those, the textbook's answers are compared, as the code of format 2 gave them.
"""

import json
import shutil
from pathlib import Path

import pytest

from streamnb.stores.layout import FORMAT


def lines(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


@pytest.mark.parametrize("kind", ["sqlite", "redis", "snapshot"])
@pytest.mark.parametrize(
    "version", [*range(1, FORMAT + 1), *(f"{n}-weighed" for n in range(2, FORMAT + 1))]
)
def test_a_recorded_model_goes_on_as_it_did(streamnb, tmp_path, request, version, kind):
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
    assert f"took in {len(lines('stored.jsonl'))} records" in again.err
    if is_older := Path("plain.toml").exists():
        shutil.copy("plain.toml", "streamnb.toml")
    streamnb("run", "--input", "sequel.jsonl", "--output", "now.jsonl", "--store", url)
    for now, then in zip(
        lines("now.jsonl"), lines("plain.jsonl" if is_older else "predictions.jsonl"), strict=True
    ):
        for field in then.keys() - {"model_epoch"}:
            # A head is fitted in 32-bit floats, which processors round differently.
            assert now[field] == pytest.approx(then[field], abs=1e-9 if is_older else 1e-6)
