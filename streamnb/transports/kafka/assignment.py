"""The partitions that a worker holds, and where each is to be read from."""

import logging
import time
from collections.abc import Collection
from contextlib import suppress

from streamnb.errors import ConflictError, UnsafeError
from streamnb.positions import Move, Position, PositionStore
from streamnb.transports.kafka.client import (
    NO_IDENTITY,
    Admin,
    Consumer,
    Log,
    Partition,
    Reader,
    stream,
)
from streamnb.transports.kafka.cluster import current_commits, describe, partitions_of
from streamnb.transports.kafka.cursors import WAY_ON, Cursor, check_identity, commit_at, is_own

logger = logging.getLogger(__name__)


class Assignment:
    """A held partition is `unplaced` until its cursors are read and the consumer is moved there."""

    def __init__(
        self,
        admin: Admin,
        consumer: Consumer,
        reader: Reader,
        store: PositionStore,
        from_latest: dict[str, list[str]],
    ) -> None:
        """`from_latest` has the topics to start at their ends, each with any that go with it."""
        self.cursors: dict[Partition, Cursor] = {}
        self.unplaced: set[Partition] = set()
        self.losses = 0
        self._admin, self._consumer, self._reader, self._store = admin, consumer, reader, store
        self._from_latest = from_latest
        self._saved: dict[Partition, int] = {}

    def release(self, partitions: Collection[Partition]) -> None:
        self.unplaced.difference_update(partitions)
        self.cursors = {key: value for key, value in self.cursors.items() if key not in partitions}

    def place_again(self, partitions: Collection[Partition]) -> None:
        """Have these partitions placed again before any more of their records are offered."""
        self.unplaced.update(partitions)
        for partition in self.cursors.keys() & partitions:
            self.cursors[partition].forget()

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
        for name in topics.keys() & self._from_latest.keys():
            self._start_at_the_end(name)
        # Each of these three only grows and bounds the one before, so in this order a worker
        # that is still writing cannot make them seem to disagree.
        commits = current_commits(self._consumer, partitions, topics)
        stored = self._store.positions([*map(stream, partitions), *map(_published, partitions)])
        asked_at, logs = time.time(), self._admin.logs(partitions)

        cursors, first_moves, first_commits = {}, {}, {}
        for partition in partitions:
            name, identity, log = stream(partition), topics[partition[0]].identity, logs[partition]
            commit = commits.get(partition)
            learned = stored.get(name) or Position(log.first, identity)
            if learned.identity == NO_IDENTITY:
                learned = Position(learned.offset, identity)
            if learned != stored.get(name):
                _warn_of_gap(name, log.first * (name not in stored))
                first_moves[name] = Move(stored.get(name), learned)
            saved = stored.get(_published(partition))
            if commit is None:  # The group's offsets may have expired.
                at = saved.offset if saved and saved.identity == identity else learned.offset
                commit = first_commits[partition] = commit_at(min(at, learned.offset), identity)
            if saved is None or saved.identity != identity:
                first_moves[_published(partition)] = Move(saved, Position(commit.offset, identity))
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
            self._reader.seek(partition, cursor.handled)
            reached = partition in commits and is_own(commits[partition])
            self._adopt(partition, cursor, cursor.committed if reached else 0)

    def save_published(self) -> None:
        """Copy the group's offsets to the store, since Kafka forgets those of an idle group."""
        due = {
            key: one for key, one in self.cursors.items() if one.committed != self._saved.get(key)
        }
        if due:
            stored = self._store.positions(map(_published, due))
            new = {
                _published(key): Position(one.committed, one.learned.identity)
                for key, one in due.items()
            }
            with suppress(ConflictError):
                self._store.advance({name: Move(stored.get(name), at) for name, at in new.items()})
                self._saved |= {key: one.committed for key, one in due.items()}

    def _start_at_the_end(self, name: str) -> None:
        """On a topic's first start, place all its partitions, so that later ones are told apart."""
        topics = describe(self._admin, self._from_latest[name])
        stored = self._store.positions(map(stream, partitions := partitions_of(topics)))
        if any(stream(partition) in stored for partition in partitions if partition[0] == name):
            return
        partitions = [partition for partition in partitions if stream(partition) not in stored]
        commits, moves = current_commits(self._consumer, partitions, topics), {}
        for partition, log in self._admin.logs(partitions).items():
            start = commits[partition].offset if partition in commits else log.end
            moves[stream(partition)] = Move(None, Position(start, topics[partition[0]].identity))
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


def _warn_of_gap(name: str, first: int) -> None:
    if first:
        logger.warning("%s begins at offset %d, so the model lacks what was before", name, first)


def _published(partition: Partition) -> str:
    return f"published/{partition[0]}/{partition[1]}"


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
