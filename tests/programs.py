"""Other people's programs, which the tests run on what the project writes."""

import shutil
import subprocess
from pathlib import Path

from tests.servers.support import unavailable

ROOT = Path(__file__).parents[1]

_SOURCES = {
    "prometheus": "Debian's package prometheus",
    "promtool": "Debian's package prometheus",
    "docker-compose": "conda-forge's package docker-compose",
    "kustomize": "conda-forge's package kustomize",
}


def program(name):
    return shutil.which(name) or unavailable(f"this test needs {name}: install {_SOURCES[name]}")


def output(name, *arguments, cwd=ROOT, **options):
    """What the program prints. It must succeed."""
    done = subprocess.run(
        [program(name), *arguments], cwd=cwd, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
