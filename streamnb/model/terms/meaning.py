"""A text's meaning: the vector that a sentence encoder makes of it, and classes' descriptions."""

from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from contextlib import suppress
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
from streamnb.model.tables.vectors import Vectors, unpacked
from streamnb.model.terms.angles import Discriminant
from streamnb.model.terms.extractor import Extractor
from streamnb.model.terms.term import Context, DerivedSpec
from streamnb.model.tokens.mail import cleaned

VECTOR = "~vector:"
"""With a feature's name, the field in which an event carries what its text was encoded to."""


class MeaningSpec(DerivedSpec):
    """What a text's encoder counts. A term that has left the config has only the digest."""

    encoder: str
    """Its digest."""
    name: str = ""
    descriptions: dict[str, str] = {}

    def fingerprint(self, name: str) -> dict[str, Any]:
        return super().fingerprint(name) | {"encoder": self.encoder}


class Meaning(Discriminant[MeaningSpec]):
    """The vectors that a sentence encoder makes of a text."""

    kinds = {"meaning": None}

    def __init__(self, specs: dict[str, MeaningSpec], context: Context) -> None:
        super().__init__(specs, context)
        spec = self.spec
        self.owner, self._key = f"meaning of {spec.owner}", VECTOR + spec.owner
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

    def tokens(
        self, column: Vectors, scope: Scope | None, rivals: Ints, weights: Floats
    ) -> Iterator[tuple[str, Tokens]]:
        """The whole share goes by the name of the nearest description."""
        if not self.descriptions:
            return
        texts, vectors = zip(*self.descriptions.values(), strict=True)
        events, values = unpacked(column, len(vectors[0]))
        nearest = (values @ np.transpose(vectors)).argmax(axis=1)
        logs = self.evidence(column, scope).logs
        shares = sum(weights[:, at] * odds(logs[:, at], rivals) for at in range(logs.shape[1]))
        names = Keys.of([f"near: {text}".encode() for text in texts]).only(nearest)
        yield self.owner, Tokens(names, events, np.asarray(shares)[events])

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
    if not found or not (youth := found[0][0].youth()).any():
        return lambda term, logs: logs
    said = np.sum([term.evidence(column, scope).logs for term, column in found], axis=(0, 2))
    has_text = said.any(axis=1)[:, None, None]
    order, likes = found[0][0].classes.order, np.zeros_like(said)
    likes[:, order] = softmax(
        np.ascontiguousarray(said[:, order]) - 1e9 * (youth[order] > youth[order].min() + 0.1)
    )

    def level(term: Any, logs: Floats) -> Floats:
        if isinstance(term, Discriminant):
            return logs
        return np.asarray(logs + has_text * youth * (logs @ likes[:, :, None] - logs))

    return level
