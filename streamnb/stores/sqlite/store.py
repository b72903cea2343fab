"""What the SQL store does in SQLite's own way."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from streamnb.stores.protocol import Rows, Tables
from streamnb.stores.sql import Session, SqlStore, among
from streamnb.stores.sqlite.database import Database


class SqliteStore(SqlStore):
    """One model in a file that other models and processes may share, or (no path) in memory."""

    def __init__(self, path: Path | None, model: str, *, create: bool = True) -> None:
        self._database = Database(path, create=create)
        super().__init__(self._database, model)

    def purge(self) -> None:
        super().purge()
        self._database.rewrite()

    def memory(self) -> tuple[int, int | None]:
        with self._transaction() as db:
            (used,) = db.execute(
                "SELECT (page_count - freelist_count) * page_size"
                " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            ).fetchone()
        return used, None

    def _fetch(self, db: Session, keys: Mapping[int, Sequence[bytes]]) -> dict[int, Rows]:
        query = "SELECT key, value FROM rows WHERE table_id = ? AND key"
        return {id_: dict(among(db, query, id_, some)) for id_, some in keys.items()}

    def _put(self, db: Session, ids: Mapping[str, int], tables: Tables) -> None:
        for table, rows in tables.items():
            db.executemany(
                f"REPLACE INTO rows VALUES ({ids[table]}, ?, ?)",
                (row for row in rows.items() if row[1]),
            )
            db.executemany(
                f"DELETE FROM rows WHERE table_id = {ids[table]} AND key = ?",
                ((key,) for key, value in rows.items() if not value),
            )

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
