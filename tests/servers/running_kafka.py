"""What tests do with a running Kafka, whether it is one broker or three."""

import time
import uuid
from abc import ABC, abstractmethod
from contextlib import closing
from itertools import chain
from types import MappingProxyType

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import KafkaError
from kafka.protocol.admin.client_quotas import AlterClientQuotasRequest

from tests.servers.support import wait_until

USER, PASSWORD = "worker", "open-sesame-4711"

_ANY_TIME = {"message.timestamp.after.max.ms": str(2**62)}
"""As brokers before 4.0 have it."""


class RunningKafka(ABC):
    """Makes, fills and reads topics. A subclass runs the brokers, with their logs in `folder`."""

    admin_options = MappingProxyType({})
    _admin = None

    @abstractmethod
    def address(self, listener="PLAINTEXT"):
        """The bootstrap servers."""

    @property
    def admin(self):
        """A kafka-python admin client."""
        return self._admin

    def create_topics(self, names, partitions=1, settings=None):
        spec = {"num_partitions": partitions, "configs": settings or {}}
        self.admin.create_topics(dict.fromkeys(names, spec))
        wait_until(
            lambda: all(len(self.end_offsets(name)) == partitions for name in names),
            "the new topics",
            ignoring=(KafkaError, ValueError),
        )

    def delete_topics(self, names):
        self.admin.delete_topics(list(names))
        wait_until(
            lambda: all(topic["error_code"] for topic in self.admin.describe_topics(list(names))),
            "the topics to go",
        )

    def delete_records(self, topic, partition, below):
        """What retention does."""
        self.admin.delete_records({TopicPartition(topic, partition): below})

    def set_quota(self, client_id, bytes_a_second):
        """On what that client produces. Neither admin client has a method for it."""
        entry = AlterClientQuotasRequest.EntryData
        entity = entry.EntityData(entity_type="client-id", entity_name=client_id)
        rate = entry.OpData(key="producer_byte_rate", value=float(bytes_a_second), remove=False)
        request = AlterClientQuotasRequest(
            entries=[entry(entity=[entity], ops=[rate])], validate_only=False
        )

        async def send():
            return await self.admin._manager.send(request)

        assert not self.admin._manager.run(send).entries[0].error_code

    def new_config(self, partitions=1, logs=False):
        """A `[kafka]` section with a group and topics of its own. The input has `partitions`.

        The journal and the commands topic are named, and with `logs` they are made too.
        """
        name = f"test-{uuid.uuid4().hex[:8]}"
        outputs = {
            f"{kind}_topic": f"{name}.{kind}"
            for kind in ("predictions", "metrics", "dead_letter", "review")
        }
        self.create_topics([f"{name}.events"], partitions, _ANY_TIME)
        self.create_topics(outputs.values())
        outputs |= {"journal_topic": f"{name}.journal", "commands_topic": f"{name}.commands"}
        if logs:
            self.create_topics([f"{name}.journal"], 2)
            self.create_topics([f"{name}.commands"], settings={"cleanup.policy": "compact"})
        return {
            "bootstrap_servers": self.address(),
            "group_id": name,
            "input_topics": [f"{name}.events"],
            **outputs,
        }

    def login(self, listener):
        """What a `[kafka]` section needs to come in with a password."""
        return {
            "bootstrap_servers": self.address(listener),
            "security_protocol": listener,
            "sasl_username": USER,
            "sasl_password": PASSWORD,
        }

    def producer(self, **options):
        options = {"max_request_size": 4 << 20, "metrics_enabled": False} | options
        return closing(KafkaProducer(bootstrap_servers=self.address(), **options))

    def produce(self, topic, values, keys=None, *, partition=None, headers=None):
        """Each record goes to `partition`, else by its key, else to the partitions in turn."""
        with self.producer() as producer:
            count = len(producer.partitions_for(topic))
            futures = []
            for index, value in enumerate(values):
                key = keys[index] if keys else None
                number = index % count if partition is None and key is None else partition
                futures.append(producer.send(topic, value, key, headers, number))
            for future in futures:
                future.get(30)

    def end_offsets(self, topic, isolation="read_committed"):
        """By partition: where a reader with this isolation level stops."""
        [found] = self.admin.describe_topics([topic])
        specs = {
            TopicPartition(topic, partition["partition_index"]): OffsetSpec.LATEST
            for partition in found["partitions"]
        }
        ends = self.admin.list_partition_offsets(specs, isolation)
        return {key.partition: end.offset for key, end in ends.items()}

    def await_ended_transactions(self):
        """Until none is being ended. Some may be open."""

        def none_is_ending():
            listed = chain.from_iterable(self.admin.list_transactions().values())
            return not any(one.state.value.startswith("Prepare") for one in listed)

        # Several times over, since a request may still be on its way.
        wait_until(lambda: all(none_is_ending() for _ in range(10)), "transactions to end")

    def committed(self, group_id):
        """The group's offsets, by (topic, partition)."""
        offsets = self.admin.list_group_offsets(group_id)[group_id]
        return {tuple(key): commit.offset for key, commit in offsets.items()}

    def read_all(self, topic):
        """Every committed record, as kafka-python's ConsumerRecord, in order of partition."""
        ends = {TopicPartition(topic, key): end for key, end in self.end_offsets(topic).items()}
        records, deadline = [], time.monotonic() + 120
        with KafkaConsumer(
            bootstrap_servers=self.address(),
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            fetch_max_wait_ms=20,
            metrics_enabled=False,
        ) as consumer:
            consumer.assign(list(ends))
            while any((consumer.position(key, 10_000) or 0) < end for key, end in ends.items()):
                assert time.monotonic() < deadline, f"could not read {topic} to its end"
                for batch in consumer.poll(50, max_records=10_000).values():
                    records += batch
        return sorted(records, key=lambda record: (record.partition, record.offset))

    def _connect(self):
        self._admin = wait_until(
            lambda: KafkaAdminClient(
                bootstrap_servers=self.address(),
                bootstrap_timeout_ms=60_000,
                reconnect_backoff_max_ms=200,
                **self.admin_options,
            ),
            f"Kafka, whose log is in {self.folder}",
            timeout=60,
            ignoring=KafkaError,
        )

    def _disconnect(self):
        if self._admin:
            self._admin.close()
        self._admin = None
