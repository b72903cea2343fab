"""Brings the counts in line with what the ledger's statements now say."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from streamnb.model.classes import class_key
from streamnb.model.naive_bayes import Model
from streamnb.model.results import Inputs, Predictions, Verdicts
from streamnb.monitoring.protocol import Outcome
from streamnb.worker.memory import Memory, Served
from streamnb.worker.replica import Replica

_Key = TypeVar("_Key", bound=Hashable)


def wanted_label(memory: Memory, model: Model) -> str:
    """The label that should be counted; empty for none."""
    holding, declared = memory.holding(), model.classes.declared
    if holding is None or (declared and class_key(holding.label) not in declared):
        return ""
    return holding.label


def change(memory: Memory, model: Model) -> Outcome:
    """What `recount` would do for this memory."""
    if memory.event is None:
        return "waiting"
    label = wanted_label(memory, model)
    if class_key(label) == class_key(memory.counted):
        return "repeated"
    return "corrected" if label and memory.counted else "learned" if label else "retracted"


def recount(replica: Replica, memories: list[Memory]) -> list[Verdicts]:
    """Apply the changes of these memories, and judge the predictions that get a first label."""
    model = replica.model
    inputs = model.read([memory.event or {} for memory in memories], {})
    replica.fetch(inputs)
    labels = [wanted_label(memory, model) for memory in memories]
    first = [i for i, memory in enumerate(memories) if labels[i] and not memory.tick]
    tested = _first_predictions(model, memories, inputs, first, labels)

    feature_sets = replica.window.row.feature_sets
    counted = (i for i, memory in enumerate(memories) if memory.counted)
    for number, group in _grouped(counted, lambda i: memories[i].feature_set).items():
        old, ticks = [memories[i].counted for i in group], [memories[i].tick for i in group]
        corrections = sum(bool(labels[i]) for i in group)
        model.unlearn(inputs.take(group), old, ticks, feature_sets[number], corrections)

    if (features := sorted(model.spec.features)) not in feature_sets:
        feature_sets.append(features)
    for memory, label in zip(memories, labels, strict=True):
        memory.counted, memory.feature_set = label, feature_sets.index(features)
    added = [i for i, label in enumerate(labels) if label]
    new_ticks = model.learn(inputs.take(added), [labels[i] for i in added])
    for i, tick in zip(added, new_ticks, strict=True):
        memories[i].tick, memories[i].served = tick, None
    return [
        model.judge(predictions, [labels[i] for i in group], inputs.amounts[group])
        for predictions, group in tested
    ]


def as_served(predictions: Predictions, times: Sequence[float], model: Model) -> list[Served]:
    """What to keep of each prediction in order to judge it later."""
    version, slots = model.classes.version, predictions.slots.tolist()
    logs = np.maximum(predictions.log_posterior, -1e300)  # JSON has no −∞.
    columns = (
        times,
        predictions.predicted,
        predictions.decisions,
        predictions.expected_loss.tolist(),
        predictions.probabilities.tolist(),
        (logs if model.calibration else logs[:, :0]).tolist(),
    )
    return [
        Served(at, version, predicted, decision, expected, slots, probabilities, log_posterior)
        for at, predicted, decision, expected, probabilities, log_posterior in zip(
            *columns, strict=True
        )
    ]


def _first_predictions(
    model: Model, memories: list[Memory], inputs: Inputs, first: list[int], labels: list[str]
) -> list[tuple[Predictions, list[int]]]:
    """The prediction that was served or, for an event that came labelled, one made now."""
    served = {i: kept for i in first if (kept := memories[i].served)}
    since = model.calibration.since if model.calibration else 0

    def kind(i: int) -> tuple[tuple[int, ...], bool]:
        return tuple(served[i].slots), bool(served[i].log_posterior) and served[i].version >= since

    tested = [
        (_as_predictions([served[i] for i in group], model), group, calibrates)
        for (_, calibrates), group in _grouped(served, kind).items()
    ]
    if unserved := [i for i in first if i not in served]:
        tested.append((model.predict(inputs.take(unserved)), unserved, True))
    for predictions, group, calibrates in tested:
        if calibrates:
            model.calibrate(predictions, [labels[i] for i in group])
    return [(predictions, group) for predictions, group, _ in tested]


def _as_predictions(served: list[Served], model: Model) -> Predictions:
    """Enough of predictions over the same classes to judge them and to calibrate."""
    slots, events = served[0].slots, len(served)
    logs = [kept.log_posterior or [0.0] * len(slots) for kept in served]
    return Predictions(
        classes=[model.classes.names[slot] for slot in slots],
        slots=np.array(slots, np.int64),
        actions=[],
        log_posterior=np.array(logs),
        probabilities=np.array([kept.probabilities for kept in served]),
        risks=np.empty((events, 0)),
        predicted=[kept.predicted for kept in served],
        decisions=[kept.decision for kept in served],
        expected_loss=np.array([kept.expected_loss for kept in served]),
        warming_up=False,
    )


def _grouped(indices: Iterable[int], key: Callable[[int], _Key]) -> dict[_Key, list[int]]:
    groups = defaultdict(list)
    for index in indices:
        groups[key(index)].append(index)
    return groups
