"""A real PostgreSQL, which a test may break."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests.servers.support import free_port, unavailable, wait_until

PASSWORD = "postgres-sesame-4711"


def postgres_programs():
    """The folder of the server's programs, which Debian keeps off PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    if not found:
        unavailable("these tests need PostgreSQL 14 or newer: install Debian's package postgresql")
    return Path(found).resolve().parent


class PostgresServer:
    """A `postgres` process, which keeps its port and its data over restarts.

    `options` are lines of postgresql.conf. Unless they say otherwise it does not wait for the disk,
    which loses nothing when only the process is killed.
    """

    def __init__(self, *options):
        self.port, self.process, self._options = free_port(), None, options
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"postgresql://postgres:{PASSWORD}@{self.address}/postgres"
        self._programs = postgres_programs()
        # PostgreSQL refuses to run as root, and another user cannot enter pytest's folders.
        self._user = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp("-postgres", dir="/tmp" if self._user else None))
        self.data = self.folder / "data"
        try:
            if self._user:
                shutil.chown(self.folder, "nobody")
            self.give("password", PASSWORD.encode())
            how = ["-U", "postgres", "--pwfile=password", "-A", "scram-sha-256", "--no-sync"]
            command = [self._programs / "initdb", *how, "--locale=C", "-E", "UTF8", "data"]
            subprocess.run(command, cwd=self.folder, check=True, capture_output=True, **self._user)
            lines = ["listen_addresses = '127.0.0.1'", f"port = {self.port}", "fsync = off"]
            lines += ["unix_socket_directories = ''", *self._options]
            with (self.data / "postgresql.conf").open("a") as file:
                file.write("\n".join(lines) + "\n")
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.process:
            self.kill()
        shutil.rmtree(self.folder)

    def give(self, name, contents):
        """A file that only the server may read."""
        (path := self.folder / name).write_bytes(contents)
        path.chmod(0o600)
        if self._user:
            shutil.chown(path, "nobody")
        return path

    def client(self):
        return psycopg.connect(self.url, autocommit=True)

    def call(self, statement):
        with self.client() as client:
            cursor = client.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def files(self):
        """What is on disk of the store's tables, their indexes and their long values."""
        self.call("CHECKPOINT")
        own = "SELECT pg_relation_filepath(oid) FROM pg_class WHERE oid >= 16384"
        return [(self.data / path).read_bytes() for (path,) in self.call(own) if path]

    def empty(self):
        """Also hangs up on any store that an earlier test has left open."""
        self.hang_up()
        self.call("DROP SCHEMA IF EXISTS streamnb CASCADE")

    def hang_up(self):
        others = "FROM pg_stat_activity WHERE backend_type = 'client backend'"
        others += " AND pid <> pg_backend_pid()"
        with self.client() as client:
            ended = client.execute(
                f"SELECT array_agg(pid), bool_and(pg_terminate_backend(pid)) {others}"
            )
            left = f"SELECT {others} AND pid = ANY(%s)", [ended.fetchone()[0] or [0]]
            wait_until(lambda: not client.execute(*left).rowcount, "the sessions to end")

    def start(self):
        with (self.folder / "log").open("ab") as log:
            command = [self._programs / "postgres", "-D", "data"]
            self.process = subprocess.Popen(command, cwd=self.folder, stderr=log, **self._user)
        wait_until(self._answers, "PostgreSQL", timeout=120, ignoring=psycopg.OperationalError)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait()

    def kill(self):
        """As in a crash: every process ends at once, and the next start must replay the WAL."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def dump(self):
        """The present contents, for `restart`. It is down while they are copied."""
        self.stop()
        subprocess.run(["cp", "-a", self.data, dump := self.folder / uuid.uuid4().hex], check=True)
        self.start()
        return dump

    def restart(self, dump):
        """Come back with only what `dump` holds, as after a failover to a replica that lags."""
        self.kill()
        shutil.rmtree(self.data)
        dump.rename(self.data)
        self.start()

    def _answers(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"PostgreSQL ended at once: {(self.folder / 'log').read_text()}")
        return self.call("SELECT 1")
