"""Rows of numbers by key and class: what counts and moments are both kept in."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec
import numpy as np

from streamnb.model.tables.arrays import Bytes, Floats, Ints, grown, kernel
from streamnb.model.tables.classes import CLASS, Classes, Labels
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.sparse import Pool, SparseRows, locate
from streamnb.model.tables.stored import SUMMARY, Tables, Wanted, packed_rows, unpack
from streamnb.model.tables.vocabulary import Index, Vocabulary, look_up

MOST_FEATURES = 255
"""In one table, since one byte, which is never END, tells their keys apart."""

SIZE, PRUNED, AS_OF, BANDS, TOTALS = range(5)
"""The columns of `summaries`: the fields of `Summary`, with a total for each slot."""

Progress = tuple[int, int]
"""How many keys have their rows, and how many their cells."""
Room = tuple[Index, Pool, tuple[Ints, Ints], Progress]
"""What `place` works in. The third gets each key's row, and its cell's place in that."""
Placed = tuple[int, int, Progress]
"""The rows and the cells in use, and the progress."""

_SMALL = 16_384
"""Below this many rows and cells, those that are empty are not worth dropping."""


class Summary(msgspec.Struct):
    """What a store keeps of one feature's table as a whole."""

    depth: int
    size: int = 0
    """Rows that are not empty."""
    pruned: int = 0
    stamp: float = 0.0
    bands: int = 0
    """For moments, the bands in each doubling. It is fixed when the table is first stored."""
    totals: list[float] = []


