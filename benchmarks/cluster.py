"""A real Kafka and a real Redis on loopback, and contenders running against them."""

import json
import re
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from urllib.request import urlopen

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.measure import STREAMNB, load
from tests.servers.kafka import KafkaServer
from tests.servers.redis import RedisServer
from tests.servers.support import free_port


class Cluster:
    def __init__(self, folder, kafka, redis):
        self.folder, self.kafka, self.redis = folder, kafka, redis
        self.server = kafka.address()
        self.port = free_port()
        self.sentences = load("movie-sentences")

    def topic(self, partitions=1):
        name = uuid.uuid4().hex
        self.kafka.create_topics([name], partitions)
        return name

    def event(self, number, labelled_every):
        """An id and its JSON. Each pass over the sentences labels others than the one before."""
        passes, index = divmod(number, len(self.sentences))
        event = self.sentences[index] | {"id": str(number)}
        if not labelled_every or (index + passes) % labelled_every:
            del event["label"]
        return event["id"], json.dumps(event)

    def producer(self, **settings):
        return Producer({"bootstrap.servers": self.server, "socket.nagle.disable": True} | settings)

    @contextmanager
    def reader(self, topic):
        settings = {"bootstrap.servers": self.server, "group.id": uuid.uuid4().hex}
        with closing(Consumer(settings | {"enable.auto.commit": False})) as consumer:
            if topic:
                consumer.assign([TopicPartition(topic, 0, 0)])
            yield consumer

    def metric(self, name):
        """The running worker's value of a metric that has one series."""
        with urlopen(f"http://127.0.0.1:{self.port}/metrics", timeout=10) as reply:
            return float(re.search(rf"^streamnb_{name}{{.*}} (.+)", reply.read().decode(), re.M)[1])

    def rival(self, name):
        rivals = [sys.executable, "-m", "benchmarks.rivals"]
        return lambda source, sink: [*rivals, name, self.server, source, sink]

    def worker(self, client, delivery="at_least_once", extra=""):
        def command(source, sink):
            self.redis.call("FLUSHALL")
            path = self.folder / "streamnb.toml"
            path.write_text(f"""
                features.text = "text"
                store.url = "{self.redis.url}"
                metrics.port = {self.port}
                log.level = "warning"
                {"" if "model.weigh" in extra else "model.weigh = false"}
                {extra}
                [kafka]
                bootstrap_servers = "{self.server}"
                group_id = "{uuid.uuid4().hex}"
                input_topics = ["{source}"]
                predictions_topic = "{sink}"
                create_topics = true
                client = "{client}"
                delivery = "{delivery}"
            """)
            return [*STREAMNB, "run", "-c", str(path)]

        return command


@contextmanager
def start():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name in ("kafka", "redis"):
            (folder / name).mkdir()
        kafka = stack.enter_context(KafkaServer(folder / "kafka"))
        yield Cluster(folder, kafka, stack.enter_context(RedisServer(folder / "redis")))


@contextmanager
def running(command):
    with subprocess.Popen(command) as process:
        try:
            yield process
            assert process.poll() is None, f"{command} ended by itself"
        finally:
            process.kill()
