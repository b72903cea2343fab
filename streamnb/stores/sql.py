"""The Store protocol in the SQL that SQLite and PostgreSQL share. Each step is one transaction."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, Protocol

from streamnb.bulk import batched
from streamnb.errors import UnavailableError
from streamnb.positions import Moves, Position, Positions
from streamnb.stores.layout import (
    COUNTERS,
    LOG_BYTES,
    QUEUES,
    encode_entry,
    entries_after,
    parted,
    sums_of,
)
from streamnb.stores.lock import CLAIM_SECONDS, WriteLock
from streamnb.stores.pin import Pin
from streamnb.stores.protocol import (
    ENTRIES,
    NO_EDIT,
    Edit,
    Entry,
    Head,
    Pages,
    Rows,
    Store,
    Tables,
)

PAGE_ROWS = 4_000
_VALUES_PER_QUERY = 500
_OF_TABLE = "table_id = (SELECT id FROM tables WHERE model = ? AND name = ?)"


class Session(Protocol):
    """Runs statements within a transaction. Parameters are marked as SQLite marks them."""

    def execute(self, query: str, values: Sequence[Any] = (), /) -> Any: ...

    def executemany(self, query: str, rows: Iterable[Sequence[Any]], /) -> object: ...


class Database(Protocol):
    """One connection, whose errors are streamnb's."""

    name: str
    pin: Pin

    def transaction(self, *, write: bool = False) -> AbstractContextManager[Session]:
        """One consistent view. Those that `write` to a model run one after the other."""

    def rewrite(self) -> None:
        """Leave nothing in the files of the rows that were deleted."""

    def close(self) -> None: ...


