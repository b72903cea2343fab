"""From produce to prediction, at a steady 1,000 events a second."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks.cluster import running, start
from benchmarks.measure import medians, table, target

RATE = 1_000
WARM, EVENTS = 2 * RATE, 8 * RATE
ROUNDS = 5


def main():
    with start() as cluster:
        commands = {
            "Copy loop, confluent": cluster.rival("copy_with_confluent"),
            "streamnb, confluent": cluster.worker("confluent"),
            "Copy loop, kafka-python": cluster.rival("copy_with_kafka_python"),
            "streamnb, kafka-python": cluster.worker("kafka-python"),
        }
        _trial(cluster, commands["Copy loop, confluent"])  # The broker's JVM warms up.
        figures = medians({n: partial(_trial, cluster, c) for n, c in commands.items()}, ROUNDS)
    table(
        "Produce to prediction at 1,000 events a second, 90% unlabelled: milliseconds",
        ["", "Median", "p99", "A lone event"],
        [[name, *own.values()] for name, own in figures.items()],
    )
    for client in ("confluent", "kafka-python"):
        ratio = figures[f"streamnb, {client}"]["p99"] / figures[f"Copy loop, {client}"]["p99"]
        target(f"{client}, p99 as a multiple of its copy loop's", ratio, at_most=3)


def _trial(cluster, command):
    source, sink = cluster.topic(), cluster.topic()
    producer, sent = cluster.producer(**{"linger.ms": 0}), {}

    def send(number, labelled_every=None):
        key, value = cluster.event(number, labelled_every)
        if '"label"' not in value:
            sent[key.encode()] = time.perf_counter()
        producer.produce(source, value, key)
        producer.poll(0)

    def send_steadily():
        begun = time.perf_counter()
        for number in range(WARM + EVENTS):
            time.sleep(max(begun + number / RATE - time.perf_counter(), 0))
            send(number, labelled_every=10)

    def receive(count):
        """Milliseconds from send to answer, for the next so many unlabelled events."""
        delays = []
        while len(delays) < count:
            record = reader.poll(60)
            assert record is not None, "an event got no answer"
            if record.key() in sent:
                delays.append(1e3 * (time.perf_counter() - sent.pop(record.key())))
        return delays

    def lone(number):
        time.sleep(0.23)
        send(number)
        return receive(1)

    unlabelled = sum('"label"' not in cluster.event(n, 10)[1] for n in range(WARM + EVENTS))
    with running(command(source, sink)), cluster.reader(sink) as reader:
        lone(-1)
        with ThreadPoolExecutor() as pool:
            sending = pool.submit(send_steadily)
            delays = receive(unlabelled)[WARM:]
            sending.result()
        alone = [lone(-number) for number in range(2, 7)]
    producer.flush()
    return {"median": np.median(delays), "p99": np.percentile(delays, 99), "lone": np.median(alone)}
