"""The part of a key that says whose it is."""

from base64 import urlsafe_b64encode
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b

import numpy as np

from streamnb.model.tables.arrays import Bytes, Ints, kernel
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.table import Table

WIDTH = 12
"""The bytes of a scope: 72 bits of a digest that nobody can steer, in base64."""


@lru_cache(maxsize=65_536)
def _scope(tenant: str) -> str:
    return urlsafe_b64encode(blake2b(tenant.encode(), digest_size=WIDTH * 3 // 4).digest()).decode()


def scopes_of(tenants: Iterable[str]) -> Bytes:
    """(tenants, WIDTH)"""
    return np.frombuffer(bytearray("".join(map(_scope, tenants)), "ascii"), np.uint8).reshape(
        -1, WIDTH
    )


def as_keys(scopes: Bytes) -> Keys:
    bounds = np.arange(len(scopes) + 1)
    spans = np.stack([bounds[:-1], bounds[1:]], axis=1) * WIDTH
    return Keys(scopes.ravel(), spans, bounds, np.ones((len(scopes), 1), np.bool_))


def scoped(table: Table, keys: Keys, scopes: Bytes) -> Keys:
    """Each key with its event's scope, which goes after the number of its feature."""
    respelt = _scoped(keys.data, keys.spans, keys.events(), scopes, len(table.prefixes[0]))
    return Keys(*respelt, keys.offsets, keys.present)


def heads(table: Table, keys: Keys, places: Ints) -> Keys:
    """These scoped keys up to the end of their scope, which names a tenant's feature as a whole."""
    cut = keys.only(places)
    cut.spans[:, 1] = cut.spans[:, 0] + len(table.prefixes[0]) + WIDTH
    return cut


def rows_of(table: Table, tenant: str) -> tuple[Ints, Keys]:
    """The rows that a tenant has in a table, and their keys without the scope."""
    rows, cut, words = table.filled(), len(table.prefixes[0]), table.vocabulary
    for place, byte in enumerate(_scope(tenant).encode(), cut):
        rows = rows[words.text[words.bounds[rows] + place] == byte]
    return rows, Keys.of([key[:cut] + key[cut + WIDTH :] for key in words.keys(rows).to_bytes()])


@kernel
def _scoped(data: Bytes, spans: Ints, events: Ints, scopes: Bytes, cut: int) -> tuple[Bytes, Ints]:
    size = (spans[:, 1] - spans[:, 0]).sum() + len(spans) * WIDTH
    written, new_spans, at = np.empty(size, np.uint8), np.empty(spans.shape, np.int64), 0
    for key, event in enumerate(events):
        new_spans[key, 0], written[at] = at, data[spans[key, 0]]
        for byte in range(WIDTH):
            written[at + cut + byte] = scopes[event, byte]
        at += cut + WIDTH
        for byte in range(spans[key, 0] + cut, spans[key, 1]):
            written[at] = data[byte]
            at += 1
        new_spans[key, 1] = at
    return written, new_spans
