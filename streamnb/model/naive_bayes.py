"""The model: a prior, a likelihood for each feature, and a loss matrix."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streamnb.errors import quote
from streamnb.fields.parsing import Problems, read_numbers
from streamnb.fields.values import Event, lookup
from streamnb.model.calibration import Calibration
from streamnb.model.classes import Classes
from streamnb.model.families.base import Evidence, Likelihood
from streamnb.model.families.grouping import likelihoods_of
from streamnb.model.inputs import Inputs
from streamnb.model.posterior import posterior
from streamnb.model.predictions import Predictions
from streamnb.model.prior import log_prior
from streamnb.model.risk import LossMatrix, ZeroOneLoss, first_least
from streamnb.model.spec import ModelSpec
from streamnb.model.tables.arrays import Bools, Floats


class Model:
    """Naive Bayes over counts that can be added to and subtracted from."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.classes = Classes(spec)
        self.likelihoods = likelihoods_of(spec.features, self.classes, spec.model.alpha)
        self.loss = LossMatrix(self.classes, spec) if spec.loss else ZeroOneLoss(self.classes)
        self.calibration = Calibration(spec, self.classes) if spec.model.calibrate else None
        self.features = [name for likelihood in self.likelihoods for name in likelihood.specs]
        """The features' names, in the order of the likelihoods."""
        self.tables = [table for likelihood in self.likelihoods for table in likelihood.tables]

    def read(self, events: Sequence[Event], problems: Problems) -> Inputs:
        """Read the events' values, noting in `problems` each event that must be rejected."""
        columns = [part.read(events, part.fields, problems) for part in self.likelihoods]
        return Inputs(columns, read_numbers(events, self.spec.cost_fields, problems))

    def predict(self, inputs: Inputs) -> Predictions:
        """The posterior of each event, and the action of least risk under it."""
        evidence = self.evidence(inputs)
        log_posterior, probabilities = self.posterior(evidence)
        classes, actions = self.classes, self.loss.actions
        risks = self.loss.risks(probabilities, inputs.amounts)
        predicted = first_least(classes.listed, -probabilities)
        decisions = first_least(actions, risks) if self.spec.loss else predicted
        warming_up, fallback = classes.warming_up, self.spec.model.fallback
        if warming_up and fallback is not None:
            decisions = [fallback] * len(inputs)
        return Predictions(
            classes.listed,
            classes.order,
            actions,
            log_posterior,
            probabilities,
            risks,
            predicted,
            decisions,
            warming_up,
            classes.version,
            lookups={
                name: (keys, unseen)
                for likelihood, part in zip(self.likelihoods, evidence, strict=True)
                if part.lookups is not None
                for name, (keys, unseen) in zip(
                    likelihood.specs, part.lookups.tolist(), strict=True
                )
            },
        )

    def evidence(self, inputs: Inputs) -> list[Evidence]:
        pairs = zip(self.likelihoods, inputs.columns, strict=True)
        return [likelihood.score(column) for likelihood, column in pairs]

    def log_prior(self) -> Floats:
        return log_prior(self.classes, self.spec.model)

    def posterior(self, evidence: list[Evidence]) -> tuple[Floats, Floats]:
        """(events, classes) twice: log P(c|x), and the probabilities after any calibration."""
        likelihoods = [part.log_likelihood for part in evidence]
        logs, probabilities = posterior(self.log_prior(), likelihoods, self.classes.order)
        return logs, self.calibration.apply(logs) if self.calibration else probabilities

    def learn(self, inputs: Inputs, labels: Sequence[str]) -> range:
        """Count labelled events. Returns the tick of each, which `unlearn` needs."""
        added = self.classes.add(labels)
        for place, likelihood in enumerate(self.likelihoods):
            likelihood.learn(inputs.columns[place], added)
        return range(self.classes.clock + 1 - len(labels), self.classes.clock + 1)

    def unlearn(
        self,
        inputs: Inputs,
        labels: Sequence[str],
        ticks: Sequence[int],
        retired: Iterable[Likelihood[Any, Any]] = (),
    ) -> None:
        """Take away what `learn` added.

        `retired` are of features that counted these labels and have since left the config. Their
        columns come last in `inputs`.
        """
        removed = self.classes.remove(labels, ticks)
        for likelihood, column in zip([*self.likelihoods, *retired], inputs.columns, strict=True):
            likelihood.learn(column, removed)

    def step(self) -> int:
        """So many labels, about 1% of those held, can be learned at once much as one by one."""
        return max(int(self.classes.weights.sum()) // 100, 1)

    def present(self, inputs: Inputs) -> Bools:
        """(events, features): where there is a value."""
        pairs = zip(self.likelihoods, inputs.columns, strict=True)
        return np.hstack([likelihood.present(column) for likelihood, column in pairs])

    def fieldless(self, events: Sequence[Event]) -> Problems:
        """The events that have no feature's field even as a key: a sign of a wrong config."""
        fields = self.spec.feature_fields
        first = fields[0]
        return {
            index: f"the event has none of the configured fields ({_some(fields)})"
            for index, event in enumerate(events)
            if first not in event and all(lookup(event, field, ...) is ... for field in fields)
        }


def _some(fields: list[str]) -> str:
    return ", ".join(map(quote, fields[:5])) + (", …" if len(fields) > 5 else "")
