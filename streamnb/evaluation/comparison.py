"""Whether one config's loss differs from another's by more than chance."""

import numpy as np

from streamnb.evaluation.result import Evaluation
from streamnb.evaluation.scores import Against
from streamnb.model.tables.arrays import Floats

_STRETCHES = 10
_STUDENT = 2.262
"""The 97.5th percentile of Student's t, with one degree of freedom fewer than the stretches."""
_FEWEST_EVENTS = 30


def compare(ours: Evaluation, theirs: Evaluation, name: str) -> None:
    """Add the other's figures to ours. Both must have kept each event's loss."""
    (own_records, own, weights), (other_records, other, _) = _losses(ours), _losses(theirs)
    _, here, there = np.intersect1d(own_records, other_records, return_indices=True)
    differences = own[here] - other[there]
    known = ~np.isnan(differences)
    differences, weights = differences[known], weights[here][known]
    scores, notes, events, mean = theirs.scores, ours.scores.notes, len(differences), None
    if events:
        mean = float(np.average(differences, weights=weights))
        # These have the same mean without weights, and each strays from it as far as it weighs.
        differences = mean + (differences - mean) * weights / weights.mean()
    figures = scores.accuracy, scores.log_loss, scores.mean_loss
    ours.scores.against = Against(name, events, *figures, mean, interval(differences))
    if ours.config.loss != theirs.config.loss:
        notes.append("The two configs have different costs, and each is judged by its own.")
    if events < max(len(own), len(other)):
        notes.append(f"The difference is over the {events:,} events that both could cost.")


def _losses(evaluation: Evaluation) -> tuple[Floats, Floats, Floats]:
    """The place, loss and weight of each event that counts."""
    places, losses, weights = np.hstack(evaluation.board.losses)
    counts = weights > 0
    return places[counts], losses[counts], weights[counts]


def interval(differences: Floats) -> tuple[float, float] | None:
    """The 95% interval of their mean, by the method of batch means.

    Neighbouring events are alike, and so are a model's errors on them. The means of a few long
    stretches are nearly independent, so the spread is taken from those.
    """
    if len(differences) < _FEWEST_EVENTS:
        return None
    means = np.array([stretch.mean() for stretch in np.array_split(differences, _STRETCHES)])
    mean, margin = differences.mean(), _STUDENT * means.std(ddof=1) / np.sqrt(_STRETCHES)
    return float(mean - margin), float(mean + margin)
