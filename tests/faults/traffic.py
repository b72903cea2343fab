"""Generated events of every kind, sent in transactions while the faults happen."""

import json
import random
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count
from threading import Event, RLock

from confluent_kafka import KafkaException, Producer

CLASSES = ("a", "b", "c")
FEATURES = {"text": "text", "colour": "categorical", "size": "gaussian"}
POISON = (b'{"text": ', b"\xff\xfe", None, b"[]", b'{"text": {}}', b'{"text": "x", "label": "z"}')
POISON_KEY = b"poison"
_BURST = 250
_MOST_AT_ONCE = 5_000
_PAUSE_SECONDS = 0.1


class Events:
    """Every event has a token of its own, so that a lost one and a doubled one cannot cancel."""

    def __init__(self, seed, *, feedback):
        self.rogue = "rogue-0"
        """A labeler whose labels a fault may withdraw."""
        self._draw, self._numbers, self._feedback = random.Random(seed), count(), feedback
        self._recent = deque(maxlen=5_000)
        self._last_said = None

    def take(self, events):
        """Records, as pairs of key and value. Each has a key of its own, and so any partition."""
        return [self._record(next(self._numbers)) for _ in range(events)]

    def features(self, number):
        draw = self._draw
        return {
            "text": f"only{number} word{draw.randrange(40)} word{draw.randrange(400)}",
            "colour": draw.choice(("red", "green", "blue")),
            "size": round(draw.gauss(10, 3), 3),
        }

    def _record(self, number):
        lot = self._draw.random()
        if lot < 0.02:
            return b"%s %d" % (POISON_KEY, number), self._draw.choice(POISON)
        if self._feedback and self._recent and lot < 0.35:
            event = self._speak(number)
        else:
            event = {"id": f"e{number}", **self.features(number)}
            self._recent.append(event["id"])
            if self._draw.random() < 0.5:
                event |= self._statement(number, "first") | {"label": self._draw.choice(CLASSES)}
        return b"%d" % number, json.dumps(event).encode()

    def _speak(self, number):
        """A late label, a correction, a retraction or a repeat. It may overtake its event."""
        draw, lot = self._draw, self._draw.random()
        if self._last_said and lot < 0.15:
            return self._last_said
        labeler = draw.choice(("first", "second", self.rogue))
        said = {"id": self._recent[-draw.randint(1, len(self._recent))]}
        said |= self._statement(number, labeler)
        said |= {"retract": True} if lot < 0.3 else {"label": draw.choice(CLASSES)}
        if labeler != self.rogue:  # A repeat would bring a withdrawn label back.
            self._last_said = said
        return said

    def _statement(self, number, labeler):
        """No two have one time, so what holds does not depend on the order of arrival."""
        at = datetime.fromtimestamp(number, UTC).isoformat()
        return {"labeler": labeler, "labeled_at": at} if self._feedback else {}


class Traffic:
    """Sends a trickle, and bursts until `sent` reaches `quota`. A tenth of it is aborted."""

    def __init__(self, address, topic, events, encoded, trickle):
        self._encoded, self._trickle = encoded, trickle
        self._brokers = len(address.split(","))
        """Each does the work of every transaction, so with more of them there are fewer."""
        self.sent = self.quota = self.aborted = 0
        self._address, self._topic, self._events = address, topic, events
        self._producer = None
        self._lock, self._stop = RLock(), Event()
        self._pool = ThreadPoolExecutor(1)
        self._sending = self._pool.submit(self._run)

    def stop(self):
        self._stop.set()
        self._pool.shutdown()
        self._producer = None

    def check(self):
        if self._sending.done():
            self._sending.result()

    @contextmanager
    def paused(self):
        with self._lock:
            yield
            self._producer = None  # The topic may be another by now.

    def _run(self):
        for transaction in count():
            if self._stop.wait(_PAUSE_SECONDS * (0.2 if self.sent < self.quota else self._brokers)):
                return
            with self._lock:
                try:
                    if transaction % 10 == 5:
                        self._abort_some()
                    else:
                        self._commit_some()
                except KafkaException:
                    self._producer = None  # Whether it went in, the topic will tell.

    def _commit_some(self):
        due = (self.quota - self.sent) // 4
        records = self._events.take(
            min(max(due, _BURST), _MOST_AT_ONCE)
            if self.sent < self.quota
            else self._trickle * self._brokers
        )
        self._begin(records).commit_transaction(30)
        self.sent += len(records)

    def _abort_some(self):
        ghosts = [{"text": "ghost", "label": CLASSES[0]}, {"id": "ghost", "text": "ghost"}]
        producer = self._begin([(None, json.dumps(ghost)) for ghost in ghosts])
        producer.flush(30)
        producer.abort_transaction(30)
        self.aborted += 1

    def _begin(self, records):
        if self._producer is None:
            settings = {"bootstrap.servers": self._address, "transactional.id": self._topic}
            settings |= {
                "topic.metadata.refresh.interval.ms": 2_000,
                "transaction.timeout.ms": 20_000,
            }
            self._producer = Producer(settings | {"log_level": 0, "reconnect.backoff.max.ms": 500})
            self._producer.init_transactions(30)
            self._producer.list_topics(self._topic, 30)
        self._producer.begin_transaction()
        for key, value in records:
            is_event = key and not key.startswith(POISON_KEY)
            self._producer.produce(self._topic, self._encoded(value) if is_event else value, key)
        return self._producer
