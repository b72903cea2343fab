"""What the SQL store does in SQLite's own way.

Keys and values are bound as `bytearray`, since the driver looks for an adapter for each `bytes`.
"""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from streamnb.stores.protocol import Rows
from streamnb.stores.sql import Session, SqlStore, among
from streamnb.stores.sqlite.database import Database


class SqliteStore(SqlStore):
    """One model in a file that other models and processes may share, or (no path) in memory."""

    def __init__(self, path: Path | None, model: str, *, create: bool = True) -> None:
        super().__init__(Database(path, create=create), model)

    def memory(self) -> tuple[int, int | None]:
        with self._transaction() as db:
            (used,) = db.execute(
                "SELECT (page_count - freelist_count) * page_size"
                " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            ).fetchone()
        return used, None

    def _fetch(self, db: Session, keys: Mapping[int, Sequence[bytes]]) -> dict[int, Rows]:
        query = "SELECT key, value FROM rows WHERE table_id = ? AND key"
        return {
            id_: dict(among(db, query, id_, map(bytearray, some))) for id_, some in keys.items()
        }

    def _put(self, db: Session, rows: Mapping[int, Rows], entries: int | None) -> None:
        # In the order of the keys, each row is on the page of the last one or near it. An update
        # overwrites a row in its place, where REPLACE would delete it and insert another.
        for id_, own in rows.items():
            keys = sorted(own)
            db.executemany(
                f"INSERT INTO rows VALUES ({id_}, ?, ?)"
                " ON CONFLICT (table_id, key) DO UPDATE SET value = excluded.value",
                zip(map(bytearray, keys), map(bytearray, map(own.__getitem__, keys)), strict=True),
            )

    def _delete(self, db: Session, keys: Mapping[int, Sequence[bytes]]) -> None:
        for id_, some in keys.items():
            among(db, "DELETE FROM rows WHERE table_id = ? AND key", id_, map(bytearray, some))

    def _begin_staging(self, db: Session) -> None:
        db.execute("CREATE TEMP TABLE staged (name TEXT, key BLOB, value BLOB)")

    def _stage(self, db: Session, table: str, rows: Rows) -> None:
        db.executemany("INSERT INTO staged VALUES (?, ?, ?)", ((table, *r) for r in rows.items()))

    def _copy_staged(self, db: Session) -> None:
        db.execute(
            "REPLACE INTO rows SELECT id, key, value FROM staged JOIN tables USING (name)"
            " WHERE model = ? ORDER BY staged.rowid",
            (self._model,),
        )

    def _now(self, db: Session) -> float:
        return time.time()
