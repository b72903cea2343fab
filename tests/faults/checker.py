"""What the topics say should have happened, worked out with none of streamnb's code."""

import json
import math
from base64 import urlsafe_b64encode
from collections import Counter, defaultdict
from contextlib import closing
from hashlib import blake2b
from itertools import pairwise
from statistics import fmean, pvariance

from confluent_kafka import Consumer, KafkaError, TopicPartition

from tests.faults.traffic import CLASSES, POISON_KEY
from tests.servers.support import wait_until

_HASHED = "pairs of fields#pairs of fields"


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

    def __init__(self, records, withdrawn, *, weighed, tenants):
        self._weighed, self._tenants = weighed, tenants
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
                self.counts.update(self.keys_of(text, colour, size, label))
                self._sizes[label].append(size)

    def keys_of(self, text, colour, size, label):
        """All that one label counts, as table, key and class. Each colour is a tenant."""
        keys = [*(("text", token) for token in text.split()), ("colour", colour)]
        keys += derived_keys(text, size) if self._weighed else ()
        if self._tenants:
            scope = urlsafe_b64encode(blake2b(colour.encode(), digest_size=9).digest()).decode()
            keys += [(f"tenant {table}", scope + key) for table, key in keys]
        return [(*key, label) for key in (*keys, ("class", ""))]

    def posteriors(self, events):
        """Laplace smoothing, as in a textbook."""
        values, totals = defaultdict(set), Counter()
        for (feature, value, label), count in self.counts.items():
            if feature in ("class", "text", "colour"):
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


def derived_text_keys(text):
    words, padded = text.split(), f" {text} "
    keys = [("text#words", word) for word in set(words)]
    keys += [("text#pairs", pair) for pair in {*map(" ".join, pairwise(["^", *words, "$"]))}]
    keys += [("text#runs", run) for run in {padded[at : at + 4] for at in range(len(padded) - 3)}]
    return [*keys, ("text#length", f"{(len(text) ** 2).bit_length():02}")]


def recount_texts(events):
    """The counts of a default model whose one feature is these labelled events' text."""
    counts = Counter()
    for event in events:
        keys = [("text", token) for token in event["text"].split()]
        keys += [*derived_text_keys(event["text"]), ("class", "")]
        counts.update((*key, event["label"]) for key in keys)
    return counts


def derived_keys(text, size):
    """A pair of fields is counted under a hash, so only how many there are is checked."""
    keys = [*derived_text_keys(text), (_HASHED, "")]
    fraction, exponent = math.frexp(abs(size))
    for table, bands in (("size#coarse bands", 2), ("size#fine bands", 16)):
        band = 2 * ((exponent + 1100) * bands + int((2 * fraction - 1) * bands)) + (size < 0)
        digits = (((band if size else 1) >> 6 * place) % 64 for place in range(6, -1, -1))
        keys.append((table, "".join(chr(48 + digit) for digit in digits)))
    return keys


def stored_counts(snapshot):
    """The counts, and the derived tables from which the rarest keys have been removed."""
    counts, pruned = Counter(), set()
    with snapshot.open() as lines:
        for row in map(json.loads, lines):
            role, _, name = row.get("table", "").partition("/")
            table = "tenant " * (role == "tenant-counts") + (name.rpartition("#")[0] or name)
            if role == "classes":
                pairs = zip(row["value"]["names"], row["value"]["labels"], strict=True)
                counts.update({("class", "", label): count for label, count in pairs})
            elif role in ("counts", "tenant-counts") and row["key"]:
                key = row["key"][:-7] if table.endswith(_HASHED) else row["key"]
                counts.update({(table, key, label): n for label, n in row["by_class"].items()})
            elif role == "counts" and "#" in name and row["value"]["pruned"]:
                pruned.add(table)
    return counts, pruned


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
