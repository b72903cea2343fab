"""Playing a history in a closed loop: a real worker meets only the labels that it brings about."""

import heapq
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from itertools import groupby
from operator import attrgetter

import numpy as np
from msgspec.structs import replace

from streamnb.config import Config
from streamnb.config.sections import FeedbackSection, OutputSection
from streamnb.config.servers import StoreSection
from streamnb.config.shapes import JOURNAL
from streamnb.errors import ConfigError, quote
from streamnb.evaluation import notes
from streamnb.evaluation.dataset import Dataset, Past
from streamnb.evaluation.outcome import Backtest, Shadow, Stretch
from streamnb.evaluation.result import Evaluation, conclude
from streamnb.evaluation.scoreboard import Scoreboard
from streamnb.ledger.entry import encode
from streamnb.ledger.progress import stored_time
from streamnb.model.inputs import Inputs
from streamnb.model.predictions import Predictions
from streamnb.model.tables.classes import class_key
from streamnb.model.verdicts import judge
from streamnb.monitoring.estimates import Estimate
from streamnb.monitoring.protocol import Monitor, Report
from streamnb.monitoring.sums import Sums, measure
from streamnb.stores import open_store
from streamnb.transports.files import Progress
from streamnb.transports.protocol import AllHeaders, Channel, Keys, Run, Sink, Source
from streamnb.worker.loop import Worker
from streamnb.worker.pipeline import Processed

_SHAPE = JOURNAL.model_copy()
"""The journal's names, which no event's field has, without its envelope."""
_FEWEST_STEPS = 300
_STRETCHES = {"week": 604_800, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}


