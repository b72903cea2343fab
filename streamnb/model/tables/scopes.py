"""A scope is one tenant's part of a table.

Every tenant's rows are in one table, under keys that hold a digest of its name. So a batch is one
pass however many tenants it has, and a tenant takes only the rows that it uses.
"""

from base64 import urlsafe_b64encode
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from streamnb.model.tables.arrays import Bools, Bytes, Floats, Ints, kernel
from streamnb.model.tables.keys import WORD, Keys, copy
from streamnb.model.tables.table import Table

WIDTH = 12
"""The bytes of a scope: 72 bits of a digest that nobody can steer, in base64."""


class Scope(NamedTuple):
    """Whose counts each event of a batch is scored by. In its place, None means the shared ones."""

    tenants: Bytes
    """(events, WIDTH)"""
    strength: float
    """The shared counts weigh as much as this many of the tenant's own labels; 0 for not at all."""
    weights: Floats
    """(events, slots): what the tenant's labels weigh."""
    known: Bools | None = None
    """(events, slots): the classes that the tenant has, if those are not all that are listed."""
    min_sharing: int = 1
    """A key's shared counts reach a tenant once so many others have used it."""
    is_shared: bool = False
    """Then the tenants say only which of the shared counts each event may see."""
    shared: "Scope | None" = None
    """The scope in which the same events are scored by the shared counts alone."""

    @property
    def is_alone(self) -> bool:
        """Whether each event is scored by its tenant's own counts alone."""
        return not (self.strength or self.is_shared)

    def take(self, events: Ints) -> "Scope":
        known = None if self.known is None else self.known[events]
        shared, tenants = self.shared and self.shared.take(events), self.tenants[events]
        return self._replace(
            tenants=tenants, weights=self.weights[events], known=known, shared=shared
        )


@lru_cache(maxsize=65_536)
def scope_of(tenant: str) -> str:
    return urlsafe_b64encode(blake2b(tenant.encode(), digest_size=WIDTH * 3 // 4).digest()).decode()


def scopes_of(tenants: Iterable[str]) -> Bytes:
    """(tenants, WIDTH)"""
    joined = bytearray("".join(map(scope_of, tenants)), "ascii")
    return np.frombuffer(joined, np.uint8).reshape(-1, WIDTH)


def as_keys(scopes: Bytes, features: int = 1) -> Keys:
    """For each event and feature, the key that names the tenant's feature as a whole."""
    data = np.empty((len(scopes), features, 1 + WIDTH), np.uint8)
    data[:, :, 0], data[:, :, 1:] = np.arange(features), scopes[:, None]
    bounds = np.arange(len(scopes) * features + 1)
    spans = np.stack([bounds[:-1], bounds[1:]], axis=1) * (1 + WIDTH)
    spans[:, 0] += features == 1
    return Keys(data.ravel(), spans, bounds, np.ones((len(scopes), features), np.bool_))


def scoped(table: Table, keys: Keys, scopes: Bytes) -> Keys:
    """Each key with its event's scope, which goes after the number of its feature."""
    written = _scoped(keys.data, keys.spans, keys.events(), scopes, len(table.prefixes[0]))
    return Keys(*written, keys.offsets, keys.present)


def unscoped(table: Table, keys: Keys) -> Keys:
    """These keys of a table without their scopes."""
    data, starts = keys.data, keys.spans[:, 0]
    if table.prefixes[0]:  # The number of the feature moves to the scope's last byte.
        data = data.copy()
        data[starts + WIDTH] = keys.data[starts]
    return Keys(data, keys.spans + np.array([WIDTH, 0]), keys.offsets, keys.present)


def rows_of(table: Table, scope: str) -> tuple[Ints, Keys]:
    """The rows that a tenant has in a table, and their keys without the scope."""
    rows, cut, words = table.filled(), len(table.prefixes[0]), table.vocabulary
    for place, byte in enumerate(scope.encode(), cut):
        rows = rows[words.text[words.bounds[rows] + place] == byte]
    return rows, unscoped(table, words.keys(rows))


@kernel
def _scoped(data: Bytes, spans: Ints, events: Ints, scopes: Bytes, cut: int) -> tuple[Bytes, Ints]:
    size = (spans[:, 1] - spans[:, 0]).sum() + len(spans) * WIDTH
    written, new_spans, at = np.empty(size + WORD, np.uint8), np.empty(spans.shape, np.int64), 0
    flat = scopes.reshape(-1)
    for key, event in enumerate(events):
        new_spans[key, 0], written[at] = at, data[spans[key, 0]]
        at = copy(flat, event * WIDTH, (event + 1) * WIDTH, written, at + cut)
        new_spans[key, 1] = at = copy(data, spans[key, 0] + cut, spans[key, 1], written, at)
    return written, new_spans