class Table:
    """The rows of one or more features, so that one pass over a batch serves them all.

    A store keeps each feature's rows as a table of their own, named `ROLE/FEATURE`. Here, if there
    are several features, each key begins with the number of its feature.
    """

    depth = 1
    bands = 0

    def __init__(self, classes: Classes, role: str, features: Iterable[str]) -> None:
        self.classes = classes
        self.names = [f"{role}/{feature}" for feature in features]
        several = len(self.names) > 1
        self.prefixes = [bytes([number] * several) for number in range(len(self.names))]
        self.tracked = False
        """Whether `changes` will be called, so that they are worth noting."""
        self.whole = True
        """False when rows are fetched only as they are needed."""
        self.revision = 0
        """Rises with every change, for those who keep what they derive from the table."""
        self.clear()

    def clear(self) -> None:
        self.vocabulary, self.matrix = Vocabulary(), SparseRows(self.depth)
        self.summaries: Floats = np.zeros((len(self.names), TOTALS))
        self.summaries[:, BANDS] = self.bands
        self._touched: list[Ints] = []
        self._compact_at = _SMALL
        self.revision += 1

    def filled(self, feature: int | None = None) -> Ints:
        """The rows that are not empty: those of one feature, or all."""
        owners = self.matrix.get(np.arange(self.vocabulary.size)).owners
        rows = owners[np.diff(owners, prepend=-1) > 0]
        return rows if feature is None else rows[self._features_of(rows) == feature]

    def wanted(self, keys: Iterable[bytes]) -> Wanted:
        """The stored rows behind these keys, and each feature's summary."""
        by_prefix = {prefix: [SUMMARY] for prefix in self.prefixes}
        cut = len(self.prefixes[0])
        for key in set(keys):
            by_prefix[key[:cut]].append(key[cut:])
        return dict(zip(self.names, by_prefix.values(), strict=True))

    def load(self, tables: Tables) -> None:
        keys, packed = list[bytes](), list[bytes]()
        for feature, (name, prefix) in enumerate(zip(self.names, self.prefixes, strict=True)):
            rows = dict(tables.get(name, ()))
            if (summary := rows.pop(SUMMARY, None)) is not None:
                self._load_summary(feature, summary)
            keys += map(prefix.__add__, rows)
            packed += rows.values()
        if keys:
            if self.vocabulary.size + self.matrix.used >= self._compact_at:
                self._compact()
            places = self.vocabulary.add(Keys.of(keys))
            self.matrix.reserve(len(self.vocabulary.bounds))
            self.matrix.put(places, unpack(packed, self.depth))
            self.revision += 1

    def changes(self) -> Tables:
        if not self._touched:
            return {}
        touched, self._touched = np.sort(np.concatenate(self._touched)), []
        return self._packed(touched[np.diff(touched, prepend=-1) > 0])

    def whole_rows(self) -> Tables:
        return self._packed(self.filled())

    def _packed(self, rows: Ints) -> Tables:
        features, words, cut = self._features_of(rows), self.vocabulary, len(self.prefixes[0])
        tables: Tables = {}
        for at, name in enumerate(self.names):
            own = rows[features == at]
            tables[name] = packed_rows(self.matrix, own, words.text, words.bounds, cut)
            tables[name][SUMMARY] = self._summary(at)
        return tables

    def _features_of(self, rows: Ints) -> Ints:
        first_bytes = self.vocabulary.text[self.vocabulary.bounds[rows]]
        return first_bytes.astype(np.int64) * len(self.prefixes[0])

    def _widen(self, slots: int) -> None:
        if self.summaries.shape[1] < TOTALS + slots:
            self.summaries = grown(self.summaries, len(self.names), TOTALS + slots)

    def _summary(self, feature: int) -> bytes:
        size, pruned, stamp, bands, *totals = self.summaries[feature].tolist()
        summary = Summary(self.depth, int(size), int(pruned), stamp, int(bands), totals)
        return msgspec.json.encode(summary)

    def _load_summary(self, feature: int, stored: bytes) -> None:
        new = Summary(self.depth, bands=self.bands)
        summary = msgspec.json.decode(stored, type=Summary) if stored else new
        self._widen(len(summary.totals))
        numbers = [summary.size, summary.pruned, summary.stamp, summary.bands, *summary.totals]
        self.summaries[feature] = numbers + [0] * (self.summaries.shape[1] - len(numbers))
        self.revision += 1

    def _update(
        self, update: Callable[..., Any], keys: Keys, labels: Labels, *arguments: Any
    ) -> tuple[Ints, Any]:
        """Run a kernel that begins with `place`, again whenever it stops for lack of room.

        Returns what it has left in the keys' places, and its result.
        """
        if self.vocabulary.size + self.matrix.used >= self._compact_at:
            self._compact()
        vocabulary, matrix, count = self.vocabulary, self.matrix, len(keys.spans)
        found, progress = (vocabulary.known_rows(keys), np.empty(count, np.int64)), (0, 0)
        given = (keys.data, keys.spans, keys.offsets), labels, *arguments
        while True:
            room = vocabulary.stored, (matrix.rows, matrix.cells, matrix.used), found, progress
            (vocabulary.size, matrix.used, progress), result = update(room, *given)
            if progress[1] == count:
                self.revision += 1
                if self.tracked:
                    self._touched.append(found[0])
                return found[1], result
            if progress[0] < count:
                vocabulary.grow()
                matrix.reserve(len(vocabulary.bounds))
            else:
                matrix.grow(len(matrix.cells) - matrix.used + 1)

    def _compact(self) -> None:
        """Drop the empty rows and the unused cells, if that frees most of the table."""
        if self._touched:  # This renumbers the rows, so it waits until the changes have been taken.
            return
        taken = self.vocabulary.size + self.matrix.used
        # Each key that is known to be there has a row and a cell, which mostly spares the pass.
        if 8 * self.summaries[:, SIZE].sum() < taken:
            contents = self.matrix.get(rows := self.filled())
            if 4 * (len(rows) + len(contents.owners)) < taken:
                keys, self.vocabulary = self.vocabulary.keys(rows), Vocabulary()
                self.matrix, rows = SparseRows(self.depth), self.vocabulary.add(keys)
                self.matrix.reserve(len(self.vocabulary.bounds))
                self.matrix.put(rows, contents)
        self._compact_at = 2 * (self.vocabulary.size + self.matrix.used) + _SMALL


@kernel
def place(room: Room, keys: tuple[Bytes, Ints, Ints], labels: Labels) -> Placed:
    """Find or make each key's row, and the cell in it for its event's label, while room lasts."""
    (vocabulary, pool, (rows, places), progress), (data, spans, offsets) = room, keys
    located, used = 0, pool[2]
    looked_up, size = look_up(data, spans, rows, progress[0], True, vocabulary)
    if looked_up == len(spans):
        located, used = locate(pool, rows, offsets, labels[:, CLASS], places, progress[1])
    return size, used, (looked_up, located)
