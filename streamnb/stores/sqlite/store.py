"""The Store protocol on SQLite. Each step is one transaction."""

import json
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from sqlite3 import Connection

from streamnb.positions import Moves, Position, Positions
from streamnb.stores.layout import (
    COUNTERS,
    LOG_BYTES,
    QUEUES,
    encode_entry,
    entries_after,
    sums_of,
)
from streamnb.stores.lock import CLAIM_SECONDS, WriteLock
from streamnb.stores.protocol import NO_EDIT, Edit, Entry, Head, Pages, Rows, Store, Tables
from streamnb.stores.sqlite.database import Database

_PAGE_ROWS = 4_000
_KEYS_PER_QUERY = 500
_OF_TABLE = "table_id = (SELECT id FROM tables WHERE model = ? AND name = ?)"


class SqliteStore(Store):
    """One model in a file that other models and processes may share, or (no path) in memory."""

    def __init__(self, path: Path | None, model: str, *, create: bool = True) -> None:
        self._database = Database(path, create=create)
        self._transaction = self._database.transaction
        self._model = model
        self.lock = WriteLock(self._take_lock, self._release_lock)
        self.name = self._database.name

    def commit(
        self, previous: Head | None, head: Head, rows: Tables, edit: Edit, moves: Moves
    ) -> None:
        entry = encode_entry(previous, head, rows, edit)
        with self._transaction(write=True) as db:
            if self._head(db) != previous:
                raise self.conflict("head")
            self._move(db, moves)
            self._edit(db, edit)
            for table, changed in rows.items():
                self._write(db, table, changed)
            self._log(db, head, entry)
            self._set_head(db, head)
            self._unlock(db, self.lock.writer)
        self.lock.is_held = False

    def follow(self, head: Head) -> list[Entry]:
        with self._transaction() as db:
            present = self._head(db)
            tail = db.execute(
                "SELECT entry FROM log WHERE model = ?1 AND sequence > ?2"
                " AND EXISTS (SELECT 1 FROM log WHERE model = ?1 AND sequence = ?2 + 1)"
                " ORDER BY sequence",
                (self._model, head.sequence),
            ).fetchall()
        return entries_after(head, present, (entry for (entry,) in tail))

    def read(self, keys: Mapping[str, Sequence[bytes] | None]) -> tuple[Head | None, Tables]:
        with self._transaction() as db:
            return self._head(db), {table: self._read(db, table, keys[table]) for table in keys}

    def scan(self, table: str) -> Iterator[Rows]:
        start = b""
        while True:
            with self._transaction() as db:
                page = db.execute(
                    f"SELECT key, value FROM rows WHERE {_OF_TABLE} AND key >= ?"
                    " ORDER BY key LIMIT ?",
                    (self._model, table, start, _PAGE_ROWS),
                ).fetchall()
            if not page:
                return
            yield dict(page)
            start = page[-1][0] + b"\0"

    def replace(
        self, previous: Head | None, pages: Pages, positions: Positions | None, force: bool
    ) -> Head:
        # Pages wait in a table of this connection's own, so slow ones hold no writer up.
        with self._transaction() as db:
            db.execute("CREATE TEMP TABLE staged (name TEXT, key BLOB, value BLOB)")
        try:
            for table, rows in pages:
                with self._transaction() as db:
                    db.executemany(
                        "INSERT INTO staged VALUES (?, ?, ?)",
                        ((table, key, value) for key, value in rows.items() if value),
                    )
            with self._transaction(write=True) as db:
                present = self._head(db)
                if present != previous and not force:
                    raise self.conflict("head")
                head = present.following(new_epoch=True) if present else Head.first()
                self._swap_in_staged(db)
                if positions is not None:
                    db.execute("DELETE FROM positions WHERE model = ?", (self._model,))
                    self._set_positions(db, positions)
                self._set_head(db, head)
            return head
        finally:
            with self._transaction() as db:
                db.execute("DROP TABLE staged")

    def positions(self, streams: Iterable[str] | None = None) -> dict[str, Position]:
        with self._transaction() as db:
            return self._positions(db, streams)

    def advance(self, moves: Moves, edit: Edit = NO_EDIT) -> None:
        with self._transaction(write=True) as db:
            if self._head(db) is None:
                raise self.conflict("empty")
            self._move(db, moves)
            self._edit(db, edit)

    def purge(self) -> None:
        with self._transaction(write=True) as db:
            db.execute("DELETE FROM log WHERE model = ?", (self._model,))
        self._database.rewrite()

    def tables(self) -> Collection[str]:
        with self._transaction() as db:
            found = db.execute("SELECT name FROM tables WHERE model = ?", (self._model,))
            return {name for (name,) in found}

    def memory(self) -> tuple[int, int | None]:
        with self._transaction() as db:
            (used,) = db.execute(
                "SELECT (page_count - freelist_count) * page_size"
                " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            ).fetchone()
        return used, None

    def close(self) -> None:
        self._database.close()

    def _head(self, db: Connection) -> Head | None:
        query = "SELECT epoch, sequence, token FROM heads WHERE model = ?"
        found = db.execute(query, (self._model,)).fetchone()
        return Head(*found) if found else None

    def _set_head(self, db: Connection, head: Head) -> None:
        values = (self._model, head.epoch, head.sequence, head.token)
        db.execute("REPLACE INTO heads VALUES (?, ?, ?, ?)", values)

    def _positions(self, db: Connection, streams: Iterable[str] | None) -> dict[str, Position]:
        found = db.execute(
            "SELECT stream, offset, identity FROM positions WHERE model = ?1"
            " AND (?2 IS NULL OR stream IN (SELECT value FROM json_each(?2)))",
            (self._model, None if streams is None else json.dumps(list(streams))),
        )
        return {stream: Position(offset, identity) for stream, offset, identity in found}

    def _set_positions(self, db: Connection, positions: Mapping[str, Position]) -> None:
        db.executemany(
            "REPLACE INTO positions VALUES (?, ?, ?, ?)",
            ((self._model, stream, at.offset, at.identity) for stream, at in positions.items()),
        )

    def _move(self, db: Connection, moves: Moves) -> None:
        stored = self._positions(db, moves)
        for stream, move in moves.items():
            if stored.get(stream) != move.old:
                raise self.conflict("position", stream)
        self._set_positions(db, {stream: move.new for stream, move in moves.items()})

    def _edit(self, db: Connection, edit: Edit) -> None:
        absent = ((table, dict.fromkeys(rows, b"")) for table, rows in edit.new.items())
        for table, expected in (*edit.expected.items(), *absent):
            if self._read(db, table, list(expected)) != expected:
                raise self.conflict("row")
        for table, rows in (*edit.new.items(), *edit.rows.items()):
            self._write(db, table, rows)
        if sums := sums_of(edit):
            before = {key: int(n or 0) for key, n in self._read(db, COUNTERS, list(sums)).items()}
            self._write(db, COUNTERS, {key: b"%d" % (before[key] + sums[key]) for key in sums})
            for queue, appended in edit.appended.items():
                numbered = enumerate(appended, before.get(QUEUES[queue], 0))
                self._write(db, queue, {b"%d" % number: row for number, row in numbered})

    def _read(self, db: Connection, table: str, keys: Sequence[bytes] | None) -> Rows:
        query = f"SELECT key, value FROM rows WHERE {_OF_TABLE}"
        if keys is None:
            return dict(db.execute(query, (self._model, table)))
        rows = dict.fromkeys(keys, b"")
        for start in range(0, len(keys), _KEYS_PER_QUERY):
            some = keys[start : start + _KEYS_PER_QUERY]
            marks = ",".join("?" * len(some))
            rows.update(db.execute(f"{query} AND key IN ({marks})", (self._model, table, *some)))
        return rows

    def _write(self, db: Connection, table: str, rows: Rows) -> None:
        names = (self._model, table)
        db.execute("INSERT OR IGNORE INTO tables (model, name) VALUES (?, ?)", names)
        (id_,) = db.execute("SELECT id FROM tables WHERE model = ? AND name = ?", names).fetchone()
        db.executemany(
            f"REPLACE INTO rows VALUES ({id_}, ?, ?)", (row for row in rows.items() if row[1])
        )
        db.executemany(
            f"DELETE FROM rows WHERE table_id = {id_} AND key = ?",
            ((key,) for key, value in rows.items() if not value),
        )

    def _log(self, db: Connection, head: Head, entry: bytes) -> None:
        (start,) = db.execute(
            "SELECT first_byte + length(entry) FROM log WHERE model = ?"
            " ORDER BY sequence DESC LIMIT 1",
            (self._model,),
        ).fetchone() or (0,)
        oldest_kept = start + len(entry) - LOG_BYTES
        db.execute("DELETE FROM log WHERE model = ? AND first_byte < ?", (self._model, oldest_kept))
        db.execute(
            "INSERT INTO log VALUES (?, ?, ?, ?)", (self._model, head.sequence, start, entry)
        )

    def _swap_in_staged(self, db: Connection) -> None:
        for statement in (
            "DELETE FROM log WHERE model = ?",
            "DELETE FROM rows WHERE table_id IN (SELECT id FROM tables WHERE model = ?)",
            "DELETE FROM tables WHERE model = ?",
            "INSERT INTO tables (model, name) SELECT DISTINCT ?, name FROM staged",
            "REPLACE INTO rows SELECT id, key, value FROM staged JOIN tables USING (name)"
            " WHERE model = ? ORDER BY staged.rowid",
        ):
            db.execute(statement, (self._model,))

    def _take_lock(self, writer: str, seconds: float) -> bool:
        with self._transaction(write=True) as db:
            now = time.time()
            # The upper bound frees a lease that was taken before the clock was put back.
            live = "SELECT role, writer FROM turns WHERE model = ? AND until - ? BETWEEN 0 AND 100"
            roles = dict(db.execute(live, (self._model, now)))
            if roles.get("next", writer) != writer:
                return False
            free: bool = roles.get("holder", writer) == writer
            role, until = ("holder", now + seconds) if free else ("next", now + CLAIM_SECONDS)
            self._unlock(db, writer)
            db.execute("REPLACE INTO turns VALUES (?, ?, ?, ?)", (self._model, role, writer, until))
            return free

    def _release_lock(self, writer: str) -> None:
        with self._transaction(write=True) as db:
            self._unlock(db, writer)

    def _unlock(self, db: Connection, writer: str) -> None:
        db.execute("DELETE FROM turns WHERE model = ? AND writer = ?", (self._model, writer))
