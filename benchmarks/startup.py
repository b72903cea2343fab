"""How long the command line takes to answer."""

import subprocess
import sys
from functools import partial

from benchmarks.measure import STREAMNB, medians, table, target, timed

COMMANDS = {
    "streamnb --help": [*STREAMNB, "--help"],
    "import sklearn": [sys.executable, "-c", "import sklearn"],
}


def _trial(command):
    return {"ms": 1e3 * timed(lambda: subprocess.run(command, check=True, capture_output=True))[1]}


def main():
    figures = medians({name: partial(_trial, command) for name, command in COMMANDS.items()}, 7)
    table("Start", ["", "Milliseconds"], [[name, own["ms"]] for name, own in figures.items()])
    ours, theirs = (own["ms"] for own in figures.values())
    target("--help, as a share of importing scikit-learn", ours / theirs, at_most=0.5)
