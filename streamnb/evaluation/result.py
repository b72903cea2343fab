"""What an evaluation found."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from streamnb.checks.check import Check
from streamnb.evaluation.dataset import Dataset
from streamnb.evaluation.figures import amount
from streamnb.evaluation.outcome import Backtest
from streamnb.evaluation.scoreboard import Scoreboard
from streamnb.model.tables.arrays import Floats, Ints
from streamnb.monitoring.sums import BINS, bin_name

_WORST_TENANTS, _FEWEST_EVENTS = 10, 20


class ClassScores(Struct):
    """How well one class was predicted."""

    events: int
    precision: float | None
    recall: float | None
    f1: float | None


class Baseline(Struct, omit_defaults=True):
    """What a simpler way of deciding would have achieved."""

    accuracy: float
    mean_loss: float | None
    action: str | None = None
    log_loss: float | None = None
    """That of giving every event the classes' shares."""


class Baselines(Struct):
    """The simpler ways that a model is held against."""

    best_constant: Baseline
    repeat_last_label: Baseline


class Rival(Struct):
    """What a simpler model achieved with the same counts."""

    accuracy: float | None
    log_loss: float | None
    mean_loss: float | None


class RepeatScores(Struct):
    """How the events fared that repeat an earlier one's features."""

    events: int
    accuracy: float


class Against(Struct):
    """Another config's figures, and how this one's mean loss differs from its."""

    config: str
    events: int
    accuracy: float
    log_loss: float
    mean_loss: float | None
    difference: float | None
    """Below zero, this config is the better."""
    interval: tuple[float, float] | None
    """At 95%, from the means of ten equal stretches of the file, since neighbours are alike. It is
    too narrow if the stream stays in one state for longer, and null under 30 events."""

    @property
    def is_better(self) -> bool:
        """Whether the other config surely is."""
        return self.interval is not None and self.interval[0] > 0

    @property
    def verdict(self) -> str:
        if self.difference is None or self.interval is None:
            return f"There are too few events to tell this config from {self.config}."
        if self.interval == (0, 0) and not self.difference:
            return (
                f"This config is not surely different from {self.config}: they cost just the same."
            )
        told = "better than" if self.interval[1] < 0 else "not surely different from"
        told = "worse than" if self.is_better else told
        by, low, high = (f"{'+' * (x > 0)}{amount(x)}" for x in (self.difference, *self.interval))
        return (
            f"This config is {told} {self.config}: its mean loss differs by {by} "
            f"(95% interval {low} to {high})."
        )


class TenantScores(Struct):
    """How one tenant's events fared."""

    tenant: str
    events: int
    accuracy: float
    mean_loss: float | None


class Scores(Struct, omit_defaults=True):
    """What `evaluate --json` prints. Losses are null if no event's costs are known."""

    events: int
    """The labelled events that were scored. Every count and mean goes by any weights."""
    accuracy: float
    log_loss: float
    """The mean of −ln P(true class), with P at least 1e-15. In test-then-train, a class that none
    of the n labels so far had gets P = 1 / (n + 2)."""
    mean_loss: float | None
    """What the decisions cost. With no `[loss]`, a wrong `predicted` costs 1."""
    expected_loss: float | None
    """The mean risk of the decisions."""
    most_probable_loss: float | None
    """What it would have cost to act as if `predicted` were certain."""
    expected_accuracy: float
    """The mean probability of the predicted class."""
    calibration_error: float
    """The mean gap between confidence and accuracy, over ten equal bins."""
    auc: float | None
    """For the rarer of two classes, or else the mean of each against the rest. Like the average
    precision, it comes from histograms, and so may be off in the third digit."""
    average_precision: float | None
    confusion: dict[str, dict[str, int]]
    """By true class, and then by predicted class, which is `""` while none is known."""
    per_class: dict[str, ClassScores]
    decisions: dict[str, int]
    baselines: Baselines
    unlabelled: int
    rejected: int
    checks: list[Check]
    notes: list[str]
    verdict: str = ""
    next_step: str = ""
    repeats: RepeatScores | None = None
    plain: Rival | None = None
    """Plain naive Bayes, beside a weighed model."""
    shared_alone: Rival | None = None
    """With tenants: the shared model alone, with nothing hidden."""
    each_alone: Rival | None = None
    """With tenants: each of them alone."""
    worst_tenants: list[TenantScores] | None = None
    """Up to ten that have at least 20 events, by mean loss."""
    against: Against | None = None
    backtest: Backtest | None = None

    @property
    def rivals(self) -> dict[str, Rival]:
        named = {
            "plain naive Bayes, unweighed": self.plain,
            "the shared model alone": self.shared_alone,
            "each tenant alone": self.each_alone,
        }
        return {name: rival for name, rival in named.items() if rival}


