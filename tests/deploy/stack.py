"""The Compose stack as processes on loopback: its own settings, with only addresses changed."""

import json
import os
import re
import shutil
import signal
import subprocess
from collections import defaultdict
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from urllib.parse import urlencode

import yaml
from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaError

from tests.deploy.files import DEPLOY, read_yaml
from tests.programs import program
from tests.servers.kafka import LocalBroker
from tests.servers.redis import RedisServer
from tests.servers.support import free_port, wait_until

PATIENCE = 120
_ADDRESS = re.compile(r"(?:redis|kafka|127\.0\.0\.1|(?<=//)):(\d+)")


def get(port, path):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as http:
        http.request("GET", path)
        return http.getresponse().read().decode()


class Container:
    """A service's process, in a group of its own so that a pipeline ends with it."""

    def __init__(self, command, log, port=None, **options):
        self.log, self.port, self._options = log, port, options
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                command, stdout=output, stderr=output, start_new_session=True, **options
            )

    def succeeds(self, command):
        """As `docker compose exec` would."""
        assert self.process.poll() is None, self.log.read_text()
        return subprocess.run(command, capture_output=True, **self._options).returncode == 0

    def ends_well(self):
        assert self.process.wait(PATIENCE) == 0, self.log.read_text()

    def close(self):
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Stack(ExitStack):
    def __init__(self, services, image):
        super().__init__()
        self._services, self._image, self._folder = services, image, image.root
        self._ports = defaultdict(free_port)
        """What stands for each port of the Compose network."""
        self.workers = []

    def start(self):
        self._start_redis()
        self._start_kafka()
        worker = self._services["worker"]
        self.workers = [self.run("worker") for _ in range(worker["deploy"]["replicas"])]
        self._start_prometheus()
        for one in self.workers:
            _, *check = worker["healthcheck"]["test"]
            check = [_ADDRESS.sub(f"127.0.0.1:{one.port}", word) for word in check]
            self.wait(lambda one=one, check=check: one.succeeds(check), "the health check")
        self.wait(lambda: self.query("sum(streamnb_ready)") == {(): 2}, "a scrape of both workers")

    def run(self, name):
        service, image, port = self._services[name], self._image, free_port()
        for volume in service["volumes"]:
            shutil.copy(volume["source"], image.inside(volume["target"]))
        variables = image.variables | self._environment(name)
        variables |= {"STREAMNB_METRICS__HOST": "127.0.0.1", "STREAMNB_METRICS__PORT": str(port)}
        variables |= {"STREAMNB_SERVE__HOST": "127.0.0.1", "STREAMNB_SERVE__PORT": str(port)}
        command = [*(service["entrypoint"] or image.entrypoint), *service["command"]]
        log = self._folder / f"{name}-{port}.log"
        container = Container(command, log, port, cwd=image.folder, env=variables)
        return self.enter_context(closing(container))

    def wait(self, condition, what):
        what = f"{what} (logs are in {self._folder})"
        errors = (OSError, json.JSONDecodeError, KafkaError)
        return wait_until(condition, what, timeout=PATIENCE, interval=0.3, ignoring=errors)

    def prometheus(self, path, **parameters):
        reply = json.loads(get(self._ports["9090"], f"/api/v1/{path}?{urlencode(parameters)}"))
        assert reply["status"] == "success", reply
        return reply["data"]

    def query(self, expression):
        """Values by their labels, as a tuple of pairs."""
        found = self.prometheus("query", query=expression)["result"]
        return {tuple(sorted(one["metric"].items())): float(one["value"][1]) for one in found}

    def count(self, topic):
        """How many records the topic holds, asked through the port that the host is given."""
        with KafkaConsumer(bootstrap_servers=f"127.0.0.1:{self._ports['9092']}") as consumer:
            numbers = consumer.partitions_for_topic(topic) or ()
            return sum(consumer.end_offsets([TopicPartition(topic, n) for n in numbers]).values())

    def _environment(self, name):
        return {
            key: _ADDRESS.sub(lambda found: f"127.0.0.1:{self._ports[found[1]]}", value)
            for key, value in self._services[name]["environment"].items()
        }

    def _start_redis(self):
        _, *options = " ".join(self._services["redis"]["command"]).split(" --")
        self._ports["6379"] = self.enter_context(RedisServer(self._folder, *options)).port

    def _start_kafka(self):
        broker = LocalBroker(self._folder, ())
        variables = self._environment("kafka") | {"KAFKA_LOG_DIRS": broker.data}
        cluster = variables.pop("CLUSTER_ID")
        (self._folder / "server.properties").write_text(
            "".join(
                f"{name.removeprefix('KAFKA_').lower().replace('_', '.')}={value}\n"
                for name, value in variables.items()
            )
        )
        self.callback(broker.remove)
        broker.start(["format", "-t", cluster, "-c"])
        log = self._folder / "broker.log"
        self.wait(lambda: "Kafka Server started" in log.read_text(), "Kafka")

    def _start_prometheus(self):
        config = read_yaml("prometheus/prometheus.yml")
        config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
        [job] = config["scrape_configs"]
        del job["dns_sd_configs"]
        job["static_configs"] = [{"targets": [f"127.0.0.1:{one.port}" for one in self.workers]}]
        (self._folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        command = [
            program("prometheus"),
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=prometheus",
            f"--web.listen-address=127.0.0.1:{self._ports['9090']}",
        ]
        log = self._folder / "prometheus.log"
        self.enter_context(closing(Container(command, log, cwd=self._folder)))
