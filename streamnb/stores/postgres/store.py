"""What the SQL store does in PostgreSQL's own way: any number of rows in one statement."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from streamnb.config import Config
from streamnb.stores.postgres.connection import Connection
from streamnb.stores.postgres.database import Database
from streamnb.stores.postgres.tags import Tags
from streamnb.stores.protocol import ENTRIES, Rows, Store, Tables
from streamnb.stores.sql import PAGE_ROWS, Session, SqlStore
from streamnb.stores.sqlite.store import SqliteStore

MOST_FOUND = 25 * PAGE_ROWS
"""A search that finds more rows under one range of tags scans the table instead."""
_SWAP_SECONDS = 3_600.0

_ASKED = "unnest(?::integer[], ?::bytea[]) AS asked (id, key)"
_ITS_ROW = "FROM rows WHERE table_id = asked.id AND indexed(rows.key) = indexed(asked.key)"
"""As a subquery this is one probe of the index for each key. A join might read the whole ledger."""


class PostgresStore(SqlStore):
    """One model in a database that other models and processes may share."""

    _indexed = "indexed({})"

    def __init__(self, database: Database, config: Config) -> None:
        super().__init__(database, config.model.name)
        self._database, self._tags = database, Tags(config)

    def search(self, subject: str) -> Iterator[Rows]:
        query = f"SELECT key FROM rows WHERE tag BETWEEN ? AND ? LIMIT {MOST_FOUND + 1}"
        with self._transaction() as db:
            found = [db.execute(query, tags).fetchall() for tags in self._tags.ranges(subject)]
        if max(map(len, found)) > MOST_FOUND:
            yield from self.scan(ENTRIES)
            return
        keys = [key for some in found for (key,) in some]
        for start in range(0, len(keys), PAGE_ROWS):
            rows = self.read({ENTRIES: keys[start : start + PAGE_ROWS]})[1][ENTRIES]
            yield {key: row for key, row in rows.items() if row}

    def purge(self) -> None:
        super().purge()
        self._database.rewrite()

    def memory(self) -> tuple[int, None]:
        query = "SELECT pg_total_relation_size('rows') + pg_total_relation_size('log')"
        with self._transaction() as db:
            return db.execute(query).fetchone()[0], None

    def _fetch(self, db: Session, keys: Mapping[int, Sequence[bytes]]) -> dict[int, Rows]:
        ids = [id_ for id_, some in keys.items() for _ in some]
        asked, found = [key for some in keys.values() for key in some], defaultdict[int, Rows](dict)
        query = (
            f"SELECT id, key, value FROM {_ASKED}, LATERAL (SELECT value {_ITS_ROW} LIMIT 1) own"
        )
        for id_, key, value in db.execute(query, (ids, asked)).fetchall() if ids else ():
            found[id_][key] = value
        return found

    def _put(self, db: Session, ids: Mapping[str, int], tables: Tables) -> None:
        given = [(ids[table], *row) for table, rows in tables.items() for row in rows.items()]
        if gone := [row[:2] for row in given if not row[2]]:
            db.execute(
                "DELETE FROM rows WHERE ctid ="
                f" ANY(ARRAY(SELECT (SELECT ctid {_ITS_ROW}) FROM {_ASKED}))",
                list(map(list, zip(*gone, strict=True))),
            )
        if kept := [row for row in given if row[2]]:
            entries = ids.get(ENTRIES)
            tags = [self._tags.of(value) if id_ == entries else b"" for id_, _, value in kept]
            db.execute(
                "INSERT INTO rows SELECT id, key, value, nullif(tag, '')"
                " FROM unnest(?::integer[], ?::bytea[], ?::bytea[], ?::bytea[])"
                " AS given (id, key, value, tag) ON CONFLICT (table_id, indexed(key))"
                " DO UPDATE SET value = excluded.value, tag = excluded.tag",
                [*map(list, zip(*kept, strict=True)), tags],
            )

    def _begin_staging(self, db: Session) -> None:
        db.execute(
            "CREATE TEMP TABLE staged (name text, key bytea, value bytea, tag bytea, n serial)"
        )

    def _stage(self, db: Session, table: str, rows: Rows) -> None:
        if rows:
            tags = list(map(self._tags.of, rows.values())) if table == ENTRIES else None
            db.execute(
                "INSERT INTO staged SELECT ?, * FROM unnest(?::bytea[], ?::bytea[], ?::bytea[])",
                (table, list(rows), list(rows.values()), tags),
            )

    def _swap_in_staged(self, db: Session) -> None:
        assert isinstance(db, Connection)
        db.allow(_SWAP_SECONDS)  # Unlike any other step, this one grows with the ledger.
        super()._swap_in_staged(db)

    def _copy_staged(self, db: Session) -> None:
        db.execute(
            "INSERT INTO rows SELECT DISTINCT ON (id, key) id, key, value, tag"
            " FROM staged JOIN tables USING (name) WHERE model = ? ORDER BY id, key, n DESC",
            (self._model,),
        )

    def _now(self, db: Session) -> float:
        return float(db.execute("SELECT extract(epoch FROM clock_timestamp())").fetchone()[0])


def open_postgres(config: Config, *, create: bool) -> Store:
    database = Database(config.store, config.model.name, create=create)
    if not database.is_blank:
        return PostgresStore(database, config)
    database.close()
    (empty := SqliteStore(None, config.model.name)).name = database.name
    return empty
