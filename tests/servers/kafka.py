"""A real Apache Kafka broker on loopback: in Docker where an engine answers, else from its jars."""

import hashlib
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.servers.running_kafka import PASSWORD, USER, RunningKafka
from tests.servers.support import docker_answers, free_port, freeze, make_certificates, unavailable

IMAGE = "apache/kafka:4.3.1"
POM = Path(__file__).with_name("pom.xml")
CLUSTER_ID = "c3RyZWFtbmItdGVzdC0wMQ"
GUEST = "guest"
"""A user with the same password, who has only the rights that a test grants."""
LISTENERS = {name: name for name in ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")} | {
    "MUTUAL": "SSL"
}
"""Each listener's protocol. MUTUAL requires a client certificate."""
SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")
# The tests are short, so a quick start matters more than the best compiled code.
JAVA = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
JAVA += ["-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"]


def broker_jars():
    """The folder of the broker's jars, which Maven resolves once for each version of the POM."""
    if not shutil.which("java"):
        unavailable("the Kafka tests need a Docker engine, or Java 17 and Maven: install either")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streamnb"
    jars = cache / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    if jars.is_dir():
        return jars
    if not shutil.which("mvn"):
        unavailable("the Kafka tests need a Docker engine, or Maven to fetch the broker's jars")
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={scratch}/jars"]
        maven = subprocess.run(
            ["mvn", "-q", "-B", "-f", shutil.copy(POM, scratch), *goal],
            capture_output=True,
            text=True,
        )
        if maven.returncode:
            unavailable(f"Maven could not fetch the Kafka broker: {maven.stdout[-500:]}")
        with suppress(OSError):  # Another run got there first.
            Path(scratch, "jars").rename(jars)
    return jars


class LocalBroker:
    host = "127.0.0.1"

    def __init__(self, folder, ports):
        self.folder = folder
        self.data = folder / "data"
        self._java = [*JAVA, "-cp", f"{broker_jars()}/*"]
        self._process = None

    def start(self, format_arguments):
        properties = self.folder / "server.properties"
        with (self.folder / "broker.log").open("ab") as log:
            if not self.data.exists():
                tool = [*self._java, "kafka.tools.StorageTool", *format_arguments, properties]
                subprocess.run(tool, stdout=log, stderr=log, check=True)
            self._process = subprocess.Popen(
                [*self._java, "kafka.Kafka", properties], stdout=log, stderr=log
            )

    def send_signal(self, number):
        self._process.send_signal(number)

    def freeze(self):
        freeze(self._process)

    def wait(self):
        self._process.wait(60)

    def remove(self):
        if self._process:
            self._process.kill()
            self._process.wait()


class DockerBroker:
    host = "0.0.0.0"  # Inside the container. Its ports are published on loopback.
    data = "/tmp/kafka-data"

    def __init__(self, folder, ports):
        self.folder = folder
        self._ports = ports
        self._container = None

    def start(self, format_arguments):
        if self._container:
            self._container.get_wrapped_container().start()
            return
        from testcontainers.core.container import DockerContainer

        properties = self.folder / "server.properties"
        script = (
            f"set -f; /opt/kafka/bin/kafka-storage.sh {' '.join(format_arguments)} {properties} "
            f"--ignore-formatted && exec /opt/kafka/bin/kafka-server-start.sh {properties}"
        )
        self._container = DockerContainer(IMAGE, command=["bash", "-c", script])
        self._container.with_kwargs(user="root").with_volume_mapping(self.folder, str(self.folder))
        for port in self._ports:
            self._container.with_bind_ports(port, ("127.0.0.1", port))
        self._container.start()

    def send_signal(self, number):
        self._container.get_wrapped_container().kill(int(number))

    def freeze(self):
        self.send_signal(signal.SIGSTOP)

    def wait(self):
        self._container.get_wrapped_container().wait(timeout=60)

    def remove(self):
        if self._container:
            self._container.stop()


