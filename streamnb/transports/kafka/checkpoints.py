"""The commit order: acknowledgements first, then offsets."""

from concurrent.futures import Future
from contextlib import suppress

from streamnb.errors import StreamnbError
from streamnb.transports.kafka.assignment import Assignment
from streamnb.transports.kafka.client import Commits, Consumer, in_background
from streamnb.transports.kafka.failures import RebalancedError
from streamnb.transports.kafka.outbox import Outbox


class Checkpoints:
    def __init__(self, assignment: Assignment, outbox: Outbox, consumer: Consumer) -> None:
        self._assignment = assignment
        self._outbox = outbox
        self._consumer = consumer
        self._under_way: tuple[Future[None], Commits] | None = None

    def take_if_due(self) -> None:
        if self._outbox.due:
            with suppress(RebalancedError):
                self.take(wait=False)

    def take(self, *, wait: bool = True) -> None:
        """Commit every batch that is done. Its counts and positions are already stored.

        1. The broker acknowledges the messages. After a crash here they are published again,
           unless they are in a transaction, which is aborted.
        2. The offsets are committed: in that transaction, or else in the background.
        """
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
        elif wait or self._under_way is None or self._under_way[0].done():
            self.finish()
            if commits:
                self._under_way = in_background(lambda: self._consumer.commit(commits)), commits
            if wait:
                self.finish()

    def finish(self) -> None:
        """Wait for the commit under way. If it failed nothing is lost: the next one covers it."""
        if self._under_way is not None:
            (future, commits), self._under_way = self._under_way, None
            with suppress(RebalancedError):
                future.result()
                self._note(commits)

    def abandon(self) -> None:
        """Give up what is not committed, and have it read again."""
        self._outbox.discard()
        self._assignment.unpublish()

    def _note(self, commits: Commits) -> None:
        cursors = self._assignment.cursors
        for partition in commits.keys() & cursors.keys():
            cursor = cursors[partition]
            cursor.committed = max(cursor.committed, commits[partition].offset)
            cursor.published = max(cursor.published, cursor.committed)
