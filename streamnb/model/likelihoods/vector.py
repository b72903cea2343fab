"""A list of numbers that was made elsewhere, such as an image's embedding."""

import math
from contextlib import suppress

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from streamnb.errors import InputError
from streamnb.fields.parsing import parse_each
from streamnb.fields.paths import cells_of
from streamnb.fields.values import kind
from streamnb.model.tables.arrays import Bools
from streamnb.model.tables.scoped import Values
from streamnb.model.tables.scopes import Scope
from streamnb.model.tables.vectors import Vectors
from streamnb.model.terms import term
from streamnb.model.terms.angles import Discriminant
from streamnb.model.terms.extractor import Extractor
from streamnb.model.terms.term import Evidence
from streamnb.options import FeatureSpec

_MOST_NUMBERS, _MOST_KEPT = 8_192, 512
"""A longer vector than the second is folded to it, since its products grow with the square."""
_SIGNS = np.array([1 - 2 * (xxh3_64_intdigest(b"%d" % at) & 1) for at in range(_MOST_NUMBERS)])


class Spec(FeatureSpec):
    """The options of a vector."""

    @property
    def stands_alone(self) -> bool:
        return True


class Likelihood(Discriminant[Spec], term.Likelihood[Spec, Vectors]):
    """Only a vector's direction counts."""

    @property
    def owner(self) -> str:  # type: ignore[override]
        return next(iter(self.specs))

    def read(self, batch: Extractor, fields: list[str]) -> Vectors:
        vectors = [
            one or b""
            for one in parse_each(cells_of(batch.events, fields), _parse, fields[0], batch.problems)
        ]
        size = self._size or next(filter(None, map(len, vectors)), 0) // 2
        for event in (at for at, one in enumerate(vectors) if len(one) not in (0, 2 * size)):
            batch.problems[event, fields[0]] = (
                f"it is not as long as the others, which have {size:,} numbers"
            )
        return np.array(vectors, object)

    def present(self, column: Vectors) -> Bools:
        return column.astype(np.bool_)[:, None]

    def score(self, column: Vectors, scope: Scope | None, values: Values = "all") -> Evidence:
        return Evidence(self.evidence(column, scope).logs.sum(axis=1, keepdims=True))


def _parse(value: object) -> bytes:
    if isinstance(value, str) and value.strip():  # A cell of a CSV file.
        with suppress(msgspec.DecodeError, ValueError, RecursionError):
            value = msgspec.json.decode(value)
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if value is None or value != value or (isinstance(value, str) and not value.strip()):
        return b""
    try:
        numbers = np.array(msgspec.convert(value, list[float]))
    except msgspec.ValidationError:
        raise InputError(f"expected a list of numbers, not {kind(value)} like this") from None
    if len(numbers) > _MOST_NUMBERS or not np.isfinite(numbers).all():
        raise InputError(f"a vector has up to {_MOST_NUMBERS:,} numbers, all of them finite")
    if not numbers.any():
        return b""
    numbers /= np.abs(numbers).max()
    if len(numbers) > _MOST_KEPT:
        places = np.arange(len(numbers))
        numbers = np.bincount(places % _MOST_KEPT, numbers * _SIGNS[places])
    return np.array(numbers / (math.hypot(*numbers.tolist()) or 1), "<f2").tobytes()
