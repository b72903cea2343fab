"""A PostgreSQL database that several processes share: its schema, transactions and errors."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files

import psycopg
from xxhash import xxh3_64_intdigest

from streamnb.config import StoreSection
from streamnb.errors import ConfigError, ConflictError, StreamnbError, UnavailableError, printable
from streamnb.stores.layout import FORMAT, unknown_format
from streamnb.stores.pin import Pin
from streamnb.stores.postgres import address, connection
from streamnb.stores.postgres.connection import Connection

_SETTINGS = """
SET search_path = streamnb;
SET statement_timeout = 0;
SET lock_timeout = '10s';
-- A writer that stalls or vanishes within a transaction must not keep the others out.
SET idle_in_transaction_session_timeout = '5s';
SET tcp_keepalives_idle = 10;
SET tcp_keepalives_interval = 2;
SET tcp_keepalives_count = 5;
-- Every query has an index, and a plan that was made for an empty table must suit a full one.
SET enable_seqscan = off;
SET enable_bitmapscan = off;
SET max_parallel_workers_per_gather = 0;
SET jit = off;
-- What is acknowledged must be on disk. A stronger setting stays.
SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""
_BEGIN_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"
"""Each statement then sees what was committed while the transaction waited for its lock."""
_REWRITTEN_BYTES = 32 << 20
"""A larger table would keep every worker waiting for too long."""
_REFUSED_LOGIN = re.compile("authentication failed|no password supplied|pg_hba|does not exist")


class DeniedError(UnavailableError):
    """PostgreSQL does not let this user in, or not do this. An operator can put that right."""


class Database:
    """One connection, made anew after any failure. No write is ever sent twice."""

    def __init__(self, section: StoreSection, model: str, *, create: bool) -> None:
        self._section, self._create = section, create
        self._parameters = address.parameters(section)
        self.name = address.name_of(self._parameters)
        self._model_lock = xxh3_64_intdigest(f"streamnb {model}".encode()) >> 1
        self._lock, self.pin = threading.RLock(), Pin()
        self._connection: Connection | None = None
        try:
            with self._connected() as db:
                self.is_blank = not _has_tables(db)
        except DeniedError as error:
            raise ConfigError(error) from None

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[Connection]:
        """One consistent view. A write is kept only if the block ends without an error."""
        with self._connected() as db:
            if write:
                lock = f"pg_advisory_xact_lock({self._model_lock})"
                begun = db.execute(f"{_BEGIN_WRITE}; SELECT version, {lock} FROM format")
                self._check_format(begun.set_result(-1).fetchone()[0])
            else:
                db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
            try:
                yield db
            except ConflictError:
                db.execute("ROLLBACK")
                raise
            db.execute("COMMIT")

    def rewrite(self) -> None:
        """Write small tables anew, since their files hold deleted rows until the room is reused."""
        for table in ("log", "rows"):
            with self._connected() as db:
                (size,) = db.execute(f"SELECT pg_total_relation_size('{table}')").fetchone()
                if size <= _REWRITTEN_BYTES:
                    # Autovacuum yields after a second, but a backup may hold the table for hours.
                    db.execute("SET lock_timeout = '2s'")
                    with suppress(psycopg.errors.LockNotAvailable):
                        db.execute(f"VACUUM FULL {table}")
                    db.execute(_SETTINGS)

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        with self._lock:
            try:
                if self._connection is None or self._connection.has_hung_up():
                    self.close()
                    self._connection = self._connect()
                    self._prepare(self._connection)
                self._connection.allow(connection.REPLY_SECONDS)
                yield self._connection
            except ConflictError:
                raise
            except BaseException as error:
                self.close()  # The server then rolls back whatever was not committed.
                if isinstance(error, psycopg.Error):
                    raise self._translated(error) from None
                raise

    def _connect(self) -> Connection:
        self.pin.check_before_connecting(self.name)
        with suppress(ConfigError):  # A secret's file may be rotated, and be away for that instant.
            self._parameters = address.parameters(self._section)
        return Connection(self._parameters)

    def _prepare(self, db: Connection) -> None:
        (version,) = db.execute("SHOW server_version_num").fetchone()
        if int(version) < 140_000:
            raise ConfigError(f"{self.name} is too old; streamnb needs version 14 or newer")
        db.execute(_SETTINGS)
        if self._create and not _has_tables(db):
            db.execute(f"{_BEGIN_WRITE}; SELECT pg_advisory_xact_lock({int.from_bytes(b'stnb')})")
            if not _has_tables(db):  # Another process may have made them meanwhile.
                self._make_tables(db)
            db.execute("COMMIT")
        if _has_tables(db):
            self._check_format(db.execute("SELECT version FROM streamnb.format").fetchone()[0])

    def _make_tables(self, db: Connection) -> None:
        # IF NOT EXISTS would need the right to make a schema even where one was made for this user.
        if not db.execute("SELECT FROM pg_namespace WHERE nspname = 'streamnb'").rowcount:
            db.execute("CREATE SCHEMA streamnb")
        db.execute(files(__package__).joinpath("schema.sql").read_text("utf-8"))
        db.execute("INSERT INTO format VALUES (?)", (FORMAT,))

    def _check_format(self, version: int) -> None:
        if version != FORMAT:
            raise unknown_format(self.name, version)

    def _translated(self, error: psycopg.Error) -> StreamnbError:
        # Only the first line is shown, because the details may quote a row.
        said = printable(error.diag.message_primary or str(error).partition("\n")[0])
        if isinstance(error, psycopg.errors.DuplicateTable | psycopg.errors.UndefinedColumn):
            return ConfigError(f"{self.name} has a schema streamnb that is not a streamnb store")
        if isinstance(error, psycopg.errors.InsufficientPrivilege):
            return DeniedError(f"{self.name}: {said}; grant it to the user")
        if not error.sqlstate and _REFUSED_LOGIN.search(said):
            advice = "check store.url, store.username and store.password"
            return DeniedError(f"{self.name} refused the login: {said}; {advice}")
        return UnavailableError(f"{self.name} is unavailable: {said}")


def _has_tables(db: Connection) -> bool:
    query = "SELECT FROM pg_tables WHERE schemaname = 'streamnb' AND tablename = 'format'"
    return bool(db.execute(query).rowcount)
