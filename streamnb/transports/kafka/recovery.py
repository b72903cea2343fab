"""`streamnb recover`: make the stored positions and the group's offsets fit the topics again."""

from streamnb.errors import StreamnbError
from streamnb.positions import Move, Position, PositionStore
from streamnb.transports.kafka.client import Admin, Consumer, Log, stream
from streamnb.transports.kafka.cluster import describe, partitions_of
from streamnb.transports.kafka.cursors import commit_at, is_stale
from streamnb.transports.kafka.failures import RebalancedError


def recover(
    admin: Admin, consumer: Consumer, store: PositionStore, names: list[str], *, dry_run: bool
) -> list[str]:
    topics = describe(admin, names)
    partitions = partitions_of(topics)
    commits = consumer.committed(partitions)
    stored = store.positions(map(stream, partitions))
    logs = admin.logs(partitions)

    lines, moves, mended = [], {}, {}
    for partition in partitions:
        name, identity, log = stream(partition), topics[partition[0]].identity, logs[partition]
        old, commit = stored.get(name), commits.get(partition)
        offset, story = _mend(old, identity, log)
        lines.append(f"{name}: {story}")
        if old != Position(offset, identity):
            moves[name] = Move(old, Position(offset, identity))
        remade = old is not None and old.identity != identity and commit and not commit.metadata
        if commit and (remade or is_stale(commit, identity) or commit.offset > log.end):
            mended[partition] = commit_at(offset, identity)
            lines.append(f"{name}: moved the group's offset from {commit.offset} to {offset}")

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


def _mend(old: Position | None, identity: str, log: Log) -> tuple[int, str]:
    """Where learning goes on, and why. Markers take offsets too, so counts are upper bounds."""

    def from_first(reason: str, missed: int) -> tuple[int, str]:
        reach = f"up to {missed:,} records are" if missed else "no record is"
        return log.first, f"{reason}; learning from offset {log.first}; {reach} beyond reach"

    if old is None:
        return from_first("no position was stored", log.first)
    if old.identity != identity:
        offset, story = from_first("the topic was made again", log.first)
        return offset, f"{story}, besides any that the old topic held from offset {old.offset}"
    if old.offset < log.first:
        return from_first(f"Kafka has removed offset {old.offset}", log.first - old.offset)
    if old.offset > log.end:
        # What the log still holds is learned already, and must not be counted twice.
        return log.end, (
            f"Kafka has lost up to {old.offset - log.end:,} records that were already learned; "
            f"learning from its end, offset {log.end}"
        )
    return old.offset, f"left at offset {old.offset}"
