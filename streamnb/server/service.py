"""The worker's pipeline, run for requests. All that needs the store is done on its thread."""

import asyncio
import dataclasses
import logging
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count, islice
from typing import Any, TypeVar

from msgspec.structs import replace

from streamnb.config import Config, EventsSection
from streamnb.config.shapes import JOURNAL
from streamnb.errors import (
    ConflictError,
    InputError,
    StreamnbError,
    UnavailableError,
    UndeclaredClassError,
)
from streamnb.events import journal
from streamnb.events.batch import Batch
from streamnb.events.features import Features, read_features
from streamnb.events.journal import STALE
from streamnb.events.rejects import Rejects
from streamnb.events.shape import batch_of
from streamnb.fields.paths import FieldNames, lookup
from streamnb.ledger.commands import Command
from streamnb.ledger.entry import keys_of
from streamnb.ledger.issuing import issue
from streamnb.ledger.undoing import Survey
from streamnb.model.analysis.information import Overview, overview
from streamnb.model.warm_up import compile_kernels
from streamnb.monitoring.protocol import Report
from streamnb.monitoring.telemetry import Telemetry
from streamnb.replica.replica import replica_of
from streamnb.server.batching import Batcher
from streamnb.server.bodies import written
from streamnb.server.callers import Owners
from streamnb.server.recent import Recent
from streamnb.server.replies import Decided, Outcome, RefusedError, Reply, encode, rejected
from streamnb.server.store_thread import StoreThread
from streamnb.server.topic import Publisher
from streamnb.stores.protocol import Store
from streamnb.transports.protocol import Run, Sink, Source
from streamnb.worker.explaining import explain_batch
from streamnb.worker.loop import Worker
from streamnb.worker.pipeline import Processed

log = logging.getLogger(__name__)

FOLLOW_SECONDS = 0.02
"""A decision may lack what others have learned within so long, which spares most a store call."""
DECIDE_SECONDS, PATIENCE_SECONDS, STOP_SECONDS = 0.07, 5.0, 1.0
"""How long one call may keep a decision waiting; any other request; and any at the stop."""
_TICK_SECONDS = 0.01
_MAINTENANCE_SECONDS = 1.0
_TRIES = 50
_SKIPPED = Reply(200, encode(Outcome(outcome="skipped")))
_UNLABELLED = "it has no label; to have it decided, send it to /v1/decide"

_Result = TypeVar("_Result")