class KafkaServer(RunningKafka):
    """One node with a listener of each kind. As a context manager it starts, and is removed."""

    def __init__(self, folder, kind=None, **properties):
        self.folder = folder = Path(folder).absolute()
        self.certificates = make_certificates(folder)
        self.ports = {listener: free_port() for listener in (*LISTENERS, "CONTROLLER")}
        kind = kind or (DockerBroker if docker_answers() else LocalBroker)
        self._broker = kind(folder, self.ports.values())
        keys = self.certificates.server_key.read_text() + self.certificates.server_cert.read_text()
        (folder / "keystore.pem").write_text(keys)
        self.properties = self._properties(folder)
        self.configure(properties)

    def configure(self, changes):
        self.properties |= changes
        lines = [
            f"{name}={value}\n" for name, value in self.properties.items() if value is not None
        ]
        (self.folder / "server.properties").write_text("".join(lines))

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self._broker.remove()
            raise
        return self

    def __exit__(self, *_):
        self._disconnect()
        self._broker.remove()

    def address(self, listener="PLAINTEXT"):
        return f"127.0.0.1:{self.ports[listener]}"

    def start(self):
        """Start, with the ports and the data of any earlier start."""
        users = [f"--add-scram={kind}=[name={USER},password={PASSWORD}]" for kind in SCRAM]
        self._broker.start(["format", "--standalone", "-t", CLUSTER_ID, *users, "-c"])
        self._connect()

    def stop(self):
        self._end(signal.SIGTERM)

    def kill(self):
        self._end(signal.SIGKILL)

    def restart(self):
        self.stop()
        self.start()

    @contextmanager
    def frozen(self):
        """Answer nothing, with every connection left open, as across a broken network."""
        self._broker.freeze()
        try:
            yield
        finally:
            self._broker.send_signal(signal.SIGCONT)

    def login(self, listener):
        authority = {"ssl_ca_file": str(self.certificates.ca)} if "SSL" in listener else {}
        return super().login(listener) | authority

    def _end(self, number):
        self._disconnect()
        self._broker.send_signal(number)
        self._broker.wait()

    def _properties(self, folder):
        protocols = LISTENERS | {"CONTROLLER": "PLAINTEXT"}
        modules = "org.apache.kafka.common.security"
        users = " ".join(f'user_{name}="{PASSWORD}"' for name in (USER, GUEST))
        logins = {"PLAIN": f"{modules}.plain.PlainLoginModule required {users};"}
        logins |= dict.fromkeys(SCRAM, f"{modules}.scram.ScramLoginModule required;")
        logins["OAUTHBEARER"] = (
            f"{modules}.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker";'
        )
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "log.dirs": self._broker.data,
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.bootstrap.servers": self.address("CONTROLLER"),
            "listeners": ",".join(f"{n}://{self._broker.host}:{p}" for n, p in self.ports.items()),
            "advertised.listeners": ",".join(f"{n}://{self.address(n)}" for n in self.ports),
            "listener.security.protocol.map": ",".join(f"{n}:{p}" for n, p in protocols.items()),
            "inter.broker.listener.name": "PLAINTEXT",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "keystore.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.certificates.ca,
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(logins),
            **{
                f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config": login
                for listener in ("sasl_plaintext", "sasl_ssl")
                for mechanism, login in logins.items()
            },
            "listener.name.sasl_plaintext.oauthbearer.connections.max.reauth.ms": 60_000,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "super.users": "User:ANONYMOUS",
            "log.retention.ms": -1,  # Some tests give their records old times.
            "auto.create.topics.enable": "false",
            "num.network.threads": 1,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "share.coordinator.state.topic.replication.factor": 1,
            "share.coordinator.state.topic.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 500,
            "log.cleaner.backoff.ms": 200,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            # A killed node may register again only once its session has run out.
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 4000,
        }


@pytest.fixture(scope="session")
def kafka_server(tmp_path_factory):
    """The shared broker. A test that stops it must start it again."""
    with KafkaServer(tmp_path_factory.mktemp("kafka")) as server:
        # Its first transaction loads a coordinator, which can outlast a client's time limit.
        with server.producer(transactional_id="first") as producer:
            producer.init_transactions()
        yield server


@pytest.fixture
def kafka_config(kafka_server):
    """A `[kafka]` section with fresh topics. For more partitions, call `new_config`."""
    return kafka_server.new_config()