class Bin(NamedTuple):
    """Predictions of about the same confidence, and how often they were right."""

    events: int
    confidence: float
    accuracy: float


class Errors(NamedTuple):
    """Standard errors."""

    loss: float
    excess: float
    """Of the mean loss less the expected one."""
    auc: float


class Evaluation(NamedTuple):
    """All the figures of one evaluation."""

    method: str
    files: list[Dataset]
    """The last is the one that was scored."""
    scores: Scores
    reliability: list[Bin]
    curve: Floats
    """See `Curve.stretches`."""
    held_out: bool
    """If so, the curve is of the training, and not of the events that were scored."""
    uncosted: int
    """The scored events that the losses leave out."""
    losses: tuple[Ints, Floats]
    """If they were kept: each scored event's place in its file, and its loss."""
    errors: Errors
    is_of_copies: bool = False
    """Whether nearly all that was scored had been learned before."""

    @property
    def has_costs(self) -> bool:
        return self.files[0].config.loss is not None

    @property
    def is_sorted(self) -> bool:
        """Whether the labels were learned one class after another."""
        return self.files[0].labels.is_sorted and not self.files[0].is_shuffled

    @property
    def is_stream(self) -> bool:
        """Whether each label came at once and in order, so that repeating it is a fair rival."""
        return not (self.held_out or self.scores.backtest or self.files[0].grouping)

    def flaw(self, kind: str) -> list[Check]:
        return [check for check in self.scores.checks if check.kind == kind]

    def ranked(self) -> list[tuple[str, ClassScores, list[str], int]]:
        """The classes by rising F1, each with those that it is most taken for, and how often."""
        rivals, most = defaultdict[str, list[str]](list), dict[str, int]()
        for truth, rival, count in self.confusions():
            rivals[truth] += [rival] * (count == most.setdefault(truth, count))
        classes = self.scores.per_class.items()
        ranked = sorted(classes, key=lambda one: (not one[1].events, one[1].f1 or 0))
        return [(name, scores, rivals[name], most.get(name, 0)) for name, scores in ranked]

    def commonest_mistakes(self) -> tuple[list[tuple[str, str, int]], int]:
        """The first ten and those that tie with the tenth, up to thirty; and how many more tie."""
        mistakes = self.confusions()
        tied = [one for one in mistakes if one[2] >= mistakes[:10][-1][2]]
        return tied[:30], len(tied[30:])

    def confusions(self) -> list[tuple[str, str, int]]:
        """Each kind of mistake as true class, predicted class and count; the commonest first."""
        cells = (
            (truth, predicted, count)
            for truth, row in self.scores.confusion.items()
            for predicted, count in row.items()
            if count and predicted not in (truth, "")
        )
        return sorted(cells, key=lambda cell: -cell[2])


