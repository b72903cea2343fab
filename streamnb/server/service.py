"""The worker's pipeline, run for requests.

It runs on the event loop itself. A hand-over to a thread would take longer than a decision, and
requests that arrive meanwhile wait in their sockets and make the next batch.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

from msgspec.structs import replace

from streamnb.config import Config, EventsSection
from streamnb.errors import ConflictError, StreamnbError, UnavailableError
from streamnb.events.features import read_features
from streamnb.events.rejects import Rejects
from streamnb.events.shape import batch_of
from streamnb.model.warm_up import compile_kernels
from streamnb.monitoring.protocol import Report
from streamnb.monitoring.telemetry import Telemetry
from streamnb.server.replies import RefusedError, Reply, encode, rejected
from streamnb.server.topic import LabelTopic
from streamnb.stores.protocol import Store
from streamnb.transports.protocol import Run, Sink, Source
from streamnb.worker.explaining import explain_batch
from streamnb.worker.loop import Worker
from streamnb.worker.pipeline import Pipeline, Processed

log = logging.getLogger(__name__)

FOLLOW_SECONDS = 0.02
"""A decision may lack what others have learned within so long, which spares most a store call."""
_MAINTENANCE_SECONDS = 1.0
_TRIES = 50
_SKIPPED = Reply(200, b'{"outcome":"skipped"}')
_UNLABELLED = "it has no label; to have it decided, send it to /v1/decide"


class Service:
    """Decides, learns and explains lists of events. Each gives a reply for each event."""

    def __init__(
        self, config: Config, store: Store, telemetry: Telemetry, topic: LabelTopic | None = None
    ) -> None:
        self.config, self.telemetry, self.topic = config.for_files(None), telemetry, topic
        self._worker = worker = Worker(self.config, store, Source(), Sink(), telemetry)
        self.replica, self.queue = worker.replica, worker.ledger.queue if worker.ledger else None
        self._pipeline, self._from_memory = (
            Pipeline(worker.writer, ledger, Source(), Sink(), telemetry, time.time)
            for ledger in (worker.ledger, None)
        )
        self.asking = self.config.events.model_copy(update={"role": "events"})
        self.telling = topic.shape if topic else self.config.events
        """These two are the shapes of events to decide, and of those to learn from."""
        self._place, self._offsets = f"http-{secrets.token_hex(4)}", count()
        self._outage: UnavailableError | None = None
        self._follow_at = 0.0
        self.failure: StreamnbError | None = None
        """What makes it unsafe to go on."""
        worker.writer.open()
        compile_kernels(config)
        self._maintain()

    def decide(self, values: list[bytes]) -> list[Reply]:
        run, ending = self._run(values, self.asking), b"}"
        try:
            done = self._process(run)
        except RefusedError:
            if not self._can_do_without_store():
                raise
            done, ending = self._from_memory.process([run], follow=False), b',"stale":true}'
        replies = {record: rejected(reject) for record, reject in done.features.rejects.items()}
        if made := done.messages.by_channel.get("predictions"):
            for record, value in zip(made.records, made.values, strict=True):
                replies[record] = Reply(200, value[:-1] + ending)
        return [replies.get(record, _SKIPPED) for record in range(len(values))]

    async def learn(self, values: list[bytes], shape: EventsSection | None = None) -> list[Reply]:
        run = self._run(values, shape or self.telling)
        batch = batch_of([run], self._pipeline.codec, time.time())
        features = read_features(batch, self.replica.model)
        rejects, outcomes = Rejects(features.rejects), dict[int, str]()
        rejects.add("bad_value", dict.fromkeys(features.unlabelled, _UNLABELLED))
        records = sorted(features.labelled + features.feedback)
        accepted = [values[record] for record in records]
        if records and self.topic:
            await self.topic.send(accepted, batch.keys(records))
            outcomes = dict.fromkeys(records, "sent")
        elif records:
            offsets = [run.offsets[record] for record in records]
            done = self._process(replace(run, offsets=offsets, values=accepted))
            outcomes = {records[place]: outcome for place, outcome in done.plan.outcomes.items()}
        report = Report(rejects=[(batch.records.places[i], why) for i, why in rejects.items()])
        report.outcomes["rejected"] = len(rejects)
        report.outcomes["skipped"] = len(features.skipped)
        if records and not self.topic:  # Another writer may have taken the room for a new class.
            rejects |= {records[place]: reject for place, reject in done.features.rejects.items()}
        self.telemetry.batch(report)
        status = 202 if self.topic else 200
        return [
            rejected(rejects[record])
            if record in rejects
            else Reply(status, encode({"id": given, "outcome": outcomes.get(record, "skipped")}))
            for record, given in enumerate(batch.ids)
        ]

    def explain(self, values: list[bytes]) -> list[Reply]:
        with self.using_store():
            batch = batch_of([self._run(values, self.asking)], self._pipeline.codec, time.time())
            explained, rejects = explain_batch(batch, self.replica)
        replies = {record: Reply(200, encode(one.merged())) for record, one in explained.items()}
        replies |= {record: rejected(reject) for record, reject in rejects.items()}
        return [replies.get(record, _SKIPPED) for record in range(len(values))]

    def problem(self, probe: str) -> str | None:
        """It is ready while it can decide from memory, or an outage would take all servers away."""
        if self.failure:
            return str(self.failure)
        return None if self._can_do_without_store() else self.telemetry.probes[probe]()

    def _can_do_without_store(self) -> bool:
        return not (self.failure or self.replica.lazy or self.replica.head is None)

    @contextmanager
    def using_store(self) -> Iterator[None]:
        """A block that is refused with 503 while the store is away."""
        try:
            if problem := self.failure or self._outage:
                raise RefusedError(503, "unavailable", str(problem))
            yield
        except StreamnbError as error:
            if isinstance(error, UnavailableError):
                log.warning("waiting: %s", error)
                self._outage = error
                self.telemetry.outage(error.part, {})
            elif not isinstance(error, ConflictError):
                self.failure = error
            raise RefusedError(503, "unavailable", str(error)) from None

    async def keep_up(self) -> None:
        """Maintain the store, and look for it while it is away, until there is a failure."""
        while not self.failure:
            await asyncio.sleep(_MAINTENANCE_SECONDS)
            with suppress(RefusedError, UnavailableError):
                if self._outage:
                    self.telemetry.outage(self._outage.part, {})
                    # No request uses the store meanwhile, so another thread may wait for it.
                    await asyncio.to_thread(self._reach_store)
                    self._outage = None
                    log.info("working again")
                with self.using_store():
                    self._maintain()

    def _reach_store(self) -> None:
        try:
            self.replica.store.head()
        except UnavailableError:
            raise
        except StreamnbError as error:
            self.failure = error

    def _maintain(self) -> None:
        self._worker.maintain(publish=self.topic is None)
        self.telemetry.working(ready=True)

    def _process(self, run: Run) -> Processed:
        with self.using_store():
            for _ in range(_TRIES):
                with suppress(ConflictError):
                    due, self._follow_at = self._follow_at, 0.0  # After a failure, it follows.
                    follow = time.monotonic() >= due
                    done = self._pipeline.process([run], follow=follow)
                    self._follow_at = time.monotonic() + FOLLOW_SECONDS if follow else due
                    return done
            raise ConflictError("other writers keep changing these ids; try again")

    def _run(self, values: list[bytes], shape: EventsSection) -> Run:
        offsets = [next(self._offsets) for _ in values]
        return Run(place=self._place, offsets=offsets, values=values, end=0, shape=shape)