class SqlStore(Store):
    """One model in a database. A subclass says how rows go in and out in bulk."""

    _indexed = "{}"
    """The expression of a key by which `rows` is indexed."""

    def __init__(self, database: Database, model: str) -> None:
        self._database, self._transaction = database, database.transaction
        self.name, self.pin, self._model = database.name, database.pin, model
        self.lock = WriteLock(self._take_lock, self._release_lock)

    def commit(
        self, previous: Head | None, head: Head, rows: Tables, edit: Edit, moves: Moves
    ) -> None:
        entry = encode_entry(previous, head, rows, edit)
        with self._transaction(write=True) as db:
            if self._head(db) != previous:
                raise self.conflict("head")
            self._move(db, moves)
            self._edit(db, edit)
            self._write(db, rows)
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
            return self._head(db), self._read(db, keys)

    def scan(self, table: str) -> Iterator[Rows]:
        key, last = self._indexed.format("key"), self._indexed.format("?")
        after, start = ">=", b""
        while True:
            with self._transaction() as db:
                page = db.execute(
                    f"SELECT key, value FROM rows WHERE {_OF_TABLE} AND {key} {after} {last}"
                    f" ORDER BY {key} LIMIT {PAGE_ROWS}",
                    (self._model, table, start),
                ).fetchall()
            if not page:
                return
            yield dict(page)
            after, start = ">", page[-1][0]

    def replace(
        self, previous: Head | None, pages: Pages, positions: Positions | None, force: bool
    ) -> Head:
        # Pages wait in a table of this connection's own, so slow ones hold no writer up.
        with self._transaction() as db:
            self._begin_staging(db)
        try:
            for table, rows in pages:
                with self._transaction() as db:
                    self._stage(db, table, parted(rows)[0])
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
            with suppress(UnavailableError), self._transaction() as db:
                db.execute("DROP TABLE IF EXISTS staged")  # It goes with a lost connection.

    def positions(self, streams: Iterable[str] | None = None) -> dict[str, Position]:
        with self._transaction() as db:
            return self._positions(db, streams)

    def advance(self, moves: Moves, edit: Edit = NO_EDIT, head: Head | None = None) -> None:
        with self._transaction(write=True) as db:
            if (present := self._head(db)) is None:
                raise self.conflict("empty")
            if head not in (None, present):
                raise self.conflict("head")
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

    def close(self) -> None:
        self._database.close()

    @abstractmethod
    def _fetch(self, db: Session, keys: Mapping[int, Sequence[bytes]]) -> dict[int, Rows]:
        """By the id of each table, those of these rows that exist."""

    @abstractmethod
    def _put(self, db: Session, rows: Mapping[int, Rows], entries: int | None) -> None:
        """Write these rows, by the id of their table. `entries` is that of ENTRIES."""

    @abstractmethod
    def _delete(self, db: Session, keys: Mapping[int, Sequence[bytes]]) -> None: ...

    @abstractmethod
    def _begin_staging(self, db: Session) -> None:
        """Make the temporary table `staged`, whose column `name` names each row's table."""

    @abstractmethod
    def _stage(self, db: Session, table: str, rows: Rows) -> None: ...

    @abstractmethod
    def _copy_staged(self, db: Session) -> None:
        """Of two staged rows with one key, the later holds."""

    @abstractmethod
    def _now(self, db: Session) -> float:
        """The time on a clock that all writers share."""

    def _head(self, db: Session) -> Head | None:
        query = "SELECT epoch, sequence, token FROM heads WHERE model = ?"
        found = db.execute(query, (self._model,)).fetchone()
        return Head(*found) if found else None

    def _set_head(self, db: Session, head: Head) -> None:
        db.execute(
            "INSERT INTO heads VALUES (?1, ?2, ?3, ?4)"
            " ON CONFLICT (model) DO UPDATE SET epoch = ?2, sequence = ?3, token = ?4",
            (self._model, head.epoch, head.sequence, head.token),
        )

    def _positions(self, db: Session, streams: Iterable[str] | None) -> dict[str, Position]:
        query = 'SELECT stream, "offset", identity FROM positions WHERE model = ?'
        if streams is None:
            found = db.execute(query, (self._model,))
        else:
            found = among(db, f"{query} AND stream", self._model, streams)
        return {stream: Position(offset, identity) for stream, offset, identity in found}

    def _set_positions(self, db: Session, positions: Mapping[str, Position]) -> None:
        db.executemany(
            "INSERT INTO positions VALUES (?1, ?2, ?3, ?4)"
            ' ON CONFLICT (model, stream) DO UPDATE SET "offset" = ?3, identity = ?4',
            ((self._model, stream, at.offset, at.identity) for stream, at in positions.items()),
        )

    def _move(self, db: Session, moves: Moves) -> None:
        stored = self._positions(db, moves)
        for stream, move in moves.items():
            if stored.get(stream) != move.old:
                raise self.conflict("position", stream)
        self._set_positions(db, {stream: move.new for stream, move in moves.items()})

    def _edit(self, db: Session, edit: Edit) -> None:
        absent = {table: dict.fromkeys(rows, b"") for table, rows in edit.new.items()}
        for expected in (edit.expected, absent):
            if self._read(db, {table: list(rows) for table, rows in expected.items()}) != expected:
                raise self.conflict("row")
        self._write(db, edit.new)
        self._write(db, edit.rows)
        if sums := sums_of(edit):
            stored = self._read(db, {COUNTERS: list(sums)})[COUNTERS]
            before = {key: int(number or 0) for key, number in stored.items()}
            tables = {COUNTERS: {key: b"%d" % (before[key] + sums[key]) for key in sums}}
            for queue, appended in edit.appended.items():
                numbered = enumerate(appended, before.get(QUEUES[queue], 0))
                tables[queue] = {b"%d" % number: row for number, row in numbered}
            self._write(db, tables)

    def _ids(self, db: Session, tables: Iterable[str]) -> dict[str, int]:
        query = "SELECT name, id FROM tables WHERE model = ? AND name"
        return dict(among(db, query, self._model, tables))

    def _read(self, db: Session, keys: Mapping[str, Sequence[bytes] | None]) -> Tables:
        ids = self._ids(db, keys)
        found = self._fetch(db, {ids[table]: some for table in ids if (some := keys[table])})
        tables = {table: dict.fromkeys(some or (), b"") for table, some in keys.items()}
        for table, id_ in ids.items():
            if keys[table] is None:
                whole = db.execute("SELECT key, value FROM rows WHERE table_id = ?", (id_,))
                found[id_] = dict(whole.fetchall())
            tables[table] |= found.get(id_, {})
        return tables

    def _write(self, db: Session, tables: Tables) -> None:
        ids = self._ids(db, tables)
        if new := [(self._model, table) for table in tables if table not in ids]:
            db.executemany("INSERT INTO tables (model, name) VALUES (?, ?)", new)
            ids = self._ids(db, tables)
        parts = {ids[table]: parted(rows) for table, rows in tables.items()}
        self._delete(db, {id_: gone for id_, (_, gone) in parts.items() if gone})
        self._put(db, {id_: kept for id_, (kept, _) in parts.items() if kept}, ids.get(ENTRIES))

    def _log(self, db: Session, head: Head, entry: bytes) -> None:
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

    def _swap_in_staged(self, db: Session) -> None:
        for statement in (
            "DELETE FROM log WHERE model = ?",
            "DELETE FROM rows WHERE table_id IN (SELECT id FROM tables WHERE model = ?)",
            "DELETE FROM tables WHERE model = ?",
            "INSERT INTO tables (model, name) SELECT DISTINCT ?, name FROM staged",
        ):
            db.execute(statement, (self._model,))
        self._copy_staged(db)

    def _take_lock(self, writer: str, seconds: float) -> bool:
        with self._transaction(write=True) as db:
            now = self._now(db)
            # The upper bound frees a lease that was taken before the clock was put back.
            live = "SELECT role, writer FROM turns WHERE model = ? AND until - ? BETWEEN 0 AND 100"
            roles = dict(db.execute(live, (self._model, now)).fetchall())
            if roles.get("next", writer) != writer:
                return False
            free: bool = roles.get("holder", writer) == writer
            role, until = ("holder", now + seconds) if free else ("next", now + CLAIM_SECONDS)
            self._unlock(db, writer)
            db.execute(
                "INSERT INTO turns VALUES (?1, ?2, ?3, ?4)"
                " ON CONFLICT (model, role) DO UPDATE SET writer = ?3, until = ?4",
                (self._model, role, writer, until),
            )
            return free

    def _release_lock(self, writer: str) -> None:
        with self._transaction(write=True) as db:
            self._unlock(db, writer)

    def _unlock(self, db: Session, writer: str) -> None:
        db.execute("DELETE FROM turns WHERE model = ? AND writer = ?", (self._model, writer))


def among(db: Session, query: str, first: object, values: Iterable[object]) -> list[Any]:
    """The rows of a query that has one parameter, and ends in a column that has one of `values`."""
    found = []
    for some in batched(values, _VALUES_PER_QUERY):
        found += db.execute(f"{query} IN ({','.join('?' * len(some))})", (first, *some)).fetchall()
    return found
