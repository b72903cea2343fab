"""Honest probabilities, learned from predictions that were made before their labels came.

For each class, events and hits are counted in narrow bins of its squashed log odds against the
rest, and a Platt curve is fitted to those bins. The state is only counts, so workers that share
it fit the same curves.

A file sorted by label would teach that its last class is right whatever the score. So the latest
run of one class is also counted apart, and is taken out again if it proves to be such a load.
"""

import math
from collections.abc import Sequence
from itertools import groupby

import msgspec
import numpy as np

from streamnb.model.classes import Classes, class_key
from streamnb.model.fingerprint import fingerprint
from streamnb.model.predictions import Predictions
from streamnb.model.spec import ModelSpec
from streamnb.model.tables.arrays import Floats, Ints, grown, log_sum
from streamnb.model.tables.stored import SUMMARY, Tables

_WIDTH = 0.1
_REACH = 120
"""Bins on each side of zero. Log odds beyond ±e¹² fall in the outermost."""
_CENTRES = np.arange(-_REACH, _REACH + 1) * _WIDTH
_RIDGE = 1.0
"""How firmly a curve is held to slope 1 and intercept 0 while there are few labels."""
_FIRST_LEAD = -2.0
_MOST_LEAD = 20.0
_FASTEST_FADING = 1 / 1_000
"""A curve needs more labels than a quickly forgetting model keeps."""
_MOST_SURPRISE = math.log(1e9)


class Run(msgspec.Struct):
    """The latest labels, as far back as they are of one class."""

    key: str = ""
    one_sided: bool = False
    """Its class is new, or no other has hits. Taking out any other run would skew the base rate."""
    surprise: float = 0.0
    """−log of the chance of so many in a row."""
    lead: float = _FIRST_LEAD
    """As it was before them."""


class CalibrationRow(msgspec.Struct):
    """The calibration as a store keeps it."""

    basis: str
    since: int = 0
    lead: float = _FIRST_LEAD
    bins: list[int] = []
    """Each is slot · 241 + bin."""
    events: list[float] = []
    hits: list[float] = []
    in_run: list[float] = []
    run: Run = msgspec.field(default_factory=Run)


