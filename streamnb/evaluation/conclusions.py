"""The questions behind the verdict, for someone who must decide whether to deploy."""

from streamnb.evaluation.findings import Findings
from streamnb.evaluation.result import Evaluation
from streamnb.evaluation.verdict import confidence, is_too_sure, savings, verdict

_ONE_CLASS = "That cannot be told from labels of one class."
_TOO_FEW = "There are too few events to tell."


def conclusions(evaluation: Evaluation) -> dict[str, str]:
    """Each question, with its answer."""
    found, backtest = Findings.of(evaluation), evaluation.scores.backtest
    answers = {
        "Does it beat a constant decision?": _against_constant(evaluation, found),
        "Can its probabilities be trusted?": _about_probabilities(evaluation, found),
        "Was it still improving?": _about_trend(evaluation, found),
    }
    if found.has_one_class:
        answers = dict.fromkeys(answers, _ONE_CLASS)
    elif evaluation.flaw("leak"):
        answers = dict.fromkeys(answers, "That cannot be told while the label leaks.")
    elif evaluation.is_of_copies:
        answers = dict.fromkeys(answers, "That cannot be told from events that it had learned.")
    reason = verdict(evaluation).reason
    for said in (savings(evaluation, found), confidence(evaluation, found)):
        if said in reason:  # The verdict stands just above, so its figures are not said again.
            answers = {key: answer.removesuffix(f" {said}") for key, answer in answers.items()}
    return answers | (backtest.answers() if backtest else {})


def _against_constant(evaluation: Evaluation, found: Findings) -> str:
    if found.saving is None:
        return "That cannot be told, since no event's costs are known."
    answer = "Yes" if found.beats_constant else "Not surely" if found.saving > 0 else "No"
    if (
        found.has_rare_class
        and found.ranks_well
        and not (found.beats_constant or evaluation.has_costs)
    ):
        answer = "Not until the rare class's mistakes cost more"
    return f"{_TOO_FEW if found.is_small else f'{answer}.'} {savings(evaluation, found)}"


def _about_probabilities(evaluation: Evaluation, found: Findings) -> str:
    if found.is_honest is None:
        return _TOO_FEW
    fault = "too sure" if is_too_sure(evaluation, found) else "not sure enough"
    return f"{'Yes' if found.is_honest else f'No, it is {fault}'}. {confidence(evaluation, found)}"


def _about_trend(evaluation: Evaluation, found: Findings) -> str:
    if evaluation.is_sorted:
        return "That cannot be told, since the labels come in long runs."
    if not (trend := found.trend):
        return _TOO_FEW
    answer = {1: "Yes", 0: "Not measurably", -1: "No, it got worse"}[trend.sign]
    return (
        f"{answer}. While it learned, its accuracy was {trend.before:.1%} over the middle third of "
        f"the events and {trend.after:.1%} over the last."
    )
