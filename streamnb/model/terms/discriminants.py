"""Terms that take several numbers together: linear and quadratic discriminant analysis."""

import math

import numpy as np

from streamnb.model.tables.arrays import Floats, kernel
from streamnb.model.tables.moments import Merged
from streamnb.model.tables.scoped import Counted, ScopedMoments
from streamnb.model.tables.scopes import Scope
from streamnb.model.terms import normal
from streamnb.model.terms.normal import FINE, IMAGINED_MEANS, IMAGINED_SPREADS, shrunk_fit
from streamnb.model.terms.term import DerivedSpec, Evidence, Output, Term, gaps

TOGETHER = "numbers together"
_FARTHEST = 5.0
"""In deviations. No one number can say more to the linear term than this."""
_WIDEST_GAP = 20.0
_ENOUGH_LABELS = 1_000


class Numbers(Term[DerivedSpec, Floats]):
    """Derived terms that keep moments."""

    bands, pooled = FINE, False

    def make_tables(self) -> Counted:
        fields = len(self.spec.sources)
        self.moments = ScopedMoments(self.classes, "moments", self.specs, fields, self.bands)
        self.moments.pooled = self.pooled
        return [self.moments]


class Correlations(Numbers):
    """The products of a block of numbers over all classes, which `Linear` reads."""

    kinds = {"correlations": None}
    bands, pooled = 0, True

    @property
    def outputs(self) -> list[Output]:
        return []

    def evidence(self, column: Floats, scope: Scope | None) -> Evidence:
        return Evidence(np.empty((len(column), 0, self.classes.slots)))


class Linear(Numbers):
    """Ridge discriminant analysis, which adds up weak numbers and discounts what they share."""

    kinds = {"linear": None}
    blocks: list[tuple[int, Numbers]]
    """The terms that have the products of its numbers, each with the place of its first."""
    earlier: Floats | None = None
    """The products that format 2 kept with its weights, which serve until there are new ones."""

    @property
    def outputs(self) -> list[Output]:
        return [Output(TOGETHER, "linear")]

    def evidence(self, column: Floats, scope: Scope | None) -> Evidence:
        merged, groups = self.moments.read(len(column), scope, self.context.usual)
        origins, spreads, factors = self.derive(merged, lambda: self._fit(merged, scope))
        values = ((column - origins[groups]) / spreads[groups]).clip(-_FARTHEST, _FARTHEST)
        present = ~np.isnan(values)
        inputs = np.concatenate([np.where(present, values, 0), present / -2], axis=1)
        logs = inputs[:, None] @ (factors if len(factors) == 1 else factors[groups])
        return Evidence(-gaps(logs, self.classes, scope, _WIDEST_GAP))

    def _fit(self, merged: Merged, scope: Scope | None) -> tuple[Floats, Floats, Floats]:
        """By group: the numbers' means and deviations; then the slopes, and twice the offsets."""
        size = len(self.specs)
        spreads, centres, offsets = _centres(merged.weights, merged.means, merged.products, size)
        sums = self._products(offsets, scope)
        squares = sums.diagonal(axis1=1, axis2=2)
        roots = np.sqrt(np.where(squares > 0, squares, 1))
        correlations = sums / roots[:, None] / roots[:, :, None]
        # With few labels for each number, both the correlations and the slopes are mostly noise.
        scarcity = size / np.maximum(squares.max(axis=1, keepdims=True), 1)
        correlations.reshape(len(sums), size * size)[:, :: size + 1] = 1 + 2 * scarcity + 1e-3
        slopes = np.linalg.solve(correlations, centres) / np.sqrt(1 + scarcity)[:, :, None]
        factors = np.concatenate([slopes, centres * slopes], axis=1)
        return merged.means[:, -1, 0].reshape(-1, size), spreads.reshape(-1, size), factors

    def _products(self, offsets: Floats, scope: Scope | None) -> Floats:
        """(groups, numbers, numbers): Σ of the products of distances from the class's means.

        Those are the products over all classes, less the part that lies between the classes.
        """
        sums, labels = np.zeros((len(offsets), len(self.specs), len(self.specs))), 0.0
        for start, block in () if self.context.as_stored() else self.blocks:
            merged = block.moments.read(0, scope, self.context.usual)[0]
            own, total = slice(start, start + len(block.fields)), merged.products[:, -1]
            between = offsets[:, own] @ offsets[:, own].swapaxes(1, 2)
            squares = total.diagonal(axis1=1, axis2=2)
            units = np.sqrt(1 + between.diagonal(axis1=1, axis2=2))
            units = units / np.sqrt(np.where(squares > 1e-200, squares, np.inf))
            within = (total * units[:, None] * units[:, :, None] - between).clip(-1, 1)
            # Missing values and outliers leave the two parts with different events, which can
            # make the difference indefinite.
            variances, axes = np.linalg.eigh(within)
            within = axes * np.maximum(variances, 0)[:, None] @ axes.swapaxes(1, 2)
            sums[:, own, own] = within * merged.weights[:, -1, None, None]
            labels = max(labels, merged.weights[:, -1].max(initial=0))
        is_shared = scope is None or scope.is_shared
        if self.earlier is not None and is_shared and labels < _ENOUGH_LABELS:
            sums += self.earlier
        return sums


