"""One model under test: its topics, its Redis behind a Sentinel, its workers and its traffic."""

import json
import random
import re
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from itertools import chain

import pytest
from kafka.errors import KafkaError

from streamnb import Classifier
from streamnb.errors import UnavailableError
from tests.faults import checker
from tests.faults.launch import Fork
from tests.faults.traffic import CLASSES, FEATURES, Events, Traffic
from tests.servers import postgres
from tests.servers.deployment import PATIENCE, QUICK_GROUP, Deployment
from tests.servers.redis import RedisServer
from tests.servers.running_kafka import PASSWORD
from tests.servers.support import wait_until

REDIS_PASSWORD = "redis-sesame-0815"
PARTITIONS = 4
_OWN_LINE = re.compile(
    r"\S+Z (info|warning) |witness: |streamnb: |Exported |Imported |A replay |blocked_labelers"
)
_PLAIN = "model.weigh = false\n" + "".join(f'features.{k} = "{v}"\n' for k, v in FEATURES.items())
_EAGER_COMPACTION = {
    "cleanup.policy": "compact",
    "segment.ms": "1",
    "min.cleanable.dirty.ratio": "0",
}


class Trial(ExitStack):
    """A subclass switches options on, and says what can then be checked."""

    reads = ("replica", "replica", "lazy")
    redis_program, kind = "redis-server", "weighed"

    def __init__(self, server, folder, seed, client, delivery, *, feedback, workers=3, kind=None):
        """`kind` is the model's: weighed as by default, that with tenants, or plain."""
        self.kind = kind or self.kind
        super().__init__()
        option = type(self).__name__.lower().removesuffix("trial") or self.kind
        self.name = f"{option}-{client}-{delivery}-{'ledger' if feedback else 'bare'}"
        self.server, self.folder = server, folder / self.name
        self.feedback, self.exactly_once = feedback, delivery == "exactly_once"
        self.draw = random.Random(f"{seed} {self.name}")
        self.events = Events(self.draw.random(), feedback=feedback)
        self.faults = Counter()
        self.running = []
        """The workers that are meant to be alive."""
        self.variables = {}
        self.deleted = []
        """The records of topics that were deleted after they had been read."""
        self.withdrawn = set()
        self._size, self._kafka = workers, {"client": client, "delivery": delivery}

    def begin(self):
        self._began = time.monotonic()
        self.redis = self.new_redis()
        self.sentinel = self.enter_context(
            RedisServer(
                self.folder,
                f"sentinel monitor main 127.0.0.1 {self.redis.port} 1",
                f"sentinel auth-pass main {REDIS_PASSWORD}",
                "sentinel down-after-milliseconds main 600000",  # It fails over only when told to.
                sentinel=True,
            )
        )
        self.sentinel.call("SENTINEL", "DEBUG", "INFO-PERIOD", 1_000)  # To find replicas soon.
        kafka = (
            self.server.new_config(PARTITIONS, logs=True)
            | self.server.login("SASL_PLAINTEXT")
            | self._kafka
        )
        self.topic = kafka["input_topics"][0]
        kafka["input_topics"].append(self._compacted_topic())
        kafka["settings"] = QUICK_GROUP | {
            "max.poll.interval.ms": 30_000,
            "transaction.timeout.ms": 5_000,
            "metadata.max.age.ms": 3_000,
        }
        sections = {
            "model": {"classes": CLASSES} | ({"weigh": False} if self.kind == "plain" else {}),
            "features": FEATURES,
            "store": {
                "url": f"redis+sentinel://{self.sentinel.address}/main",
                "password": REDIS_PASSWORD,
            },
            "kafka": kafka,
            **({"feedback": {"max_events": 100_000_000}} if self.feedback else {}),
        }
        if self.kind == "tenants":
            sections["tenants"] = {"field": "colour", "scoped_ids": False}
        self.configure(sections)
        self.site = Deployment(self.folder, self.server, Fork, **sections)
        self.enter_context(closing(self.site))
        # A dozen workers share the cores, and those that weigh must still gain on the trickle.
        trickle = 20 if self.kind == "plain" else 3
        address = self.server.address()
        self.traffic = Traffic(address, self.topic, self.events, self.encoded, trickle)
        self.callback(self.traffic.stop)
        self.heal()

    @property
    def store(self):
        """The server that holds the model."""
        return self.redis

    def configure(self, sections):
        """Change the config before it is written."""

    def encoded(self, value):
        """An event's JSON as the input topic holds it."""
        return value

    def new_redis(self, *options):
        login = [f"{option} {REDIS_PASSWORD}" for option in ("requirepass", "masterauth")]
        options = [*login, "repl-diskless-sync-delay 0", *options]
        how = {"password": REDIS_PASSWORD, "program": self.redis_program}
        return self.enter_context(RedisServer(self.folder, *options, **how))

    def start_worker(self, **variables):
        variables |= self.variables | {"STREAMNB_STORE__READ": self.draw.choice(self.reads)}
        self.running.append(self.site.start(**variables))
        return self.running[-1]

    def until(self, condition, what):
        """Wait, unless a worker or the traffic ends meanwhile."""

        def checked():
            self.traffic.check()
            for worker in self.running:
                assert worker.alive, (
                    f"a worker ended with {worker.process.poll()}: {worker.log[-3_000:]}"
                )
            return condition()

        waiting = {"timeout": 2 * PATIENCE, "interval": 0.2}
        return wait_until(checked, what, ignoring=(UnavailableError, KafkaError), **waiting)

    def catch_up(self):
        ends = self.until(self.site.ends, "the topics' ends")
        self.until(lambda: self.site.has_passed(ends), f"the workers to pass {ends}")

    def heal(self):
        while len(self.running) < self._size:
            self.start_worker()
        self.until(lambda: all(worker.ready for worker in self.running), "all to be ready")
        self.catch_up()

    def spring(self, point, action):
        """Have the next worker that reaches this point do something, and return that worker."""
        running, self.running = self.running, []
        (self.folder / f"trap-{point}").symlink_to(action)
        sprung = self.until(lambda: next(self.folder.glob("sprung-*"), None), point)
        [victim] = [one for one in running if sprung.name == f"sprung-{one.process.pid}"]
        self.running = [one for one in running if one is not victim or action != "SIGKILL"]
        sprung.unlink()
        return victim

    @contextmanager
    def proving(self, *signs):
        """After the block, wait until each sign has been logged since it began."""
        commands = self.site.commands
        ended = {command for command in commands if not command.alive}
        read = {command: len(command.log) for command in commands if command not in ended}

        def all_logged():
            news = "".join(one.log[read.get(one, 0) :] for one in commands if one not in ended)
            return all(sign in news for sign in signs)

        yield
        self.until(all_logged, f"{signs} in the logs")

    def judge(self):
        """Drain, stop, recount from the topics, and print and return some figures."""
        self.until(lambda: self.traffic.sent >= self.traffic.quota, "the traffic to be sent")
        self.traffic.stop()
        self.heal()
        probes = self._probe_the_replicas()
        self.site.stop(*self.running)
        self.site.command("export", "final.jsonl")

        truth = self.recount()
        stored, pruned = checker.stored_counts(self.folder / "final.jsonl")
        for key in (key for key in truth.counts if key[0] in pruned):
            truth.counts[key] = min(truth.counts[key], stored[key])
        self.check_counts(stored, truth)
        ids, answers = [], {}
        for _, value in self.read(self.site.kafka.predictions_topic):
            prediction = json.loads(value)
            ids.append(prediction["id"])
            if prediction["id"].startswith("probe"):
                answers[prediction["id"]] = prediction["probabilities"]
        letters = (key for key, _ in self.read(self.site.kafka.dead_letter_topic))
        once = {"exactly_once": self.exactly_once}
        repeated = checker.check_published("predictions", ids, truth.unlabelled, **once)
        checker.check_published("dead letters", letters, truth.poison, **once)
        for probe, expected in zip(probes, self.posteriors(probes, truth), strict=True):
            assert answers[probe["id"]] == pytest.approx(expected, abs=1e-9)

        assert self.traffic.aborted
        text = self.site.printed()
        assert not [word for word in (REDIS_PASSWORD, postgres.PASSWORD, PASSWORD) if word in text]
        lines = "".join(command.log for command in self.site.commands).splitlines()
        assert not [line for line in lines if "no progress for" in line], "a worker stalled"
        assert not [line for line in lines if not _OWN_LINE.match(line) or "Traceback" in line]
        figures = {
            "records": truth.records,
            "faults": self.faults.total(),
            "labels": sum(truth.counts["class", "", label] for label in CLASSES),
            "predictions": len(truth.unlabelled),
            "repeated": repeated,
            "dead letters": len(truth.poison),
            "seconds": round(time.monotonic() - self._began),
        }
        told = ", ".join(f"{count:,} {what}" for what, count in figures.items())
        print(f"exact: {self.name}: {told}", flush=True)
        return figures

    def recount(self):
        topics = (self.read(topic) for topic in self.site.kafka.input_topics)
        kinds = {"weighed": self.kind != "plain", "tenants": self.kind == "tenants"}
        return checker.Recount(chain(self.deleted, *topics), self.withdrawn, **kinds)

    def check_counts(self, stored, truth):
        checker.check_counts(stored, truth.counts)

    def posteriors(self, probes, truth):
        """The textbook's answers show the moments. A head's must be those of the stored model."""
        expected = truth.posteriors(probes)
        if self.kind == "plain":
            return expected
        if self.kind == "weighed":
            (config := self.folder / "plain.toml").write_text(_PLAIN)
            found = Classifier.load(self.folder / "final.jsonl", config).predict_proba_many(probes)
            assert found == [pytest.approx(row, abs=1e-9) for row in expected]
        return Classifier.load(self.folder / "final.jsonl").predict_proba_many(probes)

    def read(self, topic):
        return checker.read_topic(self.server, topic)

    def _compacted_topic(self):
        """A second input, in which compaction has removed two events of every three."""
        name, records = f"{self.topic}.compacted", []
        for number in range(-90, 0):
            event = {"id": f"e{number}", "label": CLASSES[0], **self.events.features(f"_{-number}")}
            records.append((json.dumps(event).encode(), b"%d" % (number // 3)))
        self.server.create_topics([name], settings=_EAGER_COMPACTION)
        for part in (records[:-3], records[-1:]):  # The segment being written is never compacted.
            self.server.produce(name, *zip(*part, strict=True))
        wait_until(lambda: len([*self.read(name)]) == 30, "compaction", timeout=60, interval=0.3)
        return name

    def _probe_the_replicas(self):
        """Predictions from every partition, which show what the workers hold in memory."""
        probes = [{"id": f"probe{n}", **self.events.features(n)} for n in range(10 * PARTITIONS)]
        values = [self.encoded(json.dumps(probe).encode()) for probe in probes]
        for number in range(PARTITIONS):
            self.server.produce(
                self.topic, values[number::PARTITIONS], [b"probe"] * 10, partition=number
            )
        self.catch_up()
        return probes
