"""The one thing that an evaluation comes to, and the step that follows from it.

The first of these that holds is the verdict: it cannot tell; the other config is better; it ranks
well; it does not beat a constant; it got worse; it is too sure, or not sure enough; repeating the
last label costs less; it can be trusted.
"""

from typing import Literal, NamedTuple

from streamnb.errors import quote
from streamnb.evaluation.figures import amount
from streamnb.evaluation.findings import Findings
from streamnb.evaluation.result import Evaluation

_WEAK_F1, _FEWEST_RARE = 0.5, 30
_COSTS = "Say in a [loss] what a miss and a false alarm each cost, and evaluate again."
_SHADOW = "Run it beside live traffic, as a shadow."


class Verdict(NamedTuple):
    """What to make of an evaluation."""

    tone: Literal["good", "mixed", "bad"]
    headline: str
    reason: str
    next_step: str


def verdict(evaluation: Evaluation) -> Verdict:
    """The first finding that stands in the way of deploying, or else that none does."""
    found = Findings(evaluation)
    if blind := _cannot_tell(evaluation, found):
        return blind
    if (other := evaluation.scores.against) and other.is_better:
        ours, theirs = amount(evaluation.scores.mean_loss), amount(other.mean_loss)
        reason = f"Its decisions cost {theirs} an event, against {ours} for this config's."
        step = f"Go on with {other.config}: evaluate it with -c, to see its own verdict."
        return Verdict("mixed", f"{other.config} is the better config.", reason, step)
    if not found.beats_constant:
        return _no_better(evaluation, found)
    return _better(evaluation, found)


def _cannot_tell(evaluation: Evaluation, found: Findings) -> Verdict | None:
    scores, unknown = evaluation.scores, "It cannot tell how good the model is."
    if found.has_one_class:
        reason = "With labels of only one class, it is right whatever the features say."
        return Verdict("bad", unknown, reason, "Add labelled events of the other classes.")
    if leaks := evaluation.flaw("leak"):
        names = " and ".join(quote(field) for check in leaks for field in check.fields)
        reason = f"The label seems to leak into {names}, so new events may fare far worse."
        step = (
            f"Take out of {names} whatever is added after the label is known, and evaluate again."
        )
        return Verdict("bad", "Do not rely on these figures.", reason, step)
    if evaluation.flaw("sorted") and evaluation.is_sorted:
        reason = "It met the classes one after another, as no stream brings them."
        return Verdict("bad", unknown, reason, "Shuffle the file, or give it by its name.")
    if evaluation.is_of_copies:
        reason = "Nearly every event that was scored repeats one that it had learned."
        return Verdict("bad", unknown, reason, "Evaluate it on events that it has not met.")
    if found.is_small:
        reason = f"{scores.events:,} events are too few to go by."
        return Verdict("mixed", unknown, reason, "Give it more labels.")
    if found.saving is None:
        step = "Give the events the fields that the costs depend on."
        return Verdict("mixed", unknown, "No event's costs are known.", step)
    return None


def _no_better(evaluation: Evaluation, found: Findings) -> Verdict:
    reason, constant = found.savings, "a constant decision"
    step = _mend(evaluation, found) if found.is_too_sure else None
    if found.needs_costs:
        headline = "It ranks well, and costs would put that to use."
        return Verdict("mixed", headline, _ranking(evaluation), _COSTS)
    if found.ranks_well and evaluation.has_costs:
        headline = f"It ranks well, but under these costs it does not surely beat {constant}."
        reason = f"{reason} Its AUC is {evaluation.scores.auc:.2f}."
        step = step or _improve(evaluation, found)
        return Verdict("mixed", headline, reason, step or "Check the costs, or add features.")
    headline = f"It does not {'surely ' * ((found.saving or 0) > 0)}beat {constant}."
    features = "Look for features that tell the classes apart; `streamnb inspect` ranks them."
    counts = evaluation.files[0].labels.counts
    others = counts.total() - max(counts.values())
    if others < _FEWEST_RARE:
        step = f"Give it more labels of the rare classes, which have only {others:,}."
    elif found.trend and found.trend.sign < 0:
        step = _follow_drift(evaluation)
    elif not found.ranks_well:
        step = None
    return Verdict("bad", headline, reason, step or features)


