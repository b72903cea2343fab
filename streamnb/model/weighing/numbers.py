"""Views from the moments of numbers: each number's Gaussian, and all the numbers together."""

import math
from collections.abc import Sequence

import numpy as np

from streamnb.fields.parsing import BadValues, read_numbers
from streamnb.fields.paths import Event
from streamnb.model.classes import CLASS, WEIGHT, Labels
from streamnb.model.families.base import Evidence
from streamnb.model.tables.arrays import Floats, kernel
from streamnb.model.tables.moments import Moments
from streamnb.model.tables.table import Table
from streamnb.model.weighing.views import Output, View, squashed

TOGETHER = "numbers together"

_MEAN_DOUBT, _SPREAD_DOUBT = 2, 4
"""So many imagined values draw a class's mean, and its spread, to those of all classes."""
_FARTHEST = 5.0
"""In deviations. No one number can say more to the linear view than this."""
_WIDEST_GAP = 20.0
_FASTEST_FADING = 1 / 1_000


def gaussians(moments: Moments, values: Floats) -> Floats:
    """(events, features, slots): each class's squashed density, shrunk while it has few values."""
    weights, means, _, products = moments.merged()
    return squashed(_log_density(values, weights, means, products), moments.classes.order)


class NumberViews(View[Floats]):
    """Views that keep moments."""

    def make_tables(self) -> list[Table]:
        self.moments = Moments(self.classes, self.specs, len(self.spec.sources))
        return [self.moments]

    def read(self, events: Sequence[Event], fields: list[str], problems: BadValues) -> Floats:
        return read_numbers(events, fields, {})

    def learn(self, column: Floats, labels: Labels) -> None:
        self.moments.add(column, labels)


class Linear(NumberViews):
    """Ridge discriminant analysis, which adds up many weak numbers and discounts what they share.

    The means and spreads are counts. The correlations are not: they live with the weights.
    """

    kinds = {"linear": None}

    def make_tables(self) -> list[Table]:
        self.products: Floats = np.zeros((len(self.specs), len(self.specs)))
        """Σ of the products of each two numbers' distances from their class's means."""
        return super().make_tables()

    @property
    def outputs(self) -> list[Output]:
        return [Output(TOGETHER, "linear")]

    def learn(self, column: Floats, labels: Labels) -> None:
        super().learn(column, labels)
        if len(labels) and labels[0, WEIGHT] > 0:
            values, centres = self._standardised(column)
            distances = (values - centres[labels[:, CLASS].astype(np.int64)]) * ~np.isnan(column)
            fading = 2.0 ** (-len(labels) * min(self.classes.rate_in_labels, _FASTEST_FADING))
            self.products = self.products * fading + distances.T @ distances

    def score(self, column: Floats) -> Evidence:
        values, centres = self._standardised(column)
        squares = self.products.diagonal()
        spreads = np.sqrt(np.where(squares > 0, squares, 1))
        correlations = self.products / spreads / spreads[:, None]
        # With few labels for each number, both the correlations and the slopes are mostly noise.
        scarcity = len(squares) / max(squares.max(), 1)
        np.fill_diagonal(correlations, 1 + 2 * scarcity + 1e-3)
        slopes = np.linalg.solve(correlations, centres.T) / math.sqrt(1 + scarcity)
        logs = values @ slopes - ~np.isnan(column) @ (centres.T * slopes) / 2
        best = logs[:, self.classes.order].max(axis=1, keepdims=True, initial=-1e300)
        return Evidence(np.clip(logs - best, -_WIDEST_GAP, 0)[:, None])

    def _standardised(self, column: Floats) -> tuple[Floats, Floats]:
        """The values, 0 where missing, and each slot's mean, in within-class deviations."""
        weights, means, _, products = self.moments.merged()
        return _standardise(column, weights, means, products)


class Quadratic(NumberViews):
    """A Gaussian with full covariance for each class, which follows a curved boundary."""

    kinds = {"quadratic": None}

    def score(self, column: Floats) -> Evidence:
        weights, means, _, products = (part[0] for part in self.moments.merged())
        pooled = products[-1] / max(weights[-1], 1e-300)
        spreads = np.sqrt(np.maximum(pooled.diagonal(), 0))
        spreads[spreads <= np.maximum(1e-12 * np.abs(means[-1]), 1e-30)] = np.inf
        doubt, held = _SPREAD_DOUBT + len(spreads), weights[:-1, None]
        centres = (means[:-1] - means[-1]) / spreads * held / (held + _MEAN_DOUBT)
        covariances = (products[:-1] + doubt * pooled) / spreads / spreads[:, None]
        variances, axes = np.linalg.eigh(covariances / (held[:, None] + doubt))
        variances = np.maximum(variances, 0)[:, None] + 1e-4
        values = np.clip((column - means[-1]) / spreads, -1e6, 1e6)
        distances = (values - centres[:, None]) @ axes
        logs = -0.5 * (distances * distances / variances + np.log(variances)).sum(axis=2).T
        logs[np.isnan(logs)] = 0  # An event that lacks one of the numbers.
        return Evidence(squashed(logs[:, None], self.classes.order))


@kernel
def _variance(weight: float, mean: float, squares: float) -> float:
    """Of all classes' values; 0 for a number that does not vary, which decides nothing."""
    variance = squares / weight if weight else 0.0
    return variance if variance > max(1e-24 * mean * mean, 1e-60) else 0.0


@kernel
def _log_density(values: Floats, weights: Floats, means: Floats, products: Floats) -> Floats:
    logs = np.zeros((len(values), len(weights), weights.shape[1] - 1))
    for f in range(len(weights)):
        origin = means[f, -1, 0]
        pooled = _variance(weights[f, -1], origin, products[f, -1, 0, 0])
        for slot in range(logs.shape[2] if pooled else 0):
            held = weights[f, slot]
            centre = (means[f, slot, 0] - origin) * held / (held + _MEAN_DOUBT)
            variance = (products[f, slot, 0, 0] + _SPREAD_DOUBT * pooled) / (held + _SPREAD_DOUBT)
            log_variance = math.log(variance)
            for event in range(len(values)):
                distance = values[event, f] - origin - centre
                if not math.isnan(distance):
                    logs[event, f, slot] = -0.5 * (distance * distance / variance + log_variance)
    return logs


@kernel
def _standardise(
    values: Floats, weights: Floats, means: Floats, products: Floats
) -> tuple[Floats, Floats]:
    standard, centres = np.zeros(values.shape), np.zeros((weights.shape[1] - 1, len(weights)))
    for f in range(len(weights)):
        origin = means[f, -1, 0]
        pooled = _variance(weights[f, -1], origin, products[f, -1, 0, 0])
        if pooled:
            within = _SPREAD_DOUBT * pooled
            for slot in range(len(centres)):
                within += products[f, slot, 0, 0]
            spread = math.sqrt(within / (weights[f, -1] + _SPREAD_DOUBT))
            for slot in range(len(centres)):
                trust = weights[f, slot] / (weights[f, slot] + _MEAN_DOUBT)
                centre = (means[f, slot, 0] - origin) / spread * trust
                centres[slot, f] = min(max(centre, -_FARTHEST), _FARTHEST)
            for event in range(len(values)):
                value = (values[event, f] - origin) / spread
                if not math.isnan(value):
                    standard[event, f] = min(max(value, -_FARTHEST), _FARTHEST)
    return standard, centres
