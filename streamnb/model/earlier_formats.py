"""The weights and the calibration that formats 1 and 2 stored.

Neither can be fitted again, since no sample was kept. They give a stored model its answers until
its head has weights of its own, and are ignored if the config is no longer theirs.
"""

import math
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest

from streamnb.model.fingerprint import fingerprint
from streamnb.model.head import Head
from streamnb.model.regression import pooled
from streamnb.model.spec import ModelSpec
from streamnb.model.tables.arrays import Floats, Ints, log_sum
from streamnb.model.tables.stored import SUMMARY, Tables
from streamnb.model.terms.discriminants import Linear
from streamnb.model.terms.term import TEXTBOOK, DerivedSpec, Term

TABLES = ("calibration", "weights")

_LATER = {TEXTBOOK, "trees"}
"""The kinds of output that format 2 did not have."""
_WIDTH, _REACH = 0.1, 120
"""The calibration's bins of squashed log odds: how wide each is, and how many lie on each side."""
_CENTRES = np.arange(-_REACH, _REACH + 1) * _WIDTH


class _Calibration(msgspec.Struct):
    """Events and hits in each class's bins, and the log odds that curves through them are right."""

    basis: str = ""
    lead: float = -2.0
    bins: list[int] = []
    events: list[float] = []
    hits: list[float] = []


class _Weights(msgspec.Struct):
    """The weights, and the upper triangles of their covariance and of each `Linear`'s products."""

    basis: str = ""
    weights: list[float] = []
    matrices: list[bytes] = []


class EarlierFormats:
    """Reads those two rows, and never writes them."""

    def __init__(self, spec: ModelSpec, terms: list[Term[Any, Any]], head: Head) -> None:
        self._spec, self._terms, self._head = spec, terms, head
        self._rows = dict.fromkeys(TABLES, b"")
        self._calibration: _Calibration | None = None
        self._curves: Floats | None = None

    @property
    def calibrates(self) -> bool:
        return self._calibration is not None

    def calibrated(self, log_posterior: Floats, slots: Ints) -> Floats:
        """The posterior, mixed with a Platt curve for each class."""
        if (row := self._calibration) is None or len(slots) < 2:
            return np.exp(log_posterior)
        if self._curves is None or self._curves.shape[1] <= slots.max():
            classes = max(*slots, max(row.bins, default=0) // len(_CENTRES)) + 1
            counts = np.zeros((2, classes, len(_CENTRES)))
            counts.reshape(2, -1)[:, row.bins] = row.events, row.hits
            self._curves = _fit_curves(*counts)
        slope, intercept = self._curves[:, slots]
        logs = -np.logaddexp(0, -(slope * squashed_odds(log_posterior) + intercept))
        trust = 1 / (1 + math.exp(-row.lead))
        mixed: Floats = trust * np.exp(logs - log_sum(logs)) + (1 - trust) * np.exp(log_posterior)
        return mixed

    def load(self, tables: Tables) -> None:
        rows = self._rows | {name: tables[name][SUMMARY] for name in TABLES if name in tables}
        if rows != self._rows:
            self._rows, section = rows, self._spec.model
            row = msgspec.json.decode(rows["calibration"] or b"{}", type=_Calibration)
            is_asked = section.calibrate and not section.is_weighed
            fits = is_asked and row.basis == fingerprint(self._spec)
            self._calibration, self._curves = row if fits else None, None
            self._take(msgspec.json.decode(rows["weights"] or b"{}", type=_Weights))

    def changes(self) -> Tables:
        return {}

    def whole_rows(self) -> Tables:
        return {name: {SUMMARY: row} for name, row in self._rows.items() if row}

    def _take(self, row: _Weights) -> None:
        """Format 2 had the prior first, and no textbook's outputs, correlations or trees."""
        outputs = self._head.layout.outputs
        places = [at for at in range(-1, len(outputs) - 1) if outputs[at].kind not in _LATER]
        derived = (t for t in self._terms if t.specs and isinstance(t.spec, DerivedSpec))
        names = [fingerprint(self._spec), [outputs[place][:2] for place in places]]
        names += [list(term.specs) for term in derived if {o.kind for o in term.outputs} - _LATER]
        linear = [term for term in self._terms if isinstance(term, Linear)]
        self._head.earlier = None
        for term in linear:
            term.earlier = None
        if row.basis == xxh3_64_hexdigest(msgspec.json.encode(names)):
            self._head.earlier = weights = np.zeros(len(outputs))
            weights[places] = np.array(row.weights)[pooled([outputs[place] for place in places])]
            for term, numbers in zip(linear, row.matrices[1:], strict=True):
                term.earlier = matrix = np.zeros((len(term.specs), len(term.specs)))
                upper = np.triu_indices(len(matrix))
                matrix[upper] = matrix.T[upper] = np.frombuffer(numbers, "<f8")


def squashed_odds(log_posterior: Floats) -> Floats:
    """sign(z) · log(1 + |z|), z being each class's log odds against the rest."""
    logs = np.maximum(log_posterior, -1e300)
    rest = np.log1p(-np.minimum(np.exp(logs), 0.5))
    # 1 − p rounds to 0 for the most probable class, so add the others up instead.
    top = np.arange(len(logs)), logs.argmax(axis=1)
    others = logs.copy()
    others[top] = -np.inf
    rest[top] = log_sum(others)[:, 0]
    odds = logs - rest
    squashed: Floats = np.sign(odds) * np.minimum(np.log1p(np.abs(odds)), _REACH * _WIDTH)
    return squashed


def _fit_curves(events: Floats, hits: Floats) -> Floats:
    """(2, slots): slope and intercept of each class's logistic curve, by Newton's method."""
    used = events.any(axis=0)
    events, hits = events[:, used], hits[:, used]
    design = np.stack([_CENTRES[used], np.ones(used.sum())])
    squares = (design[:, None] * design).reshape(4, -1).T
    start = np.array([1.0, 0.0])
    curves = np.tile(start, (len(events), 1))

    def cost(curves: Floats) -> Floats:
        logits = curves @ design
        misfit = (events * np.logaddexp(0, logits) - hits * logits).sum(axis=1)
        return np.asarray(misfit + ((curves - start) ** 2).sum(axis=1) / 2)

    costs, damping = cost(curves), np.ones(len(events))
    for _ in range(100):
        chances = 0.5 + 0.5 * np.tanh(curves @ design / 2)
        gradient = (events * chances - hits) @ design.T + (curves - start)
        hessian = (events * chances * (1 - chances) @ squares).reshape(-1, 2, 2)
        steps = np.linalg.solve(hessian + np.eye(2), gradient[:, :, None])[:, :, 0]
        if np.abs(steps).max() < 1e-4:
            break
        tried = curves - damping[:, None] * steps
        better = (tried_costs := cost(tried)) <= costs + 1e-9 * np.abs(costs)
        curves[better], costs[better] = tried[better], tried_costs[better]
        damping = np.where(better, 1.0, damping / 2)
    return curves.T
