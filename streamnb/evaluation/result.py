"""What an evaluation found."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from streamnb.checks.check import Check
from streamnb.evaluation.dataset import Dataset
from streamnb.evaluation.ranking import Ranks
from streamnb.evaluation.scoreboard import Scoreboard
from streamnb.evaluation.scores import Baseline, Baselines, ClassScores, Rival, Scores, TenantScores
from streamnb.monitoring.sums import BINS, bin_name

_WORST_TENANTS, _FEWEST_EVENTS = 10, 20


class Bin(NamedTuple):
    """Predictions of about the same confidence, and how often they were right."""

    events: int
    confidence: float
    accuracy: float


class Standing(NamedTuple):
    """How the model fared, or one of the ways of deciding that it is held against."""

    name: str
    accuracy: float | None
    loss: float | None


class Evaluation:
    """All the figures of one evaluation. The last of its files is the one that was scored."""

    def __init__(
        self, method: str, board: Scoreboard, learning: Scoreboard, files: list[Dataset]
    ) -> None:
        self.method, self.board, self.files, self.config = method, board, files, files[0].config
        self.ranks = board.ranking.ranks(board.baselines.labels)
        self.scores = _scores(board, self.ranks, files)
        self.curve = learning.curve.stretches()
        self.held_out = learning is not board
        """If so, the curve is of the training, and not of the events that were scored."""
        self.has_costs = self.config.loss is not None
        self.is_of_copies = False
        """Whether nearly all that was scored had been learned before."""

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

    def reliability(self) -> list[Bin]:
        counters = self.board.sums.counters
        parts = [counters[f"calibration_{part}"] for part in ("labels", "confidence", "hits")]
        bins = ([part[(bin_name(place),)] for part in parts] for place in range(BINS))
        return [Bin(round(n), confidence / n, hits / n) for n, confidence, hits in bins if n]

    def standings(self) -> list[Standing]:
        """The model first, and then what it expected. An indented name belongs to the model."""
        scores = self.scores
        constant, repeat = scores.baselines.best_constant, scores.baselines.repeat_last_label
        rows = [
            Standing("the model", scores.accuracy, scores.mean_loss),
            Standing("  as it expected", scores.expected_accuracy, scores.expected_loss),
        ]
        if self.has_costs:
            rows += [
                Standing("  acting on the most probable class", None, scores.most_probable_loss)
            ]
        if other := scores.against:
            rows += [Standing(other.config, other.accuracy, other.mean_loss)]
        rows += [Standing(name, one.accuracy, one.mean_loss) for name, one in scores.rivals.items()]
        if self.has_costs:  # The best action need not be the commonest class, or a class at all.
            rows += [
                Standing(f"always deciding {constant.action}", None, constant.mean_loss),
                Standing("always predicting the commonest class", constant.accuracy, None),
            ]
        else:
            rows += [
                Standing(
                    f"always predicting {constant.action}", constant.accuracy, constant.mean_loss
                )
            ]
        return [*rows, Standing("repeating the last label", repeat.accuracy, repeat.mean_loss)]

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


def _scores(board: Scoreboard, ranks: Ranks | None, files: list[Dataset]) -> Scores:
    sums, quality = board.sums, board.sums.quality()
    events, costed = sums.total("calibration_labels"), sums.total("costed_labels")
    simple, (action, loss) = board.baselines, board.baselines.best_constant()
    constant = Baseline(max(simple.labels.values()) / events, _share(loss, costed), action)
    constant.log_loss = sum(n * math.log(events / n) for n in simple.labels.values() if n) / events
    repeat = Baseline(simple.repeat_hits / events, _share(simple.repeat_loss, costed))
    confusion = _confusion(board, files[0].decoder.classes.listed)
    commonest = sorted(board.decisions.items(), key=lambda one: -one[1])
    decided = {name: round(count) for name, count in commonest if name}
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
        decisions=dict.fromkeys(files[0].config.loss or (), 0) | decided,
        baselines=Baselines(constant, repeat),
        unlabelled=sum(file.unlabelled + file.skipped for file in files),
        rejected=sum(file.rejected for file in files),
        checks=[],
        notes=[],
        worst_tenants=_worst_tenants(board) if board.tenants else None,
    )
    for name, rival in board.rivals.items():
        found = rival.sums.quality()
        setattr(scores, name, Rival(found.accuracy, found.log_loss, found.mean_loss))
    return scores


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


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
