"""What the model says of a batch of events."""

import math
from itertools import chain, compress, repeat
from typing import Any, Literal, Self

from msgspec import Struct, structs

from streamnb.choice import Choice
from streamnb.model.shares import Reason
from streamnb.model.tables.arrays import Bools, Floats, Ints, Singles

_BY_EVENT = ["log_posterior", "probabilities", "risks", "predicted", "decisions", "warming_up"]
_BY_EVENT += ["evidence", "known", "reasons", "shares", "choices", "novelty"]


class Predictions(Struct):
    """The posterior, the risks and the decision for each of some events."""

    classes: list[str]
    slots: Ints
    """The slot of each of those classes."""
    actions: list[str]
    log_posterior: Floats
    """(events, classes)"""
    probabilities: Floats
    """(events, classes)"""
    risks: Floats
    """(events, actions)"""
    predicted: list[str | None]
    decisions: list[str | None]
    warming_up: Bools
    """For each event."""
    model_version: int
    lookups: dict[str, tuple[int, int]] = {}
    """By feature: how many tokens or values were looked up, and how many were unseen."""
    evidence: Singles | None = None
    """See `Posterior`."""
    known: Bools | None = None
    """(events, classes): the classes that reach each event's tenant, unless all of them do."""
    reasons: list[list[Reason]] = []
    """For each event, if they were asked for."""
    shares: Floats | None = None
    """See `Posterior`."""
    novelty: Floats | None = None
    """If the model has vectors. It is NaN where that cannot be told."""
    choices: list[Choice] = []
    """For each event, under `[explore]`. `decisions` stay as the model meant them."""

    def __len__(self) -> int:
        return len(self.decisions)

    def take(self, events: list[int]) -> Self:
        """The events at these indices. `lookups` stays that of them all."""
        if events == list(range(len(self))):
            return self
        taken: dict[str, Any] = {}
        for name in _BY_EVENT:
            if isinstance(column := getattr(self, name), list):
                taken[name] = column and [column[event] for event in events]
            elif column is not None:
                taken[name] = column[events]
        return structs.replace(self, **taken)

    @property
    def served(self) -> list[str | None]:
        """The decisions as they go out."""
        return [choice.decision for choice in self.choices] if self.choices else self.decisions

    def novelties(self) -> list[float | None]:
        """Empty for a model that has no vectors."""
        found = [] if self.novelty is None else self.novelty.round(4).tolist()
        return [None if math.isnan(one) else one for one in found]

    def statuses(self) -> list[Literal["ok", "warming_up"]]:
        return ["warming_up" if warming else "ok" for warming in self.warming_up.tolist()]

    def probability_dicts(self) -> list[dict[str, float]]:
        return self._known(by_name(self.classes, self.probabilities))

    def risk_dicts(self) -> list[dict[str, float]]:
        return self._known(by_name(self.actions, self.risks))

    def _known(self, rows: list[dict[str, float]]) -> list[dict[str, float]]:
        if self.known is None:
            return rows
        pairs = zip(rows, self.known.tolist(), strict=True)
        # An action of fixed cost comes after the classes, and is there for every tenant.
        return [dict(compress(row.items(), chain(known, repeat(True)))) for row, known in pairs]


def by_name(names: list[str], matrix: Floats) -> list[dict[str, float]]:
    """Each row as a dict."""
    if len(names) == 2:  # The commonest case, and a literal is three times as fast.
        first, second = names
        return [{first: a, second: b} for a, b in zip(*matrix.T.tolist())]
    return [dict(zip(names, row)) for row in matrix.tolist()]
