"""The one learning loop: test the model on each label, note its evidence, and then count it."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from streamnb.model.decisions import predict
from streamnb.model.draws import Draws, Labelled, Offers, leads_of
from streamnb.model.inputs import Inputs
from streamnb.model.model import Model
from streamnb.model.predictions import Predictions
from streamnb.model.terms.term import Term

_STEP, _STEP_UNDER_DECAY = 0.04, 0.1
"""The most labels that are tested and learned at once, as a share of those held."""


_Made = tuple[list[int], Predictions]


class Removals(Struct):
    """Labels to take away, all of which were counted by the same terms."""

    changes: list[int]
    """The changes that they belong to, rising. Each list below has an item for each."""
    inputs: Inputs
    labels: list[str]
    ticks: list[int]
    """When each was counted: see `resolve`."""
    times: list[float]


class Evaluation(Struct):
    """The predictions that some changes' labels are judged by."""

    changes: list[int]
    predictions: Predictions

    def within(self, step: range) -> "Evaluation":
        return self.take(list(_within(self.changes, step)))

    def take(self, places: list[int]) -> "Evaluation":
        return Evaluation([self.changes[at] for at in places], self.predictions.take(places))


class Changes(Struct):
    """Label changes in their order. Each may take one label away, and may add one."""

    inputs: Inputs
    labels: list[str]
    """The label that each change adds; empty for none."""
    times: list[float] = []
    """When each label was given, and after `apply` when it counts. Only a half-life needs them."""
    keys: list[bytes] = []
    """The ledger's key for each change's event, if there is a ledger."""
    removals: list[Removals] = []
    retired: list[Term[Any, Any]] = []
    """The terms that counted those labels and have since left the config."""
    served: list[Evaluation] = []
    """Predictions that were made earlier, for the events that now get their first label."""
    judged: set[int] = set()
    """The changes that need no new prediction: one was served, or the label is not the first."""
    barriers: list[int] = []
    """The changes, rising, that must wait until all before them are applied."""
    unsettled: set[int] = set()
    """The changes whose events are judged only at the end of their window."""
    come_in_runs: bool = False
    """Whether long runs of one class are to be expected, as of assumed labels."""

    revision: int | None = None
    """How many changes the classes had been through when these labels were named, if it matters."""

    def all_inputs(self) -> list[Inputs]:
        return [self.inputs, *(removals.inputs for removals in self.removals)]


def apply(
    model: Model, changes: Changes, reasons: int = 0, draws: Draws | None = None, test: bool = True
) -> list[Evaluation]:
    """Apply changes in steps. Returns the predictions that first labels met, unless `test` is off.

    Those that are made here get so many `reasons`.
    """
    evaluations, clock, draws = [], model.classes.clock, draws or Draws()
    if model.classes.is_timed and changes.times:
        _settle_times(model, changes)
    in_steps = test or model.forgets
    for step in _steps(model, changes) if in_steps else [range(len(changes.labels))]:
        added = [change for change in step if changes.labels[change]]
        inputs, labels = changes.inputs.take(added), [changes.labels[change] for change in added]
        keys = changes.keys and [changes.keys[change] for change in added]
        events = model.labelled(inputs, labels, keys) if model.has_head and added else None
        offers = model.head.offer(events, draws) if events else {}

        due = [part for served in changes.served if (part := served.within(step)).changes]
        if unjudged := [change for change in added if test and change not in changes.judged]:
            own = inputs if len(unjudged) == len(added) else changes.inputs.take(unjudged)
            due.append(Evaluation(unjudged, predict(model, own, reasons, keep=bool(offers))))
        evaluations += due

        heads = [h for one in changes.removals for h in _undo(model, changes, one, step, clock)]
        if events:
            kept = [([bisect_left(added, i) for i in one.changes], one.predictions) for one in due]
            add_pairs(model, inputs, events, offers, kept, in_runs=changes.come_in_runs)
        if added:
            model.learn(inputs, labels, changes.times and [changes.times[i] for i in added])
        model.head.refit([*heads, *(events.heads if events else ())])
    return evaluations


