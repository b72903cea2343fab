"""An evaluation as one HTML page that needs no script and no other file."""

import jinja2
from rich.cells import cell_len, set_cell_size

from streamnb.errors import printable
from streamnb.evaluation import charts
from streamnb.evaluation.conclusions import conclusions
from streamnb.evaluation.figures import amount, brief, percent
from streamnb.evaluation.result import Evaluation

_WIDTH = 400


def render(evaluation: Evaluation) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(amount=amount, percent=percent, whole="{:,.0f}".format)
    environment.filters.update(brief=brief, printable=printable, width=cell_len, cut=_cut)
    events, hits, costed, losses = evaluation.curve.T
    unit = charts.ticks(0, 1)
    return environment.get_template("report.html").render(
        evaluation=evaluation,
        scores=evaluation.scores,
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


def _cut(name: str, width: int) -> str:
    return name if cell_len(name) <= width else set_cell_size(name, width - 1) + "…"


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
