"""Playing a history in a closed loop: a real worker meets only the labels that it brings about."""

import heapq
import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamnb.config import Config, EventsSection
from streamnb.config.sections import OutputSection
from streamnb.config.servers import StoreSection
from streamnb.config.shapes import JOURNAL
from streamnb.errors import ConfigError, InputError, quote
from streamnb.evaluation import flaws, notes
from streamnb.evaluation.dataset import Dataset, Past
from streamnb.evaluation.result import Evaluation
from streamnb.evaluation.scoreboard import Scoreboard
from streamnb.evaluation.scores import Backtest, Shadow, Stretch
from streamnb.ledger.entry import encode
from streamnb.ledger.progress import stored_time
from streamnb.model.inputs import Inputs
from streamnb.model.predictions import Predictions
from streamnb.model.tables.arrays import Floats
from streamnb.model.tables.classes import class_key
from streamnb.model.verdicts import Verdicts, judge
from streamnb.monitoring.estimates import Estimate, Quantity
from streamnb.monitoring.protocol import Monitor, Report
from streamnb.monitoring.sums import Sums, measure
from streamnb.stores import open_store
from streamnb.transports.files import Progress
from streamnb.transports.protocol import AllHeaders, Channel, Keys, Run, Sink, Source
from streamnb.worker.loop import Worker
from streamnb.worker.pipeline import Processed

