"""What a reader must know before trusting an evaluation's figures."""

from collections.abc import Iterator

from streamnb.errors import quote
from streamnb.evaluation.dataset import Dataset
from streamnb.evaluation.findings import ROUNDING, Findings
from streamnb.evaluation.result import Evaluation
from streamnb.fields.labels_seen import doubts


def about(evaluation: Evaluation) -> Iterator[str]:
    yield from (check.message for check in evaluation.scores.checks)
    for file in evaluation.files:
        yield from _left_out(file)
    sums = evaluation.board.sums
    if uncosted := round(sums.total("calibration_labels") - sums.total("costed_labels")):
        yield f"The losses leave out {uncosted:,} of the events, whose costs are not known."
    learned, config = evaluation.files[0], evaluation.config
    if not config.classes:
        for doubt in doubts(evaluation.scores.per_class):
            yield f"{doubt[0].upper()}{doubt[1:]}."
    if len(learned.labels.counts) == 1:
        [only] = learned.labels.counts
        yield f"Every label in {learned.name} is {quote(only)}: a model needs two classes."
    else:
        yield from _against_baselines(evaluation, found := Findings(evaluation))
        yield from _overconfidence(evaluation, found)
    is_rationed = config.review and config.review.capacity
    if (config.is_closed_loop or config.explore or is_rationed) and not evaluation.scores.backtest:
        yield (
            "Here the model has met every label, and no review was rationed. "
            "To see what this config costs when labels depend on its decisions, add --backtest."
        )


def _left_out(file: Dataset) -> Iterator[str]:
    kinds = {
        "rejected": file.rejected,
        "with no label": file.unlabelled,
        "that a worker would skip too": file.skipped,
        "of feedback by id, which only `run` joins to its event": file.feedback,
    }
    if counts := [f"{count:,} {kind}" for kind, count in kinds.items() if count]:
        yield f"Records of {file.name} that are left out: {', '.join(counts)}."
    for record, reject in file.first_rejects:
        yield f"Record {record} is rejected ({reject.reason}): {reject.message}"


def _against_baselines(evaluation: Evaluation, found: Findings) -> Iterator[str]:
    scores, section = evaluation.scores, evaluation.config.model
    constant, repeat = scores.baselines.best_constant, scores.baselines.repeat_last_label
    rivals = [(constant, f"always deciding {quote(constant.action)}", "")]
    if found.needs_costs:
        rivals = []  # The verdict goes by the ranking.
    if evaluation.is_stream:
        in_runs = repeat.accuracy > constant.accuracy and not (section.half_life or section.recent)
        remedy = "recent" if section.is_weighed else "half_life"
        advice = f" If new labels come in such runs too, try model.{remedy}." * in_runs
        rivals.append((repeat, "repeating the last label", advice))
    for baseline, name, advice in rivals:
        ours, theirs = scores.mean_loss, baseline.mean_loss
        if ours is not None and theirs is not None and ours >= theirs - abs(theirs) * ROUNDING:
            figures = f"a mean loss of {ours:.4g} against {theirs:.4g}"
            yield f"The model does no better than {name}: {figures}.{advice}"


def _overconfidence(evaluation: Evaluation, found: Findings) -> Iterator[str]:
    realised, expected = evaluation.scores.mean_loss, evaluation.scores.expected_loss
    section = evaluation.config.model
    if found.overspends and evaluation.has_costs and not (section.calibrate or section.is_weighed):
        yield (
            f"The model expected a loss of {expected:.3g} and incurred {realised:.3g}. "
            "Overconfidence defeats a loss matrix: take `weigh = false` out of the config."
        )