class Quadratic(Numbers):
    """A Gaussian with full covariance for each class, which follows a curved boundary."""

    kinds = {"quadratic": None}
    bands = 1

    def evidence(self, column: Floats, scope: Scope | None) -> Evidence:
        merged, groups = self.moments.read(len(column), scope, self.context.usual)
        origins, scales, *fit = self.derive(merged, lambda: self._fit(merged))
        values = ((column - origins[groups]) / scales[groups]).clip(-1e6, 1e6)
        logs = normal.joint_log_density(values, groups, *fit)
        logs[np.isnan(logs)] = 0  # An event that lacks one of the numbers.
        return Evidence(self.squashed(logs[:, None], scope))

    def _fit(self, merged: Merged) -> tuple[Floats, ...]:
        origins, scales, means, spreads = shrunk_fit(merged, IMAGINED_SPREADS + len(self.fields))
        variances, axes = np.linalg.eigh(spreads)
        return origins, np.where(scales > 0, scales, np.inf), means, variances + 1e-4, axes


@kernel
def _centres(
    weights: Floats, means: Floats, products: Floats, numbers: int
) -> tuple[Floats, Floats, Floats]:
    """Each number's deviation within classes, ∞ for a constant; and in those, the classes' means.

    Those come twice, as (groups, numbers, slots): shrunk and bounded; and scaled by the root of
    the class's share, so that their products are the covariance between classes.
    """
    slots = weights.shape[1] - 1
    centres = np.zeros((len(weights) // numbers, numbers, slots))
    spreads, offsets = np.full(len(weights), np.inf), np.zeros(centres.shape)
    for f in range(len(weights)):
        origin, labels = means[f, -1, 0], weights[f, -1]
        pooled = products[f, -1, 0, 0] / labels if labels else 0.0
        if pooled > max(1e-24 * origin * origin, 1e-60):  # A constant decides nothing.
            within = products[f, :slots, 0, 0].sum() + IMAGINED_SPREADS * pooled
            spreads[f] = math.sqrt(within / (labels + IMAGINED_SPREADS))
            for slot in range(slots):
                held, gap = weights[f, slot], (means[f, slot, 0] - origin) / spreads[f]
                centre = gap * held / (held + IMAGINED_MEANS)
                centres[f // numbers, f % numbers, slot] = min(max(centre, -_FARTHEST), _FARTHEST)
                offsets[f // numbers, f % numbers, slot] = gap * math.sqrt(held / labels)
    return spreads, centres, offsets
