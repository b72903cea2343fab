"""Data, interleaved medians, and tables."""

import gc
import gzip
import json
import os
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

BATCH = 2_000
STREAMNB = [sys.executable, "-m", "streamnb"]


def load(name):
    if not (folder := os.environ.get("STREAMNB_DATA")):
        sys.exit("set STREAMNB_DATA to the folder of public data sets: see docs/measurements.md")
    with gzip.open(Path(folder) / f"{name}.jsonl.gz") as file:
        return [json.loads(line) for line in file]


def batches(items, size=BATCH):
    return [items[start : start + size] for start in range(0, len(items), size)]


def timed(work):
    """The result, and the seconds that it took."""
    gc.collect()
    start = time.perf_counter()
    result = work()
    return result, time.perf_counter() - start


def medians(trials, rounds):
    """Run each trial once a round, in turn. A trial returns a dict of figures."""
    figures = defaultdict(lambda: defaultdict(list))
    for _ in range(rounds):
        for name, trial in trials.items():
            for figure, value in trial().items():
                figures[name][figure].append(value)
    return {
        name: {figure: median(values) for figure, values in own.items()}
        for name, own in figures.items()
    }


def table(title, header, rows):
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(_cell, row)), "|", flush=True)


def _cell(value):
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def target(what, measured, *, at_least=None, at_most=None):
    met = measured >= at_least if at_most is None else measured <= at_most
    wanted = f"at least {at_least}" if at_most is None else f"at most {at_most}"
    print(f"{'met   ' if met else 'MISSED'} {what}: {measured:.2f} ({wanted})", flush=True)
