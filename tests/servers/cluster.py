"""Three real brokers on loopback, with every partition on all three."""

import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from types import MappingProxyType

from kafka import TopicPartition
from kafka.errors import KafkaError

from tests.servers.kafka import CLUSTER_ID, KafkaServer, LocalBroker
from tests.servers.proxy import Proxy
from tests.servers.running_kafka import RunningKafka
from tests.servers.support import free_port, wait_until

_REPLICATED = {
    "default.replication.factor": 3,
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "min.insync.replicas": 2,
    "transaction.state.log.min.isr": 2,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 2_000,
    "auto.leader.rebalance.enable": "false",
    "controller.quorum.bootstrap.servers": None,
}
_OFFSETS = TopicPartition("__consumer_offsets", 0)


class KafkaCluster(RunningKafka):
    """Its listener PROXIED is reached through `proxies`, which a test may cut."""

    admin_options = MappingProxyType({"request_timeout_ms": 10_000, "metadata_max_age_ms": 1_000})

    def __init__(self, folder, **properties):
        self.folder = folder
        self.nodes = {n: KafkaServer(folder / f"broker-{n}", LocalBroker) for n in (1, 2, 3)}
        self.proxies, self.proxies_lock = [], Lock()
        voters = ",".join(f"{n}@{node.address('CONTROLLER')}" for n, node in self.nodes.items())
        for number, node in self.nodes.items():
            self.proxies.append(proxy := Proxy(port := free_port()))
            node.ports["PROXIED"] = proxy.port
            added = {
                "listeners": f"PROXIED://127.0.0.1:{port}",
                "advertised.listeners": f"PROXIED://{proxy.address}",
                "listener.security.protocol.map": "PROXIED:PLAINTEXT",
            }
            own = {name: f"{node.properties[name]},{more}" for name, more in added.items()}
            own |= {"node.id": number, "controller.quorum.voters": voters}
            node.configure(_REPLICATED | own | properties)

    def __enter__(self):
        try:
            with ThreadPoolExecutor() as pool:
                list(pool.map(self._launch, self.nodes))
            self._connect()
            self._until(lambda: len(self.admin._manager.cluster.brokers()) == 3, "three brokers")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._disconnect()
        for node, proxy in zip(self.nodes.values(), self.proxies, strict=True):
            node.__exit__()
            proxy.close()

    def address(self, listener="PLAINTEXT"):
        return ",".join(node.address(listener) for node in self.nodes.values())

    def end_node(self, number, *, crash):
        self.nodes[number]._end(signal.SIGKILL if crash else signal.SIGTERM)
        self._reconnect()
        self._until(
            lambda: all(one["leader_id"] not in (number, -1) for one in self.partitions().values()),
            f"others to lead for broker {number}",
        )
        self._reconnect()

    def start_node(self, number):
        self._launch(number)
        self._until(
            lambda: all(len(one["isr_nodes"]) == 3 for one in self.partitions().values()),
            f"broker {number} to be in step",
        )
        self._reconnect()

    def partitions(self):
        topics = self.admin.describe_topics()
        return {
            TopicPartition(topic["name"], one["partition_index"]): one
            for topic in topics
            for one in topic["partitions"]
        }

    def change_leaders(self):
        """Every partition's leadership goes to the next broker."""
        before = {key: one["leader_id"] for key, one in self.partitions().items()}
        replicas = {key: [(n + step) % 3 + 1 for step in range(3)] for key, n in before.items()}
        self.admin.alter_partition_reassignments(replicas)

        def elected():
            self.admin.elect_leaders(0, raise_errors=False)
            return all(one["leader_id"] != before[key] for key, one in self.partitions().items())

        self._until(elected, "new leaders")
        self._reconnect()

    def interrupt_a_load_of_the_offsets(self):
        """A broker loses the groups and gets them back while it loads.

        If that misled it, returns the state in which it was left: "ACTIVE" or "FAILED".
        """
        first = self.coordinator()
        second = first % 3 + 1
        log = self.nodes[second].folder / "broker.log"
        before = len(log.read_text())
        for leader, seconds in ((second, 0.5), (first, 0.1), (second, 10)):
            self._give_the_groups_to(leader)
            time.sleep(seconds)
        self._reconnect()
        misled = re.search(r"Ignored load completion.* (ACTIVE|FAILED) ", log.read_text()[before:])
        return misled and misled[1]

    def move_the_coordinator(self):
        successor = self.coordinator() % 3 + 1
        self._give_the_groups_to(successor)
        self._until(lambda: self.coordinator() == successor, "a new coordinator")
        self._reconnect()

    def coordinator(self):
        """The number of the broker that coordinates every group."""
        return self.partitions()[_OFFSETS]["leader_id"]

    def _give_the_groups_to(self, leader):
        self.admin.alter_partition_reassignments({_OFFSETS: [leader, *{1, 2, 3} - {leader}]})
        self.admin.elect_leaders(0, {_OFFSETS.topic: [0]}, raise_errors=False)

    def _reconnect(self):
        """An admin client keeps to the brokers and coordinators that it first heard of."""
        self._disconnect()
        self._connect()

    def _launch(self, number):
        self.nodes[number]._broker.start(["format", "-t", CLUSTER_ID, "-c"])

    def _until(self, condition, what):
        wait_until(condition, what, timeout=240, interval=0.5, ignoring=(KafkaError, RuntimeError))
