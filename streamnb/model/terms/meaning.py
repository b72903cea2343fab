"""A text's meaning: the vector that a sentence encoder makes of it, and classes' descriptions."""

from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from streamnb.encoder import load_encoder
from streamnb.fields.paths import Event, field_values
from streamnb.model.posterior import softmax
from streamnb.model.shares import Tokens, odds
from streamnb.model.tables.arrays import Floats, Ints
from streamnb.model.tables.classes import class_key
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.scopes import Scope
from streamnb.model.tables.vectors import SHARED, Vectors, unpacked
from streamnb.model.terms.angles import Discriminant
from streamnb.model.terms.extractor import Extractor
from streamnb.model.terms.term import Context, DerivedSpec, Evidence
from streamnb.model.tokens.mail import cleaned

VECTOR = "~vector:"
"""With a feature's name, the field in which an event carries what its text was encoded to."""
_MOST_VIEWS = 32
"""Of tenants that are kept. Each has a covariance of its own."""
_YOUTH = 5
"""A class that a tenant has described is half grown once it has so many labels."""


class MeaningSpec(DerivedSpec):
    """What a text's encoder counts. A term that has left the config has only the digest."""

    encoder: str
    """Its digest."""
    name: str = ""
    descriptions: dict[str, str] = {}

    def fingerprint(self, name: str) -> dict[str, Any]:
        return super().fingerprint(name) | {"encoder": self.encoder}


class _TenantsView(Discriminant[MeaningSpec]):
    """The term as it would be if one tenant's descriptions were the model's."""

    young: Floats
    texts: dict[str, str]
    """By class: the tenant's descriptions."""

    def youth(self) -> Floats:
        return self.young


class Meaning(Discriminant[MeaningSpec]):
    """The vectors that a sentence encoder makes of a text."""

    kinds = {"meaning": None}

    def __init__(self, specs: dict[str, MeaningSpec], context: Context) -> None:
        super().__init__(specs, context)
        spec = self.spec
        self.owner, self._key = f"meaning of {spec.owner}", VECTOR + spec.owner
        self._views: dict[str, _TenantsView] = {}
        if texts := spec.descriptions:
            vectors = load_encoder(spec.name).encode(list(texts.values()), alone=True)
            each = zip(texts.items(), vectors, strict=True)
            self.descriptions = {
                class_key(c): (text, v.astype(np.float64)) for (c, text), v in each
            }

    def with_vectors(self, events: Sequence[Event], *, alone: bool = False) -> list[Event]:
        """Copies that carry their vectors, so that whatever is added can be taken out again."""
        texts, vectors = self._vectors(events, self.fields[0], alone)
        marks = (
            self._mark(text) + b64encode(vector).decode()
            for text, vector in zip(texts, vectors, strict=True)
        )
        each = zip(events, texts, marks, strict=True)
        return [{**event, self._key: mark} if text else event for event, text, mark in each]

    def read(self, batch: Extractor, fields: list[str]) -> Vectors:
        return np.array(self._vectors(batch.events, fields[0], False)[1], object)

    def evidence(self, column: Vectors, scope: Scope | None) -> Evidence:
        logs = np.zeros((len(column), len(self.outputs), self.classes.slots))
        for term, events, own in self._by_view(len(column), scope):
            logs[events] = Discriminant.evidence(term, column[events], own).logs
        return Evidence(logs)

    def novelty(self, column: Vectors, scope: Scope | None) -> Floats:
        found = np.empty(len(column))
        for term, events, own in self._by_view(len(column), scope):
            found[events] = Discriminant.novelty(term, column[events], own)
        return found

    def youths(self, events: int, scope: Scope | None) -> Floats:
        """(events, slots): `youth`, as it is for each event's tenant."""
        found = np.tile(self.youth(), (events, 1))
        for tenant, own in self._described_events(scope).items():
            found[own] = self._youth_for(tenant, scope, own[0])
        return found

    def tokens(
        self, column: Vectors, scope: Scope | None, rivals: Ints, weights: Floats
    ) -> Iterator[tuple[str, Tokens]]:
        """The whole share goes by the name of the nearest description that its tenant has."""
        for term, some, own in self._by_view(len(column), scope):
            if not term.descriptions:
                continue
            texts, vectors = zip(*term.descriptions.values(), strict=True)
            events, values = unpacked(column[some], len(vectors[0]))
            nearest = (values @ np.transpose(vectors)).argmax(axis=1)
            logs = Discriminant.evidence(term, column[some], own).logs
            shares = odds((weights[some, None] @ logs)[:, 0], rivals[some])
            names = Keys.of([f"near: {text}".encode() for text in texts]).only(nearest)
            yield self.owner, Tokens(names, some[events], shares[events])

    def _described_events(self, scope: Scope | None) -> dict[str, list[int]]:
        own = self.context.own_descriptions
        return own.events_by_tenant(scope.tenants) if scope and own else {}

    def _by_view(
        self, events: int, scope: Scope | None
    ) -> Iterator[tuple[Discriminant[MeaningSpec], Ints, Scope | None]]:
        """The events in groups, each with its scope and the term that has its descriptions."""
        is_left = np.ones(events, np.bool_)
        for tenant, own in self._described_events(scope).items():
            is_left[some := np.array(own)] = False
            view = self._view(tenant)
            view.young = self._youth_for(tenant, scope, own[0])
            yield view, some, scope and scope.take(some)
        if len(rest := np.flatnonzero(is_left)):
            yield self, rest, scope and scope.take(rest)

    def _view(self, tenant: str) -> _TenantsView:
        view, own = self._views.pop(tenant, None), self.context.own_descriptions.by_slot(tenant)
        texts = {class_key(self.classes.names[slot]): text for slot, text in own.items()}
        if not (view and view.texts == texts and view.scatters.revision == self.scatters.revision):
            view = _TenantsView(self.specs, self.context)
            encoded = {key: (text, _encoded(self.spec.name, text)) for key, text in texts.items()}
            view.texts, view.descriptions = texts, self.descriptions | encoded
            view.scatters.mirror(self.scatters, [SHARED, tenant.encode()])
        self._views[tenant] = view
        if len(self._views) > _MOST_VIEWS:
            del self._views[next(iter(self._views))]
        return view

    def _youth_for(self, tenant: str, scope: Any, event: int) -> Floats:
        """The stream brings a tenant's own class no labels, so its age is told by those it has."""
        youth, labels = self.youth(), scope.weights[event]
        labels = labels if scope.known is None else labels * scope.known[event]
        usual = labels.sum() / max(np.count_nonzero(labels), 1)
        for slot in self.context.own_descriptions.by_slot(tenant):
            behind = max(usual - labels[slot], 0) / (usual + _YOUTH)
            youth[slot] = behind * _YOUTH / (_YOUTH + labels[slot])
        return youth

    def _vectors(
        self, events: Sequence[Event], field: str, alone: bool
    ) -> tuple[list[str], list[bytes]]:
        clean = self.spec.sources[0].get("clean")
        texts = list(map(_text, cleaned(field_values(events, field), clean)))
        vectors = [self._carried(event, text) for event, text in zip(events, texts, strict=True)]
        if self.spec.name and (
            lacking := [i for i, text in enumerate(texts) if text and not vectors[i]]
        ):
            encoded = load_encoder(self.spec.name).encode([texts[i] for i in lacking], alone=alone)
            for event, vector in zip(lacking, encoded, strict=True):
                vectors[event] = vector.astype("<f2").tobytes()
        return texts, vectors

    def _carried(self, event: Event, text: str) -> bytes:
        """The vector that came with an event, if it is this encoder's of this very text."""
        carried = event.get(self._key)
        if text and isinstance(carried, str) and carried.startswith(mark := self._mark(text)):
            with suppress(ValueError):
                vector = b64decode(carried[len(mark) :])
                if abs(np.linalg.norm(np.frombuffer(vector, "<f2").astype(np.float64)) - 1) < 0.01:
                    return vector
        return b""

    def _mark(self, text: str) -> str:
        return xxh3_64_hexdigest(f"{self.spec.encoder}{text}".encode())[:8]


