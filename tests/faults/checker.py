"""What the topics say should have happened, worked out with none of streamnb's code."""

import json
import math
from collections import Counter, defaultdict
from contextlib import closing
from statistics import fmean, pvariance

from confluent_kafka import Consumer, KafkaError, TopicPartition

from tests.faults.traffic import CLASSES, POISON_KEY
from tests.servers.support import wait_until


def read_topic(server, topic):
    """The key and value of every committed record, once no transaction is open."""
    ends = server.end_offsets(topic, "read_uncommitted")
    wait_until(
        lambda: all(end >= ends[number] for number, end in server.end_offsets(topic).items()),
        f"the transactions on {topic} to end",
        timeout=120,
        interval=0.2,
    )
    settings = {
        "bootstrap.servers": server.address(),
        "group.id": "checker",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "isolation.level": "read_committed",
        "fetch.queue.backoff.ms": 5,
        "fetch.wait.max.ms": 20,
    }
    with closing(Consumer(settings)) as consumer:
        consumer.assign([TopicPartition(topic, number, 0) for number in ends])
        while ends:
            for message in consumer.consume(10_000, 0.05):
                if not (error := message.error()):
                    yield message.key(), message.value()
                else:
                    assert error.code() == KafkaError._PARTITION_EOF, error
                    ends.pop(message.partition(), None)


class Recount:
    """`withdrawn` are the labelers whose statements `streamnb retract` has taken out."""

    def __init__(self, records, withdrawn):
        self.records = 0
        self.unlabelled, self.poison = set(), set()
        events, holding = {}, {}
        for key, value in records:
            self.records += 1
            if key.startswith(POISON_KEY):
                self.poison.add(key)
                continue
            event = json.loads(value)
            name = event["id"]
            if "text" in event:
                events[name] = event["text"], event["colour"], event["size"]
            if not event.keys() & {"label", "retract"}:
                self.unlabelled.add(name)
            elif event.get("labeler") not in withdrawn:
                said = event.get("labeled_at", ""), event.get("label", "")
                holding[name] = max(holding.get(name, said), said)

        self.counts, self._sizes = Counter(), defaultdict(list)
        for name, (_, label) in holding.items():
            if label and name in events:
                text, colour, size = events[name]
                self.counts.update(("text", token, label) for token in text.split())
                self.counts.update([("colour", colour, label), ("class", "", label)])
                self._sizes[label].append(size)

    def posteriors(self, events):
        """Laplace smoothing, as in a textbook."""
        values, totals = defaultdict(set), Counter()
        for (feature, value, label), count in self.counts.items():
            values[feature].add(value)
            totals[feature, label] += count
        normals = {label: (fmean(x), pvariance(x)) for label, x in self._sizes.items()}

        def weight(event, label):
            mean, variance = normals[label]
            density = math.exp(-((event["size"] - mean) ** 2) / (2 * variance)) / variance**0.5
            return (
                (totals["class", label] + 1)
                * density
                * math.prod(
                    (self.counts[name, value, label] + 1)
                    / (totals[name, label] + len(values[name]))
                    for name in ("text", "colour")
                    for value in event[name].split()
                    if value in values[name]
                )
            )

        weights = [{label: weight(event, label) for label in CLASSES} for event in events]
        return [{label: one[label] / sum(one.values()) for label in one} for one in weights]


def stored_counts(snapshot):
    counts = Counter()
    with snapshot.open() as lines:
        for row in map(json.loads, lines):
            if row.get("table") == "classes":
                pairs = zip(row["value"]["names"], row["value"]["labels"], strict=True)
                counts.update({("class", "", label): count for label, count in pairs})
            elif row.get("table", "").startswith("counts/") and row["key"]:
                feature = row["table"].removeprefix("counts/")
                for label, count in row["by_class"].items():
                    counts[feature, row["key"], label] = count
    return counts


def check_counts(stored, expected):
    lost, doubled = expected - stored, stored - expected
    assert not lost, f"{len(lost)} counts are too low, such as {list(lost)[:5]}"
    assert not doubled, f"{len(doubled)} counts are too high, such as {list(doubled)[:5]}"


def check_published(kind, names, expected, *, exactly_once):
    """Returns how many messages came more than once."""
    found = Counter(names)
    missing, stray = expected - found.keys(), found.keys() - expected
    repeated = [name for name, count in found.items() if count > 1]
    assert not missing, f"{len(missing)} {kind} are missing, such as {sorted(missing)[:5]}"
    assert not stray, f"{len(stray)} {kind} answer nothing, such as {sorted(stray)[:5]}"
    assert not (exactly_once and repeated), f"{len(repeated)} {kind} came twice: {repeated[:5]}"
    return len(repeated)
