"""The worker's loop: it polls, runs the pipeline, maintains the store and waits out outages."""

import logging
import math
import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from streamnb.config import Config
from streamnb.config.mentions import keys_naming
from streamnb.errors import (
    ConfigError,
    ConflictError,
    KafkaUnavailableError,
    UnavailableError,
    UndeclaredClassError,
    quote,
)
from streamnb.events.codec import Codec
from streamnb.events.rejects import Reject
from streamnb.ledger import unsent
from streamnb.ledger.commands import Commands
from streamnb.ledger.entry import encode
from streamnb.ledger.ledger import Ledger
from streamnb.ledger.undoing import carry_out_due
from streamnb.ledger.unsent import Claim
from streamnb.model.loading import Load
from streamnb.model.warm_up import compile_kernels
from streamnb.monitoring.protocol import Monitor, Report
from streamnb.replica.replica import Replica
from streamnb.replica.writer import Writer
from streamnb.stores.protocol import Store
from streamnb.transports.protocol import Run, Sink, Source
from streamnb.worker.messages import dead_letter
from streamnb.worker.pipeline import Pipeline, Processed
from streamnb.worker.report import state_of

log = logging.getLogger(__name__)

_FIRST_WAIT, _LONGEST_WAIT = 0.05, 2.0
_MAINTENANCE_SECONDS = 1.0
_LARGEST_BATCH, _BATCH_SECONDS = 10_000, 0.5
"""A larger batch writes each common row less often, but other writers and signals wait for it."""
_LOAD_SECONDS = 2.0
"""A load that comes through the journal is taken to have ended after so long without a row."""
_PURGE_SECONDS = 600.0
"""A purge may make every worker load the model again, so deletes in the stream share one."""


