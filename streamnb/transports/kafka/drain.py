"""Knowing when a consumer group has read all that there was."""

import time
from contextlib import suppress

from streamnb.positions import PositionStore
from streamnb.transports.kafka.assignment import Assignment
from streamnb.transports.kafka.checkpoints import Checkpoints
from streamnb.transports.kafka.client import Consumer, Log, Partition, stream
from streamnb.transports.kafka.failures import RebalancedError
from streamnb.transports.kafka.waiting import IDLE_SECONDS


class Drain:
    """Decides when a draining worker may stop.

    In mid-rebalance a partition belongs to nobody, and a member cannot tell. So, its own share
    done, a worker stays until the whole group has passed the ends that it saw on joining.
    """

    def __init__(
        self, held: Assignment, checkpoints: Checkpoints, consumer: Consumer, store: PositionStore
    ) -> None:
        self._held, self._checkpoints = held, checkpoints
        self._consumer, self._store = consumer, store
        self._ends: dict[Partition, int] = {}
        self._ask_at = 0.0

    def aim_at(self, logs: dict[Partition, Log]) -> None:
        self._ends = {partition: log.end for partition, log in logs.items()}

    def is_over(self) -> bool:
        if not self._own_share_is_done() or time.monotonic() < self._ask_at:
            return False
        with suppress(RebalancedError):
            self._checkpoints.take()
        if self._own_share_is_done() and self._group_is_done():
            return True
        self._ask_at = time.monotonic() + IDLE_SECONDS
        return False

    def _own_share_is_done(self) -> bool:
        placed = self._consumer.joined and not self._held.unplaced
        return placed and all(one.handled >= one.target for one in self._held.cursors.values())

    def _group_is_done(self) -> bool:
        commits = self._consumer.committed(self._ends)
        stored = self._store.positions(map(stream, self._ends))
        return all(
            key in commits
            and stream(key) in stored
            and min(commits[key].offset, stored[stream(key)].offset) >= end
            for key, end in self._ends.items()
        )