class Calibration:
    """Maps the posterior to probabilities that have proved true as often as they say."""

    since: int
    """The model version from which predictions count."""
    _lead: float
    """The log odds that the curves predict better than naive Bayes."""
    _run: Run
    _table: Floats
    _curves: Floats | None

    def __init__(self, spec: ModelSpec, classes: Classes) -> None:
        self._classes = classes
        self._basis = fingerprint(spec)
        self._clear()

    def apply(self, log_posterior: Floats) -> Floats:
        """Calibrated probabilities for (events, listed classes).

        Naive Bayes and the curves are mixed by how well each has predicted so far, so the curves
        take over only once they have earned it.
        """
        if log_posterior.shape[1] < 2:
            return np.exp(log_posterior)
        trust = 1 / (1 + math.exp(-self._lead))
        curved = self._curved(log_posterior, self._classes.order)
        mixed: Floats = trust * curved + (1 - trust) * np.exp(log_posterior)
        return mixed

    def observe(self, made: Predictions, labels: Sequence[str]) -> None:
        """Learn from predictions that were made without these labels."""
        log_posterior, slots = made.log_posterior, made.slots
        counts, earlier_run = self._counts(), self._run
        events, before_run = self._follow_runs(labels)
        gains = np.zeros(len(events))
        if events and len(slots) > 1 and np.count_nonzero(self._classes.labels) > 1:
            logs, truths = log_posterior[events], self._classes.slots_of(labels)[events]
            hit = truths[:, None] == slots
            plain, curved = np.exp(logs[hit]), self._curved(logs, slots)[hit]
            gains[hit.any(axis=1)] = np.log((curved + 1e-15) / (plain + 1e-15))
            bins = np.rint(_squashed_odds(logs) / _WIDTH).astype(np.int64) + _REACH
            places = slots * len(_CENTRES) + bins
            counts *= 2.0 ** (-len(events) * min(self._classes.rate_in_labels, _FASTEST_FADING))
            counted = (places, places[hit], places[before_run:])
            for table, own in zip(counts, counted, strict=True):
                table += np.bincount(own.ravel(), minlength=table.size).reshape(table.shape)
        if self._run is not earlier_run:
            self._run.lead = self._lead_after(gains[:before_run])
        self._lead, self._curves, self._changed = self._lead_after(gains), None, True

    def _follow_runs(self, labels: Sequence[str]) -> tuple[list[int], int]:
        """The events to learn from, and how many of them come before the latest run."""
        # In each, the last is for a class that has no slot yet.
        held = [*self._classes.labels.tolist(), 0]
        has_hits = [*self._table[1].any(axis=1).tolist(), False]
        total, with_hits, earlier_run = sum(held), sum(has_hits), self._run
        events: list[int] = []
        start = before_run = 0
        for key, group in groupby(map(class_key, labels)):
            length, slot = len(list(group)), self._classes.slot(labels[start])
            if key != self._run.key:
                self._run = Run(key, one_sided=not held[slot] or with_hits == has_hits[slot])
                before_run = len(events)
            self._run.surprise += length * math.log((total + 2) / (held[slot] + 1))
            if not (self._run.one_sided and self._run.surprise > _MOST_SURPRISE):
                events += range(start, start + length)
            elif self._run is earlier_run:
                self._withdraw_run(slot)
            start += length
        if self._run is not earlier_run:
            self._table[2] = 0
        return events, before_run

    def _withdraw_run(self, slot: int) -> None:
        events, hits, in_run = self._table
        events -= in_run
        if slot >= 0:
            hits[slot] -= in_run[slot]
        in_run[:] = 0
        self._lead, self._curves = self._run.lead, None

    def _lead_after(self, gains: Floats) -> float:
        return min(max(self._lead + float(gains.sum()), -_MOST_LEAD), _MOST_LEAD)

    def restart(self) -> None:
        """Start afresh, and take no notice of predictions made so far."""
        self._clear()
        self.since, self._changed = self._classes.version, True

    def _counts(self) -> Floats:
        """(3, slots, bins): events, hits, and the events of the latest run."""
        if self._table.shape[1] < self._classes.slots:
            self._table = grown(self._table, 3, self._classes.slots, len(_CENTRES))
            self._curves = None
        return self._table

    def _curved(self, log_posterior: Floats, slots: Ints) -> Floats:
        events, hits, _ = self._counts()
        if self._curves is None:
            self._curves = _fit_curves(events, hits)
        slope, intercept = self._curves[:, slots]
        logs = -np.logaddexp(0, -(slope * _squashed_odds(log_posterior) + intercept))
        curved: Floats = np.exp(logs - log_sum(logs))
        return curved

    def _clear(self) -> None:
        self.since = 0
        self._lead, self._run = _FIRST_LEAD, Run()
        self._table = np.zeros((3, 0, len(_CENTRES)))
        self._curves = None
        self._changed = False

    def load(self, tables: Tables) -> None:
        if "calibration" not in tables:
            return
        self._clear()
        if not (stored := tables["calibration"][SUMMARY]):
            return
        row = msgspec.json.decode(stored, type=CalibrationRow)
        if row.basis != self._basis:
            self.restart()
            return
        self.since, self._lead, self._run = row.since, row.lead, row.run
        self._table = np.zeros((3, max(row.bins, default=0) // len(_CENTRES) + 1, len(_CENTRES)))
        in_run = row.in_run or [0.0] * len(row.bins)
        self._table.reshape(3, -1)[:, row.bins] = row.events, row.hits, in_run

    def changes(self) -> Tables:
        changed, self._changed = self._changed, False
        return self.whole_rows() if changed else {}

    def whole_rows(self) -> Tables:
        counts = self._table.reshape(3, -1)
        bins = np.flatnonzero(counts[0])
        events, hits, in_run = counts[:, bins].tolist()
        row = CalibrationRow(
            self._basis, self.since, self._lead, bins.tolist(), events, hits, in_run, self._run
        )
        return {"calibration": {SUMMARY: msgspec.json.encode(row)}}


def _squashed_odds(log_posterior: Floats) -> Floats:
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
        return np.asarray(misfit + _RIDGE / 2 * ((curves - start) ** 2).sum(axis=1))

    costs, damping = cost(curves), np.ones(len(events))
    for _ in range(100):
        chances = 0.5 + 0.5 * np.tanh(curves @ design / 2)
        gradient = (events * chances - hits) @ design.T + _RIDGE * (curves - start)
        hessian = (events * chances * (1 - chances) @ squares).reshape(-1, 2, 2)
        steps = np.linalg.solve(hessian + _RIDGE * np.eye(2), gradient[:, :, None])[:, :, 0]
        if np.abs(steps).max() < 1e-4:
            break
        tried = curves - damping[:, None] * steps
        better = (tried_costs := cost(tried)) <= costs + 1e-9 * np.abs(costs)
        curves[better], costs[better] = tried[better], tried_costs[better]
        damping = np.where(better, 1.0, damping / 2)
    return curves.T
