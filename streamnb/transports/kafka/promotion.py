"""`streamnb promote`: have one model publish from where another stopped.

A group's offsets say only what has been published, and each store knows what it has learned. So
it is enough to hand the offsets over, however far the new model is ahead of them or behind.
"""

from contextlib import closing

from streamnb.config import Config
from streamnb.errors import ConfigError, StreamnbError
from streamnb.transports.kafka.client import Commit, stream
from streamnb.transports.kafka.cluster import current_commits, describe, log_topics, partitions_of
from streamnb.transports.kafka.libraries import open_client


def promote(old: Config, new: Config, *, dry_run: bool) -> list[str]:
    """Returns a line for each partition. No offset moves back, so it may be run again."""
    if old.model.name == new.model.name:
        raise ConfigError(f"--from: that config has the same model.name, {new.model.name}")
    groups, client = (old.live_group_id, new.live_group_id), open_client(new.kafka)
    with (
        closing(client.admin()) as admin,
        closing(client.consumer(groups[0])) as theirs,
        closing(client.consumer(groups[1])) as ours,
    ):
        for group in (group for group in groups if admin.members(group)):
            raise StreamnbError(
                f"the group {group} still has workers; stop them, and if one was killed, wait "
                "until its session has ended"
            )
        topics = describe(admin, new.input_topics) | log_topics(admin, new)
        topics.pop(new.kafka.commands_topic, None)
        partitions = partitions_of(topics)
        published, own = (
            {key: at.offset for key, at in current_commits(consumer, partitions, topics).items()}
            for consumer in (theirs, ours)
        )
        if not published:
            raise StreamnbError(
                f"the group {groups[0]} has published nothing of this model's topics"
            )
        ahead = {
            key: Commit(at, "promoted by streamnb")
            for key, at in published.items()
            if at >= own.get(key, 0)
        }
        if ahead and not dry_run:
            ours.commit(ahead)
    return [
        f"{stream(key)}: from offset {max(published[key], own.get(key, 0))}"
        if key in published
        else f"{stream(key)}: {old.model.name} did not read it"
        for key in partitions
    ]
