"""SQLite and PostgreSQL as a trial needs them: like a RedisServer, they can be put back."""

import sqlite3
import subprocess
from contextlib import closing

from tests.servers.postgres import PostgresServer


class SqliteFile:
    """A store's file, which is emptied or put back only while no process has it open."""

    def __init__(self, folder):
        self._path = folder / "model.db"
        self.url = f"sqlite:///{self._path}"

    def files(self):
        """It and its write-ahead log."""
        return list(self._path.parent.glob(f"{self._path.name}*"))

    def empty(self):
        for file in self.files():
            file.unlink()

    def dump(self):
        with closing(sqlite3.connect(self._path)) as connection:
            connection.executescript("BEGIN; SELECT count(*) FROM heads")  # One consistent view.
            return connection.serialize()

    def restart(self, dump):
        self.empty()
        self._path.write_bytes(dump)


class RestorablePostgres(PostgresServer):
    """It can come back from one dump more than once."""

    def restart(self, dump):
        subprocess.run(["cp", "-a", dump, copy := dump.with_suffix(".copy")], check=True)
        super().restart(copy)
