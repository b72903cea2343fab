"""streamnb as a user runs it: a config in a folder, commands, and worker processes."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from streamnb.config import load_config
from streamnb.stores import open_store
from tests.servers.support import free_port, wait_until

PATIENCE = 120
QUICK_GROUP = {"session.timeout.ms": 3_000, "heartbeat.interval.ms": 300}
"""Settings under which a dead worker's partitions move soon."""


def toml(value):
    if isinstance(value, dict):
        pairs = (f"{json.dumps(key)} = {toml(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    return json.dumps(value)


def spawn(arguments, folder, variables, stdout, stderr):
    with stdout.open("ab") as out, stderr.open("ab") as err:
        command = [sys.executable, "-m", "streamnb", *arguments]
        return subprocess.Popen(
            command, cwd=folder, env=os.environ | variables, stdout=out, stderr=err
        )


class Command:
    """A running `streamnb`, whose output goes to files that begin with `stem`."""

    def __init__(self, launch, arguments, stem, variables):
        self.port = free_port()
        self._files = stem.with_suffix(".out"), stem.with_suffix(".log")
        for file in self._files:
            file.touch()
        variables = variables | {"STREAMNB_METRICS__PORT": str(self.port)}
        self.process = launch(list(map(str, arguments)), stem.parent, variables, *self._files)

    @property
    def stdout(self):
        return self._files[0].read_text()

    @property
    def log(self):
        return self._files[1].read_text()

    @property
    def alive(self):
        return self.process.poll() is None

    def get(self, path):
        """The status and the text of a page; (None, "") while the worker does not answer."""
        try:
            with closing(HTTPConnection("127.0.0.1", self.port, timeout=5)) as connection:
                connection.request("GET", path)
                answer = connection.getresponse()
                return answer.status, answer.read().decode()
        except OSError:
            return None, ""

    @property
    def ready(self):
        assert self.alive, f"the worker ended: {self.log[-3_000:]}"
        return self.get("/readyz")[0] == 200

    def waits_for(self, part):
        return self.get("/readyz") == (503, f"waiting for {part}\n")

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"streamnb_{name}" and labels.items() <= sample.labels.items()
        )

    def signal(self, number):
        self.process.send_signal(number)

    def ends_with(self, status):
        assert self.process.wait(3 * PATIENCE) == status, self.log[-3_000:]
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()


class Deployment:
    """`sections` are those of the config. Closing it kills whatever still runs."""

    def __init__(self, folder, kafka_server, launch=spawn, **sections):
        self.folder, self.server, self._launch = Path(folder), kafka_server, launch
        self.folder.mkdir(parents=True, exist_ok=True)
        self.configure(sections)
        self.commands = []

    def configure(self, sections):
        self.sections, path = sections, self.folder / "streamnb.toml"
        path.write_text("".join(f"{name} = {toml(table)}\n" for name, table in sections.items()))
        self.config = load_config(path)
        self.kafka = self.config.kafka

    def close(self):
        for command in self.commands:
            command.kill()

    def launch(self, *arguments, **variables):
        stem = self.folder / f"{len(self.commands):03}-{arguments[0]}"
        self.commands.append(Command(self._launch, arguments, stem, variables))
        return self.commands[-1]

    def command(self, *arguments):
        return self.launch(*arguments).ends_with(0)

    def start(self, *arguments, **variables):
        return self.launch("run", *arguments, **variables)

    def printed(self):
        return "".join(command.stdout + command.log for command in self.commands)

    def stop(self, *workers):
        for worker in workers:
            worker.signal(signal.SIGTERM)
        for worker in workers:
            assert "stopped at model version" in worker.ends_with(0).log

    def positions(self):
        """How far the store has learned, by (topic, partition)."""
        with closing(open_store(self.config)) as store:
            streams = {name.rpartition(":"): at for name, at in store.positions().items()}
        return {(topic, int(n)): at.offset for (topic, _, n), at in streams.items() if topic}

    def ends(self):
        return {
            (topic, number): end
            for topic in self.config.input_topics
            for number, end in self.server.end_offsets(topic).items()
        }

    def has_passed(self, ends):
        """Whether everything below these offsets is both learned and published."""
        cursors = self.positions(), self.server.committed(self.config.group_id)
        return all(one.get(key, 0) >= end for one in cursors for key, end in ends.items())

    def catch_up(self):
        ends = self.ends()
        wait_until(lambda: self.has_passed(ends), "the workers", timeout=PATIENCE, interval=0.1)

    def messages(self, kind):
        topic = getattr(self.kafka, f"{kind}_topic")
        return [json.loads(record.value) for record in self.server.read_all(topic)]