def _better(evaluation: Evaluation, found: Findings) -> Verdict:
    scores, reason = evaluation.scores, found.savings
    if found.has_rare_class and (found.saving or 0) < (scores.mean_loss or 0):
        reason += f" {_ranking(evaluation)}"
    beats, repeat = "It beats a constant decision", scores.baselines.repeat_last_label.mean_loss
    if found.trend and found.trend.sign < 0:  # This comes first, since drift miscalibrates too.
        reason += f" Its accuracy fell from {found.trend.before:.1%} to {found.trend.after:.1%}."
        step = _follow_drift(evaluation) or "Find out what changed in the last third of the events."
        return Verdict("mixed", f"{beats}, but it got worse towards the end.", reason, step)
    if found.is_honest is False:
        reason, step = f"{reason} {found.confidence}", _mend(evaluation, found)
        return Verdict("mixed", f"{beats}, but it is {found.fault}.", reason, step)
    if evaluation.is_stream and repeat is not None and repeat < (scores.mean_loss or 0):
        reason = f"{reason} Repeating the last label costs only {amount(repeat)}."
        step = _follow_drift(evaluation) or "Add features, or decide by the last label."
        return Verdict("mixed", f"{beats}, but not repeating the last label.", reason, step)
    step = _improve(evaluation, found) or _weakest_class(evaluation, found) or _SHADOW
    if evaluation.flaw("duplicates"):
        step = "Take the repeated rows out before training, which would count each of them."
    return Verdict("good", f"{beats}, and its probabilities can be trusted.", reason, step)


def _ranking(evaluation: Evaluation) -> str:
    scores = evaluation.scores
    common = max(scores.per_class, key=lambda name: scores.per_class[name].events)
    share, others = scores.baselines.best_constant.accuracy, scores.per_class.keys() - {common}
    said = f"Accuracy says little, since {share:.1%} of the events are {quote(common)}."
    if len(others) > 1:
        return f"{said} It ranks each class against the rest with a mean AUC of {scores.auc:.2f}."
    return (
        f"{said} It ranks {quote(others.pop())} above that with an AUC of {scores.auc:.2f}, and an "
        f"average precision of {scores.average_precision:.1%} where chance gives {1 - share:.1%}."
    )


def _mend(evaluation: Evaluation, found: Findings) -> str:
    """What to do about probabilities that cannot be trusted."""
    if not evaluation.config.model.is_weighed:
        more = " It was still improving, so more labels will help too."
        more *= bool(found.trend and found.trend.sign > 0)
        return f"Set model.weigh = true, and evaluate again.{more}"
    if evaluation.flaw("duplicates"):
        return "Take the repeated rows out, which teach it false confidence, and evaluate again."
    if len(evaluation.files) > 1:
        return "Give it more labels, from events like those of the test file."
    return "Give it more labels, which its probabilities are fitted to, and evaluate again."


def _improve(evaluation: Evaluation, found: Findings) -> str | None:
    """What the learning curve calls for, if anything."""
    if not (found.trend and found.trend.sign):
        return None
    rising = "Give it more labels: it was still improving."
    return rising if found.trend.sign > 0 else _follow_drift(evaluation)


def _follow_drift(evaluation: Evaluation) -> str | None:
    section = evaluation.config.model
    if section.recent or section.half_life or evaluation.files[0].grouping:
        return None
    return f"The events may drift: try model.{'recent' if section.is_weighed else 'half_life'}."


def _weakest_class(evaluation: Evaluation, found: Findings) -> str | None:
    name, weakest, rivals, _ = evaluation.ranked()[0]
    if found.has_rare_class and not evaluation.has_costs:
        return _COSTS
    if not rivals or found.has_rare_class or (weakest.f1 or 0) >= _WEAK_F1:
        return None
    others = " and ".join(map(quote, rivals[:3]))
    return f"Look at the labels of {quote(name)}, which is most often taken for {others}."
