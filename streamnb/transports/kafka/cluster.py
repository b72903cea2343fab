"""Checking a cluster's topics, and a group's offsets in them."""

from collections.abc import Collection
from contextlib import closing
from functools import partial

from streamnb.config import Config
from streamnb.errors import KafkaUnavailableError, StreamnbError
from streamnb.limits import EVENT_BYTES
from streamnb.transports.kafka.client import Admin, Commits, Consumer, Partition, Topic
from streamnb.transports.kafka.cursors import is_stale
from streamnb.transports.kafka.libraries import open_client
from streamnb.transports.kafka.waiting import retried

_ROOM = {"max.message.bytes": str(2 * EVENT_BYTES)}
"""Kafka's default leaves no room for a key and headers beside the largest event."""
_COORDINATOR_SECONDS = 30.0


def require_topics(admin: Admin, names: Collection[str], *, create: bool) -> None:
    missing = sorted(set(names) - admin.topics(names).keys())
    if missing and not create:
        raise StreamnbError(
            f"Kafka has no topic {', '.join(missing)}; create it, or set kafka.create_topics = true"
        )
    for name in missing:
        admin.create(name, _ROOM)
    if missing:
        retried(lambda: describe(admin, missing))


def log_topics(admin: Admin, config: Config, *, create: bool = False) -> dict[str, Topic]:
    """Those of the journal and the commands topic that exist, and that this user may see."""
    kafka, found = config.kafka, dict[str, Topic]()
    for name, policy in ((kafka.journal_topic, "delete"), (kafka.commands_topic, "compact")):
        try:
            if not (own := admin.topics([name])) and create:
                admin.create(name, _ROOM | {"cleanup.policy": policy})
                own = retried(partial(describe, admin, [name]))
            found |= own
        except KafkaUnavailableError:
            raise
        except StreamnbError:  # The broker's ACLs were written before there were these topics.
            continue
    return found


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
        partitions = partitions_of(admin.topics(config.input_topics))
        # A new broker has no coordinator for the group until someone has asked for one.
        return bool(retried(lambda: consumer.committed(partitions), seconds=_COORDINATOR_SECONDS))


def has_journal(config: Config) -> bool:
    with closing(open_client(config.kafka).admin()) as admin:
        kafka = config.kafka
        return kafka.journal_topic in log_topics(admin, config, create=kafka.create_topics)
