"""The model: a flat list of terms, one head over them, and a loss matrix.

    fields ─► extractors ─► tables ─► terms ─► head ─► risk ─► decision

With `weigh = false`, and for a short event until the head is fitted, the answer is the textbook's:
P(c|x) ∝ P(c) · Π P(x_f|c) over the features' own terms.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import chain, repeat
from operator import contains
from typing import Any, Literal

import numpy as np
from msgspec import Struct, structs

from streamnb.errors import quote
from streamnb.fields.parsing import BadValues, Problems, read_numbers
from streamnb.fields.paths import Event, lookup
from streamnb.model.draws import Labelled
from streamnb.model.earlier_formats import EarlierFormats, squashed_odds
from streamnb.model.head import SHARED, Head
from streamnb.model.inputs import Inputs
from streamnb.model.likelihoods import from_fingerprint
from streamnb.model.plan import derived, terms_of
from streamnb.model.posterior import leads, posterior, softmax
from streamnb.model.risk import LossMatrix, ZeroOneLoss
from streamnb.model.spec import ModelSpec
from streamnb.model.tables.arrays import Bools, Bytes, Floats, Ints, Singles
from streamnb.model.tables.classes import WEIGHT, Classes, class_key
from streamnb.model.tables.descriptions import OwnDescriptions
from streamnb.model.tables.moments import Moments
from streamnb.model.tables.scoped import Added
from streamnb.model.tables.scopes import Scope, scope_of
from streamnb.model.tenants import Tenants
from streamnb.model.terms.angles import Discriminant
from streamnb.model.terms.extractor import Extractor
from streamnb.model.terms.meaning import Meaning, levelling
from streamnb.model.terms.prior import Prior
from streamnb.model.terms.term import WIDEST_GAP, Context, Evidence, Likelihood, Output, Term

_MOST_CELLS, _FEW = 1 << 21, 8
_MOST_FACTORS = 10
"""The textbook's overconfidence grows with each value and token. Its examples have fewer."""
_CALIBRATION = [Output("", "squashed sum", "base"), Output("", "sum", "extra")]

Only = Literal["own", "shared"] | None
"""For a comparison: each tenant's own counts alone, or the shared ones with nothing hidden."""


class Posterior(Struct, gc=False):
    """What the model believes of some events, over the listed classes."""

    logs: Floats
    probabilities: Floats
    lookups: list[Ints | None]
    """For each of the features' own terms: see `Evidence`."""
    evidence: Singles | None = None
    """(events, classes, weights), if it was asked for: each class's less the first's."""
    shares: Floats | None = None
    """(events, owners), if the model `notes_shares`: what each adds to the log odds."""


