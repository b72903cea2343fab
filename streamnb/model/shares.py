"""The log odds of each event's class against its runner-up, as a sum of shares."""

from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from streamnb.model.tables.arrays import Bools, Floats, Ints
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.vocabulary import Vocabulary

_ROUNDING = 1e-9


class Reason(Struct, gc=False):
    """What a token, or a feature that has none, adds to the log odds."""

    feature: str
    token: str | None
    share: float


class Tokens(NamedTuple):
    """Keys, each with its event and what it adds to that event's log odds."""

    keys: Keys
    events: Ints
    shares: Floats

    def where(self, events: Bools) -> "Tokens":
        """Just those of these events."""
        if events.all():
            return self
        kept = np.flatnonzero(events[self.events])
        return Tokens(self.keys.only(kept), self.events[kept], self.shares[kept])


class TokenShares(NamedTuple):
    """What the tokens of one feature add, with an item for each distinct token of each event."""

    events: Ints
    shares: Floats
    counts: Ints
    keys: Keys
    places: Ints
    """Where in `keys` each token is."""

    @classmethod
    def of(cls, *parts: Tokens) -> "TokenShares":
        """Add up the shares of the same token. Only the first part tells how often it was used."""
        keys = reduce(Keys.followed_by, (part.keys for part in parts))
        seen, events = Vocabulary(), np.concatenate([part.events for part in parts])
        rows = seen.add(keys)
        _, first, token = np.unique(events * seen.size + rows, True, True)
        shares = np.bincount(token, np.concatenate([part.shares for part in parts]), len(first))
        counts = np.bincount(token[: len(parts[0].events)], minlength=len(first))
        return cls(events[first], shares.astype(np.float64), np.maximum(counts, 1), keys, first)

    def texts(self, chosen: Any) -> list[str]:
        return [key.decode() for key in self.keys.only(self.places[chosen]).to_bytes()]


class Shares(NamedTuple):
    """How the features bear on some events' two likeliest classes."""

    pairs: Ints
    """(events, 2): the places of those two among the listed classes."""
    features: dict[str, Floats]
    """Each feature's whole share of each event."""
    tokens: dict[str, TokenShares]
    prior: Floats
    own: dict[str | None, Floats]
    """With tenants: by feature, and under None for the prior, what the tenant's labels added."""

    def rest(self, feature: str) -> Floats:
        """The share that no token of the event accounts for."""
        whole = self.features[feature]
        if (own := self.tokens.get(feature)) is None:
            return whole
        present = np.bincount(own.events, own.shares, len(whole))
        with np.errstate(invalid="ignore"):
            rest = whole - present
        return np.where(np.abs(rest) > _ROUNDING * np.maximum(np.abs(present), 1), rest, 0)

    def largest(self, most: int) -> list[list[Reason]]:
        """For each event, the shares that are largest in size. None of them is zero."""
        count, names = len(self.pairs), [*self.tokens, *self.features]
        shares = [*(own.shares for own in self.tokens.values()), *map(self.rest, self.features)]
        owners = [own.events for own in self.tokens.values()]
        events = np.concatenate([*owners, *[np.arange(count)] * len(self.features)])
        values, starts = np.concatenate(shares), np.cumsum([0, *map(len, shares)])
        order = np.flatnonzero(np.abs(values) > 0)
        order = order[np.argsort(-np.abs(values[order]), kind="stable")]
        order = order[np.argsort(events[order].astype(np.min_scalar_type(count)), kind="stable")]
        firsts = events[order].searchsorted(np.arange(count))
        order = order[np.arange(len(order)) - firsts[events[order]] < most]

        sources, texts = starts.searchsorted(order, "right") - 1, np.full(len(order), None)
        for source, own in enumerate(self.tokens.values()):
            texts[sources == source] = own.texts(order[sources == source] - starts[source])
        features = map(names.__getitem__, sources.tolist())
        reasons = list(map(Reason, features, texts.tolist(), values[order].tolist()))
        bounds = events[order].searchsorted(np.arange(count + 1)).tolist()
        return [reasons[start:stop] for start, stop in pairwise(bounds)]


def odds(logs: Floats, pairs: Ints) -> Floats:
    """For each row, its value at the first of a pair less that at the second."""
    ours, theirs = np.take_along_axis(logs, pairs, axis=1).T
    with np.errstate(invalid="ignore"):
        return np.asarray(ours - theirs)