class Worker:
    """Runs batches from a source through the pipeline, until the source ends or it is stopped."""

    def __init__(
        self,
        config: Config,
        store: Store,
        source: Source,
        sink: Sink,
        monitor: Monitor,
        clock: Callable[[], float] = time.time,
        *,
        patient: bool = True,
    ) -> None:
        """Unless it is `patient`, it does not wait to learn what became of a write."""
        self._config, self._source, self._sink = config, source, sink
        self._monitor, self._clock = monitor, clock
        self.replica = Replica(config, store)
        self.writer = writer = Writer(self.replica, self._wait) if patient else Writer(self.replica)
        self.commands = commands = Commands(config, store)
        self.ledger = Ledger(writer, config.feedback, commands) if config.feedback else None
        self.pipeline = Pipeline(
            Codec(config), writer, self.ledger, commands, source, sink, monitor, clock
        )
        self.stopping = False
        self._batch_size = config.worker.batch_size
        self._next_wait = 0.0
        self._awaited = ""
        self._maintain_at = 0.0
        self._losses = 0
        self._heeds_claims = False
        """At the start or after a failure, a command that is claimed may be this worker's own."""
        self._rows_at = 0.0
        self._purge_at = math.inf

    def stop(self) -> None:
        """Have `run` return after the batch in hand. A signal handler may call this."""
        self.stopping = True

    def open(self) -> None:
        """Start the model or load it. An older one first gets the changes of classes since."""
        try:
            self.writer.open()
        except UndeclaredClassError:
            self._follow_classes()
        for name, now in self.replica.model.classes.aliases.former().items():
            if keys := keys_naming(self._config, [name]):
                fate = f"is now {quote(now)}" if now else "has been dropped"
                where = ", ".join(map(".".join, keys))
                log.warning("the class %s %s; edit the config's %s", quote(name), fate, where)

    def _follow_classes(self) -> None:
        """Make the changes of classes that the config has had, and the store has not."""
        self._heeds_claims, self.replica.head = False, None
        try:
            self._obey(publish=True)
            self.replica.sync()
        except UndeclaredClassError as error:  # No command mends it, so it is not tried again.
            raise ConfigError(str(error)) from None

    def run(self) -> None:
        """Work until the source ends or `stop` is called.

        An outage at the start, or one that lasts until the stop, raises UnavailableError.
        """
        self.open()
        self.replica.sync_sample()
        compile_kernels(self._config)  # Not while it holds a transaction or partitions.
        self.pipeline.helper = ThreadPoolExecutor(1, "streamnb-score")
        self._maintain_at, self._heeds_claims, refusals = 0.0, False, 0
        while not self.stopping:
            try:
                if not self._round():
                    break
                refusals = 0
            except (ConflictError, UndeclaredClassError) as refusal:
                log.debug("trying again: %s", refusal)
                self._maintain_at = 0.0  # That looks at the store, which may be empty.
                # Workers that try again at once can spoil each other's writes for ever.
                time.sleep(random.uniform(0, min(0.002 * (2**refusals - 1), _LONGEST_WAIT)))
                refusals = min(refusals + 1, 10)
            except UnavailableError as error:
                with suppress(UnavailableError):  # If it lasts, `_finish` meets it again.
                    self._wait(error)
        self._finish()

    def _finish(self) -> None:
        with suppress(ConflictError, KafkaUnavailableError):
            self.maintain(final=True)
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
        if time.monotonic() >= self._maintain_at:
            self.maintain()
        runs = self._source.poll(self._batch_size)
        status = self._source.status()
        if status.losses > self._losses:
            self._losses, self.replica.epoch_is_stale = status.losses, True
        if runs:
            self._resize(runs, self.process(runs).seconds)
            self.expire()
        else:
            self.replica.sync()
        if self._next_wait and status.ready:
            log.info("working again")
            self._next_wait = 0.0
        self._monitor.working(ready=status.ready)
        return runs is not None

    def _resize(self, runs: list[Run], seconds: float) -> None:
        """A file's batches keep their size, so that its predictions are the same in every run."""
        section = self._config.worker
        if runs[0].log and "batch_size" not in section.model_fields_set:
            fitting = int(sum(len(run.values) for run in runs) * _BATCH_SECONDS / seconds)
            self._batch_size = min(max(fitting, section.batch_size), _LARGEST_BATCH)

    def process(self, runs: list[Run], *, follow: bool = True) -> Processed:
        done = self.pipeline.process(runs, follow=follow)
        if "erased" in done.plan.outcomes.values():
            self._purge_at = min(self._purge_at, time.monotonic() + _PURGE_SECONDS)
        if any(done.batch.records.rows):
            self._rows_at = time.monotonic()
        return done

    def maintain(self, *, publish: bool = True, final: bool = False) -> None:
        """What must happen every second. Without `publish`, messages are left to other workers."""
        now = math.inf if final else time.monotonic()
        if not self.pipeline.is_load and now > self._rows_at + _LOAD_SECONDS:
            self.end_load()
        try:
            self.replica.sync()
        except UndeclaredClassError:  # The store may have gone back to before a rename.
            self._follow_classes()
        self._obey(publish)
        if now > self._purge_at:
            self.replica.store.purge()
            self._purge_at = math.inf
        if self.replica.epoch_is_stale:
            self.writer.change(lambda: None)  # Any commit renews the epoch.
        self.expire()
        queue = self.ledger.queue if self.ledger else None
        if queue and (expired := queue.tidy(self._clock(), final=final)):
            self._monitor.batch(Report(expired_reviews=expired))
        if self.ledger and publish:
            self._publish_dead_letters(Claim(self.ledger.worker, self._clock()))
        self._monitor.state(state_of(self.replica, self.commands, self._source.status()))
        self._maintain_at = time.monotonic() + _MAINTENANCE_SECONDS

    def end_load(self) -> None:
        """Fit the head to a file's rows as if they had come in any order."""
        if self.pipeline.load.events:
            self.writer.finish(self.pipeline.load)
            self.pipeline.load = Load()

    def _obey(self, publish: bool) -> None:
        """Carry out the commands that the store lacks, and give the topic those that it lacks."""
        if lacking := self.commands.hear(self._source.commands()):
            keys = [one.id.encode() for one in lacking]
            self._sink.publish("commands", list(map(encode, lacking)), keys)
        patient, self._heeds_claims = self._heeds_claims, False
        if publish:
            carry_out_due(self.replica, self.commands, patient=patient)
        self._heeds_claims = True

    def _publish_dead_letters(self, claim: Claim) -> None:
        if due := unsent.due(self.replica.store, claim):
            letters = [letter for some in due.values() for letter in some]
            self._sink.publish("dead_letters", list(map(dead_letter, letters)))
            self._sink.flush()
            rejects = [(one.source, Reject(one.reason, one.message)) for one in letters]
            self._monitor.batch(Report(rejects=rejects))
            unsent.sent(self.replica.store, list(due))

    def expire(self) -> None:
        """Let the ledger catch up with the time."""
        now, source = self._clock(), self._source.status()
        for report in self.ledger.expire(now, source) if self.ledger else ():
            self._monitor.batch(report)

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
