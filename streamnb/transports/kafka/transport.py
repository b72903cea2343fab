"""A consumer group as the worker's source, and the output topics as its sink."""

import logging
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from streamnb.config import Config
from streamnb.errors import StreamnbError, UnavailableError
from streamnb.positions import Move, Moves, Position, PositionStore, log_name
from streamnb.transports.kafka.assignment import Assignment
from streamnb.transports.kafka.checkpoints import Checkpoints
from streamnb.transports.kafka.client import NO_IDENTITY, Reader, Topic, stream
from streamnb.transports.kafka.cluster import describe, log_topics, partitions_of, require_topics
from streamnb.transports.kafka.commands import CommandsReader
from streamnb.transports.kafka.cursors import Cursor, check_identity
from streamnb.transports.kafka.drain import Drain
from streamnb.transports.kafka.failures import OutOfRangeError, RebalancedError
from streamnb.transports.kafka.journal import WithJournal
from streamnb.transports.kafka.libraries import open_client
from streamnb.transports.kafka.order import ArrivalOrder, TimeOrder
from streamnb.transports.kafka.outbox import Outbox
from streamnb.transports.kafka.waiting import IDLE_SECONDS
from streamnb.transports.kafka.watch import Watch
from streamnb.transports.protocol import (
    AllHeaders,
    Channel,
    Clock,
    Keys,
    Run,
    Sink,
    Source,
    SourceStatus,
)

logger = logging.getLogger(__name__)

_CHECK_SECONDS = 1.0
_QUIET_SECONDS = 0.05


