"""A worker with no model: it notes what it would learn, and echoes what it would publish."""

import time
from contextlib import contextmanager
from threading import Event, Lock, Thread

from streamnb.config import Config
from streamnb.errors import ConflictError, UnavailableError
from streamnb.positions import Move, Position
from streamnb.stores import open_store
from streamnb.stores.protocol import Edit, Head
from streamnb.transports.kafka import KafkaTransport
from tests.servers.support import wait_until

CLIENTS = ["kafka-python", "confluent"]
DELIVERIES = ["at_least_once", "exactly_once"]


def numbered(start, stop):
    return [b"%d" % number for number in range(start, stop)]


def config_with(kafka, **sections):
    return Config.parse({"features": {"x": "text"}, "kafka": kafka, **sections})


class Echo:
    def __init__(self, config, *, drain):
        self.store = open_store(config)
        self.transport = KafkaTransport(config, self, drain=drain)
        self.learned, self.published, self.outages = [], [], []
        self.stepping = Lock()
        """Whoever holds it keeps a running echo between two steps."""

    def positions(self, streams=None):
        return self.store.positions(streams)

    def advance(self, moves):
        self.store.advance(moves)

    def step(self, limit=500):
        runs = self.transport.poll(limit)
        if runs:
            self.handle(runs)
        return runs

    def handle(self, runs):
        moves = self.transport.moves(runs, 0)
        try:
            if moves:
                self.store.advance(moves)
        except ConflictError:
            self.transport.retry(runs)
            return
        for run in runs:
            records = list(zip(run.offsets, run.values, strict=True))
            self.learned += [value for offset, value in records if offset >= run.learn_from]
            fresh = [value for offset, value in records if offset >= run.publish_from]
            self.transport.publish("predictions", fresh, fresh)
            self.published += fresh
        self.transport.done(runs, moves)

    def until(self, condition):
        wait_until(lambda: (self.step(), condition())[1], interval=0)

    def until_learned(self, count):
        self.until(lambda: len(self.learned) >= count)

    def until_placed(self):
        self.until(lambda: self.transport.status().lag)

    def next_runs(self, limit=500):
        return wait_until(lambda: self.transport.poll(limit), "records", interval=0)

    def drain(self, **waiting):
        wait_until(lambda: self.step() is None, "the end", interval=0, **waiting)
        self.transport.close()
        return self

    def drain_through_outages(self):
        return self.drain(timeout=60, ignoring=UnavailableError)

    @contextmanager
    def running(self, limit=500, pause=0.0):
        """Step on a thread, waiting out outages, until the block ends or the input is drained."""
        stop, errors = Event(), []

        def work():
            while not stop.wait(pause):
                try:
                    with self.stepping:
                        if self.step(limit) is None:
                            break
                except UnavailableError as error:
                    self.outages.append(error)
                    time.sleep(0.1)
                except Exception as error:
                    errors.append(error)
                    break
            self.transport.close()

        thread = Thread(target=work, daemon=True)
        thread.start()
        try:
            yield thread
        finally:
            stop.set()
            thread.join()
            if errors:
                raise errors[0]


class Rig:
    """Fresh topics, a group and a store, shared by any number of Echoes."""

    def __init__(self, server, folder, partitions=1, **kafka):
        self.server = server
        fresh = server.new_config(partitions)
        outputs = [name for key, name in fresh.items() if key.endswith("_topic")]
        self._topics = fresh["input_topics"] + outputs
        self.kafka = fresh | kafka
        [self.topic] = self.kafka["input_topics"]
        self.stream = f"{self.topic}:0"
        self._store = {"url": f"sqlite:///{folder / self.kafka['group_id']}.db"}
        self._echoes = []
        self.store = open_store(self.config())
        self.store.commit(None, Head.first(), {}, Edit(), {})

    def config(self, **kafka):
        return config_with(self.kafka | kafka, store=self._store)

    def echo(self, *, drain=True, **kafka):
        self._echoes.append(Echo(self.config(**kafka), drain=drain))
        return self._echoes[-1]

    def produce(self, values, **options):
        self.server.produce(self.topic, values, **options)

    def output(self, kind="predictions"):
        return [record.value for record in self.server.read_all(self.kafka[f"{kind}_topic"])]

    def committed(self):
        return self.server.committed(self.kafka["group_id"]).get((self.topic, 0))

    def position(self):
        return self.store.positions()[self.stream]

    def set_position(self, offset):
        old = self.position()
        self.store.advance({self.stream: Move(old, Position(offset, old.identity))})

    def close(self):
        for echo in self._echoes:
            echo.transport.close()
            echo.store.close()
        self.store.close()
        # Every partition left behind slows the broker's next restart.
        self.server.admin.delete_topics(self._topics, raise_errors=False)
