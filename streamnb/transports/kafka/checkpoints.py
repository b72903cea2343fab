"""The commit order: acknowledgements first, then offsets. A rebalance commits or discards."""

import logging
from collections.abc import Collection
from contextlib import suppress

from streamnb.errors import StreamnbError
from streamnb.transports.kafka.assignment import Assignment
from streamnb.transports.kafka.client import Commits, Consumer, Partition, stream
from streamnb.transports.kafka.failures import RebalancedError
from streamnb.transports.kafka.outbox import Outbox

logger = logging.getLogger(__name__)


class Checkpoints:
    """Commits Kafka's offsets once the messages before them are delivered.

    It is also the consumer's Listener: it commits what is revoked, and discards what is lost.
    """

    def __init__(self, assignment: Assignment, outbox: Outbox, consumer: Consumer) -> None:
        self._assignment = assignment
        self._outbox = outbox
        self._consumer = consumer
        self._failure: StreamnbError | None = None

    def take_if_due(self) -> None:
        if self._outbox.due:
            with suppress(RebalancedError):
                self.take(wait=False)

    def take(self, *, wait: bool = True) -> None:
        """Commit every batch that is done. Its counts and positions are already stored.

        1. The broker acknowledges the messages. After a crash here they are published again,
           unless they are in a transaction, which is aborted.
        2. The offsets are committed: in that transaction, or else on their own. If that fails
           nothing is lost, and the next commit covers it.
        """
        self._note(self._consumer.confirmed())
        commits = {
            partition: cursor.commit
            for partition, cursor in self._assignment.cursors.items()
            if cursor.published > cursor.committed
        }
        try:
            self._outbox.deliver(commits, self._consumer)
        except StreamnbError:
            self.abandon()
            raise
        if self._outbox.transactional:
            self._note(commits)
        elif commits and wait:
            with suppress(RebalancedError):
                self._consumer.commit(commits)
                self._note(commits)
        elif commits:
            self._consumer.commit_soon(commits)

    def abandon(self) -> None:
        """Give up what is not committed, and have it read again."""
        self._outbox.discard()
        self._assignment.unpublish()

    def assigned(self, partitions: Collection[Partition]) -> None:
        _log("took", partitions)
        self._assignment.place_again(partitions)

    def revoked(self, partitions: Collection[Partition]) -> None:
        _log("gave up", partitions)
        try:
            with suppress(RebalancedError):
                if self._assignment.cursors:
                    self.take()
        except StreamnbError as error:
            self._failure = error
        self._assignment.release(partitions)

    def lost(self, partitions: Collection[Partition]) -> None:
        _log("lost", partitions)
        self._assignment.release(partitions)
        self.abandon()

    def raise_failure(self) -> None:
        """Raise what could not be raised in the middle of the client's rebalance."""
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def _note(self, commits: Commits) -> None:
        cursors = self._assignment.cursors
        for partition in commits.keys() & cursors.keys():
            cursor = cursors[partition]
            cursor.committed = max(cursor.committed, commits[partition].offset)
            cursor.published = max(cursor.published, cursor.committed)


def _log(verb: str, partitions: Collection[Partition]) -> None:
    if partitions:
        logger.info("%s %s", verb, ", ".join(map(stream, sorted(partitions))))
