"""The yes-or-no findings that the verdict, the report's answers and the notes all go by."""

import math
from typing import NamedTuple, Self

import numpy as np

from streamnb.evaluation.result import Evaluation

FEWEST_EVENTS = 100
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


class Findings(NamedTuple):
    """What an evaluation's figures show. Each is None where they cannot tell."""

    has_one_class: bool
    is_small: bool
    saving: float | None
    """The best constant's mean loss less the model's."""
    beats_constant: bool
    """Whether that is more than two standard errors."""
    overspends: bool
    """Whether its decisions surely cost much more than it expected."""
    is_honest: bool | None
    has_rare_class: bool
    ranks_well: bool
    trend: Trend | None

    @classmethod
    def of(cls, evaluation: Evaluation) -> Self:
        scores, errors = evaluation.scores, evaluation.errors
        constant = scores.baselines.best_constant
        has_one_class = min(len(file.labels.counts) for file in evaluation.files) < 2
        is_small, saving, excess = scores.events < FEWEST_EVENTS, None, 0.0
        if scores.mean_loss is not None and constant.mean_loss is not None:
            saving = constant.mean_loss - scores.mean_loss
            saving *= abs(saving) > abs(constant.mean_loss) * 1e-12
            excess = scores.mean_loss - (scores.expected_loss or 0)
        allowed = max(_TOLERATED_EXCESS * abs(scores.expected_loss or 0), 2 * errors.excess)
        overspends = excess > allowed and not (has_one_class or is_small)
        is_honest = not overspends and _is_calibrated(evaluation)
        return cls(
            has_one_class=has_one_class,
            is_small=is_small,
            saving=saving,
            beats_constant=saving is not None and saving > 2 * errors.loss,
            overspends=overspends,
            is_honest=None if has_one_class or is_small else is_honest,
            has_rare_class=constant.accuracy >= _COMMON and not has_one_class,
            ranks_well=(scores.auc or 0) >= max(_GOOD_AUC, 0.5 + 3 * errors.auc),
            trend=None if has_one_class or evaluation.is_sorted else _trend(evaluation),
        )


def _is_calibrated(evaluation: Evaluation) -> bool:
    scores, bins = evaluation.scores, evaluation.reliability
    if scores.log_loss > (scores.baselines.best_constant.log_loss or 0) * _TOLERATED_LOG_LOSS:
        return False
    spread = sum(math.sqrt(b.events * max(b.confidence * (1 - b.confidence), 0)) for b in bins)
    return scores.calibration_error <= _TOLERATED_GAP + spread / scores.events


def _trend(evaluation: Evaluation) -> Trend | None:
    events, hits = evaluation.curve[:, :2].T
    if events.sum() < FEWEST_EVENTS:
        return None
    thirds = ((events.cumsum() - events / 2) * 3 // events.sum()).astype(np.int64)
    counts, sums = (np.bincount(thirds, each, 3)[1:3] for each in (events, hits))
    if not counts.all():
        return None
    before, after = shares = sums / counts
    error = math.sqrt((shares * (1 - shares) / counts).clip(0).sum())
    return Trend(before, after, int(np.sign(after - before)) * int(abs(after - before) > 2 * error))