def conclude(
    method: str, board: Scoreboard, learning: Scoreboard, files: list[Dataset]
) -> Evaluation:
    board.settle()
    learning.settle()
    sums, quality = board.sums, board.sums.quality()
    events, costed = sums.total("calibration_labels"), sums.total("costed_labels")
    simple, (action, loss) = board.baselines, board.baselines.best_constant()
    constant = Baseline(max(simple.labels.values()) / events, _share(loss, costed), action)
    constant.log_loss = sum(n * math.log(events / n) for n in simple.labels.values() if n) / events
    ranks = board.ranking.ranks(simple.labels)
    repeat = Baseline(simple.repeat_hits / events, _share(simple.repeat_loss, costed))
    confusion = _confusion(board, files[0].decoder.classes.listed)
    scores = Scores(
        events=max(quality.labels, 1),
        accuracy=quality.accuracy or 0.0,
        log_loss=quality.log_loss or 0.0,
        mean_loss=quality.mean_loss,
        expected_loss=quality.expected_loss,
        most_probable_loss=quality.most_probable_loss,
        expected_accuracy=sums.total("calibration_confidence") / events,
        calibration_error=quality.calibration_error or 0.0,
        auc=ranks.auc if ranks else None,
        average_precision=ranks.average_precision if ranks else None,
        confusion=confusion,
        per_class=_per_class(confusion),
        decisions=dict.fromkeys(files[0].config.loss or (), 0)
        | {
            name: round(n)
            for name, n in sorted(board.decisions.items(), key=lambda one: -one[1])
            if name
        },
        baselines=Baselines(constant, repeat),
        unlabelled=sum(file.unlabelled for file in files),
        rejected=sum(file.rejected for file in files),
        checks=[],
        notes=[],
    )
    for name, rival in board.rivals.items():
        rival.settle()
        found = rival.sums.quality()
        setattr(scores, name, Rival(found.accuracy, found.log_loss, found.mean_loss))
    scores.worst_tenants = _worst_tenants(board) if board.tenants else None
    records, each = zip((np.empty(0, np.int64), np.empty(0)), *board.losses, strict=True)
    losses = np.concatenate(records), np.concatenate(each)
    curve, held_out = learning.curve.stretches(), learning is not board
    mean, expected = scores.mean_loss or 0, scores.expected_loss or 0
    spreads = np.maximum(board.squares / (costed or 1) - np.square([mean, mean - expected]), 0)
    loss_error, excess_error = np.sqrt(spreads / (costed or 1)).tolist()
    errors = Errors(loss_error, excess_error, ranks.error if ranks else 0)
    uncosted = round(events - costed)
    return Evaluation(
        method, files, scores, _reliability(board), curve, held_out, uncosted, losses, errors
    )


def repeats_of(board: Scoreboard) -> RepeatScores | None:
    """What is left of a board without its first occurrences."""
    board.settle()
    events, hits = (
        board.sums.total(name) - (board.firsts or board).sums.total(name)
        for name in ("calibration_labels", "calibration_hits")
    )
    return RepeatScores(round(events), hits / events) if round(events) else None


def _worst_tenants(board: Scoreboard) -> list[TenantScores]:
    """By mean loss, among those with enough events for it to mean something."""
    scores = [
        TenantScores(name, round(events), hits / events, _share(loss, costed))
        for name, sums in board.tenants.items()
        for events, hits, costed, loss in [sums.tolist()]
        if name and events >= _FEWEST_EVENTS
    ]
    return sorted(scores, key=lambda one: (-(one.mean_loss or 0), one.tenant))[:_WORST_TENANTS]


def _confusion(board: Scoreboard, classes: list[str]) -> dict[str, dict[str, int]]:
    """By true and then predicted class. With no class known, the prediction counts under ""."""
    confusion = {truth: dict.fromkeys(classes, 0) for truth in classes}
    for (truth, predicted), count in board.sums.counters["confusion"].items():
        confusion[truth][predicted] = round(count)
    return confusion


def _per_class(confusion: dict[str, dict[str, int]]) -> dict[str, ClassScores]:
    predicted: Counter[str] = Counter()
    for row in confusion.values():
        predicted.update(row)
    scores = {}
    for name, row in confusion.items():
        hits, events = row[name], sum(row.values())
        f1 = _share(2 * hits, events + predicted[name])
        scores[name] = ClassScores(events, _share(hits, predicted[name]), _share(hits, events), f1)
    return scores


def _reliability(board: Scoreboard) -> list[Bin]:
    parts = [board.sums.counters[f"calibration_{p}"] for p in ("labels", "confidence", "hits")]
    bins = ([part[(bin_name(place),)] for part in parts] for place in range(BINS))
    return [Bin(round(n), confidence / n, hits / n) for n, confidence, hits in bins if n]


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
