"""The partitions that a worker holds, and where each is to be read from."""

import logging
import time
from collections.abc import Collection

from streamnb.errors import UnsafeError
from streamnb.positions import Move, Position, PositionStore
from streamnb.transports.kafka.client import (
    NO_IDENTITY,
    Admin,
    Consumer,
    Log,
    Partition,
    Topic,
    stream,
)
from streamnb.transports.kafka.cluster import current_commits, describe, partitions_of
from streamnb.transports.kafka.cursors import WAY_ON, Cursor, check_identity, commit_at, is_own

logger = logging.getLogger(__name__)


class Assignment:
    """A held partition is `unplaced` until its cursors are read and the consumer is moved there."""

    def __init__(
        self, admin: Admin, consumer: Consumer, store: PositionStore, *, from_latest: bool
    ) -> None:
        self.cursors: dict[Partition, Cursor] = {}
        self.unplaced: set[Partition] = set()
        self.losses = 0
        self._admin, self._consumer, self._store = admin, consumer, store
        self._from_latest = from_latest

    def release(self, partitions: Collection[Partition]) -> None:
        self.unplaced.difference_update(partitions)
        self.cursors = {key: value for key, value in self.cursors.items() if key not in partitions}

    def place_again(self, partitions: Collection[Partition]) -> None:
        """Have these partitions placed again before any more of their records are offered."""
        self.unplaced.update(partitions)
        for partition in self.cursors.keys() & partitions:
            self.cursors[partition].waiting.clear()

    def unpublish(self) -> None:
        """Whatever was published since the last commit may be lost: go back for it."""
        for cursor in self.cursors.values():
            cursor.published = cursor.committed
        self.place_again(self.cursors.keys())

    def follow_store(self) -> None:
        """Read the stored positions again. A failover may have moved them without a rebalance."""
        placed = [partition for partition in self.cursors if partition not in self.unplaced]
        stored = self._store.positions(map(stream, placed)) if placed else {}
        for partition in placed:
            known, found = self.cursors[partition].learned, stored.get(stream(partition))
            if found and found.identity == known.identity and found.offset >= known.offset:
                self.cursors[partition].learned = found
            else:
                self.place_again([partition])

    def place(self) -> None:
        """Find the cursors of the partitions that are unplaced, and seek to the lower of each."""
        partitions = sorted(self.unplaced)
        topics = describe(self._admin, {topic for topic, _ in partitions})
        for name in topics if self._from_latest else ():
            self._start_at_the_end(name, topics[name])
        # Each of these three only grows and bounds the one before, so in this order a worker
        # that is still writing cannot make them seem to disagree.
        commits = current_commits(self._consumer, partitions, topics)
        stored = self._store.positions(map(stream, partitions))
        asked_at, logs = time.time(), self._admin.logs(partitions)

        cursors, first_moves, first_commits = {}, {}, {}
        for partition in partitions:
            name, identity, log = stream(partition), topics[partition[0]].identity, logs[partition]
            commit = commits.get(partition)
            learned = stored.get(name) or Position(log.first, identity)
            if learned.identity == NO_IDENTITY:
                learned = Position(learned.offset, identity)
            if learned != stored.get(name):
                first_moves[name] = Move(stored.get(name), learned)
            if commit is None:
                commit = first_commits[partition] = commit_at(learned.offset, identity)
            check_identity(name, learned.identity, identity)
            # An offset may lie within an open transaction, beyond the end that readers are shown.
            is_beyond = max(learned.offset, commit.offset) > log.end
            whole = self._admin.logs([partition], stable=False)[partition] if is_beyond else log
            _check_in_log(name, learned.offset, commit.offset, whole)
            start = max(log.first, min(learned.offset, commit.offset))
            offsets = commit.offset, commit.offset, start, log.end
            cursors[partition] = Cursor(learned, *offsets, end=(log.end, asked_at))

        if first_moves:
            self._store.advance(first_moves)
        if first_commits:
            # Else a crash after the first batch is learned would leave no offset to publish from.
            self._consumer.commit(first_commits)
        for partition, cursor in cursors.items():
            self._consumer.seek(partition, cursor.handled)
            reached = partition in commits and is_own(commits[partition])
            self._adopt(partition, cursor, cursor.committed if reached else 0)

    def _start_at_the_end(self, name: str, topic: Topic) -> None:
        """On a topic's first start, place all its partitions, so that later ones are told apart."""
        partitions = partitions_of({name: topic})
        if self._store.positions(map(stream, partitions)):
            return
        commits, moves = current_commits(self._consumer, partitions, {name: topic}), {}
        for partition, log in self._admin.logs(partitions).items():
            start = commits[partition].offset if partition in commits else log.end
            moves[stream(partition)] = Move(None, Position(start, topic.identity))
        self._store.advance(moves)

    def _adopt(self, partition: Partition, cursor: Cursor, least: int) -> None:
        """`least` is how far the store must once have been."""
        name, before = stream(partition), self.cursors.get(partition)
        expected = before.learned.offset if before else least
        if before:
            cursor.published = max(cursor.published, before.published)
            cursor.target = before.target
        if cursor.learned.offset < expected:
            self.losses += 1
            logger.warning(
                "the store has lost writes: learning %s again from offset %d to %d",
                *(name, cursor.learned.offset, expected),
            )
        if cursor.published < cursor.handled:
            logger.warning(
                "Kafka removed %s from offset %d to %d before its predictions were committed",
                *(name, cursor.published, cursor.handled),
            )
            cursor.published = cursor.handled
        self.cursors = self.cursors | {partition: cursor}  # `status` may be reading the old one.
        self.unplaced.remove(partition)


def _check_in_log(name: str, learned: int, committed: int, log: Log) -> None:
    if learned < log.first:
        raise UnsafeError(
            f"{name} is learned up to offset {learned}, but Kafka has removed everything below "
            f"{log.first}; {WAY_ON}"
        )
    if max(learned, committed) > log.end:
        raise UnsafeError(
            f"{name} was read up to offset {max(learned, committed)}, but now ends at {log.end}: "
            f"Kafka has lost records; {WAY_ON}"
        )
