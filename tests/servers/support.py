"""What every test server needs: a port, certificates, patience, and a way to be missing."""

import functools
import itertools
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

# Each test process has its own 2,000 ports, below those that outgoing connections take.
# A run without xdist has the last range, so that it can go on beside one with it.
_FIRST_PORT = 12_000 + 2_000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw9")[2:]) % 10)
_turns = itertools.count(os.getpid() * 97)


def free_port():
    """Not one of the latest, since an earlier one may be waiting for its server."""
    while True:
        port = _FIRST_PORT + next(_turns) % 2_000
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


@functools.cache
def docker_answers():
    if not shutil.which("docker"):
        return False
    try:
        return subprocess.run(["docker", "info"], capture_output=True, timeout=10).returncode == 0
    except subprocess.TimeoutExpired:
        return False


def freeze(process):
    """Returns once it has stopped. After the signal alone, some of its threads may still answer."""
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


def unavailable(reason):
    """Skip, with a `reason` that says what to install. Under CI nothing may be missing."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def wait_until(condition, what="the condition", *, timeout=30, interval=0.02, ignoring=()):
    """Return the first true result of `condition()`. Errors in `ignoring` count as "not yet"."""
    deadline = time.monotonic() + timeout
    last = None
    while time.monotonic() < deadline:
        try:
            if last := condition():
                return last
        except ignoring as error:
            last = error
        time.sleep(interval)
    raise TimeoutError(f"waited {timeout} s for {what}; last saw {last!r}")


@dataclass(frozen=True)
class Certificates:
    """Paths of PEM files. The keys are PKCS #8, without a password."""

    ca: Path
    server_cert: Path
    server_key: Path
    client_cert: Path
    client_key: Path


def make_certificates(folder):
    """A new authority, and its certificates for a server and a client on this machine."""
    if not shutil.which("openssl"):
        unavailable("the TLS tests need openssl on PATH: install it")
    folder = Path(folder).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "openssl.cnf").write_text(
        "[req]\ndistinguished_name = name\n[name]\n"
        "[authority]\nbasicConstraints = critical, CA:TRUE\nkeyUsage = critical, keyCertSign\n"
        "subjectKeyIdentifier = hash\n"
        "[leaf]\nsubjectAltName = IP:127.0.0.1, DNS:localhost\nauthorityKeyIdentifier = keyid\n"
        "extendedKeyUsage = serverAuth, clientAuth\n"
    )

    def openssl(arguments):
        subprocess.run(["openssl", *arguments.split()], cwd=folder, check=True, capture_output=True)

    new_key = "req -config openssl.cnf -newkey rsa:2048 -nodes"
    openssl(f"{new_key} -x509 -extensions authority -subj /CN=test-ca -keyout ca.key -out ca.pem")
    for serial, name in enumerate(("server", "client"), start=1):
        openssl(f"{new_key} -subj /CN={name} -keyout {name}.key -out {name}.csr")
        openssl(
            f"x509 -req -sha256 -in {name}.csr -CA ca.pem -CAkey ca.key -set_serial {serial} "
            f"-extfile openssl.cnf -extensions leaf -out {name}.pem"
        )
    names = ("ca.pem", "server.pem", "server.key", "client.pem", "client.key")
    return Certificates(*(folder / name for name in names))
