"""Playing a history in a closed loop: a real worker meets only the labels that it brings about."""

import heapq
import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

import numpy as np

from streamnb.config import Config
from streamnb.errors import InputError, quote
from streamnb.evaluation import flaws, notes
from streamnb.evaluation.dataset import Dataset, Past
from streamnb.evaluation.outcome import Backtest, Shadow, Stretch
from streamnb.evaluation.player import Player
from streamnb.evaluation.result import Evaluation, conclude
from streamnb.ledger.entry import encode
from streamnb.model.tables.classes import class_key
from streamnb.transports.files import Progress
from streamnb.worker.pipeline import Processed

_FEWEST_STEPS = 300
_STRETCHES = {"week": 604_800, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}


def backtest(
    data: Dataset, progress: Progress | None = None, shadow: tuple[str, Config] | None = None
) -> Evaluation:
    """Play a file, with any `shadow` beside its config's model. This holds the events in memory."""
    with ExitStack() as stack:
        live = stack.enter_context(closing(Player(data.config, is_shadow=False)))
        beside = shadow and stack.enter_context(closing(Player(shadow[1], is_shadow=True)))
        history = sorted(data.history(shadow[1].kept_fields if shadow else []))
        start, span, reporters = (
            history[0].at,
            history[-1].at - history[0].at,
            _Reporters(data.config),
        )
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
    evaluation = conclude("a backtest in a closed loop", live.board, live.board, [data])
    scores = evaluation.scores
    scores.backtest = _outcome(live, scores.baselines.best_constant.action, reporters.given)
    if shadow and beside:
        loss, difference = beside.estimate("loss"), beside.estimate("difference")
        true, verdict = (
            beside.board.sums.quality().mean_loss,
            difference.verdict if difference else "cannot tell",
        )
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


def _outcome(live: Player, constant: str | None, labels: int) -> Backtest:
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


def _stretches(live: Player, constant: str | None) -> tuple[str, list[Stretch]]:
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
