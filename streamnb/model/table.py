"""Rows of numbers by key and class: what counts and moments are both kept in."""

import msgspec
import numpy as np

from streamnb.model.arrays import Floats, Ints, grown
from streamnb.model.classes import Classes
from streamnb.model.keys import Keys
from streamnb.model.stored import SUMMARY, Rows, pack, unpack
from streamnb.model.vocabulary import Vocabulary

STAMP = 0
"""The column with the clock as of which a row's weights hold. They fade only when next used."""
BORN = 1
"""The column with the tick that made a row, once rows have been pruned: see `Counts`."""
FIRST = 2
"""Then come `depth` columns for each class's slot."""

_SMALL = 4096
"""Below this many rows, empty ones are not worth dropping."""


class Summary(msgspec.Struct):
    depth: int
    size: int = 0
    """Rows that are not empty."""
    pruned: int = 0
    stamp: float = 0.0
    totals: list[float] = []


class Table:
    depth = 1

    def __init__(self, classes: Classes) -> None:
        self.classes = classes
        self.tracked = False
        """Whether `changes` will be called, so that they are worth remembering."""
        self.whole = True
        """False when rows are fetched only as they are needed."""
        self.revision = 0
        """Rises with every change, for those who keep what they derive from the table."""
        self.clear()

    def clear(self) -> None:
        self.vocabulary = Vocabulary()
        self._cells: Floats = np.zeros((16, FIRST))
        self._touched: list[Ints] = []
        self._tidy_at = _SMALL
        self.summary = Summary(self.depth)
        self.revision += 1

    @property
    def cells(self) -> Floats:
        """(rows, columns), with room for every key and every class."""
        return self._room(FIRST + self.classes.slots * self.depth)

    def load(self, rows: Rows) -> None:
        if SUMMARY in rows:
            rows = dict(rows)
            stored = rows.pop(SUMMARY)
            self.summary = (
                msgspec.json.decode(stored, type=Summary) if stored else Summary(self.depth)
            )
        if rows:
            places = self._rows_for(Keys.of(list(rows)))
            matrix = unpack(list(rows.values()), self.cells.shape[1])
            self._room(matrix.shape[1])[places, : matrix.shape[1]] = matrix
        self.revision += 1

    def changes(self) -> Rows:
        if not self._touched:
            return {}
        touched, self._touched = np.sort(np.concatenate(self._touched)), []
        rows = touched[np.diff(touched, prepend=-1) > 0]
        keys = self.vocabulary.keys(rows).to_bytes()
        changes = dict(zip(keys, pack(self._cells[rows]), strict=True))
        return changes | {SUMMARY: msgspec.json.encode(self.summary)}

    def touch(self, rows: Ints) -> None:
        self.revision += 1
        if self.tracked:
            self._touched.append(rows)

    def filled(self) -> Ints:
        """The rows that are not empty."""
        return np.flatnonzero(self._cells[: self.vocabulary.size, FIRST:].any(axis=1))

    def _rows_for(self, keys: Keys) -> Ints:
        if self.vocabulary.size >= self._tidy_at and not self._touched:
            self._drop_empty_rows()
        return self.vocabulary.add(keys)

    def _drop_empty_rows(self) -> None:
        rows = self.filled()
        self._tidy_at = 2 * self.vocabulary.size
        if len(rows) > self.vocabulary.size // 2:
            return
        self._tidy_at = 2 * len(rows) + _SMALL
        keys, self.vocabulary = self.vocabulary.keys(rows), Vocabulary()
        self.vocabulary.add(keys)
        self._cells = grown(self._cells[rows], len(rows) + 16, self._cells.shape[1])

    def _room(self, columns: int) -> Floats:
        height, width = self._cells.shape
        if self.vocabulary.size > height or columns > width:
            if self.vocabulary.size > height:
                height = self.vocabulary.size * 3 // 2
            if columns > width:
                width = columns + (columns // 4 if columns > 16 else 0)
            self._cells = grown(self._cells, height, width)
        return self._cells
