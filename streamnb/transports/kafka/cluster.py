"""Connecting to a cluster, and checking its topics."""

from collections.abc import Collection
from contextlib import closing

from streamnb.config import Config, KafkaSection
from streamnb.errors import ConfigError, KafkaUnavailableError, StreamnbError
from streamnb.limits import EVENT_BYTES
from streamnb.transports.kafka.client import Admin, Client, Commits, Consumer, Partition, Topic
from streamnb.transports.kafka.cursors import is_stale
from streamnb.transports.kafka.oauth import Tokens
from streamnb.transports.kafka.settings import check_security, further_settings
from streamnb.transports.kafka.waiting import retried


def open_client(section: KafkaSection) -> Client:
    settings = further_settings(section)
    check_security(section)
    tokens = Tokens(section) if section.sasl_mechanism == "OAUTHBEARER" else None
    if section.client == "kafka-python":
        from streamnb.transports.kafka.kafka_python import PythonClient

        return PythonClient(section, settings, tokens)
    try:
        from streamnb.transports.kafka.confluent import ConfluentClient
    except ModuleNotFoundError:
        raise ConfigError(
            'kafka.client: "confluent" is not installed; it comes with streamnb[fast], '
            "or with `pip install confluent-kafka`"
        ) from None
    return ConfluentClient(section, settings, tokens)


def require_topics(admin: Admin, names: Collection[str], *, create: bool) -> None:
    missing = sorted(set(names) - admin.topics(names).keys())
    if missing and not create:
        raise StreamnbError(
            f"Kafka has no topic {', '.join(missing)}; create it, or set kafka.create_topics = true"
        )
    for name in missing:
        # Kafka's default leaves no room for a key and headers beside the largest event.
        admin.create(name, {"max.message.bytes": str(2 * EVENT_BYTES)})
    if missing:
        retried(lambda: describe(admin, missing))


def describe(admin: Admin, names: Collection[str]) -> dict[str, Topic]:
    topics = admin.topics(names)
    if missing := sorted(set(names) - topics.keys()):
        raise KafkaUnavailableError(f"Kafka does not show the topic {', '.join(missing)}")
    return topics


def partitions_of(topics: dict[str, Topic]) -> list[Partition]:
    return [(name, number) for name in sorted(topics) for number in range(topics[name].partitions)]


def current_commits(
    consumer: Consumer, partitions: Collection[Partition], topics: dict[str, Topic]
) -> Commits:
    """The group's offsets, without those that it committed for an earlier topic of the name."""
    return {
        partition: commit
        for partition, commit in consumer.committed(partitions).items()
        if not is_stale(commit, topics[partition[0]].identity)
    }


def has_committed(config: Config) -> bool:
    """Whether the workers' group has an offset on any input topic. It does not join the group."""
    client = open_client(config.kafka)
    with closing(client.admin()) as admin, closing(client.consumer(config.group_id)) as consumer:
        return bool(consumer.committed(partitions_of(admin.topics(config.input_topics))))
