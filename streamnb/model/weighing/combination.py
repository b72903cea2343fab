"""All the views of a model, and their weighted sum."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest

from streamnb.model.analysis.shares import Shares, Terms, Tokens, odds
from streamnb.model.families.base import Evidence, Likelihood
from streamnb.model.families.frequencies import Frequencies
from streamnb.model.fingerprint import fingerprint
from streamnb.model.likelihoods import gaussian, text
from streamnb.model.spec import ModelSpec
from streamnb.model.tables.arrays import Floats, Ints, kernel
from streamnb.model.weighing.keys import KeyEvidence, KeyView, Rule
from streamnb.model.weighing.numbers import Linear, gaussians
from streamnb.model.weighing.views import Output, View, squashed
from streamnb.model.weighing.weights import Weights

_WIDEST_GAP = 50.0
"""Between two classes, in the prior or in another model's log-likelihoods."""


class Weighing:
    """The prior, each feature's own table, and the further views, with a weight for each."""

    def __init__(
        self, spec: ModelSpec, own: list[Likelihood[Any, Any]], views: list[View[Any]]
    ) -> None:
        self._classes, self._parts = own[0].classes, [*own, *views]
        self._keys = {part: part.keys for part in views if isinstance(part, KeyView)} | {
            part: KeyEvidence(part.counts, [_own_rule(part)] * len(part.specs))
            for part in own
            if isinstance(part, Frequencies)
        }
        self._scorers = [*map(self._own_view, own), *(view.score for view in views)]
        by_part = [[Output(name, _own_kind(part)) for name in part.specs] for part in own]
        by_part += [view.outputs for view in views]
        self.outputs = [Output("", "prior"), *(output for some in by_part for output in some)]
        self._starts = np.cumsum([1, *map(len, by_part)]).tolist()
        names = [fingerprint(spec), self.outputs, *(list(view.specs) for view in views)]
        basis = xxh3_64_hexdigest(msgspec.json.encode(names))
        linear = [view for view in views if isinstance(view, Linear)]
        self.weights = Weights(basis, self.outputs, self._starts[len(own)], self._classes, linear)

    def evidence(self, columns: Sequence[Any]) -> list[Evidence]:
        return [score(column) for score, column in zip(self._scorers, columns, strict=True)]

    def stacked(self, log_prior: Floats, evidence: list[Evidence]) -> Floats:
        """(events, listed classes, weights): the evidence that each weight multiplies."""
        order, weights = self._classes.order, self.weights
        views = np.zeros((len(evidence[0].log_likelihood), len(order), len(weights.values)))
        views[:, :, 0] = _bounded(log_prior)
        for start, part in zip(self._starts, evidence, strict=False):
            _add(views, np.ascontiguousarray(part.log_likelihood), order, weights.columns[start:])
        return views

    def weighed_prior(self, log_prior: Floats) -> Floats:
        return _bounded(log_prior) * float(self.weights.values[0])

    def shares(self, columns: Sequence[Any], evidence: list[Evidence], pairs: Ints) -> Shares:
        """What each feature, and each view of several, adds to the log odds of these rivals."""
        shares, rivals = Shares(pairs, {}, {}), self._classes.order[pairs]
        weights, found = self.weights.values[self.weights.columns], dict[str, list[Tokens]]()
        for start, part, column, said in zip(
            self._starts, self._parts, columns, evidence, strict=False
        ):
            for place, logs in enumerate(said.log_likelihood.swapaxes(0, 1), start):
                owner, share = self.outputs[place].owner, weights[place] * odds(logs, rivals)
                shares.features[owner] = shares.features.get(owner, 0) + share
            if isinstance(part, text.Text | KeyView):
                by_key = self._keys[part].shares(column, rivals, weights[start:])
                own = [(self.outputs[start].owner, Tokens(column, column.events(), by_key))]
                for owner, some in (
                    part.tokens(column, by_key) if isinstance(part, KeyView) else own
                ):
                    found.setdefault(owner, []).append(some)
        shares.terms.update({owner: Terms.of(*some) for owner, some in found.items()})
        return shares

    def _own_view(self, part: Likelihood[Any, Any]) -> Callable[[Any], Evidence]:
        if part in self._keys:
            return self._keys[part].score
        if isinstance(part, gaussian.Likelihood):
            return lambda column: Evidence(gaussians(part.moments, column))
        bound = _bounded if part.spec.type == "likelihood" else self._squashed
        return lambda column: Evidence(bound(part.score(column).log_likelihood))

    def _squashed(self, logs: Floats) -> Floats:
        return squashed(logs, self._classes.order)


def _own_rule(part: Likelihood[Any, Any]) -> Rule:
    return Rule(1.0, several=True) if isinstance(part, text.Text) else Rule(2.0)


def _own_kind(part: Likelihood[Any, Any]) -> str:
    if isinstance(part, Frequencies):
        return "tokens" if isinstance(part, text.Text) else "value"
    return "value" if part.spec.type == "poisson" else part.spec.type.replace("_", " ")


def _bounded(logs: Floats) -> Floats:
    best = logs.max(axis=-1, keepdims=True, initial=-1e300)
    bounded: Floats = np.maximum(logs - best, -_WIDEST_GAP)
    return bounded


@kernel
def _add(views: Floats, logs: Floats, slots: Ints, columns: Ints) -> None:
    for event in range(len(views)):
        for place, slot in enumerate(slots):
            for output in range(logs.shape[1]):
                views[event, place, columns[output]] += logs[event, output, slot]
