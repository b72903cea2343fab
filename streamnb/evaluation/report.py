"""An evaluation as one HTML page that needs no script and no other file."""

from collections import defaultdict

import jinja2

from streamnb.errors import printable
from streamnb.evaluation import charts
from streamnb.evaluation.conclusions import conclusions
from streamnb.evaluation.figures import amount, brief, percent
from streamnb.evaluation.result import Evaluation
from streamnb.evaluation.verdict import verdict

_WIDTH, _LISTED = 384, 3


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
    unit = charts.ticks(0, 1)
    return environment.get_template("report.html").render(
        evaluation=evaluation,
        scores=evaluation.scores,
        config_name=config_name,
        verdict=verdict(evaluation),
        costs=_costs(evaluation),
        conclusions=conclusions(evaluation),
        accuracy_curve=charts.learning_curve(events, events, hits, _WIDTH, from_zero=False),
        loss_curve=charts.learning_curve(events, costed, losses, _WIDTH, from_zero=True),
        reliability=charts.Plot.of(unit, unit, _WIDTH),
        losses=_losses(evaluation),
        over_time=[
            charts.loss_over_time(played.stretches, _WIDTH, summed=summed)
            for summed in (False, True)
            if (played := evaluation.scores.backtest)
        ],
    )


def _costs(evaluation: Evaluation) -> dict[str, list[tuple[str, list[str]]]]:
    """Each action's costs, with their classes. A cost that many share comes last, with none."""
    found = {}
    for action, row in (evaluation.files[0].config.loss or {}).items():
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


def _losses(evaluation: Evaluation) -> list[tuple[str, str, float]]:
    """The bars of the loss chart: their style, name and length."""
    scores, baselines = evaluation.scores, evaluation.scores.baselines
    constant, other = baselines.best_constant, scores.against
    naive = scores.most_probable_loss if evaluation.has_costs else None
    bars = [
        ("model", "The model", scores.mean_loss),
        ("expected", "What it expected", scores.expected_loss),
        ("baseline", other.config if other else "", other.mean_loss if other else None),
        ("baseline", "Acting on the most probable class", naive),
        ("baseline", f"Always deciding “{constant.action}”", constant.mean_loss),
        ("baseline", "Repeating the last label", baselines.repeat_last_label.mean_loss),
    ]
    return [(style, name, loss) for style, name, loss in bars if loss is not None]
