"""The model: a prior, a likelihood for each feature, and a loss matrix."""

import math
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from streamnb.errors import quote
from streamnb.model.arrays import Bools, Floats, Ints, kernel
from streamnb.model.calibration import Calibration
from streamnb.model.classes import Classes, Labels
from streamnb.model.feature import Evidence, Feature
from streamnb.model.likelihoods import module_of
from streamnb.model.loss import LossMatrix, ZeroOneLoss
from streamnb.model.parsing import Problems, read_numbers
from streamnb.model.results import LEAST_PROBABILITY, Inputs, Predictions, Verdicts
from streamnb.model.spec import ModelSpec
from streamnb.model.table import Table
from streamnb.model.values import Event, by_field, lookup

_TIE = 1e-12
"""Values this close, as a share of their size, differ only by rounding, and the first wins."""


class Model:
    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self._fields = [*spec.feature_fields, *spec.cost_fields]
        self.classes = Classes(spec)
        self.features: list[Feature[Any, Any]] = [
            module_of(options.type).Feature(name, options, self.classes, spec.model.alpha)
            for name, options in spec.features.items()
        ]
        self.loss = LossMatrix(self.classes, spec) if spec.loss else ZeroOneLoss(self.classes)
        self.calibration = Calibration(spec, self.classes) if spec.model.calibrate else None
        self.tables: dict[str, Table] = {
            f"{role}/{feature.name}": table
            for feature in self.features
            for role, table in feature.tables.items()
        }

    def read(self, events: Sequence[Event], problems: Problems) -> Inputs:
        """Check the events' values, noting in `problems` each event that must be rejected."""
        fields = by_field(events, self._fields)
        columns = [feature.read(fields, problems) for feature in self.features]
        return Inputs(columns, read_numbers(fields, self.spec.cost_fields, problems))

    def fieldless(self, events: Sequence[Event]) -> Problems:
        """The events that have no feature's field even as a key: a sign of a wrong config."""
        fields = self.spec.feature_fields
        first = fields[0]
        return {
            index: f"the event has none of the configured fields ({_some(fields)})"
            for index, event in enumerate(events)
            if first not in event and all(lookup(event, field, ...) is ... for field in fields)
        }

    def present(self, inputs: Inputs) -> Bools:
        """(features, events): where there is a value."""
        pairs = zip(self.features, inputs.columns, strict=True)
        return np.array([feature.present(column) for feature, column in pairs])

    def learn(self, inputs: Inputs, labels: Sequence[str]) -> range:
        """Count labelled events. Returns the tick of each, which `unlearn` needs."""
        self._count(inputs, self.classes.add(labels), self.spec.features)
        self.classes.version += len(labels)
        return range(self.classes.clock + 1 - len(labels), self.classes.clock + 1)

    def unlearn(
        self,
        inputs: Inputs,
        labels: Sequence[str],
        ticks: Sequence[int],
        features: Container[str],
        corrections: int = 0,
    ) -> None:
        """Take labels away from the features that counted them.

        `corrections` of them are about to be replaced, and `learn` counts those in the version.
        """
        self._count(inputs, self.classes.remove(labels, ticks), features)
        self.classes.version += len(labels) - corrections

    def _count(self, inputs: Inputs, labels: Labels, features: Container[str]) -> None:
        for feature, column in zip(self.features, inputs.columns, strict=True):
            if feature.name in features:
                feature.learn(column, labels)

    def step(self) -> int:
        """So many labels, about 1% of those held, can be learned at once much as one by one."""
        return max(int(self.classes.weights.sum()) // 100, 1)

    def evidence(self, inputs: Inputs) -> list[Evidence]:
        pairs = zip(self.features, inputs.columns, strict=True)
        return [feature.score(column) for feature, column in pairs]

    def posterior(self, evidence: list[Evidence]) -> tuple[Floats, Floats]:
        """(events, classes) twice: log P(c|x), and the probabilities after any calibration."""
        joint = np.zeros((len(evidence[0].log_likelihood), len(self.classes.order)))
        for part in evidence:
            _accumulate(joint, part.log_likelihood, self.classes.order)
        probabilities = _normalise(joint, self.classes.log_prior())
        return joint, self.calibration.apply(joint) if self.calibration else probabilities

    def predict(self, inputs: Inputs) -> Predictions:
        evidence = self.evidence(inputs)
        log_posterior, probabilities = self.posterior(evidence)
        classes, actions = self.classes, self.loss.actions
        risks = self.loss.risks(probabilities, inputs.amounts)
        predicted = first_least(classes.listed, -probabilities)
        decisions = first_least(actions, risks) if self.spec.loss else predicted
        expected = risks.min(axis=1) if actions else np.ones(len(inputs))
        warming_up, fallback = classes.warming_up, self.spec.model.fallback
        if warming_up and fallback is not None:
            decisions = [fallback] * len(inputs)
            known = fallback in actions
            expected = risks[:, actions.index(fallback)] if known else np.ones(len(inputs))
        lookups = {
            feature.name: (part.keys, part.unseen)
            for feature, part in zip(self.features, evidence, strict=True)
            if part.keys
        }
        return Predictions(
            classes.listed,
            classes.order,
            actions,
            log_posterior,
            probabilities,
            risks,
            predicted,
            decisions,
            expected,
            warming_up,
            lookups,
        )

    def judge(self, predictions: Predictions, labels: Sequence[str], amounts: Floats) -> Verdicts:
        """Hold predictions against labels that they were made without."""
        truths = self.classes.spelt(labels)
        hits = self.classes.slots_of(labels)[:, None] == predictions.slots
        given = (predictions.probabilities * hits).sum(axis=1)
        realised = self.loss.incurred(predictions.decisions, truths, amounts)
        naive = self.loss.if_certain(predictions.predicted, amounts)
        unknown = realised * 0
        return Verdicts(
            truths,
            predictions.predicted,
            predictions.decisions,
            confidence=predictions.probabilities.max(axis=1, initial=0),
            log_loss=-np.log(np.maximum(given, LEAST_PROBABILITY)),
            realised_loss=realised,
            expected_loss=predictions.expected_loss + unknown,
            most_probable_loss=self.loss.incurred(naive, truths, amounts) + unknown,
        )

    def calibrate(self, predictions: Predictions, labels: Sequence[str]) -> None:
        """Let the calibration, if there is one, learn from predictions made without the labels."""
        if self.calibration:
            self.calibration.observe(predictions.log_posterior, predictions.slots, labels)

    def test_then_train(self, inputs: Inputs, labels: Sequence[str]) -> list[Verdicts]:
        """Score labelled events, then learn them: under calibration, in small steps."""
        verdicts: list[Verdicts] = []
        start = 0
        while start < len(labels):
            stop = min(start + self.step(), len(labels)) if self.calibration else len(labels)
            part = inputs if stop - start == len(labels) else inputs.take(range(start, stop))
            predictions = self.predict(part)
            self.calibrate(predictions, labels[start:stop])
            self.learn(part, labels[start:stop])
            verdicts.append(self.judge(predictions, labels[start:stop], part.amounts))
            start = stop
        return verdicts


def first_least(names: list[str], values: Floats) -> list[str | None]:
    """For each row, the name of its least value; at a tie, the first."""
    if not names:
        return [None] * len(values)
    return list(map(names.__getitem__, _first_least(values).tolist()))


def _some(fields: list[str]) -> str:
    return ", ".join(map(quote, fields[:5])) + (", …" if len(fields) > 5 else "")


@kernel
def _first_least(values: Floats) -> Ints:
    places = np.zeros(len(values), np.int64)
    for event in range(len(values)):
        for place in range(1, values.shape[1]):
            least = values[event, places[event]]
            if values[event, place] < least - _TIE * abs(least):
                places[event] = place
    return places


@kernel
def _accumulate(joint: Floats, logs: Floats, order: Ints) -> None:
    """Add a feature's logs, less their largest, lest a huge common term drown other features."""
    for event in range(len(joint)):
        top = -math.inf
        for slot in order:
            top = max(top, logs[event, slot])
        for place in range(len(order)):
            joint[event, place] += logs[event, order[place]] - top if top > -math.inf else top


@kernel
def _normalise(joint: Floats, log_prior: Floats) -> Floats:
    """Turn log-likelihoods into the log posterior, in place, and return the posterior."""
    posterior = np.empty(joint.shape)
    for event in range(len(joint)):
        top = -math.inf
        for place in range(len(log_prior)):
            top = max(top, joint[event, place] + log_prior[place])
        impossible = top == -math.inf  # For every class, which leaves the prior.
        if impossible:
            for value in log_prior:
                top = max(top, value)
        total = 0.0
        for place in range(len(log_prior)):
            joint[event, place] = (
                (0 if impossible else joint[event, place]) + log_prior[place] - top
            )
            posterior[event, place] = math.exp(joint[event, place])
            total += posterior[event, place]
        for place in range(len(log_prior)):
            joint[event, place] -= math.log(total)
            posterior[event, place] /= total
    return posterior
