"""Whether one config's loss differs from another's by more than chance."""

import numpy as np

from streamnb.evaluation.result import Against, Evaluation
from streamnb.model.tables.arrays import Floats

_STRETCHES = 10
_STUDENT = 2.262
"""The 97.5th percentile of Student's t, with one degree of freedom fewer than the stretches."""
_FEWEST_EVENTS = 30


def compare(ours: Evaluation, theirs: Evaluation, name: str) -> None:
    """Add the other's figures to ours. Both must have kept each event's loss."""
    (own_records, own), (other_records, other) = ours.losses, theirs.losses
    _, here, there = np.intersect1d(own_records, other_records, return_indices=True)
    differences = own[here] - other[there]
    differences = differences[~np.isnan(differences)]
    scores, notes, events = theirs.scores, ours.scores.notes, len(differences)
    figures = scores.accuracy, scores.log_loss, scores.mean_loss
    mean = float(differences.mean()) if events else None
    ours.scores.against = Against(name, events, *figures, mean, interval(differences))
    if ours.files[0].config.loss != theirs.files[0].config.loss:
        notes.append("The two configs have different costs, and each is judged by its own.")
    if events < max(len(own), len(other)):
        notes.append(f"The difference is over the {events:,} events that both could cost.")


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
