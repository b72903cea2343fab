"""The findings that the verdict, the report's answers and the notes all go by."""

import math
from typing import NamedTuple

import numpy as np

from streamnb.errors import quote
from streamnb.evaluation.figures import amount
from streamnb.evaluation.result import Evaluation

_FEWEST_EVENTS, ROUNDING = 100, 1e-12
_TOLERATED_GAP = 0.03
"""Between confidence and accuracy, beyond what chance would give to honest probabilities."""
_TOLERATED_EXCESS = 0.25
"""Of the realised loss over the expected one."""
_TOLERATED_LOG_LOSS = 1.05
"""As a multiple of that of the classes' shares, which is what knowing nothing costs."""
_COMMON, _GOOD_AUC = 0.85, 0.7
"""Where one class has this share, accuracy says little, and an AUC of so much is of use."""


class Trend(NamedTuple):
    """The accuracy over the middle third of the events and over the last."""

    before: float
    after: float
    sign: int
    """That of the change, or 0 if it is within chance."""


class Findings:
    """What an evaluation's figures show. Each is None where they cannot tell."""

    def __init__(self, evaluation: Evaluation) -> None:
        self.evaluation, self.scores = evaluation, (scores := evaluation.scores)
        self.constant = constant = scores.baselines.best_constant
        self.has_one_class = min(len(file.labels.counts) for file in evaluation.files) < 2
        self.is_small = scores.events < _FEWEST_EVENTS
        can_tell = not (self.has_one_class or self.is_small)

        loss, expected = scores.mean_loss or 0, scores.expected_loss or 0
        costed = evaluation.board.sums.total("costed_labels") or 1
        variances = evaluation.board.squares / costed - np.square([loss, loss - expected])
        loss_error, excess_error = np.sqrt(variances.clip(0) / costed).tolist()
        self.saving: float | None = None
        """The best constant's mean loss less the model's."""
        if scores.mean_loss is not None and constant.mean_loss is not None:
            self.saving = constant.mean_loss - loss
            self.saving *= abs(self.saving) > abs(constant.mean_loss) * ROUNDING
        self.beats_constant = (self.saving or 0) > 2 * loss_error
        allowed = max(_TOLERATED_EXCESS * abs(expected), 2 * excess_error)
        self.overspends = can_tell and loss - expected > allowed
        """Whether its decisions surely cost much more than it expected."""

        self.is_honest = not self.overspends and self._is_calibrated() if can_tell else None
        self._is_worse_than_shares = scores.log_loss > (constant.log_loss or 0)
        is_high = self.overspends or scores.expected_accuracy > scores.accuracy
        self.is_too_sure = self.is_honest is False and (is_high or self._is_worse_than_shares)
        self.fault = "too sure" if self.is_too_sure else "not sure enough"

        ranks = evaluation.ranks
        self.has_rare_class = constant.accuracy >= _COMMON and not self.has_one_class
        self.ranks_well = bool(ranks and ranks.auc >= max(_GOOD_AUC, 0.5 + 3 * ranks.error))
        self.needs_costs = self.has_rare_class and self.ranks_well and not evaluation.has_costs
        self.trend = None if self.has_one_class or evaluation.is_sorted else _trend(evaluation)

    @property
    def savings(self) -> str:
        """The model's loss beside the best constant's."""
        ours, saving = self.scores.mean_loss or 0, self.saving
        has_costs = self.evaluation.has_costs
        costs = "Under the config's costs" if has_costs else "With each mistake costing 1"
        said = (
            f"{costs}, its decisions cost {amount(ours)} an event, against "
            f"{amount(self.constant.mean_loss)} for always deciding {quote(self.constant.action)}, "
            "the best constant"
        )
        if not saving or saving < 0:
            return f"{said}."
        less = f"{saving / (ours + saving):.0%}" if ours >= 0 else amount(saving)
        return f"{said}: {less} less{'' if self.beats_constant else ', which may be chance'}."

    @property
    def confidence(self) -> str:
        """What the model expected, beside what it got."""
        scores = self.scores
        said = (
            f"On average it was {scores.expected_accuracy:.1%} sure and {scores.accuracy:.1%} "
            f"right, and a probability was off by {100 * scores.calibration_error:.1f} points."
        )
        if self._is_worse_than_shares:
            ours, theirs = amount(scores.log_loss), amount(self.constant.log_loss)
            said += f" Its log loss is {ours}, against {theirs} for the classes' shares alone."
        if not self.overspends:
            return said
        cost, expected = amount(scores.mean_loss), amount(scores.expected_loss)
        return f"It expected a cost of {expected}, and incurred {cost}. {said}"

    def _is_calibrated(self) -> bool:
        scores, bins = self.scores, self.evaluation.reliability()
        if scores.log_loss > (self.constant.log_loss or 0) * _TOLERATED_LOG_LOSS:
            return False
        spread = sum(math.sqrt(b.events * max(b.confidence * (1 - b.confidence), 0)) for b in bins)
        return scores.calibration_error <= _TOLERATED_GAP + spread / scores.events


def _trend(evaluation: Evaluation) -> Trend | None:
    events, hits = evaluation.curve[:, :2].T
    if events.sum() < _FEWEST_EVENTS:
        return None
    thirds = ((events.cumsum() - events / 2) * 3 // events.sum()).astype(np.int64)
    counts, sums = (np.bincount(thirds, each, 3)[1:3] for each in (events, hits))
    if not counts.all():
        return None
    before, after = shares = sums / counts
    error = math.sqrt((shares * (1 - shares) / counts).clip(0).sum())
    return Trend(before, after, int(np.sign(after - before)) * int(abs(after - before) > 2 * error))
