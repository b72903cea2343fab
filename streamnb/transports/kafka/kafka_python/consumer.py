"""Reading as a member of a group, through kafka-python.

`KafkaConsumer.poll` throws away a join that ends between two calls, and calls its listener on the
I/O thread, where nothing may block. So this drives its coordinator and its fetcher separately,
which leans on the inside of the 3.0 series.
"""

import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from operator import attrgetter
from threading import Event
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition

from streamnb.errors import UnavailableError
from streamnb.transports.kafka.client import Commit, Commits, Consumer, Listener, Partition, stream
from streamnb.transports.kafka.failures import RebalancedError
from streamnb.transports.kafka.kafka_python.failures import translate, translated
from streamnb.transports.kafka.kafka_python.records import SturdyRecords
from streamnb.transports.kafka.waiting import CLOSE_SECONDS, IDLE_SECONDS, REQUEST_SECONDS, within
from streamnb.transports.protocol import Run

_OFFSET, _KEY, _HEADERS, _TIMESTAMP = map(attrgetter, ("offset", "key", "headers", "timestamp"))


class PythonConsumer(Consumer):
    """Reads records and commits offsets."""

    def __init__(self, consumer: Any, group_id: str, eager: bool) -> None:
        """With `eager`, every rebalance takes all partitions away before it gives any."""
        self._consumer, self._eager, self._group = consumer, eager, f"group {group_id}"
        self._coordinator = consumer._coordinator
        self._fetcher = consumer._fetcher
        self._fetcher.PartitionRecords = SturdyRecords
        self._member = consumer.group_metadata()
        self._held: set[Partition] = set()
        self._given_up: set[Partition] = set()
        """Under `eager`, what it held before the latest rebalance."""
        self._listener: Listener
        self._is_member = False
        self._join: Any = None
        self._join_ended = Event()
        self._positions: dict[Partition, int] = {}

    def subscribe(self, topics: list[str], listener: Listener) -> None:
        self._listener, self._is_member = listener, True
        self._consumer.subscribe(topics)
        # A leader that has not yet heard of the topics would assign nothing.
        with suppress(UnavailableError), translated(f"join {self._group}"):
            within(REQUEST_SECONDS, partial(self._await_metadata, topics))

    def read(self, limit: int, *, wait: bool = True) -> dict[Partition, Run]:
        if self._join is not None or (self._is_member and self._coordinator.need_rejoin()):
            with translated(f"join {self._group}"):
                self._rebalance()
            return {}
        with translated("read the input topics"):
            if self._is_member:
                self._coordinator.poll_heartbeat()
            self._fetcher.maybe_validate_positions()
            self._fetcher.validate_offsets_if_needed()
            records, idle = self._fetcher.fetch_records(
                limit, timeout_ms=IDLE_SECONDS * 1000 if wait else 0.1
            )
        if idle and wait:
            time.sleep(IDLE_SECONDS)
        runs = {}
        states = self._consumer._subscription.assignment
        for partition, before in self._positions.items():
            end = states[partition].position.offset
            if end != before:
                runs[partition] = _run(partition, records.get(partition, []), end)
                self._positions[partition] = end
        return runs

    def seek(self, partition: Partition, offset: int) -> None:
        if self._join is not None:
            raise RebalancedError(f"Kafka: {self._group} is rebalancing")
        if not self._is_member and partition not in self._positions:
            self._consumer.assign([TopicPartition(*one) for one in (*self._positions, partition)])
        self._consumer.seek(TopicPartition(*partition), offset)
        self._positions[partition] = offset

    def unassign(self) -> None:
        self._consumer.assign([])
        self._positions = {}

    def committed(self, partitions: Collection[Partition]) -> Commits:
        # The answer to a request that timed out is kept, and would be served however old.
        self._coordinator._offset_fetch_futures.clear()
        with translated(f"read the offsets of {self._group}"):
            found = self._coordinator.fetch_committed_offsets(
                [TopicPartition(*partition) for partition in partitions], REQUEST_SECONDS * 1000
            )
        return {key: Commit(value.offset, value.metadata or "") for key, value in found.items()}

    def commit(self, commits: Commits) -> None:
        with translated(f"commit the offsets of {self._group}"):
            self._consumer.commit(client_offsets(commits), timeout_ms=REQUEST_SECONDS * 1000)

    def commit_soon(self, commits: Commits) -> None:
        doing = f"commit the offsets of {self._group}"

        def answered(_: object, outcome: Any) -> None:
            failed = isinstance(outcome, BaseException)
            self._confirm(translate(doing, outcome) if failed else commits)

        # Else the client would send it later, perhaps after a newer one.
        if not self._coordinator.coordinator_unknown():
            with translated(doing):
                self._consumer.commit_async(client_offsets(commits), answered)

    def confirmed(self) -> Commits:
        with translated(f"commit the offsets of {self._group}"):
            self._coordinator._invoke_completed_offset_commit_callbacks()
        return super().confirmed()

    def membership(self) -> object:
        metadata = self._consumer.group_metadata()
        # Without a generation the broker would take the offsets from anyone.
        if self._join is not None or metadata.generation_id < 0:
            raise RebalancedError(f"Kafka: {self._group} has gone on without this worker")
        return metadata

    def close(self) -> None:
        def close() -> None:
            # The broker would queue the request to leave behind an unanswered join.
            if self._join is not None:
                self._join_ended.wait(CLOSE_SECONDS / 2)
            self._consumer.close(autocommit=False, timeout_ms=CLOSE_SECONDS * 1000 / 3)

        self.joined = False
        with suppress(UnavailableError), translated(f"leave {self._group}"):
            within(CLOSE_SECONDS, close)

    def _await_metadata(self, topics: list[str]) -> None:
        """The first answer may be to a request that was sent before the subscription."""
        manager, deadline = self._consumer._manager, time.monotonic() + REQUEST_SECONDS
        while set(topics) - manager.cluster.topics() and time.monotonic() < deadline:
            manager.run(manager.wait_for, manager.cluster.request_update(), REQUEST_SECONDS * 1000)

    def _rebalance(self) -> None:
        """Join on the I/O thread with no time limit, and tell the listener once that has ended."""
        if self._join is None:
            self._listener.revoked(self._held if self._eager else [])
            if self._eager:
                self._given_up, self._held = self._held, set()
                self._positions, self.joined = {}, False
            self._start_join()
        if not self._join_ended.wait(IDLE_SECONDS):
            return
        join, self._join = self._join, None
        self.joined = join.succeeded()
        before, self._member = self._member, self._consumer.group_metadata()
        held, self._held = self._held, {(t, number) for t, number in self._consumer.assignment()}
        # The client's own listener misses a loss that comes to light during the join.
        successor = before.member_id, before.generation_id + 1
        if (self._member.member_id, self._member.generation_id) == successor:
            gone, tell = held - self._held, self._listener.revoked
        else:
            gone, tell = held | self._given_up, self._listener.lost
        for partition in gone:
            self._positions.pop(partition, None)
        if gone:
            tell(gone)
        self._listener.assigned(self._held - (held - gone))
        if join.failed():
            raise join.exception

    def _start_join(self) -> None:
        if self._consumer.group_metadata().generation_id < 0:
            # Else it would claim partitions that have gone to others since.
            for assignor in self._coordinator._assignors.values():
                assignor.member_assignment = None
        self._coordinator.request_rejoin()
        self._join_ended.clear()
        self._join = self._consumer._manager.call_soon(self._coordinator.ensure_active_group_async)
        self._join.add_both(lambda _: self._join_ended.set())


def client_offsets(commits: Commits) -> dict[Any, Any]:
    # confluent-kafka reads metadata up to a NUL, and past its end if there is none.
    return {
        TopicPartition(*key): OffsetAndMetadata(offset, f"{metadata}\0")
        for key, (offset, metadata) in commits.items()
    }


def _run(partition: Partition, records: list[Any], end: int) -> Run:
    now = time.time()
    return Run(
        place=stream(partition),
        offsets=list(map(_OFFSET, records)),
        values=[record.value or b"" for record in records],
        end=end,
        keys=list(map(_KEY, records)),
        headers=list(map(_HEADERS, records)),
        timestamps=[ms / 1000 if ms >= 0 else now for ms in map(_TIMESTAMP, records)],
    )
