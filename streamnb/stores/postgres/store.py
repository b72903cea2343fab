"""What the SQL store does in PostgreSQL's own way: any number of rows in one statement."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain

from streamnb.bulk import batched
from streamnb.config import Config
from streamnb.stores.layout import parted
from streamnb.stores.postgres.connection import Connection
from streamnb.stores.postgres.database import Database
from streamnb.stores.postgres.tags import Tags
from streamnb.stores.protocol import ENTRIES, Rows, Store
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
        self._tags = Tags(config)

    def search(self, subject: str) -> Iterator[Rows]:
        query = f"SELECT key FROM rows WHERE tag BETWEEN ? AND ? LIMIT {MOST_FOUND + 1}"
        with self._transaction() as db:
            found = [db.execute(query, tags).fetchall() for tags in self._tags.ranges(subject)]
        if max(map(len, found)) > MOST_FOUND:
            yield from self.scan(ENTRIES)
            return
        for keys in batched((key for some in found for (key,) in some), PAGE_ROWS):
            yield parted(self.rows(ENTRIES, keys))[0]

    def memory(self) -> tuple[int, None]:
        query = "SELECT pg_total_relation_size('rows') + pg_total_relation_size('log')"
        with self._transaction() as db:
            return db.execute(query).fetchone()[0], None

    def _fetch(self, db: Session, keys: Mapping[int, Sequence[bytes]]) -> dict[int, Rows]:
        found = defaultdict[int, Rows](dict)
        query = (
            f"SELECT id, key, value FROM {_ASKED}, LATERAL (SELECT value {_ITS_ROW} LIMIT 1) own"
        )
        for id_, key, value in db.execute(query, _columns(keys)).fetchall() if keys else ():
            found[id_][key] = value
        return found

    def _put(self, db: Session, rows: Mapping[int, Rows], entries: int | None) -> None:
        values, tags = list[bytes](), list[bytes]()
        for id_, own in rows.items():
            values += own.values()
            tags += map(self._tags.of, own.values()) if id_ == entries else [b""] * len(own)
        if rows:
            db.execute(
                "INSERT INTO rows SELECT id, key, value, nullif(tag, '')"
                " FROM unnest(?::integer[], ?::bytea[], ?::bytea[], ?::bytea[])"
                " AS given (id, key, value, tag) ON CONFLICT (table_id, indexed(key))"
                " DO UPDATE SET value = excluded.value, tag = excluded.tag",
                (*_columns(rows), values, tags),
            )

    def _delete(self, db: Session, keys: Mapping[int, Sequence[bytes]]) -> None:
        if keys:
            found = f"SELECT (SELECT ctid {_ITS_ROW}) FROM {_ASKED}"
            db.execute(f"DELETE FROM rows WHERE ctid = ANY(ARRAY({found}))", _columns(keys))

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


def _columns(keys: Mapping[int, Collection[bytes]]) -> tuple[list[int], list[bytes]]:
    """Each key's table, and the keys."""
    return [id_ for id_, some in keys.items() for _ in some], list(chain(*keys.values()))


def open_postgres(config: Config, *, create: bool) -> Store:
    database = Database(config.store, config.model.name, create=create)
    if not database.is_blank:
        return PostgresStore(database, config)
    database.close()
    (empty := SqliteStore(None, config.model.name)).name = database.name
    return empty