_FEWEST_STEPS = 300
_STRETCHES = {"week": 604_800, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
_SHAPE = JOURNAL.model_copy()
"""The journal's names, which no event's field has, without its envelope."""


def backtest(
    data: Dataset, progress: Progress | None = None, shadow: tuple[str, Config] | None = None
) -> Evaluation:
    """Play a file, with any `shadow` beside its config's model. This holds the events in memory."""
    with ExitStack() as stack:
        live = stack.enter_context(closing(_Player(data.config, is_shadow=False)))
        beside = shadow and stack.enter_context(closing(_Player(shadow[1], is_shadow=True)))
        history = sorted(data.history(shadow[1].kept_fields if shadow else []))
        start, span = history[0].at, history[-1].at - history[0].at
        reporters = _Reporters(data.config)
        for events in _batches(history, live.bounds.step, data.config.worker.batch_size):
            labels = reporters.until(events[0].at)
            reporters.hear(events, len(labels), done := live.play(labels, events, []))
            rejects = (one for one in done.features.rejects.items() if one[0] >= len(labels))
            data.reject({events[at - len(labels)].place + 1: why for at, why in rejects})
            if beside:
                beside.play(labels, events, live.decided)
            if progress:
                progress(f"Playing {data.name}", int(events[-1].at - start), int(span) + 1)
        labels = reporters.until(math.inf)
        for player in filter(None, (live, beside)):
            player.finish(labels)
    if not live.judged:
        record, reject = data.first_rejects[-1]
        raise InputError(f"{data.name}: no event can be decided; record {record}: {reject.message}")
    evaluation = Evaluation("a backtest in a closed loop", live.board, live.board, [data])
    scores = evaluation.scores
    scores.backtest = _outcome(live, scores.baselines.best_constant.action, reporters.given)
    if shadow and beside:
        loss, difference = beside.estimate("loss"), beside.estimate("difference")
        true = beside.board.sums.quality().mean_loss
        verdict = difference.verdict if difference else "cannot tell"
        scores.backtest.shadow = Shadow(shadow[0], true, loss, difference, verdict)
    scores.checks.extend(flaws.leaks(data))
    scores.notes.extend(notes.about(evaluation))
    if reporters.undated:
        field = quote(data.config.events.labeled_at)
        scores.notes.append(f"{reporters.undated:,} labels had no {field}, and so came at once.")
    return evaluation


def _batches(history: list[Past], step: float, size: int) -> Iterator[list[Past]]:
    """Labels come between batches, so each is short beside the window and the whole history."""
    start = history[0].at
    step = min(step, (history[-1].at - start) / _FEWEST_STEPS) or 1
    for _, some in groupby(history, lambda past: (past.at - start) // step):
        events = list(some)
        yield from (events[first : first + size] for first in range(0, len(events), size))


class _Player(Monitor, Sink):
    """Runs one config over a history. It is the worker's monitor and sink too."""

    def __init__(self, config: Config, *, is_shadow: bool) -> None:
        if not (config.feedback and config.events.time):
            raise ConfigError("--backtest needs events.time, to play the file by, and a [feedback]")
        model = config.model.model_copy(update={"shadow": is_shadow})
        store = StoreSection.model_validate({"url": "memory://"})
        own = config.model_copy(update={"model": model, "store": store, "output": OutputSection()})
        self.bounds, self._store = config.feedback, open_store(own)
        self._worker = Worker(own, self._store, Source(), self, self)
        self._worker.writer.open()
        self._worker.maintain()
        self._worker.replica.stop_storing()
        self.model = self._worker.replica.model
        self.board = Scoreboard(self.model.loss)
        self.judged: list[tuple[list[float], Verdicts, Floats]] = []
        """The times, verdicts and amounts of the events, as they were decided together."""
        self.sums = Sums()
        """Its metrics."""
        self.decided: list[bytes] = []
        """What it has told the journal of its latest batch."""
        self.exploring_loss = 0.0

    def play(self, labels: list[bytes], events: list[Past], decided: list[bytes]) -> Processed:
        """Take labels, then events, and then word of what another model has decided of those."""
        self.decided = []
        times = [events[0].at] * len(labels) + [past.at for past in events]
        runs = [_run([*labels, *(past.value for past in events)], _SHAPE, times)]
        done = self._worker.process(
            runs + [_run(decided, JOURNAL, times[-len(decided) :])] * bool(decided)
        )
        self._worker.expire()
        for records, made in done.published:
            own = [events[record - len(labels)] for record in records]
            self._judge(own, made, done.features.inputs.take(records))
        return done

    def finish(self, labels: list[bytes]) -> None:
        """Take the labels that come after the last event, and let every window end."""
        end = stored_time(self._store)
        if labels:
            self._worker.process([_run(labels, _SHAPE, [end] * len(labels))])
        if ledger := self._worker.ledger:
            ledger.clock.reach(end + self.bounds.window + self.bounds.step)
        self._worker.expire()
        self.board.settle()

    def estimate(self, quantity: Quantity) -> Estimate | None:
        return Estimate.of(self.sums.counters["estimate"], quantity)

    def publish(
        self, channel: Channel, values: list[bytes], keys: Keys = None, headers: AllHeaders = None
    ) -> None:
        self.decided = values if channel == "journal" else self.decided

    def batch(self, report: Report) -> None:
        report.verdicts = []  # Those are by the labels that came, and the board has the true ones.
        self.sums.add(measure(report))

    def close(self) -> None:
        self._store.close()

    def _judge(self, events: list[Past], made: Predictions, inputs: Inputs) -> None:
        served = replace(made, decisions=list(map(self.bounds.action_of, made.served)))
        verdicts = judge(self.model, served, [past.label for past in events], inputs)
        self.board.add(verdicts, inputs, made, np.array([past.place for past in events]))
        self.judged.append(([past.at for past in events], verdicts, inputs.amounts))
        if made.choices:
            unexplored = self.model.loss.incurred(made.decisions, verdicts.truths, inputs.amounts)
            extra = verdicts.realised_loss - unexplored
            self.exploring_loss += float(np.nansum(extra * verdicts.weights))


def _run(values: list[bytes], shape: EventsSection, times: list[float]) -> Run:
    offsets = range(len(values))
    return Run(place="history:0", offsets=offsets, values=values, end=0, shape=shape, paced=times)


class _Reporters:
    """Those who give labels: the world, for the decisions that let it, and the reviewers."""

    def __init__(self, config: Config) -> None:
        self._config, self._due = config, list[tuple[float, bytes]]()
        self.given = self.undated = 0

    def hear(self, events: list[Past], first: int, done: Processed) -> None:
        """These events were the batch's records from `first` on."""
        for records, made in done.published:
            for record, decision in zip(records, made.served, strict=True):
                past = events[record - first]
                if record in done.messages.reviews:
                    self._report(past, past.at)
                elif self._comes(decision, past.label):
                    self.undated += past.labeled_at is None
                    self._report(past, max(past.labeled_at or 0, past.at))

    def until(self, now: float) -> list[bytes]:
        labels = []
        while self._due and self._due[0][0] <= now:
            labels.append(heapq.heappop(self._due)[1])
        return labels

    def _comes(self, decision: str | None, label: str) -> bool:
        bounds, explore = self._config.feedback, self._config.explore
        if bounds and bounds.assume:
            return class_key(bounds.assumed_for(decision)) not in ("", class_key(label))
        return not (explore and decision in explore.actions)

    def _report(self, past: Past, at: float) -> None:
        label = past.naming | {"~label": past.label, "~labeled_at": datetime.fromtimestamp(at, UTC)}
        heapq.heappush(self._due, (at, encode(label)))
        self.given += 1


def _outcome(live: _Player, constant: str | None, labels: int) -> Backtest:
    name, stretches = _stretches(live, constant)
    return Backtest(
        total_loss=sum(one.loss for one in stretches),
        constant_loss=sum(one.constant_loss for one in stretches),
        stretch=name,
        stretches=stretches,
        labels=labels,
        assumed_labels=round(live.sums.total("assumed_labels")),
        reviews=round(live.sums.total("reviews")),
        declined_reviews=round(live.sums.total("declined_reviews")),
        explored=round(live.sums.total("explored_decisions")),
        exploring_loss=live.exploring_loss,
        estimated_loss=live.estimate("loss"),
    )


def _stretches(live: _Player, constant: str | None) -> tuple[str, list[Stretch]]:
    """In the longest unit of which the history has at least seven."""
    rows: list[Any] = []
    for times, verdicts, amounts in live.judged:
        theirs = live.model.loss.incurred([constant] * len(times), verdicts.truths, amounts)
        rows.append([times, verdicts.realised_loss * verdicts.weights, theirs * verdicts.weights])
    at, *losses = np.nan_to_num(np.hstack(rows))
    start, end = float(at.min()), float(at.max())
    name = next((one for one in _STRETCHES if end - start >= 7 * _STRETCHES[one]), "second")
    places = ((at - start) // (length := _STRETCHES[name])).astype(np.int64)
    sums = zip(*(np.bincount(places, each).tolist() for each in (None, *losses)), strict=True)
    starts = enumerate(sums)
    return name, [
        Stretch(start + n * length, min(start + (n + 1) * length, end), *own) for n, own in starts
    ]
