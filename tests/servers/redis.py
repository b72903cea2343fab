"""Real Redis servers: a plain shared one, and ones that a test may break."""

import functools
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.servers.support import docker_answers, free_port, unavailable, wait_until

IMAGE = "redis:7.4.2-alpine"


@functools.cache
def redis_program(name="redis-server"):
    """A server from PATH, or else from conda-forge, installed once into the user's cache."""
    if found := shutil.which(name):
        return found
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streamnb" / name
    program = cache / "bin" / name
    if not program.exists() and shutil.which("micromamba"):
        install = ["micromamba", "create", "-qy", "-p", cache, "-c", "conda-forge"]
        subprocess.run([*install, f"{name}>=7"], check=False)
    if not program.exists():
        unavailable(f"these tests need {name} 7 or newer: install it, or micromamba")
    return str(program)


class RedisServer:
    """A `redis-server` process, which keeps its port over restarts and saves only when told to.

    `options` are lines of redis.conf. `client_options` are what `client()` needs to get in; with
    `ssl=True` among them, the port speaks TLS.

        with RedisServer(tmp_path, "maxmemory 8mb") as server:
            dump = server.dump()
            ...
            server.restart(dump)
    """

    def __init__(self, folder, *options, sentinel=False, program="redis-server", **client_options):
        self.port = free_port()
        self.folder = Path(folder) / f"redis-{self.port}"
        self.folder.mkdir(parents=True)
        self.address = f"127.0.0.1:{self.port}"
        tls = client_options.get("ssl")
        self.url = f"{'rediss' if tls else 'redis'}://{self.address}/0"
        self.process = None
        self._client_options = client_options
        self._command = [
            redis_program(program),
            "redis.conf",
            *(["--sentinel"] if sentinel else []),
        ]
        ports = ["port 0", f"tls-port {self.port}"] if tls else [f"port {self.port}"]
        lines = ["bind 127.0.0.1", *ports, 'save ""', "logfile redis.log", *options]
        (self.folder / "redis.conf").write_text("\n".join(lines) + "\n")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def client(self):
        patient = {"retry": Retry(NoBackoff(), 0), "socket_timeout": 120}  # A save may be slow.
        return redis.Redis("127.0.0.1", self.port, **patient, **self._client_options)

    def call(self, *command):
        with self.client() as client:
            return client.execute_command(*command)

    def start(self):
        """Start with what was last saved: nothing, unless `stop` or `dump` was called."""
        self.process = subprocess.Popen(self._command, cwd=self.folder)
        try:
            wait_until(self._answers, "Redis", timeout=120, ignoring=redis.ConnectionError)
        except BaseException:
            self.kill()
            raise

    def stop(self):
        """Save and shut down, so that `start` loses nothing."""
        self.call("SAVE")
        self.process.terminate()
        self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def empty(self):
        self.call("FLUSHALL")

    def dump(self):
        """The present contents, for `restart`."""
        self.call("SAVE")
        return (self.folder / "dump.rdb").read_bytes()

    def restart(self, dump=None):
        """Come back with nothing lost or, as after a crash, with only what `dump` holds."""
        if dump is not None:
            self.kill()
            (self.folder / "dump.rdb").write_bytes(dump)
        elif self.process.poll() is None:
            self.stop()
        self.start()

    def _answers(self):
        if self.process.poll() is not None:
            log = self.folder / "redis.log"
            raise RuntimeError(f"Redis ended at once: {log.read_text() if log.exists() else ''}")
        return self.call("PING")


class RedisContainer:
    """A Redis in Docker, with the part of RedisServer that does no harm."""

    def __init__(self, port):
        self.port = port
        self.address = f"127.0.0.1:{port}"
        self.url = f"redis://{self.address}/0"

    def client(self):
        return redis.Redis.from_url(self.url)

    call = RedisServer.call


@contextmanager
def plain_redis(folder):
    """A Redis with default settings: in Docker where an engine answers, else a local process."""
    if not docker_answers():
        with RedisServer(folder) as server:
            yield server
        return

    from testcontainers.core.container import DockerContainer

    server = RedisContainer(free_port())
    with DockerContainer(IMAGE).with_bind_ports(6379, ("127.0.0.1", server.port)):
        wait_until(lambda: server.call("PING"), "Redis to start", ignoring=redis.ConnectionError)
        yield server
