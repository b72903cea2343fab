"""A seeded history through every door, and the four ways to rebuild its model from the topics."""

import base64
import io
import json
import os
import re
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from random import Random

import numpy as np

from streamnb import Classifier
from streamnb.cli import main
from streamnb.config import load_config
from streamnb.ledger.digests import key_of
from streamnb.ledger.review_queue import ITEMS
from streamnb.model.decisions import decide
from streamnb.replica.replica import stored_model
from streamnb.stores import open_store
from tests.faults import checker
from tests.server.support import Client
from tests.servers.deployment import PATIENCE, QUICK_GROUP, Deployment, spawn
from tests.servers.redis import RedisServer
from tests.servers.support import free_port, wait_until

FEATURES, CLASSES, CARD = {"text": "text"}, ["ham", "spam"], "4111-1111"
WORDS = {"ham": "lunch noon see you home call", "spam": "win free prize now call you"}
NOISE = 0.05
"""How far a rebuilt model's probabilities may lie from the live one's, on average."""
REBUILDS = ["shadow", "rewind", "recover", "dump"]


class History(ExitStack):
    """Runs a deployment, and works out in plain Python what its model must then hold."""

    declared, launch = CLASSES, staticmethod(spawn)

    def __init__(self, folder, kafka_server, seed, client="kafka-python", size=25):
        super().__init__()
        self.random, self.server, self.size = Random(seed), kafka_server, size
        self.store = self.enter_context(self.new_store(folder))
        delivery = ("at_least_once", "exactly_once")[seed % 2]
        kafka = {"client": client, "delivery": delivery, "settings": QUICK_GROUP}
        sections = {
            "features": FEATURES,
            "model": {"classes": self.declared},
            "store": {"url": self.store.url},
            "kafka": kafka_server.new_config(partitions=3, logs=True) | kafka,
            "feedback": {"subject": "customer"},
            "review": {"audit_share": 1},
            "output": {"reasons": 9 * (seed % 3 != 2)},
            "metrics": {"port": 0},
        }
        self.site = Deployment(folder, kafka_server, self.launch, **sections)
        self.callback(self.site.close)
        self.producer = self.enter_context(kafka_server.producer())
        self.events, self.said, self.erased, self.rows = {}, defaultdict(list), set(), []
        self.library = [self.new("library") for _ in range(size)]
        self.probes = [{"text": self.words(self.random.choice(CLASSES))} for _ in range(200)]

    def new_store(self, folder):
        return RedisServer(folder, "rdbcompression no")

    def stored_bytes(self):
        return self.store.dump()

    def steps(self):
        return [
            *(self.send_events, self.send_labels, self.decide, self.post_labels, self.load_file),
            *(self.review, self.misdate, self.retract, self.erase, self.forget_subject),
            *(self.kill_worker, self.kill_server, self.edit),
        ]

    def run(self, rounds=1):
        self.train_apart()
        self.workers = [self.site.start(), self.site.start()]
        self.start_server()
        wait_until(lambda: all(one.ready for one in self.workers), "workers", timeout=PATIENCE)
        steps = self.steps()
        for step in steps[:7]:
            step()
        self.settle()
        self.command("export", self.site.folder / "early.jsonl")
        self.early = self.store.dump()
        for _ in range(rounds):
            for step in self.random.sample(steps + steps[:5], len(steps) + 5):
                step()
        self.deliver_again()
        self.settle()
        self.site.stop(*self.workers, self.serving)
        self.final = self.store.dump()
        self.live, self.queued = self.check("streamnb.toml"), self.waiting("streamnb.toml")
        assert self.queued
        return self

    def rebuild(self, way):
        """Returns how far its answers lie from the live model's, on average."""
        self.store.restart(self.early if way == "dump" else self.final)
        folder, config = self.site.folder, "streamnb.toml"
        if way == "shadow":
            config, text = "shadow.toml", (folder / "streamnb.toml").read_text()
            own = f'model = {{name = "s{time.time_ns()}", shadow = true, '
            (folder / config).write_text(text.replace("model = {", own))
            self.command("import", folder / "library.jsonl", config=config)
        elif way == "rewind":
            self.command("import", "--rewind", folder / "early.jsonl")
        elif way == "recover":
            self.store.empty()
            self.command("import", folder / "library.jsonl")
            self.command("recover")
        self.command("run", "--drain", config=config)
        self.command(
            "run", "--input", folder / "rows.jsonl", "--output", "/dev/null", config=config
        )
        answers = self.check(config)
        assert self.waiting(config) >= self.queued, "reviews are missing"
        assert np.mean((answers > 0.5) == (self.live > 0.5)) >= 0.95, "the decisions differ"
        return np.abs(answers - self.live).mean()

    def check(self, name):
        """The counts are those of a fresh fit, and nothing erased or unasked for is kept."""
        config, snapshot = load_config(self.site.folder / name), self.site.folder / "check.jsonl"
        labels = {name: self.label_of(name) for name in self.events.keys() - self.erased}
        kept = [self.events[name] | {"label": label} for name, label in labels.items() if label]
        kept += self.library
        model, fresh = (
            stored_model(config).model,
            Classifier(FEATURES, classes=CLASSES, weigh=False),
        )
        assert model.classes.held() == Counter(one["label"] for one in kept), "the counts differ"
        fresh.learn_many(kept, [one["label"] for one in kept])
        asked = [*self.events.values(), *self.probes]
        inputs = model.read(asked, {})
        found = model.posterior(inputs, textbook=True).probabilities[:, 0]
        expected = [row["ham"] for row in fresh.predict_proba_many(asked)]
        assert np.allclose(found, expected, rtol=0, atol=1e-9), "the counts differ"

        self.command("export", snapshot, config=name)
        checker.check_counts(checker.stored_counts(snapshot)[0], checker.recount_texts(kept))
        stored = self.stored_bytes() + snapshot.read_bytes()
        encoded = re.findall(rb'"((?:[A-Za-z0-9+/]{4}){10,})[A-Za-z0-9+/=]{0,4}"', stored)
        stored += b"".join(map(base64.b64decode, encoded))
        held = set(map(bytes.decode, re.findall(rb"z(\d+)z", stored)))
        assert held >= {one["id"] for one in kept}, "the search would find nothing"
        assert not held & self.erased, "an erased event is stored"
        assert CARD.encode() not in stored, "a field that nothing reads is stored"
        return decide(model, inputs, model.posterior(inputs)).probabilities[-len(self.probes) :, 0]

    def waiting(self, name):
        """The events in the review queue that have no label."""
        config = load_config(self.site.folder / name)
        with closing(open_store(config)) as store:
            keys = store.rows(ITEMS).keys()
        unlabelled = (one for one in self.events if not self.label_of(one))
        return {one for one in unlabelled if key_of(config, one, "") in keys}

    def label_of(self, name):
        return next((label for _, label in reversed(self.said[name])), None)

    def words(self, label):
        return " ".join(self.random.choices(WORDS[label].split(), k=4))

    def new(self, kind="event"):
        name, label = str(self.random.getrandbits(48)), self.random.choice(CLASSES)
        event = {"id": name, "text": f"{self.words(label)} z{name}z", "card": CARD}
        if kind == "library":
            return event | {"label": label}
        customer = f"customer-{self.random.randrange(30)}"
        self.events[name] = event | {"customer": customer, "truth": label}
        return self.events[name]

    def statement(self, name, labeler=None, label=None):
        labeler = labeler or self.random.choice(["ann", "bob", "bot"])
        is_wrong = self.random.random() < (0.5 if labeler == "bot" else 0.05)
        label = label or CLASSES[CLASSES.index(self.events[name]["truth"]) ^ is_wrong]
        self.said[name].append((labeler, label))
        return {"id": name, "label": label, "labeler": labeler}

    def some(self, count=None):
        names = sorted(self.events.keys() - self.erased)
        return self.random.sample(names, min(count or self.size, len(names)))

    def produce(self, records, ahead=0):
        [topic], at = self.site.config.input_topics, int((time.time() + ahead) * 1_000)
        messages = [(json.dumps(one).encode(), one["id"].encode()) for one in records]
        for sent in [self.producer.send(topic, *message, timestamp_ms=at) for message in messages]:
            sent.get(30)
        time.sleep(0.002)  # So that the next step has a later time.

    def command(self, *arguments, config="streamnb.toml", status=0):
        said = io.StringIO()
        try:
            with Path(os.devnull).open("w") as sink, redirect_stdout(sink), redirect_stderr(said):
                main([*map(str, arguments), "-c", str(self.site.folder / config)])
        except SystemExit as stop:
            code = stop.code or 0
        assert code == status, said.getvalue()
        return said.getvalue()

    def settle(self):
        journal = self.site.kafka.journal_topic
        for _ in range(2):  # A worker may add to the journal what it has just read.
            ends = {(journal, n): end for n, end in self.server.end_offsets(journal).items()}
            ends |= self.site.ends()
            wait_until(lambda ends=ends: self.site.has_passed(ends), "workers", timeout=PATIENCE)

    def train_apart(self):
        model = Classifier(FEATURES, classes=CLASSES)
        model.learn_many(self.library, [one["label"] for one in self.library])
        model.save(self.site.folder / "library.jsonl")
        self.command("import", self.site.folder / "library.jsonl")

    def start_server(self):
        self.serving = self.site.launch("serve", "--port", port := free_port())
        self.ask = Client(port).wait()

    def send_events(self):
        events = [self.new() for _ in range(2 * self.size)]
        self.produce(e | self.statement(e["id"]) if n % 2 else e for n, e in enumerate(events))

    def send_labels(self):
        self.produce(list(map(self.statement, self.some())))

    def decide(self):
        self.ask("/v1/decide", events := [self.new() for _ in range(self.size)])
        return {event["id"] for event in events}

    def post_labels(self):
        whole = self.new()
        self.ask("/v1/events", list(map(self.statement, self.some())), 202)
        self.ask("/v1/events", whole | self.statement(whole["id"]), 202)

    def edit(self):
        for door in (self.produce, lambda events: self.ask("/v1/decide", events)):
            names = self.some(3)
            for name in names:
                self.events[name]["text"] += " edited"
            door([self.events[name] for name in names])

    def load_file(self):
        """The same path each time: sorted by label, without its oldest rows, and with new ones."""
        new = [self.new() for _ in range(self.size)]
        self.rows = self.rows[5:] + [one | self.statement(one["id"]) for one in new]
        lines = map(json.dumps, sorted(self.rows, key=lambda row: row["label"]))
        (path := self.site.folder / "rows.jsonl").write_text("\n".join(lines))
        self.command("run", "--input", path)

    def review(self):
        self.settle()
        items = self.ask("/v1/review/next", {"session": "s", "count": 4})["items"]
        for item in items:
            self.ask("/v1/review/label", self.statement(item["id"], "eve") | {"session": "s"}, 202)
        name = items[0]["id"]
        self.ask(
            "/v1/review/label", {"session": "s", "id": name, "label": None, "labeler": "eve"}, 202
        )
        self.said[name] = [said for said in self.said[name] if said[0] != "eve"]

    def misdate(self):
        """A label from a clock that is an hour ahead must not outlast a later correction."""
        self.produce([self.new()], ahead=-3e8)
        self.produce([self.new()], ahead=3e8)
        first, second = self.some(2)
        self.produce([self.statement(first, "ann", "ham")], ahead=3_600)
        self.produce([self.statement(second, "ann", "ham") | {"labeled_at": time.time() + 3}])
        self.settle()
        corrections = [self.statement(name, "bob", "spam") for name in (first, second)]
        self.ask("/v1/events", corrections, 202)

    def retract(self):
        # It cannot tell whose the library's labels were, and says so.
        assert "no record of" in self.command("retract", "--labeler", "bot", status=1)
        for name, said in self.said.items():
            self.said[name] = [one for one in said if one[0] != "bot"]

    def erase(self):
        self.settle()
        self.erased.update(names := self.some(8))
        self.command("erase", *(part for name in names for part in ("--id", name)))

    def forget_subject(self):
        """Some of the subject's events are still on their way, and a later one is kept."""
        self.send_events()
        subject = self.events[self.some(1)[0]]["customer"]
        self.command("erase", "--subject", subject, status=1)
        self.erased.update(name for name, one in self.events.items() if one["customer"] == subject)
        later = self.new()
        later["customer"] = subject
        self.produce([later | self.statement(later["id"], "ann")])

    def deliver_again(self):
        again = [self.events[name] for name in sorted(self.erased)]
        self.produce(event | {"label": "ham"} for event in again[::2])
        self.ask("/v1/decide", again[1::2])

    def kill_worker(self):
        self.send_events()
        self.workers.pop(0).kill()
        self.workers.append(worker := self.site.start())
        wait_until(lambda: worker.ready, "a new worker", timeout=PATIENCE)

    def kill_server(self):
        """The server answers without Kafka's acknowledgement if that is slow to come."""
        decided, read = self.decide(), partial(self.server.read_all, self.site.kafka.journal_topic)
        wait_until(lambda: decided <= {json.loads(one.value)["~id"] for one in read()}, "journal")
        self.serving.kill()
        self.start_server()
