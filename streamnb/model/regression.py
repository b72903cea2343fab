"""Fitting the head's weights: a logistic regression in which any label may be arbitrary.

A label has the probability (1 − ε)·P(c|x) + ε/N, so one that contradicts strong evidence costs at
most log(N/ε) and pulls on no weight. The weights have a normal prior.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
from msgspec import Struct

from streamnb.model.tables.arrays import Floats, Ints
from streamnb.model.terms.term import Output

ARBITRARY = 1e-4
"""The ε above."""
MOST_WEIGHTS = 96
"""Past so many, all the outputs of a kind share one weight."""

_BESIDE_MEANING = 0.2
"""A few labels' counts are mostly noise beside what an encoder knows, so they start lower."""
_MOST_STEPS = 50
_LEAST_GAIN = 0.05
"""The fit ends with a step that gains less than this, in nats over the whole sample."""
_NEGLIGIBLE = 3e-3
"""A class with less probability is left out of the curvature, which only guides the steps."""


class Layout(Struct, dict=True):
    """The outputs that a head weighs, and what it expects of them before any label."""

    outputs: list[Output]
    late: bool = False
    """Whether the features had labels before the derived terms began to count."""

    @cached_property
    def columns(self) -> Ints:
        """For each output, the place of its weight."""
        return pooled(self.outputs)

    @cached_property
    def pooling(self) -> Floats:
        """(weights, outputs): 1 where the output has that weight."""
        return np.asarray(self.columns == np.arange(self.columns.max() + 1)[:, None], np.float64)

    @cached_property
    def prior(self) -> tuple[Floats, Floats]:
        """The mean and the precision. Each kind has an equal say, and its outputs overlap."""
        kinds, roles = (np.array([one[part] for one in self.outputs]) for part in (1, 2))
        sizes = (alike := kinds[:, None] == kinds).sum(axis=1)
        heard = np.isin(roles, ["feature"] if self.late else ["feature", "derived"])
        mean = heard / np.sqrt(sizes) / (1 if self.late else max(len(set(kinds[heard])), 1))
        mean *= _BESIDE_MEANING if "meaning" in roles else 1
        mean[np.isin(roles, ["base", "meaning"])] = 1
        mean[roles == "tenant"] = mean[: (roles == "tenant").sum()]
        covariance = np.diag(0.4 / sizes) + alike * 0.2 / sizes**1.5
        if self.late:  # A trained model's counts say more than its first few new labels.
            covariance /= 4
        means = self.pooling / self.pooling.sum(axis=1, keepdims=True)
        return means @ mean, np.linalg.inv(means @ covariance @ means.T)

    def adopt(self, other: "Layout", weights: Floats) -> Floats | None:
        """Another layout's weights by output, as this one's. A new output gets none yet."""
        old, new = _numbered(other.outputs), _numbered(self.outputs)
        if any(output.role == "base" for output, _ in {*old} ^ {*new}):
            return None  # One weighs the terms, and the other their sum.
        by_name = dict(zip(old, weights, strict=True))
        return np.array([by_name.get(name, 0.0) for name in new])


def _numbered(outputs: list[Output]) -> list[tuple[Output, int]]:
    """A feature of several fields has several outputs of one kind, which this tells apart."""
    counters = defaultdict[Output, Any](count)
    return [(output, next(counters[output])) for output in outputs]


def pooled(outputs: Sequence[Output]) -> Ints:
    """A place for each output. While there are too many, the commonest kind shares one."""
    kinds = [output.kind for output in outputs if output.role != "tenant"]
    shared, weights = {output.kind for output in outputs[len(kinds) :]}, len(kinds)
    for kind, size in Counter(reversed(kinds)).most_common():
        if weights > MOST_WEIGHTS:
            shared.add(kind)
            weights -= size - 1
    places: dict[str | int, int] = {}
    keys = (one.kind if one.kind in shared else place for place, one in enumerate(outputs))
    return np.array([places.setdefault(key, len(places)) for key in keys], np.int64)


def fit(
    mean: Floats, precision: Floats, leads: Any, rivals: Ints, worth: Floats, start: Floats | None
) -> tuple[Floats, Floats, float]:
    """The most probable weights under a normal prior, their precision, and their loss.

    Each pair has so many `rivals`, and counts as `worth` pairs. `leads` has a row for each rival:
    its evidence less that of the pair's label.
    """
    firsts, pair_of = rivals.cumsum() - rivals, np.repeat(np.arange(len(rivals)), rivals)

    def measure(weights: Floats) -> tuple[float, Floats, Floats]:
        """The loss, each rival's probability, and how far each pair is believed."""
        odds = np.exp(np.minimum(leads @ weights.astype(np.float32), 200, dtype=np.float64))
        right = 1 / (1 + np.add.reduceat(odds, firsts))
        chance = (1 - ARBITRARY) * right + ARBITRARY / (rivals + 1)
        loss = (weights - mean) @ precision @ (weights - mean) / 2 - worth @ np.log(chance)
        return loss, odds * right[pair_of], worth * (1 - ARBITRARY) * right / chance

    if not len(rivals):
        return mean, precision, 0.0
    # The loss is not convex. Weights that were fitted to labels since withdrawn may take all the
    # others for arbitrary, so they are kept only if they beat the prior's mean.
    tried = [(measure(one), one) for one in ([mean] if start is None else [start, mean])]
    (loss, chances, belief), weights = min(tried, key=lambda one: one[0][0])
    for _ in range(_MOST_STEPS):
        gradient = (chances * belief[pair_of]).astype(np.float32) @ leads
        gradient = gradient + precision @ (weights - mean)
        curvature = _curvature(leads, pair_of, chances, belief) + precision
        step = np.linalg.solve(curvature, -gradient)
        while (gain := -gradient @ step / 2) > _LEAST_GAIN:
            if (new := measure(weights + step))[0] <= loss:
                break
            step /= 2
        weights = weights + step
        if gain <= _LEAST_GAIN:
            break
        loss, chances, belief = new
    return weights, curvature, float(loss)


def _curvature(leads: Floats, pair_of: Ints, chances: Floats, belief: Floats) -> Floats:
    """Σ over the pairs of the covariance of their leads, the label's own being 0."""
    if len(chances) == len(belief):  # Each pair has one rival, as with two classes.
        roots = leads * np.sqrt(chances * (1 - chances) * belief)[:, None]
        return np.asarray(roots.T @ roots)
    if not len(kept := np.flatnonzero(chances > _NEGLIGIBLE)):
        return np.zeros((leads.shape[1], leads.shape[1]))
    leads, pair_of, chances = leads[kept], pair_of[kept], chances[kept, None]
    firsts = np.flatnonzero(np.concatenate([[True], pair_of[1:] != pair_of[:-1]]))
    roots = leads * np.sqrt(chances * belief[pair_of, None])
    means = np.add.reduceat(leads * chances, firsts) * np.sqrt(belief[pair_of[firsts], None])
    return np.asarray(roots.T @ roots - means.T @ means)
