"""Terms over vectors, such as a sentence encoder's: linear discriminant analysis from sums.

Their evidence is a cosine, after whitening by the covariance within classes and without. Unlike
the discriminant's log odds, a cosine deserves much the same weight after one label and thousands.
"""

from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from streamnb.model.tables.arrays import Floats, Ints
from streamnb.model.tables.classes import WEIGHT, class_key
from streamnb.model.tables.scoped import Added
from streamnb.model.tables.scopes import WIDTH, Scope
from streamnb.model.tables.vectors import RECENT, SHARED, Scatter, Scatters, Vectors, unpacked
from streamnb.model.terms.term import Evidence, Output, Spec, Term

SPHERE = 0.4
"""The total variance of the labels that the covariance imagines, one for each dimension."""
_SCALES = np.array([12.0, 3.0])
"""Of the two cosines, so that the weights which suit a model with few labels are near 1."""
_NOISE = 0.6
"""One vector's squared distance from its class's mean, over that mean's squared length."""
_WORDING = 0.3
"""A description is worded unlike events, which lowers its cosines beside trained classes'."""
_NONE = np.array(b"", object)
_MOST_FITS = 32
"""Of tenants that are kept. Each is far larger than the tenant's sums."""
_FEWEST_RECENT = 10
_YOUTH = 5
"""A new class is half grown once the stream has brought so many labels for each class."""
_NAT = 0.01
"""As a cosine, in nearness. The cosine tells most among a few classes, and the ratio among many."""


class _Ratios(NamedTuple):
    """The log ratio of each class's Gaussian to one over all classes, but for their spreads.

    It is the relative Mahalanobis distance of Ren and others, 2021. By Woodbury's identity it needs
    only the vector's product with each class's slopes, and no second inverse of full size.
    """

    origin: Floats
    slopes: Floats
    offsets: Floats
    overlaps: Floats
    labels: float

    @classmethod
    def of(cls, means: Floats, weights: Floats, precision: Floats) -> Self:
        origin, roots = weights @ means / (weights.sum() or 1), np.sqrt(weights)
        slopes = (means - origin) @ precision
        products, both = slopes @ (means - origin).T, np.outer(roots, roots)
        overlaps = both * np.linalg.inv(np.eye(len(means)) + both * products)
        return cls(origin, slopes, products.diagonal() / 2, overlaps, weights.sum() + len(origin))

    def best(self, values: Floats) -> Floats:
        along = (values - self.origin) @ self.slopes.T
        usual = (along @ self.overlaps * along).sum(axis=1) / 2
        return np.asarray(self.labels * ((along - self.offsets).max(axis=1, initial=-1) - usual))


class _Fit(NamedTuple):
    """The classes as directions."""

    centre: Floats
    precision: Floats
    whitened: Floats
    """This and the next are (slots, size), and zero for a class that has no vector."""
    plain: Floats
    clarity: Floats
    """By slot: what makes up for the noise in a mean of few vectors, which lowers every cosine."""
    ratios: _Ratios


