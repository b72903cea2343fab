"""The real worker and a real store, fed by hand from a list that behaves like a partition."""

import json
from collections import Counter, defaultdict
from typing import NamedTuple

import pytest

from streamnb import Classifier
from streamnb.config import Config
from streamnb.ledger.commands import Command
from streamnb.ledger.undoing import give
from streamnb.model.decisions import decide
from streamnb.positions import Move, Position
from streamnb.stores import open_store
from streamnb.transports.protocol import Run, SourceStatus
from streamnb.worker.loop import Worker

FEATURES = {"text": "text", "colour": "categorical", "size": "gaussian"}


class Message(NamedTuple):
    """A record with more than a value."""

    value: object
    key: bytes | None = None
    headers: list | None = None


def configured(url="memory://", features=FEATURES, read="replica", **sections):
    return Config.parse({"features": features, "store": {"url": url, "read": read}, **sections})


class Rig:
    """A worker's source, sink, monitor and clock in one."""

    def __init__(self, config, store=None, stream="events:0"):
        self.config, self.store, self.stream = config, store or open_store(config), stream
        self.now, self.timestamp, self.log = 1_000.0, None, ""
        self.records, self.cursor, self.published = [], 0, 0
        self.envelopes = defaultdict(lambda: Message(None))
        self.messages, self.reports, self.outages = defaultdict(list), [], []
        self.worker = Worker(config, self.store, self, self, self, clock=lambda: self.now)
        self.worker.writer.open()

    @property
    def model(self):
        self.worker.replica.sync()
        return self.worker.replica.model

    @property
    def outcomes(self):
        return dict(sum((report.outcomes for report in self.reports), Counter()))

    @property
    def verdicts(self):
        return [verdicts for report in self.reports for verdicts in report.verdicts]

    def feed(self, *events):
        """Run the worker over more records, and return the predictions that they got."""
        before = len(self.messages["predictions"])
        for offset, event in enumerate(events, len(self.records)):
            self.envelopes[offset] = event if isinstance(event, Message) else Message(None)
        events = [event.value if isinstance(event, Message) else event for event in events]
        self.records += [e if isinstance(e, bytes) else json.dumps(e).encode() for e in events]
        self.worker.run()
        return self.messages["predictions"][before:]

    def restarted(self, config):
        """Another worker on the same store, which reads a stream of its own."""
        return Rig(config, self.store, self.stream + "+")

    def beside(self, topic):
        """Another worker on the same store, which reads this topic."""
        return Rig(self.config, self.store, f"{topic}:0")

    def letters(self):
        return [(letter["reason"], letter["message"]) for letter in self.messages["dead_letters"]]

    def counts(self):
        classes = self.model.classes
        return dict(zip(classes.listed, classes.labels[classes.order].tolist(), strict=True))

    def probabilities(self, events, *, textbook=True):
        """Scores without a trace in the ledger. The textbook's answers show the counts alone."""
        replica = self.worker.replica
        replica.sync()
        inputs = replica.model.read(events, {})
        replica.sync(inputs)
        return decide(
            model := replica.model, inputs, model.posterior(inputs, textbook=textbook)
        ).probability_dicts()

    def poll(self, limit):
        if not (values := self.records[self.cursor : self.cursor + limit]):
            return None
        self._stored = self.store.positions().get(self.stream)
        offsets = range(self.cursor, self.cursor + len(values))
        learned = self._stored.offset if self._stored else 0
        return [
            Run(
                place=self.stream,
                offsets=offsets,
                values=values,
                end=offsets.stop,
                keys=[self.envelopes[offset].key for offset in offsets],
                headers=[self.envelopes[offset].headers for offset in offsets],
                log=self.log,
                learn_from=learned,
                publish_from=self.published,
                timestamps=self.timestamp and [self.timestamp] * len(values),
            )
        ]

    def moves(self, runs, changed):
        move = Move(self._stored, Position(runs[0].end, "topic"))
        return {self.stream: move} if runs[0].end > runs[0].learn_from else {}

    def done(self, runs, moves):
        self.cursor = runs[0].end

    def retry(self, runs):
        pass

    def status(self):
        return SourceStatus()

    def commands(self):
        return None

    def publish(self, channel, values, keys=None, headers=None):
        self.messages[channel] += (json.loads(value) if value[0] else value for value in values)

    def flush(self):
        pass

    def batch(self, report):
        self.reports.append(report)

    def state(self, state):
        self.last_state = state

    def working(self, *, ready):
        pass

    def outage(self, part, lag):
        self.outages.append(part)

    def summary(self, *, final):
        return None


def fresh_fit(labelled, probes, features=FEATURES, **options):
    """What the textbook says of the probes, from only these events."""
    model = Classifier(features, weigh=False, **options)
    model.learn_many(labelled, [event["label"] for event in labelled])
    return close_to(model.predict_proba_many(probes))


def close_to(probabilities):
    return [pytest.approx(row, abs=1e-9) for row in probabilities]


def retract(config, store, labeler, since=None, **options):
    return give(config, store, Command.retract(config, labeler, since), **options)


def erase(config, store, *ids, dry_run=False, **whose):
    return give(config, store, Command.erase(config, ids, **whose), dry_run=dry_run)