class KafkaTransport(Source, Sink):
    """A Source and a Sink. The first `poll` joins the group."""

    def __init__(
        self,
        config: Config,
        positions: PositionStore,
        *,
        drain: bool,
        pace: Callable[[SourceStatus], tuple[float, float]] | None = None,
        new_clock: Callable[[], Clock] | None = None,
    ) -> None:
        """With `pace`, a backlog is read in order of time: see `order.Pace`."""
        self._config, kafka = config, config.kafka
        self._inputs, self._outputs = config.input_topics, config.output_topics

        self._client = client = open_client(kafka)
        with ExitStack() as stack:
            self._admin = admin = client.admin()
            stack.callback(admin.close)
            names = {*self._inputs, *self._outputs.values()}
            require_topics(admin, names, create=kafka.create_topics)
            self._log_topics = logs = log_topics(admin, config, create=kafka.create_topics)
            self._commands = CommandsReader(client, config, logs)
            if own := self._commands.partitions:
                self._commands.catch_up(admin.logs(own))
            self._journal = {name: logs[name] for name in logs.keys() & {kafka.journal_topic}}
            self._consumer = consumer = client.consumer(config.group_id, len(self._inputs) > 1)
            stack.callback(consumer.close)
            self._reader: Reader = consumer
            if journal := partitions_of(self._journal):
                stack.callback((beside := client.consumer(config.group_id)).close)
                self._reader = WithJournal(consumer, beside, (min(self._inputs), 0), journal)
            transactional = kafka.delivery == "exactly_once"
            self._outbox = Outbox(client, config.group_id, transactional=transactional)
            self._outbox.open()
            stack.callback(self._outbox.discard)
            self._resources = stack.pop_all()

        wanted = {"journal": kafka.journal_topic, "commands": kafka.commands_topic}
        self.missing = {kind: name for kind, name in wanted.items() if name not in logs}
        if not config.model.shadow:
            self._outputs |= {kind: name for kind, name in wanted.items() if name in logs}
        latest = {name: [name] for name in self._inputs} if kafka.start == "latest" else {}
        for name in latest.keys() & {min(self._inputs)}:
            latest[name] += self._journal
        self._held = Assignment(admin, consumer, self._reader, positions, latest)
        self._checkpoints = Checkpoints(self._held, self._outbox, consumer)
        self._drain = Drain(self._held, self._checkpoints, consumer, positions) if drain else None
        self._order = TimeOrder(lambda: pace(self.status()), new_clock) if pace else ArrivalOrder()
        self._watch: Watch | None = None
        self._topics: dict[str, Topic] = {}
        self._check_at = 0.0
        self._last_read_at: dict[str, float] = {}
        self._is_behind = False
        """Then a checkpoint comes after the next read, so the broker has that time to answer."""

    def poll(self, limit: int) -> list[Run] | None:
        watch = self._watch or self._join()
        self._check_identities(watch.topics)
        self._outbox.open()
        is_behind, self._is_behind = self._is_behind, False
        if not is_behind:
            self._checkpoints.take_if_due()
        if time.monotonic() >= self._check_at:
            self._check_cursors(watch)
        if self._held.unplaced:
            self._outbox.open()  # Which ends any transaction that could still move the offsets.
            with suppress(RebalancedError):
                self._held.place()
        if self._drain and self._drain.is_over():
            return None
        if pause := self._outbox.quota.pause:
            time.sleep(min(pause, IDLE_SECONDS))
            return []
        limit = self._outbox.quota.records(limit)
        if self._order.wants_more(self._held.cursors.values()):
            self._read(max(limit, self._order.least_read))
        if is_behind:
            self._checkpoints.take_if_due()
        runs = self._order.offer(self._held.cursors.values(), limit)
        # An open transaction holds readers up, so it is not left for later.
        is_full = sum(len(run.values) for run in runs) >= limit
        self._is_behind = is_full and not self._outbox.transactional
        if not runs and (error := watch.error):
            raise type(error)(*error.args)
        return runs

    def moves(self, runs: list[Run], changed: int) -> Moves:
        return {
            run.place: Move(learned, Position(run.end, learned.identity))
            for run in runs
            if run.end > (learned := self._cursor(run).learned).offset
        }

    def done(self, runs: list[Run], moves: Moves) -> None:
        for run in runs:
            cursor = self._cursor(run)
            if run.place in moves:
                cursor.learned = moves[run.place].new
            cursor.pass_over(run)
        if not self._is_behind:
            self._checkpoints.take_if_due()

    def retry(self, runs: list[Run]) -> None:
        self._check_at = 0.0  # The records wait in their cursors until they are done.

    def status(self) -> SourceStatus:
        if self._watch is None:
            return SourceStatus(ready=False, streams=self._inputs)  # None of which has a time.
        ends = {key: log.end for key, log in self._watch.logs.items()}
        return SourceStatus(
            ready=self._consumer.joined and self._watch.healthy and self._outbox.is_open,
            lag={
                key: max(cursor.target, ends.get(key, 0), cursor.handled) - cursor.handled
                for key, cursor in self._held.cursors.items()
            },
            losses=self._held.losses,
            throttled_seconds=self._outbox.quota.seconds,
            waits=self._order.waits,
            missing_topics=list(self.missing),
            streams=list(map(stream, partitions_of(self._watch.topics | self._journal))),
            reached={
                stream(key): (cursor.learned, at)
                for key, cursor in self._held.cursors.items()
                if key not in self._held.unplaced and (at := cursor.time_reached)
            },
        )

    def commands(self) -> Sequence[bytes] | None:
        if not self._commands.partitions:
            return None
        is_current = self._watch and self._watch.healthy and not self.is_outdated
        return self._commands.catch_up(self._watch.logs if self._watch and is_current else {})

    @property
    def is_outdated(self) -> bool:
        """Whether the journal or the commands topic has come, gone or grown since it began."""
        return bool(self._watch and self._watch.log_topics not in (None, self._log_topics))

    def progress(self) -> object | None:
        """A value that changes as work gets done; None if nothing is waiting for Kafka."""
        cursors, status = self._held.cursors, self.status()
        unread = any(status.lag.get(key) and not one.waiting for key, one in cursors.items())
        uncommitted = any(one.published > one.committed for one in cursors.values())
        if status.ready and not (unread or uncommitted or self._held.unplaced):
            return None
        # A record that is read again and again is not progress, but one that is only learned is.
        marks = {key: (one.committed, one.learned.offset) for key, one in cursors.items()}
        return marks, status.throttled_seconds

    def publish(
        self, channel: Channel, values: list[bytes], keys: Keys = None, headers: AllHeaders = None
    ) -> None:
        if channel in ("metrics", "commands") and channel in self._outputs:
            self._outbox.hold(self._outputs[channel], values, keys)
        elif values and channel in self._outputs:
            self._outbox.send(self._outputs[channel], values, keys, headers)

    def flush(self) -> None:
        self._checkpoints.take()

    def close(self) -> None:
        """Commit what is done and leave the group. What cannot be committed is done again later."""
        with self._resources:
            try:
                if self._outbox.is_open:
                    self._checkpoints.take()
                    with suppress(StreamnbError):
                        self._held.save_published()
            except UnavailableError as error:
                logger.warning("the last offsets are not committed: %s", error)
                if isinstance(error, RebalancedError):
                    with suppress(UnavailableError):
                        self._outbox.open()  # Which aborts a transaction that would block readers.
            finally:
                self._held.release([*self._held.cursors, *self._held.unplaced])

    def _join(self) -> Watch:
        inputs = describe(self._admin, self._inputs)
        self._topics = inputs | self._journal
        if self._drain:
            self._drain.aim_at(self._admin.logs(partitions_of(self._topics)))
        logger.info("the Kafka client is %s", self._client.description)
        self._reader.subscribe(self._inputs, self._checkpoints)
        self._watch = Watch(self._admin, inputs, partial(log_topics, self._admin, self._config))
        self._watch.partitions = self._commands.partitions
        self._resources.callback(self._watch.stop)
        return self._watch

    def _check_identities(self, topics: dict[str, Topic]) -> None:
        for name, topic in topics.items():
            check_identity(name, self._topics[name].identity, topic.identity)
            if self._topics[name].identity == NO_IDENTITY:
                self._topics = self._topics | {name: topic}

    def _check_cursors(self, watch: Watch) -> None:
        self._held.follow_store()
        self._held.save_published()
        cursors, as_of, logs = self._held.cursors, watch.logs_as_of, watch.logs
        for key in cursors.keys() & logs:
            cursors[key].end = max(cursors[key].end, (logs[key].end, as_of))
        watch.partitions = [*cursors.keys() | self._held.unplaced, *self._commands.partitions]
        self._held.place_again(
            [key for key in cursors.keys() & logs if cursors[key].learned.offset < logs[key].first]
        )
        self._check_at = time.monotonic() + _CHECK_SECONDS

    def _read(self, limit: int) -> None:
        try:
            runs = self._reader.read(limit)
            self._check_origin({topic for topic, _ in runs})
        except StreamnbError as error:
            self._held.place_again(self._held.cursors.keys())
            if not isinstance(error, OutOfRangeError | RebalancedError):
                raise
        else:
            for partition in runs.keys() & self._held.cursors.keys() - self._held.unplaced:
                cursor = self._held.cursors[partition]
                if runs[partition].end > cursor.read_to:
                    runs[partition].log = log_name(stream(partition), cursor.learned.identity)
                    self._take(cursor, runs[partition])
                elif runs[partition].end < cursor.read_to:  # The client has jumped back.
                    self._held.place_again([partition])
        self._checkpoints.raise_failure()

    def _take(self, cursor: Cursor, run: Run) -> None:
        try:
            self._order.take(cursor, run)
        except UnavailableError:  # Reading the records' times may need the registry.
            self._held.place_again(self._held.cursors.keys())
            raise

    def _check_origin(self, topics: Collection[str]) -> None:
        """A client reads on into a topic that was made again. That takes a pause, so ask then."""
        now = time.monotonic()
        if quiet := [t for t in topics if now - self._last_read_at.get(t, 0) > _QUIET_SECONDS]:
            self._check_identities(describe(self._admin, quiet))
        self._last_read_at.update(dict.fromkeys(topics, now))

    def _cursor(self, run: Run) -> Cursor:
        topic, _, number = run.place.rpartition(":")
        return self._held.cursors[topic, int(number)]
