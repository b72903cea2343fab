"""The monitor of a worker on Kafka: metrics, health, summaries and log lines."""

import logging
import os
import socket
import time
from collections import Counter, deque
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec
from prometheus_client import CollectorRegistry, ProcessCollector

from streamnb.config import Config
from streamnb.errors import Part, quote
from streamnb.monitoring.agreement import Opinion, suspects
from streamnb.monitoring.metrics import PARTS, Metrics
from streamnb.monitoring.protocol import Lag, Monitor, Report, State
from streamnb.monitoring.server import Server
from streamnb.monitoring.sums import Sums, measure

log = logging.getLogger(__name__)

SUMMARY_SECONDS = 10.0
REJECT_LOG_SECONDS = 60.0
HUNG_SECONDS = 300.0
"""Long enough for a worker that fell behind the store's log to load a large model again."""
STALLED_SECONDS = 120.0
"""With records to do and no outage. A worker replaces its Kafka clients well before that."""
OPINIONS, SUSPECTS_SECONDS = 20_000, 15.0
"""Labelers are judged by so many of the latest labels, and so often."""


class Telemetry(Monitor):
    """The monitor of a Kafka worker or a server: metrics, health and summaries."""

    def __init__(
        self, config: Config, clock: Callable[[], float] = time.monotonic, *, serving: bool = False
    ) -> None:
        """When `serving`, the caller answers for metrics and probes on a port of its own."""
        self._model, self._clock = config.model.name, clock
        # A server that reported these beside Kafka's workers would hide their absence from alerts.
        self._is_worker = not (serving and config.names_kafka)
        self._opinions: deque[Opinion] = deque(maxlen=OPINIONS)
        self._judge_at = 0.0
        # A server's batch is often one event, which would take longer to measure than to score.
        self._unmeasured, self._measured_at = list[Report](), 64 if serving else 1
        self._metrics = Metrics(config)
        self._rejects = _RejectLog(clock)
        self._state: State | None = None
        self._pruning: set[str] = set()
        self._interval, self._since = Sums(), datetime.now(UTC)
        self._summary_at = clock() + SUMMARY_SECONDS
        self._heard_at: float | None = None
        self._ready = False
        self._awaited: str | None = None
        self._show_health()
        self._progress()

        self.registry = CollectorRegistry()
        self.registry.register(self._metrics)
        ProcessCollector(registry=self.registry)
        self.probes = {"/healthz": self._unhealthy, "/readyz": self._unready}
        listens = config.metrics.port and not serving
        self._server = Server(config.metrics, self.registry, self.probes) if listens else None

    def close(self) -> None:
        self.settle()
        self._rejects.write(final=True)
        if self._server:
            self._server.close()

    def batch(self, report: Report) -> None:
        self._unmeasured.append(report)
        if len(self._unmeasured) >= self._measured_at:
            self.settle()

    def settle(self) -> None:
        """Bring the metrics up to date."""
        reports, self._unmeasured = self._unmeasured, []
        self._metrics.add(sums := measure(*reports))
        self._interval.add(sums)
        for report in (report for report in reports if report.rejects or report.opinions):
            self._rejects.note(report)
            self._opinions += report.opinions
        if any(report.outcomes for report in reports):
            self._progress()

    def state(self, state: State) -> None:
        self.settle()
        self._metrics.state(state)
        before = (self._state or state).series["vocabulary_pruned"]
        for feature, pruned in state.series["vocabulary_pruned"].items():
            if feature not in self._pruning and pruned > before.get(feature, 0):
                self._pruning.add(feature)
                log.info("feature %s has begun to drop rare or decayed entries", quote(feature))
        self._state = state
        if self._clock() >= self._judge_at:
            self._metrics.set("suspect_labelers", {(): len(suspects(Counter(self._opinions)))})
            self._judge_at = self._clock() + SUSPECTS_SECONDS
        self._rejects.write(final=False)
        if state.waits or (self._ready and not any(state.lag.values())):
            self._progress()
        if self._is_worker:
            self._metrics.set("stalled", {(): self._stalled_for() > STALLED_SECONDS})

    def count(self, name: str, amount: int, *labels: str) -> None:
        """Add to a counter that belongs to no batch. Any thread may call this."""
        (sums := Sums()).counters[name] = {labels: amount}
        self._metrics.add(sums)

    def working(self, *, ready: bool) -> None:
        if self._heard_at is None:
            self._progress_at = self._clock()
        self._heard_at = self._clock()
        if (ready, None) != (self._ready, self._awaited):
            self._ready, self._awaited = ready, None
            self._show_health()

    def outage(self, part: Part, lag: Lag) -> None:
        self._heard_at = self._progress_at = self._clock()
        self._metrics.lag(lag)
        if part != self._awaited:
            self._ready, self._awaited = False, part
            self._show_health()
            self.count("outages", 1, part)

    def summary(self, *, final: bool) -> bytes | None:
        if not final and self._clock() < self._summary_at:
            return None
        sums, state, start = self._interval, self._state, self._since
        self._interval, self._since = Sums(), datetime.now(UTC)
        self._summary_at = self._clock() + SUMMARY_SECONDS
        return msgspec.json.encode(
            {
                "model": self._model,
                "model_epoch": state and state.model_epoch,
                "model_version": state and state.totals["model_version"],
                "worker": f"{socket.gethostname()}:{os.getpid()}",
                "start": start,
                "end": self._since,
                "final": final,
                **{name: sums.counts(name) for name in ("events", "decisions", "rejects")},
                "quality": sums.quality(),
                "lag": state and sum(state.lag.values()),
            }
        )

    def _stalled_for(self) -> float:
        has_work = self._state and any(self._state.lag.values()) and not self._awaited
        return self._clock() - self._progress_at if has_work else 0.0

    def _progress(self) -> None:
        self._progress_at = self._clock()
        if self._is_worker:
            self._metrics.set("last_progress_timestamp_seconds", {(): time.time()})

    def _show_health(self) -> None:
        if self._is_worker:
            self._metrics.set("ready", {(): self._ready})
        self._metrics.set("outage", {(part,): part == self._awaited for part in PARTS})

    def _unhealthy(self) -> str | None:
        # Until the loop first goes round it is loading the model, which a restart would not hasten.
        silence = 0 if self._heard_at is None else self._clock() - self._heard_at
        if silence > HUNG_SECONDS:
            return f"the loop has been silent for {silence:.0f} s"
        stalled = self._stalled_for() - silence  # A long step is judged as silence.
        return f"no progress for {stalled:.0f} s" if stalled > STALLED_SECONDS else None

    def _unready(self) -> str | None:
        if part := self._awaited:
            return f"waiting for {part}"
        return self._unhealthy() if self._ready else "loading the model or joining the group"


class _RejectLog:
    """At most a line a minute for each reason. Messages may quote events, so stay out of it."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._counts: Counter[str] = Counter()
        self._sources: dict[str, str] = {}
        self._quiet_until: dict[str, float] = {}

    def note(self, report: Report) -> None:
        for source, reject in report.rejects:
            self._counts[reject.reason] += 1
            self._sources.setdefault(reject.reason, source)
        self.write(final=False)

    def write(self, *, final: bool) -> None:
        for reason in list(self._counts):
            now = self._clock()
            if final or now >= self._quiet_until.get(reason, now):
                count, source = self._counts.pop(reason), self._sources.pop(reason)
                log.warning("rejected %d as %s, the first at %s", count, reason, source)
                self._quiet_until[reason] = now + REJECT_LOG_SECONDS