def add_pairs(
    model: Model,
    inputs: Inputs,
    events: Labelled,
    offers: Offers,
    made: Sequence[_Made] = (),
    *,
    in_runs: bool = False,
) -> None:
    """Give the offered pairs their evidence, and put them in the sample. No label is counted yet.

    `made` has any predictions of these events, with their places, whose evidence then serves.
    """
    classes, tenants, lacking = model.classes, model.tenants, set(offers)
    sources = [(at, one.slots, one.evidence) for at, one in made if one.evidence is not None]
    lacking.difference_update(*(places for places, *_ in sources))
    if places := sorted(lacking):
        sources.append((places, classes.order, model.evidence_for_pairs(inputs.take(places))))
    is_apart = tenants and not tenants.strength
    held: Any = tenants.held(inputs.names) if tenants and is_apart else classes.labels[None]
    differ = tenants and tenants.differ_in_classes and not classes.declared
    reach = tenants.within_reach(inputs.names) if tenants and differ else None
    for places, slots, evidence in sources:
        if len(slots) > 1 and (rows := [at for at, place in enumerate(places) if place in offers]):
            own = [places[at] for at in rows]
            columns = dict(zip(slots.tolist(), range(len(slots)), strict=True))
            labels = np.array([columns.get(classes.slot(events.labels[at]), -1) for at in own])
            known = None if reach is None else reach[own][:, slots] > 0
            if known is not None:  # A class that is new to its tenant was not among the answers.
                labels[~known[range(len(own)), labels]] = -1
            for place, leads in zip(own, leads_of(evidence[rows], labels, known), strict=True):
                offers[place][1].leads = leads
    patience = math.inf if in_runs else 10 if model.spec.model.recent else 1
    model.head.add(events, offers, held, patience)


def step_size(model: Model) -> int:
    """So many labels can be learned at once much as one by one."""
    if recent := model.spec.model.recent:
        return max(recent // 100, 1)
    share = _STEP_UNDER_DECAY if model.has_head and model.classes.rate else _STEP
    return max(int(min(model.classes.weights.sum(), model.classes.labels.sum()) * share), 1)


def resolve(tick: int, clock: int) -> int:
    """The real tick of a label, given the clock as it was before the changes were applied.

    Changes are planned before that clock is known, so −n stands for the nth label that they add.
    """
    return clock - tick if tick < 0 else tick


def _settle_times(model: Model, changes: Changes) -> None:
    added = [change for change, label in enumerate(changes.labels) if label]
    times = model.classes.settle([changes.times[change] for change in added])
    for change, at in zip(added, times, strict=True):
        changes.times[change] = at
    for gone in changes.removals:
        pairs = zip(gone.ticks, gone.times, strict=True)
        gone.times = [times[-tick - 1] if tick < 0 else at for tick, at in pairs]


def _undo(model: Model, changes: Changes, removals: Removals, step: range, clock: int) -> list[str]:
    """Take labels out of the sample and the counts. Returns the heads that must be fitted again."""
    if not (places := _within(removals.changes, step)):
        return []
    own, labels = [removals.changes[i] for i in places], [removals.labels[i] for i in places]
    ticks, heads = [resolve(removals.ticks[place], clock) for place in places], []
    inputs, times = removals.inputs.take(places), removals.times[places.start : places.stop]
    if model.head.samples:
        events = model.labelled(inputs, labels, changes.keys and [changes.keys[i] for i in own])
        model.head.remove(events, ticks)
        heads = events.heads
    # A correction is one change, which the version counts as it adds the new label.
    model.classes.version -= sum(bool(changes.labels[change]) for change in own)
    model.unlearn(inputs, labels, ticks, changes.retired, times)
    return heads


def _steps(model: Model, changes: Changes) -> Iterator[range]:
    """Steps are small beside the model, so that each new prediction knows nearly all before it.

    Under forgetting they are smaller still, but only among the labels whose evidence must be
    taken now: a prediction that was served has brought its own.
    """
    start, ends, fresh = 0, [*changes.barriers, len(changes.labels)], list[int]()
    if model.has_head and model.forgets:
        fresh = sorted(set(range(len(changes.labels))) - changes.judged)
    while start < len(changes.labels):
        size, usual = step_size(model), int(model.classes.labels.sum() * _STEP)
        too_late = fresh[(at := bisect_left(fresh, start) + size) : at + 1]
        stop = min(ends[bisect_right(ends, start)], start + max(size, usual), *too_late)
        yield range(start, stop)
        start = stop


def _within(changes: list[int], step: range) -> range:
    """The places in a rising list of those changes that belong to a step."""
    return range(bisect_left(changes, step.start), bisect_left(changes, step.stop))
