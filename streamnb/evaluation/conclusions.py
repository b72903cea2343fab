"""What an evaluation comes to, in words, for someone who must decide whether to deploy."""

import math
from collections.abc import Iterator

import numpy as np

from streamnb.errors import quote
from streamnb.evaluation.figures import amount
from streamnb.evaluation.result import Evaluation

_FEWEST_EVENTS = 100
_TOLERATED_GAP = 0.03
"""Between confidence and accuracy, beyond what chance would give to honest probabilities."""
_WEAK_F1 = 0.5


def conclusions(evaluation: Evaluation) -> dict[str, str]:
    """Each question, with its answer."""
    is_honest, (trend, learning) = _is_honest(evaluation), _trend(evaluation)
    steps = " ".join(_next_steps(evaluation, is_honest, trend))
    return {
        "Does it beat a constant decision?": _against_constant(evaluation),
        "Can its probabilities be trusted?": _about_probabilities(evaluation, is_honest),
        "Was it still improving?": learning,
        **(evaluation.scores.backtest.answers() if evaluation.scores.backtest else {}),
        "What should be tried next?": steps or "Run it beside live traffic, as a shadow.",
    }


def _against_constant(evaluation: Evaluation) -> str:
    constant, ours = evaluation.scores.baselines.best_constant, evaluation.scores.mean_loss
    if ours is None or (theirs := constant.mean_loss) is None:
        return "That cannot be told, since no event's costs are known."
    costs = "Under the config's costs" if evaluation.has_costs else "With each mistake costing 1"
    figures = (
        f"{costs}, its decisions cost {amount(ours)} an event, against {amount(theirs)} for "
        f"always deciding {quote(constant.action)}, the best constant"
    )
    if ours >= theirs - abs(theirs) * 1e-12:
        return f"No. {figures}."
    answer = "Yes" if evaluation.scores.events >= _FEWEST_EVENTS else "Yes, on very few events"
    less = f"{1 - ours / theirs:.0%}" if ours >= 0 else amount(theirs - ours)
    return f"{answer}. {figures}: {less} less."


def _is_honest(evaluation: Evaluation) -> bool | None:
    if (events := evaluation.scores.events) < _FEWEST_EVENTS:
        return None
    bins = evaluation.reliability
    spread = sum(math.sqrt(b.events * max(b.confidence * (1 - b.confidence), 0)) for b in bins)
    return evaluation.scores.calibration_error <= _TOLERATED_GAP + spread / events


def _about_probabilities(evaluation: Evaluation, is_honest: bool | None) -> str:
    if is_honest is None:
        return "There are too few events to tell."
    scores = evaluation.scores
    fault = "too sure" if scores.expected_accuracy > scores.accuracy else "not sure enough"
    return (
        f"{'Yes' if is_honest else f'No, it is {fault}'}. On average it was "
        f"{scores.expected_accuracy:.1%} sure and {scores.accuracy:.1%} right, and a probability "
        f"was off by {100 * scores.calibration_error:.1f} points."
    )


def _trend(evaluation: Evaluation) -> tuple[int, str]:
    """The sign of the change in accuracy over the last two thirds, if it is beyond chance."""
    if evaluation.files[0].labels.is_sorted:
        return 0, "That cannot be told from a file that is sorted by label."
    if evaluation.curve[:, 0].sum() < _FEWEST_EVENTS:
        return 0, "There are too few events to tell."
    thirds = np.array([part[:, :2].sum(axis=0) for part in np.array_split(evaluation.curve, 3)[1:]])
    before, after = shares = thirds[:, 1] / thirds[:, 0]
    error = math.sqrt((shares * (1 - shares) / thirds[:, 0]).sum())
    trend = int(np.sign(after - before)) if abs(after - before) > 2 * error else 0
    answer = {1: "Yes", 0: "Not measurably", -1: "No, it got worse"}[trend]
    return trend, (
        f"{answer}. While it learned, its accuracy was {before:.1%} over the middle third of the "
        f"events and {after:.1%} over the last."
    )


def _next_steps(evaluation: Evaluation, is_honest: bool | None, trend: int) -> Iterator[str]:
    scores, config = evaluation.scores, evaluation.files[0].config
    section, constant = config.model, scores.baselines.best_constant.mean_loss
    if evaluation.files[0].labels.is_sorted:
        yield "Shuffle the file."
    if trend > 0 or is_honest is None:
        yield "Give it more labels."
    if trend < 0 and not (section.recent or section.half_life):
        yield f"The events may drift: try model.{'recent' if section.is_weighed else 'half_life'}."
    if is_honest is False and not section.is_weighed:
        yield "Set model.weigh = true."
    if scores.mean_loss is not None and constant is not None and scores.mean_loss >= constant:
        yield "Look for features that tell the classes apart; `streamnb inspect` ranks them."
    name, weakest, rival, _ = evaluation.ranked()[0]
    if rival and (weakest.f1 or 0) < _WEAK_F1:
        yield f"Look at the labels of {quote(name)}, which is most often taken for {quote(rival)}."
    if not evaluation.has_costs:
        yield "If some mistakes cost more than others, say so in a [loss]."
