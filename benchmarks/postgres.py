"""A worker on PostgreSQL with a small ledger and with a large one, whose size is IDS."""

import json
import os
import re
import shutil
import sys
import tempfile
import time
import uuid
from contextlib import closing
from functools import partial
from pathlib import Path

import psycopg

from benchmarks.cluster import start
from benchmarks.measure import medians, table, target, timed
from streamnb.ledger.entry import ENTRIES, Arrival, encode, keys_of
from streamnb.ledger.history import history
from streamnb.ledger.queues import SIZE, WINDOW, Group, Totals, encode_group, read_counters
from streamnb.ledger.served import MOST_IN_BLOCK, SERVED, block_size
from streamnb.stores import open_store
from streamnb.stores.layout import QUEUES
from streamnb.stores.postgres.tags import Tags
from streamnb.stores.protocol import Edit
from tests.servers.deployment import Deployment
from tests.servers.postgres import PostgresServer
from tests.servers.support import wait_until
from tests.worker.rig import Rig, configured, erase

LARGE = int(os.environ.get("IDS", 10_000_000))
SMALL = min(100_000, LARGE // 2)
ROUNDS = int(os.environ.get("ROUNDS", 3))
EVENTS, WARM_SECONDS, SECONDS = 800_000, 2, 15
LABEL_DELAY, EVENTS_A_SUBJECT = 5_000, 10
SERVER = "fsync = on", "shared_buffers = 2GB", "max_wal_size = 4GB"
DISK_BYTES = 8e9 + 800 * LARGE
"""More than it takes: the WAL, the topics, and the ledger with its indexes."""


def main():
    if LARGE < 20_000:
        sys.exit("IDS must be at least 20,000")
    if shutil.disk_usage(tempfile.gettempdir()).free < DISK_BYTES:
        sys.exit(f"{LARGE:,} ids need {DISK_BYTES / 1e9:.0f} GB of disk; set IDS to fewer")
    with start() as cluster, PostgresServer(*SERVER) as server:
        small, large = (Ledger(cluster, server, size) for size in (SMALL, LARGE))
        runs = (small, 1), (large, 1), (large, 2)
        trials = {
            (model, ledger.size, workers): partial(ledger.trial, model == "default", workers)
            for model in ("plain", "default")
            for ledger, workers in runs
        }
        figures = medians(trials, ROUNDS)
        seconds = [ledger.look_ups() for ledger in (small, large)]
    table(
        "Kafka to Kafka on PostgreSQL: movie-sentences, and a late label for one event in ten",
        ["Model", "Ids", "Workers", "Records a second", "MB a worker", "In the write lock, %"],
        [[model, ids, str(n), *own.values()] for (model, ids, n), own in figures.items()],
    )
    table(
        "The longest of five, in seconds, with the default model",
        ["", f"{SMALL:,} ids", f"{LARGE:,} ids"],
        [[name, *(own[name] for own in seconds)] for name in seconds[0]],
    )
    print(f"\n{large.bytes_an_id:.0f} bytes of disk an id, with its sentence and its indexes\n")
    for model in ("plain", "default"):
        few, many, two = (figures[model, one.size, workers] for one, workers in runs)
        target(f"{model}, memory, large over small", many["mb"] / few["mb"], at_most=1.1)
        target(f"{model}, rate, large over small", many["rate"] / few["rate"], at_least=0.6)
        print(f"       {model}, two workers over one: {two['rate'] / many['rate']:.2f}")
    for name, longest in seconds[1].items():
        target(f"seconds to {name}", longest, at_most=1)


class Ledger:
    """A database whose ledger is full, so that each new event makes an old one leave."""

    def __init__(self, cluster, server, size):
        self.size, self._cluster, self._events = size, cluster, 0
        server.call(f"CREATE DATABASE ids_{size}")
        self._url = server.url.removesuffix("postgres") + f"ids_{size}"
        self._feedback = {"max_events": size, "subject": "user"}
        self._config = configured(self._url, {"text": "text"}, feedback=self._feedback)
        _, seconds = timed(self._fill)
        server.call("CHECKPOINT")
        print(f"filled {size:,} ids in {seconds:.0f} s", flush=True)

    def trial(self, weigh, count):
        cluster, name = self._cluster, uuid.uuid4().hex
        source, sink = cluster.topic(partitions=4), cluster.topic()
        kafka = {"bootstrap_servers": cluster.server, "client": "confluent", "group_id": name}
        kafka |= {"input_topics": [source], "predictions_topic": sink, "create_topics": True}
        sections = {"features": {"text": "text"}, "model": {"weigh": weigh}, "kafka": kafka}
        sections |= {"store": {"url": self._url}, "feedback": self._feedback}
        self._produce(source)
        with closing(Deployment(cluster.folder / name, cluster.kafka, **sections)) as site:
            workers = [site.start() for _ in range(count)]
            wait_until(
                lambda: all(one.ready and " took " in one.log for one in workers), timeout=600
            )
            time.sleep(WARM_SECONDS)
            first = last = _sample(workers)
            assert first[1] < 0.7 * EVENTS, "the backlog is too short for this machine"
            while last[0] - first[0] < SECONDS and last[1] < 0.8 * EVENTS:
                time.sleep(0.5)
                last = _sample(workers)
            megabytes = max(map(_megabytes, workers))
            site.stop(*workers)
        cluster.kafka.delete_topics([source, sink])
        seconds, records, locked = (after - before for before, after in zip(first, last))
        return {"rate": records / seconds, "mb": megabytes, "lock": 100 * locked / seconds}

    def look_ups(self):
        """On ids that have just been given a label, so that an erasure changes the counts too."""
        config, longest = self._config, {}
        rig = Rig(config, stream="look-ups:0")
        events = [self._event(self._events + n) for n in range(12)]
        rig.feed(*(event | {"label": self._label(int(event["id"]))} for event in events))
        with closing(rig.store), closing(open_store(config)) as store:
            by_subject = partial(erase, config, store)
            steps = {
                "look up an id": lambda one: history(config, store, one["id"], None),
                "look up a subject": lambda one: by_subject(subject=one["user"], dry_run=True).keys,
                "erase an id": lambda one: erase(config, store, one["id"]).keys,
                "erase a subject": lambda one: by_subject(subject=one["user"]).keys,
            }
            for name, step in steps.items():
                some = events[6:] if name == "erase a subject" else events[:6]
                found, seconds = zip(*(timed(partial(step, one)) for one in some))
                assert all(found), name
                longest[name] = max(seconds[1:])  # The first loads the compiled kernels.
        return longest

    def _event(self, number):
        sentence = self._cluster.sentences[number % len(self._cluster.sentences)]
        user = f"user-{number % (self.size // EVENTS_A_SUBJECT)}"
        return {"id": str(number), "text": sentence["text"], "user": user}

    def _label(self, number):
        return self._cluster.sentences[number % len(self._cluster.sentences)]["label"]

    def _produce(self, topic):
        producer, first = self._cluster.producer(), self._events
        self._events += EVENTS
        for number in range(first, self._events):
            producer.produce(topic, json.dumps(self._event(number)), str(number))
            if number % 10 == 0 and (earlier := number - LABEL_DELAY) >= first:
                label = {"id": str(earlier), "label": self._label(earlier)}
                producer.produce(topic, json.dumps(label), str(earlier))
            if number % 50_000 == 0:
                producer.flush()
        producer.flush()

    def _fill(self):
        """A worker learns the sentences and stores some predictions. COPY adds the other ids."""
        rig, lessons = Rig(self._config), len(self._cluster.sentences)
        rig.now = time.time()
        rig.feed(*(self._event(n) | {"label": self._label(n)} for n in range(lessons)))
        rig.feed(*map(self._event, range(lessons, lessons + 1_000)))
        numbers = range(lessons + 1_000, lessons + self.size)
        self._events, size, tags = numbers.stop, block_size(rig.model), Tags(self._config)
        with closing(rig.store) as store, psycopg.connect(self._url, autocommit=True) as db:
            before = store.memory()[0]
            block = max(store.read({SERVED: None})[1][SERVED].values(), key=len)
            ids = dict(db.execute("SELECT name, id FROM streamnb.tables"))
            first, starts = WINDOW.numbers(read_counters(store)).stop, range(0, len(numbers), size)
            with db.cursor().copy("COPY streamnb.rows FROM STDIN (FORMAT BINARY)") as copy:
                copy.set_types(["integer", "bytea", "bytea", "bytea"])
                for group, at in enumerate(starts, first):
                    events = list(map(self._event, numbers[at : at + size]))
                    keys, name = keys_of([one.pop("id").encode() for one in events]), b"%d" % group
                    for place, (key, fields) in enumerate(zip(keys, events)):
                        row = encode(Arrival(fields, group * MOST_IN_BLOCK + place, rig.now))
                        copy.write_row((ids[ENTRIES], key, row, tags.of(row)))
                    queued = encode_group(Group(rig.now, b"".join(keys), name))
                    copy.write_row((ids[WINDOW.table], name, queued, None))
                    copy.write_row((ids[SERVED], name, block, None))
            store.advance({}, Edit(sums={SIZE: len(numbers), QUEUES[WINDOW.table]: len(starts)}))
            db.execute("VACUUM ANALYZE")
            assert Totals.read(store).unlabelled == self.size
            self.bytes_an_id = (store.memory()[0] - before) / len(numbers)


def _sample(workers):
    names = "events_total", "turn_seconds_total"
    totals = [sum(one.metric(name) for one in workers) for name in names]
    return time.perf_counter(), *totals


def _megabytes(worker):
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1_000