@cache
def _encoded(encoder: str, description: str) -> Floats:
    return np.asarray(load_encoder(encoder).encode([description], alone=True)[0], np.float64)


def _text(value: object) -> str:
    """A value that is no text is refused by the feature's own term."""
    parts = value if isinstance(value, list) else [value]
    words = (str(part) for part in parts if isinstance(part, str | int | float) and part == part)
    return " ".join(words).encode(errors="replace").decode().strip()


def levelling(terms: Sequence[Any], columns: Sequence[Any], scope: Scope | None) -> Any:
    """A function that lends the young classes, in any other term, the evidence of their likes.

    A class that was added to a trained model has no counts, and every other term would rule it out.
    """
    found = [
        (t, column) for t, column in zip(terms, columns, strict=False) if isinstance(t, Meaning)
    ]
    if not found or not (youth := found[0][0].youths(len(found[0][1]), scope)).any():
        return lambda term, logs: logs
    said = np.sum([term.evidence(column, scope).logs for term, column in found], axis=(0, 2))
    has_text = said.any(axis=1)[:, None, None]
    order, likes = found[0][0].classes.order, np.zeros_like(said)
    # A class that does not reach an event's tenant lends nothing.
    ages = (youth if scope is None or scope.known is None else youth + 2 * ~scope.known)[:, order]
    is_young = ages > ages.min(axis=1, keepdims=True) + 0.1
    likes[:, order] = softmax(np.ascontiguousarray(said[:, order] - 1e9 * is_young))

    def level(term: Any, logs: Floats) -> Floats:
        if isinstance(term, Discriminant):
            return logs
        return np.asarray(logs + has_text * youth[:, None] * (logs @ likes[:, :, None] - logs))

    return level
