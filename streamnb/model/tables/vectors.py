"""Sums of vectors by class, and of their products: all that discriminant analysis needs."""

from collections.abc import Iterator
from copy import copy
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamnb.model.tables.arrays import Bytes, Floats, Ints
from streamnb.model.tables.classes import CLASS, RESIDUE, WEIGHT, Classes, Labels
from streamnb.model.tables.scoped import Added
from streamnb.model.tables.stored import Tables, Wanted

Vectors = NDArray[np.object_]
"""For each event, the bytes of a unit vector in 16-bit floats; empty if it has none."""

VECTORS = "vectors/"
"""How the name of such a table begins."""
SHARED = b"shared"
RECENT = 1_000
"""So many of the latest labelled events' nearness is kept."""


def unpacked(vectors: Vectors, size: int) -> tuple[Ints, Floats]:
    """The events that have a vector of this size, and those vectors."""
    events = np.flatnonzero(np.fromiter(map(len, vectors), np.int64, len(vectors)) == 2 * size)
    values = np.frombuffer(b"".join(vectors[events]), "<f2").astype(np.float64)
    return events, values.reshape(len(events), size)


class _Row(msgspec.Struct):
    """A `Scatter` as a store keeps it. The arrays are of 64-bit floats."""

    size: int
    stamp: int
    slots: list[int]
    sums: bytes
    products: bytes
    """Their upper triangle."""
    loose: dict[bytes, float]
    nearness: list[float]
    born: dict[int, int]


class Scatter:
    """The vectors of all labels, or of one tenant's."""

    def __init__(self, size: int, stamp: int) -> None:
        self.size, self.stamp = size, stamp
        self.sums: dict[int, Floats] = {}
        """By slot: the sum of its vectors, and last of their weights."""
        self.products: Floats | None = None
        self.loose: dict[bytes, float] = {}
        """Until there are products, the vectors' weights. So a small tenant takes little room."""
        self.nearness: list[float] = []
        """How near each of the latest labelled events was to a class."""
        self.born: dict[int, int] = {}
        """By slot: how many labels had been counted when its class was first known."""
        self.fit: tuple[object, Any] = None, None
        """What a term has worked out from it, and for which state of the model."""

    def add(self, vectors: Vectors, labels: Labels) -> None:
        events, values = unpacked(vectors, self.size)
        slots, weights = labels[events, CLASS].astype(np.int64), labels[events, WEIGHT]
        weighted = np.column_stack([values, np.ones(len(values))]) * weights[:, None]
        for slot in np.unique(slots).tolist():
            self._add_sum(slot, weighted[slots == slot].sum(axis=0))
        if self.products is None and len(self.loose) + len(events) <= self.size:
            self._add_loose(zip(vectors[events], weights.tolist(), strict=True))
        else:
            self.products, self.loose = self.all_products() + weighted[:, :-1].T @ values, {}

    def subtract(self, part: Self) -> None:
        """Take out a tenant's, which is as of the same time."""
        for slot, sums in part.sums.items():
            self._add_sum(slot, -sums)
        if self.products is None and part.products is None:
            self._add_loose((vector, -weight) for vector, weight in part.loose.items())
        else:
            self.products, self.loose = self.all_products() - part.all_products(), {}

    def move(self, sums: Floats, source: int, target: int | None) -> None:
        """Give these of one slot's sums to another, or with None to none.

        The products are not kept by class, so a dropped one leaves in them its vectors' spread
        about their mean, which is like any other class's.
        """
        self._add_sum(source, -sums)
        if target is None:
            mean = np.outer(sums[:-1], sums[:-1]) / sums[-1]
            self.products, self.loose = self.all_products() - mean, {}
        else:
            self._add_sum(target, sums)
            if source in self.born:
                self.born[target] = min(self.born[source], self.born.get(target, self.born[source]))
        if source not in self.sums:
            self.born.pop(source, None)

    def all_products(self) -> Floats:
        if self.products is not None:
            return self.products
        values = unpacked(np.array(list(self.loose), object), self.size)[1]
        return np.asarray(values.T * list(self.loose.values()) @ values)

    def dense(self, slots: int) -> Floats:
        """(slots, size + 1): `sums`."""
        dense = np.zeros((slots, self.size + 1))
        for slot in self.sums.keys() & range(slots):
            dense[slot] = self.sums[slot]
        return dense

    def age(self, classes: Classes) -> Self:
        """Let it decay up to now."""
        if classes.rate and self.stamp != classes.now:
            decay = 2.0 ** ((self.stamp - classes.now) * classes.rate)
            self.sums = {slot: sums * decay for slot, sums in self.sums.items()}
            self.products = None if self.products is None else self.products * decay
            self.loose = {vector: weight * decay for vector, weight in self.loose.items()}
            self.stamp = classes.now
        return self

    def packed(self) -> bytes:
        if not self.sums:  # What is left of the products is rounding error.
            return b""
        upper = (
            b"" if self.products is None else self.products[np.triu_indices(self.size)].tobytes()
        )
        sums = list(self.sums), np.array(list(self.sums.values())).tobytes()
        row = _Row(self.size, self.stamp, *sums, upper, self.loose, self.nearness, self.born)
        return msgspec.msgpack.encode(row)

    @classmethod
    def of(cls, stored: bytes) -> Self:
        row = msgspec.msgpack.decode(stored, type=_Row)
        own = cls(row.size, row.stamp)
        own.loose, own.nearness, own.born = row.loose, row.nearness, row.born
        own.sums = dict(
            zip(row.slots, np.frombuffer(row.sums).reshape(-1, row.size + 1), strict=True)
        )
        if row.products:
            upper = np.zeros((row.size, row.size))
            upper[np.triu_indices(row.size)] = np.frombuffer(row.products)
            own.products = upper + np.triu(upper, 1).T
        return own

    def _add_sum(self, slot: int, more: Floats) -> None:
        self.sums[slot] = sums = self.sums.get(slot, 0) + more
        if sums[-1] <= RESIDUE * max(-more[-1], 0):
            del self.sums[slot]

    def _add_loose(self, more: Iterator[tuple[bytes, float]]) -> None:
        for vector, weight in more:
            self.loose[vector] = total = self.loose.get(vector, 0) + weight
            if total <= RESIDUE * max(-weight, 0):
                del self.loose[vector]