class Service:
    """Decides, learns and explains lists of events. Each gives a reply for each event."""

    def __init__(
        self, config: Config, store: Store, telemetry: Telemetry, topic: Publisher | None = None
    ) -> None:
        self.config, self.telemetry, self.topic = config.for_files(None), telemetry, topic
        self._store, self._thread, self._aside = store, StoreThread(), StoreThread()
        self.model_lock, store = self._thread.model_lock, self._thread.watched(store)
        self._recent = source = Recent(store, partial(telemetry.count, "unlogged_records"))
        self._worker = worker = Worker(self.config, store, source, Sink(), telemetry, patient=False)
        self.replica, self.queue = worker.replica, worker.ledger.queue if worker.ledger else None
        self._pipeline, self.owners = worker.pipeline, Owners(self.config, store)
        self._from_memory = dataclasses.replace(
            worker.pipeline, ledger=None, source=Source(), has_store=False
        )
        for pipeline in (self._pipeline, self._from_memory):
            pipeline.journalled, pipeline.logs_events = 0.0, bool(config.feedback or topic)
        self.asking = self.config.events.model_copy(update={"role": "events"})
        self.telling = (topic and topic.shape) or self.config.events
        """These two are the shapes of events to decide, and of those to learn from."""
        self.decide_together = Batcher(self.decide, config.worker.batch_size)
        self._place, self._offsets = f"http-{secrets.token_hex(4)}", count()
        self._outage: UnavailableError | None = None
        self._follow_at = 0.0
        self.patience, self.decision_patience = PATIENCE_SECONDS, DECIDE_SECONDS
        self.failure: StreamnbError | None = None
        """What makes it unsafe to go on."""
        self._thread.submit(worker.open).result()
        compile_kernels(config)
        self._thread.submit(self._maintain).result()

    def close(self) -> None:
        """The store is left open if a call to it hangs, since closing would hang too."""
        if self._recent.unstored:
            self._thread.submit(self._maintain)
        if self._thread.stop(STOP_SECONDS) & self._aside.stop(STOP_SECONDS):
            self._store.close()
        if left := sum(map(len, self._recent.unstored)):
            log.error("%d records did not reach the store", left)

    async def decide(self, values: list[bytes], tenants: list[str | None] | None = None) -> Decided:
        run, ending = self._run(values, self.asking, tenants), b"}"
        try:
            if self._needs_no_store():
                with self.model_lock:
                    done = self._from_memory.process([run], follow=False)
            else:
                seconds = self.decision_patience if self._can_do_without_store() else None
                done = await self.ask(partial(self._process, run), seconds)
        except RefusedError:
            with self.model_lock:
                if not self._can_do_without_store():
                    raise
                done, ending = self._from_memory.process([run], follow=False), STALE
            self.telemetry.count("stale_decisions", len(values))
        replies = {record: rejected(reject) for record, reject in done.features.rejects.items()}
        if made := done.messages.by_channel.get("predictions"):
            for record, value in zip(made.records, made.values, strict=True):
                replies[record] = Reply(200, value[:-1] + ending)
        return Decided(
            [replies.get(i, _SKIPPED) for i in range(len(values))], self._log(done, ending)
        )

    def _log(self, done: Processed, ending: bytes) -> asyncio.Future[None] | None:
        topic, has_ledger = self.topic, bool(self.config.feedback)
        if not (out := done.messages.by_channel.get("journal")):
            return None
        values = [value[:-2] + ending + b"}" for value in out.values]  # The prediction is last.
        if topic and topic.has_journal:
            sent = topic.send(topic.journal, values, out.keys, keep=True)
            return asyncio.wrap_future(sent) if has_ledger and not topic.is_failing else None
        if has_ledger and ending == STALE:
            with self.model_lock:
                self._recent.defer(values)
        return None

    async def foreign(self, values: list[bytes], shape: EventsSection, tenant: str) -> set[int]:
        """Where tenants share their ids: the records whose id the ledger has as another's."""
        config = self.config
        if not (config.feedback and config.tenants) or config.tenants.scoped_ids:
            return set()
        with self.model_lock:
            run = self._run(values, shape, [tenant] * len(values))
            batch = batch_of([run], self._pipeline.codec, time.time())
        keys = keys_of(batch.names(range(len(values))))
        foreign = await self.ask(partial(self.owners.foreign, tenant, keys))
        return {record for record, key in enumerate(keys) if key in foreign}

    async def learn(
        self, values: list[bytes], shape: EventsSection | None = None, tenant: str | None = None
    ) -> list[Reply]:
        run = self._run(values, shape or self.telling, [tenant] * len(values))
        with self.model_lock:
            batch = batch_of([run], self._pipeline.codec, time.time())
            features = read_features(batch, self.replica.model)
            self._worker.commands.screen(batch)
        rejects, outcomes = Rejects(features.rejects), dict[int, Any]()
        rejects.add("bad_value", dict.fromkeys(features.unlabelled, _UNLABELLED))
        records = sorted({*features.labelled, *features.feedback} - batch.erased)
        report = Report(rejects=[(batch.records.places[i], why) for i, why in rejects.items()])
        report.outcomes["rejected"] = len(rejects)
        report.outcomes["skipped"] = len(values) - len(rejects) - len(records)
        if records and self.topic:
            await self._send(self.topic, batch, features, records)
            outcomes = dict.fromkeys(records, "sent")
        elif records:
            own = replace(
                run, offsets=[run.offsets[i] for i in records], values=[values[i] for i in records]
            )
            own.tenants = [tenant] * len(records)
            own.timestamps = [batch.records.timestamps[i] for i in records]
            done = await self.ask(partial(self._learn, own))
            outcomes = {records[place]: outcome for place, outcome in done.plan.outcomes.items()}
            rejects |= {records[place]: reject for place, reject in done.features.rejects.items()}
        with self.model_lock:
            self.telemetry.batch(report)
        status = 202 if self.topic else 200
        return [
            rejected(rejects[record])
            if record in rejects
            else Reply(status, encode(Outcome(id=given, outcome=outcomes.get(record, "skipped"))))
            for record, given in enumerate(batch.ids)
        ]

    async def _send(
        self, topic: Publisher, batch: Batch, features: Features, records: list[int]
    ) -> None:
        events = {record: features.events[record] for record in records}
        if (name := topic.topic) == topic.journal:
            values = journal.write(batch, events, self.config)
        else:
            fields = [*self.telling.fields, *self.config.kept_fields]
            whole = self._pipeline.codec.decode(batch.records).events
            whole = list(FieldNames(fields).match(whole, {}))
            if tenants := self.config.tenants:
                whole = [
                    {**one, tenants.field: name}
                    for one, name in zip(whole, batch.tenants, strict=True)
                ]
            found = ({one: lookup(whole[i], one, ...) for one in fields} for i in records)
            values = [written({k: v for k, v in one.items() if v is not ...}) for one in found]
        await asyncio.wrap_future(topic.send(name, values, batch.keys(records)))

    async def explain(self, values: list[bytes], tenant: str | None = None) -> list[Reply]:
        runs, codec = [self._run(values, self.asking, [tenant] * len(values))], self._pipeline.codec
        explained, rejects = await self.ask(
            lambda: explain_batch(batch_of(runs, codec, time.time()), self.replica)
        )
        replies = {record: Reply(200, encode(one.merged())) for record, one in explained.items()}
        replies |= {record: rejected(reject) for record, reject in rejects.items()}
        return [replies.get(record, _SKIPPED) for record in range(len(values))]

    async def overview(self, tenant: str | None = None) -> Overview:
        def of_copy(store: Store) -> Overview:
            (copy := replica_of(self.config, store, "replica")).sync()
            return overview(copy.model, copy.epoch, tenant)

        return await self.aside(of_copy)

    async def issue(self, command: Command, *, dry_run: bool) -> tuple[Survey, list[str]]:
        """Give a command, and return as `issuing.issue` does once this server has followed it."""
        give = partial(issue, self.config, command=command, is_deployed=bool(self.topic))
        done = await self.aside(partial(give, dry_run=dry_run))
        with suppress(RefusedError):  # The command holds all the same.
            await self.ask(self._maintain)
        return done

    async def aside(self, job: Callable[[Store], _Result]) -> _Result:
        """Run a long job on a thread of its own, so that decisions go on meanwhile."""
        await self.ask(self.replica.store.head)
        try:
            return await asyncio.wrap_future(self._aside.submit(partial(job, self._store)))
        except InputError:  # That is the caller's fault, and no outage.
            raise
        except StreamnbError as error:
            raise RefusedError(503, "unavailable", str(error)) from None

    def require_ledger(self, what: str) -> None:
        if not self.config.feedback:
            raise RefusedError(404, "not_found", f"{what} only with [feedback]")

    def problem(self, probe: str) -> str | None:
        """It is ready while it can decide from memory, or an outage would take all servers away."""
        if self.failure:
            return str(self.failure)
        return None if self._can_do_without_store() else self.telemetry.probes[probe]()

    def _needs_no_store(self) -> bool:
        """Then a decision is quicker on the event loop itself, as long as no job is under way."""
        is_level = time.monotonic() < self._follow_at and not self._outage
        is_idle = not (self._thread.waited or self.model_lock.locked())
        config = self.config
        is_shared = config.feedback or config.explore or (config.review and config.review.capacity)
        return is_level and is_idle and not is_shared and self._can_do_without_store()

    def _can_do_without_store(self) -> bool:
        return self.replica.is_whole and not self.failure

    async def ask(self, job: Callable[[], _Result], seconds: float | None = None) -> _Result:
        """Run a job that uses the store. It is refused with 503 if that is away, or is too slow."""
        if problem := self.failure or self._outage:
            raise RefusedError(503, "unavailable", str(problem))
        loop, future = asyncio.get_running_loop(), None
        while self._thread.waited < (seconds or self.patience):
            future = future or asyncio.wrap_future(
                self._thread.submit(partial(self._guarded, job)), loop=loop
            )
            if (await asyncio.wait([future], timeout=_TICK_SECONDS))[0]:
                return future.result()
        if future:
            future.cancel()
        raise RefusedError(503, "unavailable", f"{self._store.name} does not answer")

    def _guarded(self, job: Callable[[], _Result]) -> _Result:
        try:
            return self._caught_up(job)
        except StreamnbError as error:
            if isinstance(error, UnavailableError):
                if not self._outage:
                    log.warning("waiting: %s", error)
                self._outage = error
                self.telemetry.outage(error.part, {})
            elif not isinstance(error, ConflictError | UndeclaredClassError):
                self.failure = error
            raise RefusedError(503, "unavailable", str(error)) from None

    def _caught_up(self, job: Callable[[], _Result]) -> _Result:
        """Store first what was decided without the store, so that no job misses such an event."""
        for attempt in range(_TRIES):
            with suppress(ConflictError):
                if attempt or self._recent.unstored:
                    self._maintain()  # The store may have gone back, and lost commands too.
                return job()
        raise ConflictError("other writers keep changing these ids; try again")

    async def keep_up(self) -> None:
        """Maintain the store, and look for it while it is away, until there is a failure."""
        while not self.failure:
            await asyncio.sleep(_MAINTENANCE_SECONDS)
            with suppress(RefusedError):
                await asyncio.wrap_future(
                    self._thread.submit(partial(self._guarded, self._maintain))
                )

    def _maintain(self) -> None:
        self._worker.maintain(publish=self.topic is None)
        self._recent.restore(lambda values: self._pipeline.process([self._run(values, JOURNAL)]))
        if self._outage:
            self._outage = None
            log.info("working again")
        self.telemetry.working(ready=True)

    def _learn(self, run: Run) -> Processed:
        done = self._process(run)
        self.replica.store.confirm()
        return done

    def _process(self, run: Run) -> Processed:
        due, self._follow_at = self._follow_at, 0.0  # After a failure, it follows.
        follow = time.monotonic() >= due
        done = self._worker.process([run], follow=follow)
        self._follow_at = time.monotonic() + FOLLOW_SECONDS if follow else due
        out = done.messages.by_channel.get("journal")
        if out and done.plan.records and not (self.topic and self.topic.has_journal):
            self._recent.stored(out.values)
        return done

    def _run(
        self, values: list[bytes], shape: EventsSection, tenants: list[str | None] | None = None
    ) -> Run:
        offsets = list(islice(self._offsets, len(values)))
        run = Run(place=self._place, offsets=offsets, values=values, end=0, shape=shape)
        run.timestamps = [self._worker.commands.after(time.time())] * len(values)
        run.tenants = tenants
        return run