class Discriminant(Term[Spec, Vectors]):
    """Scores a vector by its angle to each class's mean."""

    descriptions: dict[str, tuple[str, Floats]] = {}
    """By class: its description, and that as a vector."""
    owner: str

    def make_tables(self) -> Any:
        self.scatters = Scatters(self.classes, next(iter(self.specs)))
        self._fitted_for: deque[Scatter] = deque()
        return [self.scatters]

    @property
    def outputs(self) -> list[Output]:
        return [Output(self.owner, kind, "meaning") for kind in ("discriminant", "cosine")]

    def learn(self, column: Vectors, added: Added) -> None:
        """New labels are first measured against the classes, for `novelty` to compare with."""
        if not len(column) or added.labels[0, WEIGHT] < 0:
            self.scatters.add(column, added)
            return
        # A batch that outweighs the model says little of it, so a tenth is held against the rest.
        is_large = len(column) > self.classes.labels.sum() / 2 > _FEWEST_RECENT / 2
        is_held = np.arange(len(column)) % (10 if is_large else 1) == 0
        self.scatters.add(np.where(is_held, _NONE, column), added)
        held, parts = np.where(is_held, column, _NONE), self.scatters.parts(added)
        keys = [SHARED] if self.context.shares else list(parts)
        measured = {key: self._nearness(held[parts[key]], key)[1].round(4) for key in keys}
        self.scatters.add(held, added)
        for key, nearness in measured.items():
            if own := self.scatters.get(key):
                # Those of a model half this size would be lower, and make all else seem familiar.
                half = int(own.dense(self.classes.slots)[:, -1].sum()) // 2
                kept = min(max(half, _FEWEST_RECENT), RECENT)
                own.nearness = [*own.nearness, *nearness.tolist()][-kept:]
        if shared := self.scatters.get():
            first = self.classes.clock - len(column)
            shared.born = dict.fromkeys(self.classes.order.tolist(), first) | shared.born

    def evidence(self, column: Vectors, scope: Scope | None) -> Evidence:
        logs, lift = np.zeros((len(column), 2, self.classes.slots)), 1 + _WORDING * self.youth()
        for events, key in self._groups(len(column), scope):
            own, cosines = self._cosines(column[events], key)
            if len(own):
                cosines[:, 0] *= self._fit(key).clarity * lift
                logs[events[own]] = cosines * _SCALES[:, None]
        return Evidence(logs)

    def novelty(self, column: Vectors, scope: Scope | None) -> Floats:
        """The share of recent labelled events that lay nearer to a class; NaN if there are few."""
        found = np.full(len(column), np.nan)
        for events, key in self._groups(len(column), None if self.context.shares else scope):
            if (own := self.scatters.get(key)) and len(recent := own.nearness) >= _FEWEST_RECENT:
                present, nearness = self._nearness(column[events], key)
                farther = np.sort(recent).searchsorted(nearness, "right")
                found[events[present]] = 1 - farther / len(recent)
        return found

    def youth(self) -> Floats:
        """By slot, from 1 down to 0: how far a described class has lacked the others' time."""
        youth, classes = np.zeros(self.classes.slots), self.classes
        if (shared := self.scatters.get()) and shared.born:
            first, grown = min(shared.born.values()), _YOUTH * len(classes.order)
            described = (
                at for at in classes.order if class_key(classes.names[at]) in self.descriptions
            )
            for slot in described:
                born = shared.born.get(slot, classes.clock)
                age = classes.clock - born
                youth[slot] = (born - first) / (born - first + age + grown) * grown / (grown + age)
        return youth

    def _groups(self, events: int, scope: Scope | None) -> Iterator[tuple[Ints, bytes]]:
        """The events, by the row that scores them."""
        if scope is None or scope.is_shared:
            yield np.arange(events), SHARED
            return
        tenants = np.ascontiguousarray(scope.tenants).view(f"S{WIDTH}").ravel()
        for tenant in np.unique(tenants).tolist():
            is_own = self.scatters.get(tenant) or not self.context.shares
            yield np.flatnonzero(tenants == tenant), tenant if is_own else SHARED

    def _cosines(self, column: Vectors, key: bytes) -> tuple[Ints, Floats]:
        """The events that have a vector, and as (those, 2, slots) its cosines to the classes."""
        events, values = unpacked(column, self._size or 1)
        if not (self._size and len(events)):
            return events[:0], np.empty((0, 2, self.classes.slots))
        centred = values - (fit := self._fit(key)).centre
        lengths = np.sqrt((centred @ fit.precision * centred).sum(axis=1, keepdims=True))
        whitened = centred @ fit.whitened.T / np.maximum(lengths, 1e-9)
        return events, np.stack([whitened, values @ fit.plain.T], axis=1)

    def _nearness(self, column: Vectors, key: bytes) -> tuple[Ints, Floats]:
        """The events that have a vector, and how near each is to a class."""
        events, values = unpacked(column, self._size or 1)
        if not (self._size and len(events)):
            return events[:0], np.empty(0)
        cosines = values @ (fit := self._fit(key)).plain.T
        return events, cosines.max(axis=1, initial=0) + _NAT * fit.ratios.best(values)

    @property
    def _size(self) -> int:
        described = (len(vector) for _, vector in self.descriptions.values())
        return shared.size if (shared := self.scatters.get()) else next(described, 0)

    def _fit(self, key: bytes) -> _Fit:
        classes, own = self.classes, self.scatters.get(key) or self._empty
        shared = self._fit(SHARED) if key != SHARED and self.context.shares else None
        state = (
            classes.now * bool(classes.rate),
            tuple(classes.names),
            tuple(classes.listed),
            id(shared),
        )
        if own.fit[0] != state or own.size != self._size:
            own.size = self._size
            if key != SHARED:
                self._fitted_for.append(own)
            if len(self._fitted_for) > _MOST_FITS:
                self._fitted_for.popleft().fit = None, None
            own.fit = state, (self._fitted(own, shared), shared)
        fit: _Fit = own.fit[1][0]
        return fit

    @cached_property
    def _empty(self) -> Scatter:
        return Scatter(0, 0)

    def _fitted(self, own: Scatter, shared: _Fit | None) -> _Fit:
        """A tenant has the shared covariance, and the shared mean counts as one of its labels."""
        if shared and (whole := self.scatters.get()):
            imagined = self._described(whole)
            sums = own.dense(len(imagined)) + imagined / np.maximum(imagined[:, -1:], 1)
            return _directions(sums, shared.centre, shared.precision, shared.clarity, shared.ratios)
        sums, texts = self._described(own), np.array([v for _, v in self.descriptions.values()])
        weights, texts = sums[:, -1], texts.reshape(-1, own.size)
        means = sums[weights > 0, :-1] / (held := weights[weights > 0])[:, None]
        within = own.all_products() + texts.T @ texts - means.T * held @ means
        precision = np.asarray(np.linalg.inv(within + SPHERE * np.eye(own.size)), np.float64)
        # The classes' own centre would leave two of them nothing but opposite directions.
        centre = means.sum(axis=0) / (len(means) + 1)
        clarity = np.sqrt(1 + _NOISE / np.maximum(weights, 1))
        return _directions(sums, centre, precision, clarity, _Ratios.of(means, held, precision))

    def _described(self, own: Scatter) -> Floats:
        """As `Scatter.dense`, with each description as one label."""
        sums = own.dense(self.classes.slots)
        for slot, name in enumerate(self.classes.names):
            if described := self.descriptions.get(class_key(name)):
                sums[slot] += np.append(described[1], 1)
        return sums


def _directions(
    sums: Floats, centre: Floats, precision: Floats, clarity: Floats, ratios: _Ratios
) -> _Fit:
    weights = sums[:, -1:]
    centred = np.where(weights > 0, sums[:, :-1] / np.maximum(weights, 1e-300) - centre, 0)
    slopes = centred @ precision
    lengths = np.sqrt(np.maximum((slopes * centred).sum(axis=1, keepdims=True), 1e-18))
    return _Fit(centre, precision, slopes / lengths, _unit(sums[:, :-1]), clarity, ratios)


def _unit(rows: Floats) -> Floats:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(rows / np.where(lengths > 1e-9, lengths, np.inf))
