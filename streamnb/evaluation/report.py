"""An evaluation as one HTML page that needs no script and no other file."""

from collections import defaultdict

import jinja2

from streamnb.errors import printable
from streamnb.evaluation import charts
from streamnb.evaluation.figures import amount, brief, percent
from streamnb.evaluation.findings import Findings
from streamnb.evaluation.result import Evaluation
from streamnb.evaluation.verdict import verdict

_WIDTH, _LISTED = 384, 3
_ONE_CLASS = "That cannot be told from labels of one class."
_TOO_FEW = "There are too few events to tell."


def render(evaluation: Evaluation, config_name: str) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(amount=amount, percent=percent, whole="{:,.0f}".format)
    environment.filters.update(brief=brief, printable=printable)
    events, hits, costed, losses = evaluation.curve.T
    unit, judged = charts.ticks(0, 1), verdict(evaluation)
    return environment.get_template("report.html").render(
        evaluation=evaluation,
        scores=evaluation.scores,
        config_name=config_name,
        verdict=judged,
        costs=_costs(evaluation),
        conclusions=_conclusions(evaluation, judged.reason),
        accuracy_curve=charts.learning_curve(events, events, hits, _WIDTH, from_zero=False),
        loss_curve=charts.learning_curve(events, costed, losses, _WIDTH, from_zero=True),
        reliability=charts.Plot.of(unit, unit, _WIDTH),
        over_time=[
            charts.loss_over_time(played.stretches, _WIDTH, summed=summed)
            for summed in (False, True)
            if (played := evaluation.scores.backtest)
        ],
    )


def _costs(evaluation: Evaluation) -> dict[str, list[tuple[str, list[str]]]]:
    """Each action's costs, with their classes. A cost that many share comes last, with none."""
    found = {}
    for action, row in (evaluation.config.loss or {}).items():
        if not isinstance(row, dict):
            found[action] = [(f"{row:,.10g}", list[str]())]
            continue
        classes = defaultdict[str, list[str]](list)
        for name, cost in row.items():
            if isinstance(cost, int | float):
                classes[f"{cost:,.10g}"].append(name)
            else:
                classes[f"{cost.times:,.10g} × {cost.field} + {cost.plus:,.10g}"].append(name)
        usual = max(classes, key=lambda cost: len(classes[cost]))
        rest = [(usual, list[str]())] if len(classes[usual]) > _LISTED else []
        omitted = usual if rest else "0"
        found[action] = [one for one in classes.items() if one[0] != omitted] + rest
    return found


def _conclusions(evaluation: Evaluation, reason: str) -> dict[str, str]:
    """The questions behind the verdict, each with its answer."""
    found, backtest = Findings(evaluation), evaluation.scores.backtest
    answers = {
        "Does it beat a constant decision?": _against_constant(found),
        "Can its probabilities be trusted?": _about_probabilities(found),
        "Was it still improving?": _about_trend(evaluation, found),
    }
    if found.has_one_class:
        answers = dict.fromkeys(answers, _ONE_CLASS)
    elif evaluation.flaw("leak"):
        answers = dict.fromkeys(answers, "That cannot be told while the label leaks.")
    elif evaluation.is_of_copies:
        answers = dict.fromkeys(answers, "That cannot be told from events that it had learned.")
    for said in (found.savings, found.confidence):
        if said in reason:  # The verdict stands just above, so its figures are not said again.
            answers = {key: answer.removesuffix(f" {said}") for key, answer in answers.items()}
    return answers | (backtest.answers() if backtest else {})


def _against_constant(found: Findings) -> str:
    if found.saving is None:
        return "That cannot be told, since no event's costs are known."
    answer = "Yes" if found.beats_constant else "Not surely" if found.saving > 0 else "No"
    if found.needs_costs and not found.beats_constant:
        answer = "Not until the rare class's mistakes cost more"
    return f"{_TOO_FEW if found.is_small else f'{answer}.'} {found.savings}"


def _about_probabilities(found: Findings) -> str:
    if found.is_honest is None:
        return _TOO_FEW
    return f"{'Yes' if found.is_honest else f'No, it is {found.fault}'}. {found.confidence}"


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
