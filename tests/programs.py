"""Other people's programs, which the tests run on what the project writes."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.servers.support import unavailable

ROOT = Path(__file__).parents[1]

_SOURCES = {
    "prometheus": "Debian's package prometheus",
    "promtool": "Debian's package prometheus",
    "docker-compose": "version 2 or newer, as from conda-forge",
    "chromium": "Debian's package chromium",
    "kustomize": "conda-forge's package kustomize",
}


def program(name):
    """From where .ci/run installs it, or else from PATH."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    found = shutil.which(name, path=cache / "streamnb/tools/bin") or shutil.which(name)
    return found or unavailable(f"this test needs {name}: install {_SOURCES[name]}")


def output(name, *arguments, cwd=ROOT, **options):
    """What the program prints. It must succeed."""
    done = subprocess.run(
        [program(name), *arguments], cwd=cwd, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
