"""`streamnb recover`: make the stored positions and the group's offsets fit the topics again."""

from contextlib import closing

from streamnb.config import Config
from streamnb.errors import StreamnbError
from streamnb.positions import Move, Position, PositionStore
from streamnb.transports.kafka.client import Commit, Log, Topic, differ, stream
from streamnb.transports.kafka.cluster import describe, log_topics, partitions_of, require_topics
from streamnb.transports.kafka.cursors import commit_at, is_stale
from streamnb.transports.kafka.failures import RebalancedError
from streamnb.transports.kafka.libraries import open_client


def recover(
    config: Config, store: PositionStore, *, dry_run: bool = False, from_group: bool = False
) -> list[str]:
    """Mend the positions that a worker would stop at, and say what was done."""
    client, names = open_client(config.kafka), config.input_topics
    with closing(client.admin()) as admin, closing(client.consumer(config.group_id)) as consumer:
        require_topics(admin, names, create=config.kafka.create_topics and not dry_run)
        topics, journal = describe(admin, names), config.kafka.journal_topic
        topics |= {name: one for name, one in log_topics(admin, config).items() if name == journal}
        partitions = partitions_of(topics)
        commits = consumer.committed(partitions)
        stored = store.positions()
        logs = admin.logs(partitions, stable=False)

        lines, moves, mended = [], _of_lost_partitions(stored, topics), {}
        for partition in partitions:
            name, identity, log = stream(partition), topics[partition[0]].identity, logs[partition]
            old, commit = stored.get(name), commits.get(partition)
            by_group = from_group and (commit or partition[0] != journal)
            offset, story = _at(name, commit, log) if by_group else _mend(old, identity, log)
            lines.append(f"{name}: {story}")
            remade = old is not None and differ(old.identity, identity)
            if old is None or remade or old.offset != offset:
                moves[name] = Move(old, Position(offset, identity))
            if commit and (
                (remade and not commit.metadata)
                or is_stale(commit, identity)
                or commit.offset > log.end
            ):
                mended[partition] = commit_at(offset, identity)
                if offset != commit.offset:
                    lines.append(
                        f"{name}: moved the group's offset from {commit.offset} to {offset}"
                    )

        if mended and not dry_run:
            try:
                consumer.commit(mended)
            except RebalancedError:
                raise StreamnbError(
                    "the group's offsets cannot be mended while it has members; "
                    "stop every worker, then run `streamnb recover` again"
                ) from None
    if moves and not dry_run:
        store.advance(moves)
    return lines


def _of_lost_partitions(stored: dict[str, Position], topics: dict[str, Topic]) -> dict[str, Move]:
    """A topic that was made again may have fewer partitions, and gain the others later."""
    moves = {}
    for name, old in stored.items():
        topic_name, _, number = name.rpartition(":")
        topic = topics.get(topic_name)
        if topic and int(number) >= topic.partitions and differ(old.identity, topic.identity):
            moves[name] = Move(old, Position(0, topic.identity))
    return moves


def _at(name: str, commit: Commit | None, log: Log) -> tuple[int, str]:
    if commit is None or not log.first <= commit.offset <= log.end:
        raise StreamnbError(
            f"--from-group: the group has no offset from {log.first} to {log.end} in {name}; have "
            "the mirror copy its offsets, or set them with kafka-consumer-groups --reset-offsets"
        )
    return commit.offset, f"learning from the group's offset, {commit.offset}"


def _mend(old: Position | None, identity: str, log: Log) -> tuple[int, str]:
    """Where learning goes on, and why. Markers take offsets too, so counts are upper bounds."""

    def from_first(reason: str, missed: int) -> tuple[int, str]:
        reach = f"up to {missed:,} records are" if missed else "no record is"
        return log.first, f"{reason}; learning from offset {log.first}; {reach} beyond reach"

    if old is None:
        return from_first("no position was stored", log.first)
    if differ(old.identity, identity):
        offset, story = from_first("the topic was made again", log.first)
        story += f", besides any that the old topic held from offset {old.offset}"
        if twice := min(old.offset, log.end - log.first):
            story += (
                f". If it is a mirror of the old one, up to {twice:,} records would be learned "
                "twice: before any worker starts, set the group's offsets to where it had got, and "
                "run `streamnb recover --from-group`"
            )
        return offset, story
    if old.offset < log.first:
        return from_first(f"Kafka has removed offset {old.offset}", log.first - old.offset)
    if old.offset > log.end:
        # What the log still holds is learned already, and must not be counted twice.
        return log.end, (
            f"Kafka has lost up to {old.offset - log.end:,} records that were already learned; "
            f"learning from its end, offset {log.end}"
        )
    return old.offset, f"left at offset {old.offset}"
