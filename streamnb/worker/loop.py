"""The worker: polls, takes the batch step, does its chores, and waits out outages."""

import logging
import random
import time
from collections.abc import Callable
from contextlib import suppress

from streamnb.config import Config, FeedbackSection
from streamnb.errors import ConflictError, KafkaUnavailableError, UnavailableError
from streamnb.model.keys import Keys
from streamnb.model.naive_bayes import Model
from streamnb.model.vocabulary import Vocabulary
from streamnb.monitoring.protocol import Monitor, State
from streamnb.stores.protocol import Store
from streamnb.transports.protocol import Sink, Source
from streamnb.worker.ledger import Ledger
from streamnb.worker.messages import publish_unmatched
from streamnb.worker.replica import Replica
from streamnb.worker.step import Step

log = logging.getLogger(__name__)

_FIRST_WAIT, _LONGEST_WAIT = 0.05, 2.0
_CHORE_SECONDS = 1.0


class Worker:
    def __init__(
        self,
        config: Config,
        store: Store,
        source: Source,
        sink: Sink,
        monitor: Monitor,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._config, self._source, self._sink = config, source, sink
        self._monitor, self._clock = monitor, clock
        self.replica = Replica(config, store, self._wait)
        self._step = Step(self.replica, source, sink, monitor, clock)
        self.stopping = False
        self._next_wait = 0.0
        self._awaited = ""
        self._chores_at = 0.0
        self._losses = 0

    def stop(self) -> None:
        """Have `run` return after the batch in hand. A signal handler may call this."""
        self.stopping = True

    def run(self) -> None:
        """Work until the source ends or `stop` is called.

        An outage at the start, or one that lasts until the stop, raises UnavailableError.
        """
        self.replica.open()
        _compile_kernels(self._config)
        while not self.stopping:
            try:
                if not self._round():
                    break
            except ConflictError as refusal:
                log.debug("trying again: %s", refusal)
                self._chores_at = 0.0  # They begin by looking at the store, which may be empty.
            except UnavailableError as error:
                with suppress(UnavailableError):  # If it lasts, `_finish` meets it again.
                    self._wait(error)
        self._finish()

    def _finish(self) -> None:
        with suppress(ConflictError, KafkaUnavailableError):
            self._chores()
        self._publish_summary(final=True)
        try:
            self._sink.flush()
        except KafkaUnavailableError as error:
            # A rebalance may refuse the last commit. That is no outage, and the summary can go out.
            log.info("leaving the last records to the next worker: %s", error)
            self._sink.flush()

    def _round(self) -> bool:
        """Once round the loop. False when the source has ended."""
        self._publish_summary(final=False)
        if time.monotonic() >= self._chores_at:
            self._chores()
        runs = self._source.poll(self._config.worker.batch_size)
        status = self._source.status()
        if status.losses > self._losses:
            self._losses, self.replica.epoch_is_stale = status.losses, True
        if runs:
            self._step(runs)
        else:
            self.replica.sync()
        if self._next_wait and status.ready:
            log.info("working again")
            self._next_wait = 0.0
        self._monitor.working(ready=status.ready)
        return runs is not None

    def _chores(self) -> None:
        self.replica.sync()
        if self.replica.epoch_is_stale:
            with self.replica.turn():
                self.replica.commit({}, {})
        if self._config.feedback:
            self._tidy_ledger(self._config.feedback)
        self._monitor.state(self._state())
        self._chores_at = time.monotonic() + _CHORE_SECONDS

    def _tidy_ledger(self, bounds: FeedbackSection) -> None:
        """Expire ids while no events come, and publish the feedback that expired unmatched."""
        replica, parcels = self.replica, self._step.parcels
        if Ledger(replica, self._clock()).overdue(bounds):
            with replica.turn():
                ledger = Ledger(replica, self._clock())
                ledger.adopt_unsent()
                ledger.expire(bounds)
                replica.commit(ledger.writes, {})
            parcels |= ledger.parcels
        if parcels:
            report = publish_unmatched([s for part in parcels.values() for s in part], self._sink)
            self._sink.flush()
            self._monitor.batch(report)
            with replica.turn():
                ledger = Ledger(replica, self._clock())
                ledger.sent(parcels)
                replica.commit(ledger.writes, {})
            parcels.clear()

    def _publish_summary(self, *, final: bool) -> None:
        if summary := self._monitor.summary(final=final):
            self._sink.publish("metrics", [summary], [self._config.model.name.encode()])

    def _wait(self, error: UnavailableError) -> None:
        if not self._next_wait or error.part != self._awaited:
            log.warning("waiting: %s", error)
        self._awaited = error.part
        self._monitor.outage(error.part, self._source.status().lag)
        self._next_wait = min(max(2 * self._next_wait, _FIRST_WAIT), _LONGEST_WAIT)
        until = time.monotonic() + self._next_wait * random.uniform(0.5, 1)
        while not self.stopping and time.monotonic() < until:
            time.sleep(_FIRST_WAIT / 2)
        if self.stopping:
            raise error

    def _state(self) -> State:
        replica, classes = self.replica, self.replica.model.classes
        counts = {
            feature.name: feature.tables["counts"].summary
            for feature in replica.model.features
            if "counts" in feature.tables
        }
        used, limit = replica.store.memory()
        return State(
            model_epoch=replica.epoch,
            model_version=classes.version,
            classes=dict(zip(classes.listed, classes.labels[classes.order].tolist(), strict=True)),
            vocabulary_sizes={name: summary.size for name, summary in counts.items()},
            pruned={name: summary.pruned for name, summary in counts.items()},
            ledger_size=replica.window.row.size,
            waiting_feedback=replica.window.row.waiting,
            store_bytes=used,
            store_limit_bytes=limit,
            lag=self._source.status().lag,
        )


def _compile_kernels(config: Config) -> None:
    """A first use may take seconds, which must not be spent holding a turn or partitions."""
    model = Model(config)
    for label in (config.classes or ["a", "b"])[:2]:
        model.test_then_train(model.read([{}], {}), [label])
    vocabulary = Vocabulary()  # It compiles more when it first grows, and when its keys are stored.
    vocabulary.keys(vocabulary.add(Keys.of([b"%d" % number for number in range(100)]))).to_bytes()
