"""What a larger vocabulary, and a longer stream, cost."""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.measure import STREAMNB, batches, medians, table, target, timed
from streamnb import Classifier
from streamnb.config import load_config
from streamnb.model.warm_up import compile_kernels
from streamnb.replica.replica import Replica
from streamnb.stores import open_store
from tests.servers.redis import RedisServer

SMALL, LARGE = 100_000, 1_000_000
TOKENS = 19


def main():
    _cost_by_vocabulary()
    with tempfile.TemporaryDirectory() as name, RedisServer(Path(name)) as redis:
        config = Path(name) / "streamnb.toml"
        config.write_text(f'model.weigh = false\nfeatures.text = "text"\nstore.url = "{redis.url}"')
        _large_model(config, redis)
        _long_stream(config, redis)


def _events(numbers, labels="ab"):
    """Events of eight-byte tokens."""
    rows = numbers[: len(numbers) // TOKENS * TOKENS].reshape(-1, TOKENS).tolist()
    return [
        {"text": " ".join([f"t{n:07}" for n in row]), "label": labels[index % len(labels)]}
        for index, row in enumerate(rows)
    ]


def _whole_vocabulary(size):
    """Every token, in both classes, which takes the most room."""
    numbers = np.arange(size + TOKENS) % size
    return _events(numbers, "a") + _events(numbers, "b")


def _learn(model, events):
    for batch in batches(events):
        model.learn_many(batch, [event["label"] for event in batch])


def _cost_by_vocabulary():
    def trial(model, events):
        _, learning = timed(lambda: _learn(model, events))
        _, scoring = timed(lambda: [len(model.predict_proba_many(b)) for b in batches(events)])
        return {"learn": learning / len(events) * 1e6, "score": scoring / len(events) * 1e6}

    random, trials = np.random.default_rng(0), {}
    for size in (SMALL, LARGE):
        model = Classifier({"text": "text"}, weigh=False)
        _learn(model, _whole_vocabulary(size))
        zipf = 1 / np.arange(1, size + 1)
        for law, shares in (("Zipf's law", zipf / zipf.sum()), ("all equally likely", None)):
            events = _events(random.choice(random.permutation(size), 60_000 * TOKENS, p=shares))
            trials[law, size] = partial(trial, model, events)
    figures = medians(trials, 25)
    table(
        "Cost by vocabulary: microseconds an event of 19 tokens",
        ["Tokens drawn by", "Vocabulary", "Learn", "Score"],
        [[*name, *own.values()] for name, own in sorted(figures.items())],
    )
    for law in sorted({law for law, _ in figures}):
        for work in ("learn", "score"):
            ratio = figures[law, LARGE][work] / figures[law, SMALL][work]
            target(f"{work}, {law}, cost at 1,000,000 over cost at 100,000", ratio, at_most=1.5)


def _run_file(config, events, passes=1):
    """Run the worker over events, and return its peak memory in bytes."""
    path = config.with_name("events.jsonl")
    path.write_text("".join(json.dumps(event) + "\n" for event in events) * passes)
    command = [*STREAMNB, "run", "-c", config, "--input", path, "--output", "/dev/null"]
    # A small process in between, since a child's peak starts at the size of its parent.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    output = subprocess.run(
        [sys.executable, "-c", measure, *command], check=True, capture_output=True
    )
    return int(output.stdout) * 1024


def _resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def _load(path):
    """In a new process: the cost of loading the model."""
    config = load_config(path)
    with closing(open_store(config)) as store:
        replica = Replica(config, store)
        compile_kernels(config)
        before = _resident_bytes()
        _, seconds = timed(replica.sync)
    assert len(replica.model.tables[0].filled()) == LARGE
    return {"seconds": seconds, "bytes": (_resident_bytes() - before) / LARGE}


def _large_model(config, redis):
    def in_new_process():
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(_load, config).result()

    def bare_scan():
        cursor, rows = None, 0
        while cursor != 0:
            cursor, page = client.hscan(key, cursor or 0, count=5_000)
            rows += len(page)
        assert rows > LARGE

    with redis.client() as client:
        empty = client.info("memory")["used_memory"]
        _run_file(config, _whole_vocabulary(LARGE))
        in_redis = (client.info("memory")["used_memory"] - empty) / LARGE
        [key] = client.keys("*counts/text")
        trials = {"load": in_new_process, "scan": lambda: {"seconds": timed(bare_scan)[1]}}
        load, scan = medians(trials, 5).values()
    table(
        "1,000,000 eight-byte tokens, each in both classes",
        ["Bytes a token in a worker", "In Redis, with the log", "Seconds to load", "Bare HSCAN"],
        [[load["bytes"], in_redis, load["seconds"], scan["seconds"]]],
    )
    target("bytes a token in a worker", load["bytes"], at_most=200)
    target("bytes a token in Redis", in_redis, at_most=160)
    target("load, as a multiple of a bare HSCAN", load["seconds"] / scan["seconds"], at_most=2)


def _long_stream(config, redis):
    events = _events(np.random.default_rng(0).integers(0, 20_000, 100_000 * TOKENS))
    events = [event if n % 10 < 2 else {"text": event["text"]} for n, event in enumerate(events)]
    peaks = {}
    for passes in (1, 10):
        redis.call("FLUSHALL")
        peaks[passes * len(events)] = _run_file(config, events, passes) / 2**20
    table("Peak memory of a run over a file", ["Events", "MiB"], peaks.items())
    short, long = peaks.values()
    target("peak memory, ten times the events", long / short, at_most=1.1)
