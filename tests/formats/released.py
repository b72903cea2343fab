"""The code of a released commit, taken from the repository's history and run as a command."""

import json
import os
import subprocess
import sys
import tarfile
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.programs import ROOT
from tests.servers.support import unavailable

FORMAT_1, FORMAT_2 = "0ebda58", "ed2ae6c"
_RUN_ALL = """
import json, sys
from streamnb.cli import main
for arguments in json.loads(sys.argv[1]):
    try:
        main(arguments)
    except SystemExit as stop:
        assert not stop.code, arguments
"""


class Released:
    def __init__(self, commit):
        # It is kept between runs, and with it the kernels that it has compiled.
        cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        self.folder = cache / "streamnb" / f"released-{commit}"
        if not (self.folder / "streamnb" / "worker").exists():
            archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
            if archive.returncode:
                unavailable(f"this checkout lacks the commit {commit}; fetch the whole history")
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=self.folder.parent) as scratch:
                with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
                    files.extractall(unpacked := Path(scratch, "unpacked"), filter="data")
                with suppress(OSError):  # Another process got there first.
                    unpacked.rename(self.folder)

    def start(self, *arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        environment = os.environ | {"PYTHONPATH": str(self.folder)}
        command = [sys.executable, "-P", *map(str, arguments)]
        return subprocess.Popen(command, env=environment, text=True, **pipes)

    def run_all(self, *commands):
        """Several commands in one process, which is much quicker. Returns what they print."""
        with self.start("-c", _RUN_ALL, json.dumps(commands)) as process:
            out, err = process.communicate(timeout=240)
        assert process.returncode == 0, err
        return out

    def __call__(self, *arguments, status=0):
        with self.start("-m", "streamnb", *arguments) as process:
            out, err = process.communicate(timeout=120)
        assert process.returncode == status, err
        return out + err
