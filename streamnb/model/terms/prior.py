"""The prior: P(c), before anything is known of the event."""

from typing import Any

import numpy as np

from streamnb.model.tables.arrays import Floats, log, log_sum
from streamnb.model.tables.classes import class_key
from streamnb.model.tables.scopes import Scope
from streamnb.model.terms.extractor import Extractor
from streamnb.model.terms.term import WIDEST_GAP, Context, Evidence, Output, Term, gaps


class Prior(Term[Any, Floats]):
    """By default P(c) ∝ n_c + α, and for a tenant P_t(c) ∝ n_tc + s·P(c)."""

    def __init__(self, prior: str | dict[str, float], context: Context) -> None:
        super().__init__({}, context)
        self._prior = prior
        self._latest: tuple[object, Floats] = None, np.empty(0)
        self.is_fixed = prior not in ("smoothed", "empirical")

    @property
    def outputs(self) -> list[Output]:
        return [Output("", "prior", "base")]

    def read(self, batch: Extractor, fields: list[str]) -> Floats:
        return np.empty((len(batch.events), 0))

    def log_prior(self, scope: Scope | None, *, observed: bool = False) -> Floats:
        """log P(c) up to a constant, as (1 or events, listed classes).

        With `observed`, a fixed prior gives way to that of the labels.
        """
        classes, prior = self.classes, "smoothed" if observed and self.is_fixed else self._prior
        if scope is None:
            if self._latest[0] != (state := (prior, classes.weights.tobytes(), classes.listed)):
                self._latest = state, self._of(prior, classes.weights.take(classes.order)[None])
            return self._latest[1]
        own = scope.weights[:, classes.order]
        if scope.strength:
            shared = self.log_prior(scope.shared, observed=observed)
            if prior not in ("smoothed", "empirical") or not shared.size:
                return shared
            return log(own + scope.strength * np.exp(shared - log_sum(shared)))
        if scope.known is None:
            return self._of(prior, own)
        known = scope.known[:, classes.order]
        return np.where(known | ~known.any(axis=1, keepdims=True), self._of(prior, own), -np.inf)

    def evidence(self, column: Floats, scope: Scope | None) -> Evidence:
        """The head is fitted to the labels as they come, so it weighs the prior that they show."""
        logs = np.zeros((len(column), 1, self.classes.slots))
        observed = not self.context.as_stored()
        logs[:, 0, self.classes.order] = self.log_prior(scope, observed=observed)
        return Evidence(-gaps(logs, self.classes, scope, WIDEST_GAP))

    def shift(self, scope: Scope | None) -> Floats:
        """What moves the head's log odds from the observed prior to a fixed one."""
        if not self.is_fixed or self.context.as_stored():
            return np.zeros((1, len(self.classes.order)))
        observed = self.log_prior(scope, observed=True)
        return self.log_prior(scope) - np.where(np.isfinite(observed), observed, 0)

    def _of(self, prior: str | dict[str, float], weights: Floats) -> Floats:
        if isinstance(prior, dict):
            given = {class_key(name): share for name, share in prior.items()}
            return log(np.array([given[key] for key in self.classes.declared])) + 0 * weights
        if prior == "smoothed" and self.context.alpha:
            return np.log(weights + self.context.alpha)
        return np.where(prior != "uniform" and weights.any(axis=1, keepdims=True), log(weights), 0)
