import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from streamnb.config import load_config
from streamnb.errors import ConfigError, UnavailableError, UnsafeError
from streamnb.stores import open_store
from streamnb.stores.layout import FORMAT
from streamnb.stores.sqlite import database
from tests.stores.steps import contents, move, numbered, state, write

COUNTER = """
import sys
from pathlib import Path
from streamnb.stores.protocol import Edit, Head
from streamnb.stores.sqlite.store import SqliteStore

print(flush=True)
sys.stdin.read()
store = SqliteStore(Path(sys.argv[1]), "default")
for _ in range(50):
    with store.lock():
        head, found = store.read({"a": [b"n"]})
        rows = {"a": {b"n": found["a"][b"n"] + b"."}}
        store.commit(head, head.following() if head else Head.first(), rows, Edit(), {})
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my #1 模型?.db"


@pytest.fixture
def url(path):
    return f"sqlite:///{path}"


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(statement)


def test_a_relative_path_starts_beside_the_config(tmp_path):
    (tmp_path / "streamnb.toml").write_text('[features]\ntext = "text"\n')
    with closing(open_store(load_config(tmp_path / "streamnb.toml"))) as store:
        head = write(store)
    assert (tmp_path / "streamnb.db").exists()
    with closing(open_store(load_config(tmp_path / "streamnb.toml"), create=False)) as store:
        assert store.head() == head


def test_without_create_a_missing_file_is_empty_and_stays_missing(connect, url, tmp_path):
    assert state(connect(url, create=False)) == (None, {}, {})
    assert list(tmp_path.iterdir()) == []


def test_processes_make_and_share_one_file(connect, path, url, cleanup):
    command = [sys.executable, "-c", COUNTER, path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [cleanup.enter_context(subprocess.Popen(command, **pipes)) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert contents(connect(url)) == {"a": {b"n": b"." * 150}}


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text("label,text\n" * 100),
        lambda path: run_sql(path, "CREATE TABLE customers (name)"),
    ],
)
def test_somebody_elses_file_is_refused_and_untouched(connect, path, url, make):
    make(path)
    before = path.read_bytes()
    with pytest.raises(ConfigError, match="is not a streamnb store"):
        connect(url)
    assert path.read_bytes() == before


@pytest.mark.parametrize("place", ["", "absent/a.db"])
def test_an_unwritable_place_is_named(connect, tmp_path, place):
    with pytest.raises(ConfigError, match=f"cannot write SQLite file {tmp_path / place}"):
        connect(f"sqlite:///{tmp_path / place}")


def test_a_later_format_is_refused(connect, path, url):
    connect(url).close()
    run_sql(path, f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(UnsafeError, match="upgrade streamnb"):
        connect(url)


def test_a_damaged_file_is_named(connect, path, url):
    with closing(connect(url)) as store:
        write(store, {"a": numbered(5_000)})
    path.write_bytes(path.read_bytes()[:8_192])
    with pytest.raises(UnsafeError, match="is damaged"):
        connect(url)


def test_a_locked_file_can_be_read_and_is_unavailable_to_write(connect, path, url, monkeypatch):
    monkeypatch.setattr(database, "BUSY_SECONDS", 0.05)
    store = connect(url)
    head = write(store)
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert connect(url).head() == head
        with pytest.raises(UnavailableError, match="locked"):
            write(store)
    assert write(store).sequence == 2


def test_a_full_file_takes_no_part_of_a_commit(connect, url):
    store = connect(url)
    write(store, {"a": {b"k": b"1"}})
    before = state(store)
    with store._transaction() as db:
        db.execute("PRAGMA max_page_count = 20")
    with pytest.raises(UnavailableError, match="full"):
        write(store, {"a": numbered(20_000)}, moves=move(None, 1))
    assert state(store) == before
