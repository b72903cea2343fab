"""Throughput from Kafka to Kafka, with one process on a backlog."""

import json
import os
import subprocess
import time
from functools import partial

import msgspec
from confluent_kafka import TopicPartition

from benchmarks.cluster import running, start
from benchmarks.measure import medians, table, target

EVENTS = 1_200_000
ROUNDS = int(os.environ.get("ROUNDS", 3))
WARM_SECONDS, SECONDS = 1, 4
LEDGER = "feedback.max_events = 100_000"
WEIGHED = "model.weigh = true"


def main():
    with start() as cluster:
        mixed = backlog(cluster, 10)
        rival, fast = cluster.rival, partial(cluster.worker, "confluent")
        runs = {
            "Copy loop, confluent": (rival("copy_with_confluent"), mixed, 1),
            "streamnb": (fast(extra=WEIGHED), mixed, 0.9),
            "streamnb, [feedback]": (fast(extra=f"{WEIGHED}\n{LEDGER}"), mixed, 0.9),
            "streamnb, plain": (fast(), mixed, 0.9),
            "streamnb, plain, [feedback]": (fast(extra=LEDGER), mixed, 0.9),
            "streamnb, plain, exactly_once": (fast("exactly_once"), mixed, 0.9),
            "Copy loop, kafka-python": (rival("copy_with_kafka_python"), mixed, 1),
            "streamnb, plain, kafka-python": (cluster.worker("kafka-python"), mixed, 0.9),
            "Quix Streams with River": (rival("quix_with_river"), mixed, 0.9),
        }
        trials = {name: partial(trial, cluster, name, *run) for name, run in runs.items()}
        figures = medians(trials, ROUNDS)
        overhead = _bytes_an_id(cluster)
    table(
        "Kafka to Kafka: movie-sentences, 90% unlabelled; plain is weigh = false",
        [
            "",
            "Events a second",
            "Redis CPU, µs an event",
            "Workers to fill Redis's core",
            "In the write lock, %",
        ],
        [[name, own["rate"], *_store_columns(name, **own)] for name, own in figures.items()],
    )
    rates = (own["rate"] for own in figures.values())
    copy, ours, our_ledger, plain, plain_ledger, _, slow_copy, slow, _ = rates
    target("percent of the copy loop", 100 * ours / copy, at_least=10)
    target("plain, percent of the copy loop", 100 * plain / copy, at_least=25)
    target("with [feedback], over without", our_ledger / ours, at_least=0.7)
    target("plain, with [feedback], over without", plain_ledger / plain, at_least=0.7)
    target("share of the time in the write lock", figures["streamnb"]["turn"], at_most=0.15)
    target("plain, kafka-python, share of its copy loop", slow / slow_copy, at_least=0.7)
    target("Redis bytes a remembered id, beyond its fields", overhead, at_most=140)


def _store_columns(name, rate, redis, turn):
    return (redis, 1e6 / (rate * redis), 100 * turn) if name.startswith("streamnb") else [""] * 3


def _bytes_an_id(cluster, ids=200_000):
    """What Redis grows by for each scored event, less the JSON of its configured fields."""
    command = cluster.worker("confluent", extra="feedback = {}")("unread", "unwritten")
    used, path = [], cluster.folder / "events.jsonl"
    for numbers, labelled_every in ((range(8_000), 1), (range(8_000, 8_000 + ids), None)):
        lines = [cluster.event(number, labelled_every)[1] for number in numbers]
        path.write_text("\n".join(lines))
        subprocess.run([*command, "--input", path, "--output", os.devnull], check=True)
        with cluster.redis.client() as redis:
            used.append(redis.info("memory")["used_memory"])
    fields = sum(len(msgspec.json.encode({"text": json.loads(line)["text"]})) for line in lines)
    return (used[1] - used[0] - fields) / ids


def backlog(cluster, labelled_every, encode=None):
    topic, producer = cluster.topic(partitions=4), cluster.producer()
    for number in range(EVENTS):
        key, value = cluster.event(number, labelled_every)
        producer.produce(topic, encode(value) if encode else value, key)
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()
    return topic


def trial(cluster, name, command, source, outputs_an_event):
    """The rate at which output appears, once the process is warm."""
    sink = cluster.topic()
    with cluster.reader(None) as watcher, cluster.redis.client() as redis:

        def sample():
            done = watcher.get_watermark_offsets(TopicPartition(sink, 0))[1] / outputs_an_event
            return time.perf_counter(), done

        def wait(until):
            deadline = time.monotonic() + 120
            while not until(*(now := sample())):
                assert time.monotonic() < deadline, f"{name} makes no progress"
                time.sleep(0.05)
            cpu = redis.info("cpu")
            turn = cluster.metric("turn_seconds_total") if name.startswith("streamnb") else 0
            return *now, cpu["used_cpu_user"] + cpu["used_cpu_sys"], turn

        with running(command(source, sink)):
            begun = wait(lambda _, done: done > 0)[0] + WARM_SECONDS
            first = wait(lambda now, _: now > begun)
            last = wait(lambda now, done: now > first[0] + SECONDS or done > 0.9 * EVENTS)
    if outputs_an_event == 0.9:
        _check(cluster, name, sink)
    cluster.kafka.delete_topics([sink])
    seconds, events, cpu, turn = (after - before for before, after in zip(first, last))
    return {"rate": events / seconds, "redis": cpu / events * 1e6, "turn": turn / seconds}


def _check(cluster, name, sink):
    """The first predictions are of distinct events, and better than chance."""
    with cluster.reader(sink) as reader:
        answers = [json.loads(record.value()) for record in reader.consume(10_000, 10)]
    assert len({answer["id"] for answer in answers}) == len(answers) > 2_000, name
    right = sum(
        answer["probabilities"].get(event["label"], 0) > 0.5
        for answer in answers
        for event in [cluster.sentences[int(answer["id"]) % len(cluster.sentences)]]
    )
    assert right / len(answers) > 0.55, f"{name} is right on only {right} of {len(answers)}"