class Model:
    """Naive Bayes over counts that can be added to and subtracted from, and a head over it."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec, section = spec, spec.model
        own = spec.tenants.descriptions if spec.tenants else {}
        described = chain(*own.values(), spec.descriptions)
        self.classes = classes = Classes(
            spec.classes or (), section.min_labels, section.half_life, described
        )
        classes.scoped = bool(spec.tenants)
        self.context = Context(classes, section.alpha, section.is_weighed, from_fingerprint)
        self.context.own_descriptions = OwnDescriptions(classes, own)
        self.context.shares = not spec.tenants or spec.tenants.shared
        self.likelihoods: list[Likelihood[Any, Any]] = terms_of(spec.features, self.context)
        self.features = [name for term in self.likelihoods for name in term.specs]
        """The configured features, in the order of their terms."""
        self.derived: list[Term[Any, Any]] = terms_of(derived(spec), self.context)
        self.prior = Prior(section.prior, self.context)
        self.terms = [*self.likelihoods, *self.derived, self.prior]
        self.meanings = [term for term in self.derived if isinstance(term, Meaning)]
        self.tenants = Tenants(spec, self.context) if spec.tenants else None
        self.tables = [table for term in self.terms for table in term.tables]
        self.tables += self.tenants.tables if self.tenants else []
        self.loss = (ZeroOneLoss if spec.classes_are_actions else LossMatrix)(classes, spec)
        self.forgets = bool(section.half_life or section.recent)
        self.has_head = (
            section.is_weighed or section.calibrate or bool(section.recent or self.meanings)
        )
        names = [name for table in self.tables for name in table.names]
        self.head = Head(self._outputs(), names, classes, forgets=self.forgets)
        self.context.as_stored = self.head.is_as_stored
        self.earlier = EarlierFormats(spec, self.terms, self.head)
        self.notes_shares = False
        weighed = [output.owner for output in self.head.layout.outputs]
        self.owners = list(dict.fromkeys([*self.features, *filter(None, weighed)]))
        """The features, and whatever else a share of the log odds can belong to."""
        self._owned = np.equal.outer(np.array(weighed, object), self.owners).astype(float)

    def _outputs(self) -> list[Output]:
        if not self.context.weighed:
            extras = (one for term in (*self.derived, self.prior) for one in term.outputs)
            extras = (x if x.role == "meaning" else x._replace(role="extra") for x in extras)
            return [*_CALIBRATION, *extras] * self.has_head
        outputs = [output for term in self.terms for output in term.outputs]
        if self.tenants and self.tenants.strength:
            outputs += [Output(one.owner, f"tenant's {one.kind}", "tenant") for one in outputs]
        return outputs

    def with_vectors(self, events: Sequence[Event], *, alone: bool = False) -> Sequence[Event]:
        """Events that carry what their texts are encoded to, so that no `read` does that again."""
        for term in self.meanings:
            events = term.with_vectors(events, alone=alone)
        return events

    def novelty(self, inputs: Inputs) -> Floats | None:
        """If the model has vectors: the highest that any gives, or NaN."""
        if not self.spec.has_vectors:
            return None
        scope, pairs = self.scope(inputs), zip(self.terms, inputs.columns)
        found = (term.novelty(one, scope) for term, one in pairs if isinstance(term, Discriminant))
        return reduce(np.fmax, found)

    def read(self, events: Sequence[Event], problems: BadValues) -> Inputs:
        """Read the events' values, noting in `problems` each that is refused."""
        batch = Extractor(events, problems, derives=self.context.weighed)
        columns = [term.read(batch, term.fields) for term in self.terms]
        inputs = self.read_costs(events, problems)
        inputs.columns = columns
        return inputs

    def read_costs(self, events: Sequence[Event], problems: BadValues) -> Inputs:
        """Just what the costs depend on, which is enough to judge a prediction."""
        inputs = Inputs([], read_numbers(events, self.spec.cost_fields, problems))
        if self.tenants:
            inputs.tenants = self.tenants.read(events, problems)
            if self.tenants.matrices:
                numbers = [self.tenants.matrices.get(name, 0) for name in inputs.tenants.tolist()]
                inputs.amounts = np.column_stack([inputs.amounts, numbers])
        return inputs

    def learn(self, inputs: Inputs, labels: Sequence[str], times: Sequence[float] = ()) -> None:
        """Count labelled events, each one tick of the classes' clock after the last."""
        self._count(self.terms, inputs, self.classes.add(labels, times, inputs.weights))

    def unlearn(
        self,
        inputs: Inputs,
        labels: Sequence[str],
        ticks: Sequence[int],
        retired: Iterable[Term[Any, Any]] = (),
        times: Sequence[float] = (),
    ) -> None:
        """Take away what `learn` added.

        `retired` are terms that counted these labels and have since left the config. Their
        columns come last in `inputs`.
        """
        removed = self.classes.remove(labels, ticks, times, inputs.weights)
        self._count([*self.terms, *retired], inputs, removed)

    def _count(self, terms: list[Any], inputs: Inputs, labels: Floats) -> None:
        added = self.tenants.learn(inputs.names, labels) if self.tenants else Added(labels)
        added.weights = inputs.weights
        if inputs.in_terms is not None:
            added.labels, added.weights = added.labels.copy(), inputs.in_terms
            added.labels[:, WEIGHT] *= inputs.in_terms / inputs.each_weight
        for term, column in zip(terms, inputs.columns):
            term.learn(column, added)

    def posterior(
        self, inputs: Inputs, *, keep: bool = False, textbook: bool = False, only: Only = None
    ) -> Posterior:
        """The head's answer where it has weights, and else the textbook's.

        With `keep` the evidence is kept.
        """
        if len(inputs) <= _FEW or len(split := self.split(inputs)) == 1:
            scope = self.scope(inputs, only)
            if self.has_head and not textbook:
                return self._weighed(inputs, scope, keep)
            return self.textbook(inputs, scope)
        parts = [self.posterior(part, keep=keep, textbook=textbook, only=only) for part in split]
        logs, probabilities, lookups, *rest = zip(*map(structs.astuple, parts), strict=True)
        sums: Any = [one[0] if one[0] is None else sum(one) for one in zip(*lookups, strict=True)]
        kept: Any = [None if some[0] is None else np.concatenate(some) for some in rest]
        return Posterior(np.concatenate(logs), np.concatenate(probabilities), sums, *kept)

    def split(self, inputs: Inputs) -> list[Inputs]:
        """A batch in parts that are small enough to score, however wide the model is."""
        slots = self.classes.slots + 1
        cells = slots * (len(self.features) + len(self.head.layout.outputs))
        for table in self.tables if self.tenants else ():  # Each tenant gets a fit of its own.
            if isinstance(table, Moments):
                cells += table.fields**2 * len(table.names) * (slots + len(table.names)) * 2
                cells += table.vocabulary.size * (not table.names[0].startswith("tenant"))
        size, every = max(_MOST_CELLS // cells, _FEW), range(len(inputs))
        return [inputs.take(every[start : start + size]) for start in every[::size] or [0]]

    def weights(self, inputs: Inputs) -> tuple[Floats, Any]:
        """As `Head.weights` gives them for these events."""

        def is_long() -> Any:
            factors = inputs.factors(len(self.likelihoods))
            return (factors > _MOST_FACTORS) & self.context.weighed

        weights, weighed = self.head.weights(self.heads(inputs), is_long)
        return weights, True if self.meanings else weighed  # The textbook knows no meaning.

    def _weighed(self, inputs: Inputs, scope: Scope | None, keep: bool) -> Posterior:
        weights, weighed = self.weights(inputs)
        if not (keep or weighed is True or weighed.any()):
            return self._unweighed(inputs, scope)
        evidence, lookups = self.evidence(inputs, scope)
        logits = (weights[:, None] @ evidence).reshape(len(inputs), evidence.shape[2])
        if self.prior.is_fixed:
            logits += self.prior.shift(scope)
        if scope and scope.known is not None:
            logits[~scope.known[:, self.classes.order]] = -np.inf
        found = Posterior(logits, softmax(logits), lookups)
        if self.notes_shares and self.context.weighed:
            found.shares = (
                leads(evidence, logits, np.arange(logits.shape[1])) * weights
            ) @ self._owned
        elif self.notes_shares:
            found.shares = self.textbook(inputs, scope).shares
        if not (weighed is True or weighed.all()):
            plain = self._unweighed(inputs, scope)
            for name in ("logs", "probabilities", "shares")[: 2 + self.notes_shares]:
                np.copyto(getattr(found, name), getattr(plain, name), where=~weighed[:, None])
        found.evidence = self._narrowed(evidence) if keep else None
        return found

    def evidence_for_pairs(self, inputs: Inputs) -> Singles:
        """As in `Posterior`."""
        parts = self.split(inputs) if len(inputs) > _FEW else [inputs]
        return np.concatenate([self._narrowed(self.evidence(x, self.scope(x))[0]) for x in parts])

    def _narrowed(self, evidence: Floats) -> Singles:
        pooling, leads = self.head.layout.pooling, evidence - evidence[:, :, :1]
        leads = leads if len(pooling) == leads.shape[1] else pooling @ leads
        return np.minimum(np.maximum(leads.swapaxes(1, 2), -3e4), 3e4, dtype=np.float32, order="C")

    def _unweighed(self, inputs: Inputs, scope: Scope | None) -> Posterior:
        plain = self.textbook(inputs, scope)
        if not self.earlier.calibrates:
            return plain
        probabilities = self.earlier.calibrated(plain.logs, self.classes.order)
        if scope and scope.known is not None:
            probabilities *= scope.known[:, self.classes.order]
            probabilities /= np.maximum(probabilities.sum(axis=1, keepdims=True), 1e-300)
        logs = np.log(np.maximum(probabilities, 1e-300))
        return structs.replace(plain, logs=logs, probabilities=probabilities)

    def textbook(self, inputs: Inputs, scope: Scope | None, *, observed: bool = False) -> Posterior:
        logs, lookups = [], []
        for one in self.log_likelihoods(inputs, scope):
            logs.append(one.logs)
            lookups.append(one.lookups)
        prior = self.prior.log_prior(scope, observed=observed)
        found = Posterior(*posterior(prior, logs, self.classes.order), lookups)
        if self.notes_shares:
            found.shares = np.zeros((len(inputs), len(self.owners)))
            own = leads(np.concatenate(logs, axis=1), found.logs, self.classes.order)
            found.shares[:, : own.shape[1]] = own
        return found

    def log_likelihoods(self, inputs: Inputs, scope: Scope | None) -> list[Evidence]:
        pairs = zip(self.likelihoods, inputs.columns)
        return [_in_scope(term.score, column, inputs, scope) for term, column in pairs]

    def evidence(self, inputs: Inputs, scope: Scope | None) -> tuple[Floats, list[Ints | None]]:
        """(events, outputs, listed classes): what the head weighs. Then the lookups."""
        logs, lookups = self._gather(inputs, scope.shared if scope and scope.strength else scope)
        if not self.context.weighed:
            total, _, lookups, *_ = structs.astuple(self.textbook(inputs, scope, observed=True))
            gaps = np.maximum(total - total.max(axis=1, keepdims=True, initial=-1e300), -WIDEST_GAP)
            odds = squashed_odds(total) / 2 if total.shape[1] > 1 else gaps
            logs = np.hstack([odds[:, None], gaps[:, None] / 10, logs])
        elif scope and scope.strength:  # How far the tenant's own evidence departs from the shared.
            own, _ = self._gather(inputs, scope._replace(strength=0))
            logs = np.hstack([logs, self.trust(scope)[:, None, None] * (own - logs)])
        elif self.tenants and self.tenants.strength:
            logs = np.hstack([logs, 0 * logs])
        return logs, lookups

    def _gather(self, inputs: Inputs, scope: Scope | None) -> tuple[Floats, list[Ints | None]]:
        first = len(self.likelihoods) * (not self.context.weighed)
        pairs = zip(self.terms[first:], inputs.columns[first:])
        found = [_in_scope(term.evidence, column, inputs, scope) for term, column in pairs]
        if self.meanings:
            level = levelling(self.terms, inputs.columns, scope)
            for term, one in zip(self.terms[first:], found):
                one.logs = level(term, one.logs)
        logs = np.concatenate([one.logs for one in found], axis=1)
        return logs.take(self.classes.order, axis=2), [one.lookups for one in found]

    def trust(self, scope: Scope) -> Floats:
        """For each event, n_t / (n_t + s): how far its tenant's own labels are heard."""
        held = scope.weights.sum(axis=1)
        return np.asarray(held / (held + scope.strength))

    def scope(self, inputs: Inputs, only: Only = None) -> Scope | None:
        if not self.tenants or only == "shared":
            return None
        return self.tenants.scope(inputs.names, alone=only == "own")

    def scopes(self, inputs: Inputs) -> Bytes | None:
        return self.tenants.scopes(inputs.names) if self.tenants else None

    def heads(self, inputs: Inputs) -> list[str]:
        """The name of each event's head, or just one if all have the same."""
        if not self.tenants or self.tenants.strength:
            return [SHARED]
        return [scope_of(name) if name else SHARED for name in inputs.names.tolist()]

    def labelled(self, inputs: Inputs, labels: Sequence[str], keys: Sequence[bytes]) -> Labelled:
        """Labelled events as the head knows them."""
        tenants, heads = [""] * len(labels), self.heads(inputs)
        if self.tenants:
            tenants = [name and scope_of(name) for name in inputs.names.tolist()]
            if not self.tenants.strength:  # A tenant that there is no room for gets no head.
                heads = np.where(self.tenants.has_room(inputs.names), heads, "").tolist()
        contents = inputs.digests(len(self.likelihoods))
        weights = [1.0] * len(labels) if inputs.weights is None else inputs.weights.tolist()
        return Labelled(list(map(class_key, labels)), contents, tenants, heads, keys, weights)

    def present(self, inputs: Inputs) -> Bools:
        """(events, features): where there is a value."""
        pairs = zip(self.likelihoods, inputs.columns)
        return np.concatenate([term.present(column) for term, column in pairs], axis=1)

    def fieldless(self, events: Sequence[Event]) -> Problems:
        """The events that have no feature's field even as a key: a sign of a wrong config."""
        first = (fields := self.spec.feature_fields)[0]
        if all(map(contains, events, repeat(first))):
            return {}
        some = ", ".join(map(quote, fields[:5])) + (", …" if len(fields) > 5 else "")
        return {
            index: f"the event has none of the configured fields ({some})"
            for index, event in enumerate(events)
            if first not in event and all(lookup(event, field, ...) is ... for field in fields)
        }


def _in_scope(score: Any, column: Any, inputs: Inputs, scope: Scope | None) -> Evidence:
    """Where tenants stand alone, an event that names none is scored by the shared counts."""
    evidence: Evidence = score(column, scope)
    if scope and scope.is_alone and len(unnamed := np.flatnonzero(inputs.names == "")):
        shared = scope.shared and scope.shared.take(unnamed)
        evidence.logs[unnamed] = score(column[unnamed], shared).logs
    return evidence