class Scatters:
    """One term's table: a row for all labels and, under `[tenants]`, one for each tenant."""

    def __init__(self, classes: Classes, feature: str) -> None:
        self.classes, self.names = classes, [VECTORS + feature]
        self.tables = [self]
        self.tracked, self.whole = False, True
        self.revision = 0
        """Rises with every change, for those who keep what they derive from the table."""
        self.clear()

    def clear(self) -> None:
        self._rows: dict[bytes, Scatter] = {}
        self._touched: set[bytes] = set()
        self.revision += 1

    def mirror(self, other: Self, keys: list[bytes]) -> None:
        """Hold these of another table's rows, to read until that changes, with fits of its own."""
        self._rows = {key: copy(row) for key in keys if (row := other.get(key))}
        for row in self._rows.values():
            row.fit = None, None
        self.revision = other.revision

    def get(self, key: bytes = SHARED) -> Scatter | None:
        return self._rows[key].age(self.classes) if key in self._rows else None

    def add(self, vectors: Vectors, added: Added) -> None:
        """The first vector settles their size, and one of another size counts as missing."""
        if not (
            size := shared.size
            if (shared := self.get())
            else max(map(len, vectors), default=0) // 2
        ):
            return
        for key, events in self.parts(added).items() if any(vectors) else ():
            own = self.get(key) or Scatter(size, self.classes.now)
            own.add(vectors[events], added.labels[events])
            self._put(key, own)

    def parts(self, added: Added) -> dict[bytes, list[int]]:
        """By row: the events that count in it."""
        parts = {SHARED: list(range(len(added.labels)))}
        for event, scope in zip(
            () if added.owned is None else added.owned, added.scopes, strict=False
        ):
            parts.setdefault(scope.tobytes(), []).append(event)
        return parts

    def wanted(self, vectors: Vectors, scopes: Bytes | None) -> Wanted:
        tenants = () if scopes is None else sorted({scope.tobytes() for scope in scopes})
        return {self.names[0]: [SHARED, *tenants]}

    def copy_tenant(self, scope: str, into: Self, sign: int) -> None:
        """Give another table a tenant's part as its whole, or take that part out of this one."""
        if (own := self.get(scope.encode())) and sign > 0:
            into._put(SHARED, own)
        elif own and (shared := into.get()):
            shared.subtract(own)
            into._put(SHARED, shared)

    def drop_tenant(self, scope: str) -> None:
        self._put(scope.encode(), Scatter(0, 0))

    def move(self, sources: list[int], target: int | None, scope: str) -> None:
        """As for `ScopedCounts`."""
        whose = {key: key for key in self._rows}
        if scope:
            whose = dict.fromkeys((SHARED, scope.encode()), scope.encode())
        for key, owner in whose.items():
            own, part = self.get(key), self.get(owner)
            if own and part and (going := [slot for slot in sources if slot in part.sums]):
                for source in going:
                    own.move(part.sums[source], source, target)
                self._put(key, own)

    def load(self, tables: Tables) -> None:
        for key, stored in tables.get(self.names[0], {}).items():
            self._rows.pop(key, None)
            self._rows |= {key: Scatter.of(stored)} if stored else {}
            self.revision += 1

    def changes(self) -> Tables:
        touched, self._touched = self._touched, set()
        rows = {key: self._rows[key].packed() if key in self._rows else b"" for key in touched}
        return {self.names[0]: rows} if rows else {}

    def whole_rows(self) -> Tables:
        return {self.names[0]: {key: own.packed() for key, own in self._rows.items()}}

    def _put(self, key: bytes, own: Scatter) -> None:
        self._rows[key], own.fit = own, (None, None)
        if not own.sums:
            del self._rows[key]
        self._touched.update([key] * self.tracked)
        self.revision += 1
