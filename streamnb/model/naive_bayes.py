"""The model: a prior, a likelihood for each feature, and a loss matrix."""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from streamnb.errors import quote
from streamnb.fields.parsing import BadValues, Problems, read_numbers
from streamnb.fields.paths import Event, lookup
from streamnb.model.analysis.shares import Shares, Terms, Tokens, odds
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
from streamnb.model.tables.arrays import Bools, Floats, log
from streamnb.model.tables.stored import Wanted
from streamnb.model.tenants.loss import TenantLosses
from streamnb.model.tenants.tenants import Tenants
from streamnb.model.weighing.combination import Weighing
from streamnb.model.weighing.plan import planned, views_of


class Model:
    """Naive Bayes over counts that can be added to and subtracted from."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.classes = Classes(spec)
        self.own = likelihoods_of(spec.features, self.classes, spec.model.alpha)
        """The likelihoods of the configured features."""
        self.features = [name for likelihood in self.own for name in likelihood.specs]
        """Those features' names, in the same order."""
        views = views_of(planned(spec), self.classes)
        self.likelihoods = [*self.own, *views]
        """All that counts labels."""
        self.tenants = Tenants(spec.tenants, spec.model, self.classes) if spec.tenants else None
        if self.tenants:
            self.tenants.adopt(self.own)
        parts = [*self.likelihoods, *filter(None, [self.tenants])]
        self.tables = [table for part in parts for table in part.tables]  # type: ignore[attr-defined]
        self.loss = _loss(spec, self.classes)
        self.weighing = Weighing(spec, self.own, views) if spec.model.weigh else None
        calibrates = spec.model.calibrate and not self.weighing
        self.calibration = Calibration(spec, self.classes) if calibrates else None
        self.meta_learner = self.weighing.weights if self.weighing else self.calibration
        """What learns from predictions once their labels come, if anything does."""

    def rivals(self) -> dict[str, Self]:
        """Simpler models over the same counts, for scoring beside this one. None is calibrated."""
        names = ["plain"] * bool(self.weighing) + ["shared_alone", "each_alone"] * bool(
            self.tenants
        )
        rivals = {name: copy(self) for name in names}
        for name, rival in rivals.items():
            rival.weighing = rival.calibration = rival.meta_learner = rival.tenants = None
            if name == "each_alone" and (tenants := copy(self.tenants)):
                rival.tenants, tenants.strength = tenants, 0.0
        return rivals

    def of_tenant(self, tenant: str) -> "Model":
        """A model of just one tenant's labels."""
        assert self.tenants, "only a model with tenants has any"
        alone = Model(self.spec)
        alone.classes.load(self.classes.emptied())
        alone.classes.add_totals(*self.tenants.totals(tenant))
        alone.classes.version = self.classes.version
        for part, into in zip(self.own, alone.own, strict=True):
            if part.by_tenant:
                part.by_tenant.copy(tenant, into, 1)
        alone.tenants = None
        return alone

    def read(self, events: Sequence[Event], problems: BadValues) -> Inputs:
        """Read the events' values, noting in `problems` each that is refused."""
        columns = [part.read(events, part.fields, problems) for part in self.likelihoods]
        inputs = Inputs(columns, read_numbers(events, self.spec.cost_fields, problems))
        if self.tenants:
            inputs.tenants = self.tenants.read(events, problems)
            if isinstance(self.loss, TenantLosses):
                inputs.amounts = self.loss.amounts(inputs.amounts, inputs.tenants.tolist())
        return inputs

    def needs(self, part: Likelihood[Any, Any], column: Any, inputs: Inputs) -> Wanted:
        """The stored rows that learning or scoring one column of these inputs reads."""
        if not self.tenants:
            return part.needs(column)
        return {**part.needs(column), **self.tenants.needs(part, column, inputs)}

    def predict(self, inputs: Inputs, reasons: int = 0) -> Predictions:
        """The posterior of each event, and the action of least risk under it."""
        evidence = self.evidence(inputs)
        log_posterior, probabilities, views = self.posterior(inputs, evidence)
        classes, actions, tenants = self.classes, self.loss.actions, self.tenants
        predicted = first_least(classes.listed, -probabilities)
        known, each = (
            (tenants.known(inputs), tenants.warming_up(inputs)) if tenants else (None, None)
        )
        if known is not None:
            probabilities *= known
            for event in np.flatnonzero(~known.any(axis=1)).tolist():
                predicted[event] = None
        risks = self.loss.risks(probabilities, inputs.amounts)
        decisions = first_least(actions, risks) if self.spec.loss else predicted
        warming_up, fallback = classes.warming_up, self.spec.model.fallback
        if fallback is not None and (warming_up or each is not None):
            waits = np.ones(len(inputs)) if each is None else each
            decisions = [fallback if it else own for own, it in zip(decisions, waits, strict=True)]
        made = Predictions(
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
            views=views,
            known=known,
            each_warming_up=each,
            lookups={
                name: (keys, unseen)
                for likelihood, part in zip(self.own, evidence, strict=False)
                if part.lookups is not None
                for name, (keys, unseen) in zip(
                    likelihood.specs, part.lookups.tolist(), strict=True
                )
            },
        )
        if reasons and len(made.classes) > 1:
            made.reasons = self.shares(inputs, evidence, made).largest(reasons)
        return made

    def shares(self, inputs: Inputs, evidence: list[Evidence], made: Predictions) -> Shares:
        """What each feature and token adds to the log odds, before any calibration."""
        final = log(made.probabilities) if self.calibration else made.log_posterior
        places = {name: place for place, name in enumerate(made.classes)}
        first = np.array([places.get(name or "", 0) for name in made.predicted], np.int64)
        others = np.maximum(final, -1e308)
        others[np.arange(len(first)), first] = -np.inf
        pairs = np.stack([first, others.argmax(axis=1)], axis=1)
        if self.weighing:
            return self.weighing.shares(inputs.columns, evidence, pairs)

        logs = np.concatenate([part.log_likelihood for part in evidence], axis=1)
        # If no class is possible, the posterior is the prior, and the features have had no say.
        joint = logs[:, :, made.slots].sum(axis=1) + self.log_prior(inputs)
        possible = np.isfinite(joint).any(axis=1)
        if made.known is not None:  # Nor have they where there is no runner-up.
            possible &= made.known.sum(axis=1) > 1
        shares, slots = Shares(pairs, {}, {}), made.slots[pairs]
        for place, name in enumerate(self.features):
            shares.features[name] = np.where(possible, odds(logs[:, place], slots), 0)
        for likelihood, column in zip(self.own, inputs.columns, strict=False):
            if parts := likelihood.terms(column):
                if self.tenants:
                    parts = parts[0], self.tenants.terms(likelihood, *parts, inputs)
                keys = parts[0].where(kept := possible[parts[0].events()])
                events, [name] = keys.events(), likelihood.specs
                tokens = Tokens(keys, events, odds(parts[1][kept], slots[events]))
                shares.terms[name] = Terms.of(tokens)
        return shares

    def evidence(self, inputs: Inputs) -> list[Evidence]:
        if self.weighing:
            return self.weighing.evidence(inputs.columns)
        if self.tenants:
            pairs = zip(self.own, inputs.columns, strict=True)
            return [self.tenants.score(part, column, inputs) for part, column in pairs]
        return [part.score(inputs.columns[place]) for place, part in enumerate(self.own)]

    def log_prior(self, inputs: Inputs) -> Floats:
        """One for all events or, with tenants, a row for each."""
        if self.tenants:
            return self.tenants.log_prior(inputs)
        return log_prior(self.classes, self.spec.model)

    def posterior(
        self, inputs: Inputs, evidence: list[Evidence]
    ) -> tuple[Floats, Floats, Floats | None]:
        """log P(c|x); the probabilities after any calibration; and any views that were weighed."""
        prior, order = self.log_prior(inputs), self.classes.order
        if self.weighing:
            views = self.weighing.stacked(prior, evidence)
            logits = (views @ self.weighing.weights.values)[:, None]
            return *posterior(np.zeros(len(order)), [logits], np.arange(len(order))), views
        logs, probabilities = posterior(prior, [part.log_likelihood for part in evidence], order)
        return logs, self.calibration.apply(logs) if self.calibration else probabilities, None

    def learn(self, inputs: Inputs, labels: Sequence[str], times: Sequence[float] = ()) -> range:
        """Count labelled events. Returns the tick of each, which `unlearn` needs."""
        added = self.classes.add(labels, times)
        for place, likelihood in enumerate(self.likelihoods):
            likelihood.learn(inputs.columns[place], added)
        if self.tenants:
            self.tenants.learn(self.likelihoods, inputs, added)
        return range(self.classes.clock + 1 - len(labels), self.classes.clock + 1)

    def unlearn(
        self,
        inputs: Inputs,
        labels: Sequence[str],
        ticks: Sequence[int],
        retired: Iterable[Likelihood[Any, Any]] = (),
        times: Sequence[float] = (),
    ) -> None:
        """Take away what `learn` added.

        `retired` are of features that counted these labels and have since left the config. Their
        columns come last in `inputs`.
        """
        removed = self.classes.remove(labels, ticks, times)
        parts = [*self.likelihoods, *retired]
        for likelihood, column in zip(parts, inputs.columns, strict=True):
            likelihood.learn(column, removed)
        if self.tenants:
            self.tenants.learn(parts, inputs, removed)

    def step(self, share: float = 0.01) -> int:
        """So many labels, a share of those held, can be learned at once much as one by one."""
        if recent := self.spec.model.recent:
            return max(recent // 100, 1)
        return max(int(self.classes.weights.sum() * share), 1)

    def present(self, inputs: Inputs) -> Bools:
        """(events, features): where there is a value."""
        pairs = zip(self.own, inputs.columns, strict=False)
        return np.concatenate([likelihood.present(column) for likelihood, column in pairs], axis=1)

    def fieldless(self, events: Sequence[Event]) -> Problems:
        """The events that have no feature's field even as a key: a sign of a wrong config."""
        fields = self.spec.feature_fields
        first = fields[0]
        return {
            index: f"the event has none of the configured fields ({_some(fields)})"
            for index, event in enumerate(events)
            if first not in event and all(lookup(event, field, ...) is ... for field in fields)
        }


def _loss(spec: ModelSpec, classes: Classes) -> ZeroOneLoss:
    if spec.loss and spec.tenants and spec.tenants.loss:
        return TenantLosses(classes, spec.loss, spec.cost_fields, spec.tenants.loss)
    return LossMatrix(classes, spec.loss, spec.cost_fields) if spec.loss else ZeroOneLoss(classes)


def _some(fields: list[str]) -> str:
    return ", ".join(map(quote, fields[:5])) + (", …" if len(fields) > 5 else "")