def backtest(
    data: Dataset, progress: Progress | None = None, shadow: tuple[str, Config] | None = None
) -> Evaluation:
    """Play a file, with any `shadow` beside its config's model. This holds the events in memory."""
    config, bounds = data.config, data.config.feedback
    if not (bounds and config.events.time):
        raise ConfigError("--backtest needs events.time, to play the file by, and a [feedback]")
    history = sorted(data.history(shadow[1].kept_fields if shadow else []), key=attrgetter("at"))
    start, span = history[0].at, history[-1].at - history[0].at
    step, size = min(bounds.step, span / _FEWEST_STEPS) or 1, config.worker.batch_size
    with ExitStack() as stack:
        live = stack.enter_context(closing(_Player(config, data)))
        beside = shadow and stack.enter_context(closing(_Player(shadow[1], None)))
        reporters = _Reporters(config)
        for _, some in groupby(history, lambda past: (past.at - start) // step):
            for events in _in_parts(list(some), size):
                labels = reporters.until(events[0].at)
                done = live.play(labels, events)
                reporters.hear(events, len(labels), done)
                if beside:
                    beside.play(labels, events, live.decided)
            if progress:
                progress(f"Playing {data.name}", int(events[-1].at - start), int(span))
        labels = reporters.until(math.inf)
        for player in filter(None, (live, beside)):
            player.finish(labels)
    evaluation = conclude("a backtest in a closed loop", live.board, live.board, [data])
    scores = evaluation.scores
    scores.backtest = _outcome(
        history, live, scores.baselines.best_constant.action, reporters.given
    )
    if shadow and beside:
        scores.backtest.shadow = beside.as_shadow(shadow[0])
    scores.notes.extend(notes.about(evaluation))
    if reporters.undated:
        field = quote(config.events.labeled_at)
        scores.notes.append(f"{reporters.undated:,} labels had no {field}, and so came at once.")
    return evaluation


def _in_parts(events: list[Past], size: int) -> Iterator[list[Past]]:
    return (events[start : start + size] for start in range(0, len(events), size))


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


class _Player(Monitor, Sink):
    """A worker on a store in memory, and the true costs of its decisions."""

    def __init__(self, config: Config, data: Dataset | None) -> None:
        """Without `data` it is a shadow."""
        model = config.model.model_copy(update={"shadow": data is None})
        own = {"model": model, "store": StoreSection.model_validate({"url": "memory://"})}
        own |= {
            "events": config.events.model_copy(update={"time": "~time"}),
            "output": OutputSection(),
        }
        self._config = config.model_copy(update=own)
        self._store = open_store(self._config)
        self._worker = Worker(self._config, self._store, Source(), self, self)
        self._worker.writer.open()
        self._worker.maintain()
        self.model = self._worker.replica.model
        self.board, self.sums = Scoreboard(self.model.loss), Sums()
        self.decided: list[bytes] = []
        """What it has told the journal of its latest batch."""
        self.exploring_loss = 0.0

    def play(
        self, labels: list[bytes], events: list[Past], decided: Sequence[bytes] = ()
    ) -> Processed:
        values = [*labels, *(encode(past.record) for past in events)]
        runs = [
            Run(place="history:0", offsets=range(len(values)), values=values, end=0, shape=_SHAPE)
        ]
        runs[0].paced = [events[0].at] * len(labels) + [past.at for past in events]
        if decided:
            runs.append(
                Run(
                    place="journal:0",
                    offsets=range(len(decided)),
                    values=list(decided),
                    end=0,
                    shape=JOURNAL,
                )
            )
        done = self._process(runs)
        for records, made in done.published:
            own = [events[record - len(labels)] for record in records]
            self._judge(own, made, done.features.inputs.take(records))
        return done

    def finish(self, labels: list[bytes]) -> None:
        """Take the labels that come after the last event, and let every window end."""
        if labels:
            run = Run(
                place="history:0", offsets=range(len(labels)), values=labels, end=0, shape=_SHAPE
            )
            run.paced = [stored_time(self._store)] * len(labels)
            self._process([run])
        if self._worker.ledger and (bounds := self._config.feedback):
            self._worker.ledger.clock.reach(stored_time(self._store) + bounds.window + bounds.step)
        self._worker.expire()
        self.board.settle()

    def as_shadow(self, name: str) -> Shadow:
        sums = self.sums.counters["estimate"]
        loss, difference = Estimate.of(sums, "loss"), Estimate.of(sums, "difference")
        verdict = difference.verdict if difference else "cannot tell"
        return Shadow(name, self.board.sums.quality().mean_loss, loss, difference, verdict)

    def publish(
        self, channel: Channel, values: list[bytes], keys: Keys = None, headers: AllHeaders = None
    ) -> None:
        self.decided = values if channel == "journal" else self.decided

    def batch(self, report: Report) -> None:
        report.verdicts = []  # Those are by the labels that came, and the board has the true ones.
        self.sums.add(measure(report))

    def close(self) -> None:
        self._store.close()

    def _process(self, runs: list[Run]) -> Processed:
        done = self._worker.process(runs)
        self._worker.expire()
        return done

    def _judge(self, events: list[Past], made: Predictions, inputs: Inputs) -> None:
        bounds, labels = self._config.feedback or FeedbackSection(), [past.label for past in events]
        served = replace(made, decisions=list(map(bounds.action_of, made.served)))
        self.board.add(verdicts := judge(self.model, served, labels, inputs), inputs.amounts)
        self.board.losses.append(
            (np.array([past.place for past in events]), verdicts.realised_loss)
        )
        if inputs.tenants is not None:
            self.board.add_tenants(inputs.tenants.tolist(), verdicts)
        if made.choices:
            unexplored = self.model.loss.incurred(made.decisions, verdicts.truths, inputs.amounts)
            self.exploring_loss += float(
                np.nansum((verdicts.realised_loss - unexplored) * verdicts.weights)
            )


def _outcome(history: list[Past], live: _Player, constant: str | None, labels: int) -> Backtest:
    inputs = live.model.read([past.record for past in history], {})
    truths = live.model.classes.normalised([past.label for past in history])
    weights = np.array([past.record.get(_SHAPE.weight, 1) for past in history])
    by_place = {
        at: loss
        for own in live.board.losses
        for at, loss in zip(*(one.tolist() for one in own), strict=True)
    }
    losses = np.nan_to_num([by_place.get(past.place, math.nan) for past in history]) * weights
    constants = (
        np.nan_to_num(live.model.loss.incurred([constant] * len(truths), truths, inputs.amounts))
        * weights
    )
    since = np.array([past.at for past in history]) - (start := history[0].at)
    name, length = next(
        (one for one in _STRETCHES.items() if since[-1] >= 7 * one[1]), ("second", 1)
    )
    sums = (
        np.bincount((since // length).astype(int), each).tolist()
        for each in (None, losses, constants)
    )
    stretches = [
        Stretch(
            start + n * length, start + min((n + 1) * length, float(since[-1])), int(events), *both
        )
        for n, (events, *both) in enumerate(zip(*sums, strict=True))
    ]
    counts = (
        round(live.sums.total(one))
        for one in ("assumed_labels", "reviews", "declined_reviews", "explored_decisions")
    )
    assumed, reviews, declined, explored = counts
    estimated = Estimate.of(live.sums.counters["estimate"], "loss")
    totals = float(losses.sum()), float(constants.sum())
    return Backtest(
        *totals,
        name,
        stretches,
        labels,
        assumed,
        reviews,
        declined,
        explored,
        live.exploring_loss,
        estimated,
    )
