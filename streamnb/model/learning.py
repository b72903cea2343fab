"""Applying signed label changes: each first label tests the model, and then trains it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from streamnb.model.families.base import Likelihood
from streamnb.model.inputs import Inputs
from streamnb.model.naive_bayes import Model
from streamnb.model.predictions import Predictions
from streamnb.model.verdicts import Verdicts, judge


class Removals(Struct):
    """Labels to take away, all of which were counted by the same features."""

    changes: list[int]
    """The changes that they belong to, rising. Each list below has an item for each."""
    inputs: Inputs
    labels: list[str]
    ticks: list[int]
    """When each was counted: see `resolve`."""
    times: list[float]


class Test(Struct):
    """The predictions that some changes' labels are judged by."""

    changes: list[int]
    predictions: Predictions
    teaches: bool = True
    """False for predictions that were made before the meta-learner last started afresh."""


class Changes(Struct):
    """Label changes in their order. Each may take one label away, and may add one."""

    inputs: Inputs
    labels: list[str]
    """The label that each change adds; empty for none."""
    times: list[float] = []
    """When each label was given. Only a half-life in time needs them."""
    removals: list[Removals] = []
    retired: list[Likelihood[Any, Any]] = []
    """For the features that counted those labels and have since left the config."""
    served: list[Test] = []
    """Predictions that were made earlier, for the events that now get their first label."""
    judged: set[int] = set()
    """The changes that need no new prediction: one was served, or the label is not the first."""
    barriers: list[int] = []
    """The changes, rising, that must wait until all before them are applied."""

    def all_inputs(self) -> list[Inputs]:
        return [self.inputs, *(removals.inputs for removals in self.removals)]


def apply(model: Model, changes: Changes, reasons: int = 0) -> list[Test]:
    """Apply changes in a few large steps. Returns the predictions that first labels met.

    Those that are made here get so many `reasons`.
    """
    tests, labels, clock = [], changes.labels, model.classes.clock
    for step in _steps(model, changes):
        added = [change for change in step if labels[change]]
        inputs = changes.inputs.take(added)

        due = [part for test in changes.served if (part := _test_within(test, step))]
        if unjudged := [change for change in added if change not in changes.judged]:
            own = inputs if len(unjudged) == len(added) else changes.inputs.take(unjudged)
            due.append(Test(unjudged, model.predict(own, reasons)))
        for test in due:
            if model.meta_learner and test.teaches:
                model.meta_learner.observe(test.predictions, [labels[i] for i in test.changes])
        tests += due

        for removals in changes.removals:
            if places := _within(removals.changes, step):
                old = [removals.labels[place] for place in places]
                ticks = [resolve(removals.ticks[place], clock) for place in places]
                times = [removals.times[place] for place in places]
                model.unlearn(removals.inputs.take(places), old, ticks, changes.retired, times)
                # A correction is one change, which the version counts as it adds the new label.
                model.classes.version -= sum(bool(labels[removals.changes[p]]) for p in places)
        if added:
            times = changes.times and [changes.times[change] for change in added]
            model.learn(inputs, [labels[change] for change in added], times)
    return tests


def judged(model: Model, changes: Changes, tests: list[Test]) -> list[Verdicts]:
    """What `apply` returned, held against the labels."""
    labels, amounts = changes.labels, changes.inputs.amounts
    return [
        judge(model, test.predictions, [labels[i] for i in test.changes], amounts[test.changes])
        for test in tests
    ]


def resolve(tick: int, clock: int) -> int:
    """The real tick of a label, given the clock as it was before the changes were applied.

    Changes are planned before that clock is known, so −n stands for the nth label that they add.
    """
    return clock - tick if tick < 0 else tick


def _steps(model: Model, changes: Changes) -> Iterator[range]:
    """A meta-learner needs small steps, since each new prediction should know the latest labels."""
    start, ends = 0, [*changes.barriers, len(changes.labels)]
    every = range(len(changes.labels)) if model.meta_learner else ()
    unjudged = [change for change in every if change not in changes.judged]
    while start < len(changes.labels):
        stop = ends[bisect_right(ends, start)]
        if model.meta_learner:
            # Weights are few, and do not mind evidence that lacks the latest tenth of the labels.
            step = model.step(0.1) if model.weighing else model.step()
            # Served predictions need no steps, but the counts must show which classes have labels.
            stop = min(stop, start + max(step, model.classes.clock // 10))
            if (last := bisect_left(unjudged, start) + step) < len(unjudged):
                stop = min(stop, unjudged[last])
        yield range(start, stop)
        start = stop


def _within(changes: list[int], step: range) -> range:
    """The places in a rising list of those changes that belong to a step."""
    return range(bisect_left(changes, step.start), bisect_left(changes, step.stop))


def _test_within(test: Test, step: range) -> Test | None:
    if not (places := list(_within(test.changes, step))):
        return None
    return Test([test.changes[p] for p in places], test.predictions.take(places), test.teaches)
