"""A real schema registry on loopback: Apicurio's, through its Confluent-compatible API."""

import os
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import pytest

from tests.servers.kafka import JAVA
from tests.servers.support import free_port, unavailable, wait_until

RELEASE = "apicurio-registry-app:2.3.1.Final"


def runner_jar():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streamnb"
    folder = cache / RELEASE.replace(":", "-")
    if not (shutil.which("java") and (folder.is_dir() or shutil.which("mvn"))):
        unavailable("the schema registry's tests need Java 17 and Maven: install them")
    if not folder.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            goal = ["dependency:copy", f"-Dartifact=io.apicurio:{RELEASE}:tar.gz:all"]
            maven = ["mvn", "-q", "-B", *goal, f"-DoutputDirectory={scratch}"]
            if (done := subprocess.run(maven, cwd=scratch, capture_output=True)).returncode:
                unavailable(f"Maven could not fetch the registry: {done.stdout[-500:]}")
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                archive.extractall(f"{scratch}/unpacked", filter="data")
            with suppress(OSError):  # Another run got there first.
                Path(scratch, "unpacked").rename(folder)
    return next(folder.glob("*-runner.jar"))


@contextmanager
def running_registry(folder):
    """Gives its URL."""
    port = free_port()
    url = f"http://127.0.0.1:{port}/apis/ccompat/v6"
    address = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
    with (
        (folder / "registry.log").open("wb") as log,
        subprocess.Popen([*JAVA, *address, "-jar", runner_jar()], stdout=log, stderr=log) as java,
    ):
        try:
            wait_until(
                lambda: urlopen(f"{url}/subjects").read(), url, timeout=120, ignoring=OSError
            )
            yield url
        finally:
            java.kill()


@pytest.fixture(scope="session")
def registry_server(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("registry")) as url:
        yield url
