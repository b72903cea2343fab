"""The commands topic, which every worker reads whole."""

import time
from contextlib import closing

from streamnb.config import Config
from streamnb.errors import KafkaUnavailableError, StreamnbError
from streamnb.positions import log_name
from streamnb.transports.kafka.client import Client, Log, Partition, Topic, stream
from streamnb.transports.kafka.cluster import log_topics, partitions_of
from streamnb.transports.kafka.libraries import open_client
from streamnb.transports.kafka.waiting import DELIVERY_SECONDS, retried


class CommandsReader:
    """Holds the topic's records. They are few, so it connects only when there are new ones."""

    def __init__(self, client: Client, config: Config, topics: dict[str, Topic]) -> None:
        self._client, self._group, name = client, config.group_id, config.kafka.commands_topic
        self.partitions = [one for one in partitions_of(topics) if one[0] == name]
        self.values: list[bytes] = []
        self._next = dict.fromkeys(self.partitions, 0)

    def catch_up(self, logs: dict[Partition, Log]) -> list[bytes]:
        starts = {one: max(self._next[one], logs[one].first) for one in self._next.keys() & logs}
        if behind := {one: logs[one].end for one in starts if starts[one] < logs[one].end}:
            with closing(self._client.consumer(self._group)) as reader:
                for partition in behind:
                    reader.seek(partition, starts[partition])
                give_up_at = time.monotonic() + DELIVERY_SECONDS
                while any(self._next[one] < end for one, end in behind.items()):
                    for partition, run in reader.read(1_000).items():
                        self.values += filter(None, run.values)
                        self._next[partition] = run.end
                        give_up_at = time.monotonic() + DELIVERY_SECONDS
                    if time.monotonic() > give_up_at:
                        raise KafkaUnavailableError("Kafka: cannot read the commands topic")
        return self.values


class CommandsTopic:
    """The topic as a command line uses it. Raises StreamnbError if there is none."""

    def __init__(self, config: Config, *, create: bool = True) -> None:
        self._config, self._client, kafka = config, open_client(config.kafka), config.kafka
        with closing(self._client.admin()) as admin:
            self._topics = topics = log_topics(admin, config, create=create and kafka.create_topics)
            if kafka.commands_topic not in topics:
                raise StreamnbError(
                    f"Kafka has no topic {kafka.commands_topic} that this user may see; "
                    "create it with cleanup.policy=compact"
                )
            topics |= admin.topics(config.input_topics)
            logs = admin.logs(partitions_of(topics), stable=False)
            self._logs = admin.logs([one for one in logs if one[0] == kafka.commands_topic])
        self.ends = {
            log_name(stream(one), topics[one[0]].identity): logs[one].end
            for one in logs.keys() - self._logs
        }
        """Where the partitions of the inputs and of the journal end."""

    def read(self) -> list[bytes]:
        return CommandsReader(self._client, self._config, self._topics).catch_up(self._logs)

    def write(self, commands: dict[str, bytes]) -> None:
        messages = [(value, name.encode(), None) for name, value in commands.items()]
        with closing(retried(self._client.producer)) as producer:
            producer.send(self._config.kafka.commands_topic, messages)
            producer.flush()
