"""A SQLite file that several processes share: its schema, its transactions and its errors."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from streamnb.errors import ConfigError, StreamnbError, UnavailableError, UnsafeError, printable
from streamnb.stores.layout import FORMAT, unknown_format
from streamnb.stores.pin import Pin

BUSY_SECONDS = 30.0

_LOG_BYTES = 32 << 20
_RESETS_UNSAFELY = sqlite3.sqlite_version_info < (3, 51, 3)
"""Until then, a commit could be lost if it began the log anew just as another connection began a
checkpoint: see "The WAL-Reset Bug" in SQLite's page on write-ahead logging."""

_APPLICATION_ID = int.from_bytes(b"stnb")
_SCHEMA = f"""
CREATE TABLE heads (model TEXT PRIMARY KEY, epoch TEXT, sequence INTEGER, token TEXT);
CREATE TABLE tables (id INTEGER PRIMARY KEY, model TEXT, name TEXT, UNIQUE (model, name));
CREATE TABLE rows (table_id INTEGER, key BLOB, value BLOB, PRIMARY KEY (table_id, key))
    WITHOUT ROWID;
CREATE TABLE positions (
    model TEXT, stream TEXT, offset INTEGER, identity TEXT, PRIMARY KEY (model, stream));
CREATE TABLE log (
    model TEXT, sequence INTEGER, first_byte INTEGER, entry BLOB, PRIMARY KEY (model, sequence));
CREATE INDEX log_by_age ON log (model, first_byte);
CREATE TABLE turns (model TEXT, role TEXT, writer TEXT, until REAL, PRIMARY KEY (model, role));
PRAGMA application_id = {_APPLICATION_ID}
"""


class Database:
    """One connection, which runs transactions and turns SQLite's errors into streamnb's."""

    def __init__(self, path: Path | None, *, create: bool) -> None:
        self.name = "memory://" if path is None else f"SQLite file {printable(str(path))}"
        self._lock, self.pin = threading.RLock(), Pin()
        try:
            on_disk = path is not None and (create or path.exists())
            if path and create and not path.exists():
                path.touch(0o600)  # SQLite gives its other files the same mode.
            self._connection = sqlite3.connect(
                path.absolute() if path and on_disk else ":memory:",
                timeout=BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
        except (sqlite3.Error, OSError, ValueError):
            raise self._unwritable() from None
        self._log = Path(f"{path.resolve()}-wal") if path and on_disk and _RESETS_UNSAFELY else None
        """The write-ahead log, if its checkpoints cannot be left to SQLite."""
        try:
            self._prepare()
        except StreamnbError:
            self.close()
            raise

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """One consistent view. A write is kept only if the block ends without an error."""
        with self._lock, self._translating(), self._connection as connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            if write:
                self._claim_format()
            yield connection
        if write and self._log:
            self._checkpoint(self._log)

    def rewrite(self) -> None:
        """Write the file anew, since its free pages and its journal still hold what was deleted."""
        with self._lock, self._translating():
            self._connection.execute("VACUUM")
            self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _prepare(self) -> None:
        # Look before any write, so that somebody else's file is left exactly as it was.
        with self.transaction():
            blank = self._is_blank()
        with self._translating():
            self._use_write_ahead_log()
            self._connection.execute("PRAGMA synchronous = NORMAL")
            self._connection.execute("PRAGMA cache_size = -32768")
            self._connection.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
            self._connection.execute(f"PRAGMA wal_autocheckpoint = {0 if self._log else 8192}")
        if blank:
            with self.transaction(write=True):
                pass

    def _checkpoint(self, log: Path) -> None:
        """Unlike SQLite's own, this kind keeps other writers out. The next write tries again."""
        with self._lock, suppress(OSError, sqlite3.OperationalError):
            if log.stat().st_size > _LOG_BYTES:
                self._connection.execute("PRAGMA wal_checkpoint(FULL)").fetchall()

    def _claim_format(self) -> None:
        """Make the tables of a new file, mark an older one as of this format, or refuse a later."""
        if self._connection.execute("PRAGMA user_version").fetchone() == (FORMAT,):
            return
        for statement in _SCHEMA.split(";") if self._is_blank() else ():
            self._connection.execute(statement)
        self._connection.execute("DROP TRIGGER IF EXISTS older_writers")  # Format 2 had one.
        self._connection.execute(f"PRAGMA user_version = {FORMAT}")

    def _is_blank(self) -> bool:
        application, version, objects = self._connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not application and not objects:
            return True
        if application != _APPLICATION_ID:
            raise self._foreign()
        if not 1 <= version <= FORMAT:
            raise unknown_format(self.name, version)
        return False

    def _use_write_ahead_log(self) -> None:
        # SQLite ignores the busy time-out here when several processes make the file at once.
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            match _code(error):
                case sqlite3.SQLITE_NOTADB:
                    raise self._foreign() from None
                case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
                    raise self._unwritable() from None
                case sqlite3.SQLITE_CORRUPT:
                    raise UnsafeError(
                        f"{self.name} is damaged; move it away and import a snapshot"
                    ) from None
            if isinstance(error, sqlite3.OperationalError):
                raise UnavailableError(f"{self.name} cannot serve: {error}") from None
            raise

    def _foreign(self) -> ConfigError:
        return ConfigError(f"{self.name} is not a streamnb store; name another in store.url")

    def _unwritable(self) -> ConfigError:
        return ConfigError(
            f"cannot write {self.name}; check that it is a file, that its folder exists, "
            "and that you may write both"
        )


def _code(error: sqlite3.Error) -> int:
    """The primary result code, without the detail in its upper bytes."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
