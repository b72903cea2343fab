"""A worker with 10,000 tenants beside one with none, and the memory that a tenant takes."""

import json
import os
import subprocess
from functools import partial

import numpy as np

from benchmarks.cluster import start
from benchmarks.measure import medians, table, target
from benchmarks.pipeline import EVENTS, ROUNDS, backlog, trial
from streamnb.config import load_config
from streamnb.replica.replica import stored_model

TENANTS = 10_000
OPTION = 'tenants.field = "account"'


def main():
    zipf = 1 / np.arange(1, TENANTS + 1)
    accounts = iter(np.random.default_rng(0).choice(TENANTS, EVENTS, p=zipf / zipf.sum()).tolist())
    with start() as cluster:
        topic = backlog(cluster, 10, lambda text: f'{text[:-1]}, "account": "a{next(accounts)}"}}')
        runs = {"streamnb, one model": "", f"streamnb, {TENANTS:,} tenants": OPTION}
        trials = {
            name: partial(
                trial, cluster, name, cluster.worker("confluent", extra=extra), topic, 0.9
            )
            for name, extra in runs.items()
        }
        rates = {name: own["rate"] for name, own in medians(trials, ROUNDS).items()}
        idle, busy = (_bytes_a_tenant(cluster, words) for words in (0, 50))
    table("Kafka to Kafka, with tenants by Zipf's law", ["", "Events a second"], rates.items())
    rows = [["A tenant with one label", *idle], ["Each of its tokens", *(busy - idle) / 50]]
    table("Bytes", ["", "In a worker", "In Redis, without the log"], rows)
    one, many = rates.values()
    target("with tenants, over one model", many / one, at_least=0.6)


def _bytes_a_tenant(cluster, words, tenants=20_000):
    command, path = cluster.worker("confluent", extra=OPTION)("a", "b"), cluster.folder / "in.jsonl"
    text = " ".join(f"t{number:07}" for number in range(words + 1))
    events = ({"account": n, "text": text, "label": "ab"[n % 2]} for n in range(tenants))
    path.write_text("\n".join(map(json.dumps, events)))
    subprocess.run([*command, "--input", path, "--output", os.devnull], check=True)
    with cluster.redis.client() as redis:
        stored = sum(redis.memory_usage(key, samples=0) for key in redis.keys("*table:tenant*"))
    held = 0
    for part in stored_model(load_config(cluster.folder / "streamnb.toml")).model.tables:
        words, matrix = part.vocabulary, part.matrix
        arrays = words.text, words.bounds, words.index, matrix.rows, matrix.cells
        held += sum(array.nbytes for array in arrays)
    return np.array([held, stored]) / tenants
