"""A store that cannot grow or an output that cannot be written: a wait or an error, no loss."""

import json
import resource
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from subprocess import PIPE, Popen

import pytest

from streamnb.stores.sqlite import database
from tests.evaluation.support import write, write_config

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs prlimit and /dev/full")

LABELS = [{"text": f"only{n} more{n}", "label": "ab"[n % 2]} for n in range(20_000)]


def labels_held(streamnb):
    return sum(json.loads(streamnb("inspect", "--json").out)["classes"].values())


@pytest.mark.slow
def test_a_sqlite_file_that_cannot_grow_is_waited_for(streamnb):
    write_config()
    streamnb("run", "--input", write("first.jsonl", LABELS[:10]))
    command = [sys.executable, "-m", "streamnb", "run", "--input", write("all.jsonl", LABELS)]
    with Popen(command, stderr=PIPE, text=True) as worker:
        limit = resource.prlimit(
            worker.pid, resource.RLIMIT_FSIZE, (1 << 20, resource.RLIM_INFINITY)
        )
        assert "waiting: SQLite file" in worker.stderr.readline()
        resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, limit)
        assert worker.wait() == 0
    assert labels_held(streamnb) == len(LABELS)


def test_an_output_that_cannot_be_written_is_named_and_a_second_run_makes_up_for_it(streamnb):
    write_config()
    file = write("mixed.jsonl", [*LABELS[:10], {"text": "only1"}])
    said = streamnb("run", "--input", file, "--output", "/dev/full", status=1).err
    assert "cannot write /dev/full: No space left on device" in said
    assert json.loads(streamnb("run", "--input", file).out)["predicted"] == "b"
    assert labels_held(streamnb) == 10


def test_where_sqlite_may_not_checkpoint_by_itself_its_log_stays_small(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_RESETS_UNSAFELY", True)
    monkeypatch.setattr(database, "_LOG_BYTES", 1 << 20)
    with closing(database.Database(tmp_path / "model.db", create=True)) as file:
        for number in range(40):
            with file.transaction(write=True) as connection:
                assert connection.execute("PRAGMA wal_autocheckpoint").fetchone() == (0,)
                connection.execute("INSERT INTO rows VALUES (?, 1, ?)", (number, bytes(200_000)))
            assert Path(tmp_path / "model.db-wal").stat().st_size < 2 << 20
    with closing(sqlite3.connect(tmp_path / "model.db")) as connection:
        assert connection.execute("SELECT count(*) FROM rows").fetchone() == (40,)
