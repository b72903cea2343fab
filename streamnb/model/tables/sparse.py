"""Rows that have a cell only for the classes that they were counted under.

A row's cells lie side by side in one pool, in no order. Its room there is a power of two, and a
row that outgrows it moves to the pool's end.
"""

from typing import NamedTuple

import numpy as np

from streamnb.model.tables.arrays import AHEAD, Floats, Ints, grown, inline, kernel, prefetch

STAMP = 0
"""The column of `rows` with the time as of which the weights hold. They decay when next used."""
BORN = 1
"""The column with the tick that made a row, once rows have been pruned: see `Counts`."""
START, LENGTH = 2, 3
"""The columns that say where a row's cells are in the pool."""

SLOT, VALUE = 0, 1
"""The columns of `cells`: the class's slot, and from there on its numbers."""

Pool = tuple[Ints, Floats, int]
"""`SparseRows` as a kernel takes them: the rows, the cells, and how many of those are used."""
_LEAST_ROOM = 2


class Contents(NamedTuple):
    """What some rows hold, without the cells that are zero."""

    marks: Ints
    """(rows, 2): STAMP and BORN."""
    owners: Ints
    """For each cell, in rising order: which of these rows it is in."""
    slots: Ints
    values: Floats
    """(cells, depth)"""


class SparseRows:
    """A matrix of rows by classes, with `depth` numbers in each cell that exists."""

    def __init__(self, depth: int) -> None:
        self.rows: Ints = np.zeros((17, 4), np.int64)
        self.cells: Floats = np.zeros((16, VALUE + depth))
        self.used = 0

    def reserve(self, rows: int) -> None:
        if rows > len(self.rows):
            self.rows = grown(self.rows, rows, 4)

    def grow(self, cells: int) -> None:
        """Make room for so many more cells."""
        if self.used + cells > len(self.cells):
            self.cells = grown(self.cells, (self.used + cells) * 3 // 2, self.cells.shape[1])

    def get(self, rows: Ints) -> Contents:
        return contents_of(self.rows, self.cells, rows)

    def put(self, rows: Ints, contents: Contents) -> None:
        """Replace these rows, which must be distinct."""
        lengths = np.bincount(contents.owners, minlength=len(rows))
        moving = _room(lengths) > _room(self.rows[rows, LENGTH])
        rooms = _room(lengths[moving])
        self.grow(needed := int(rooms.sum()))
        self.rows[rows[moving], START] = self.used + rooms.cumsum() - rooms
        self.used += needed
        self.rows[rows, :START], self.rows[rows, LENGTH] = contents.marks, lengths
        places = _ranges(self.rows[rows, START], lengths)
        self.cells[places, SLOT], self.cells[places, VALUE:] = contents.slots, contents.values


def contents_of(table: Ints, pool: Floats, rows: Ints) -> Contents:
    lengths = table[rows, LENGTH]
    cells = pool[_ranges(table[rows, START], lengths)]
    owners = np.repeat(np.arange(len(rows)), lengths)
    if not (filled := cells[:, VALUE] != 0).all():
        cells, owners = cells[filled], owners[filled]
    return Contents(table[rows, :START], owners, cells[:, SLOT].astype(np.int64), cells[:, VALUE:])


def _room(lengths: Ints) -> Ints:
    """The cells that rows of these lengths may fill without moving."""
    return np.asarray((lengths > 0) * 2 ** np.frexp(np.maximum(lengths, _LEAST_ROOM) - 1)[1])


def _ranges(starts: Ints, lengths: Ints) -> Ints:
    """The numbers in each of these ranges, end to end."""
    numbers: Ints = np.repeat(starts - lengths.cumsum() + lengths, lengths)
    return numbers + np.arange(len(numbers))


@inline
def row_of(table: Ints, cells: Floats, rows: Ints, key: int) -> int:
    """A key's row, in a loop over the keys. What later ones need starts on its way to the cache."""
    if key + 2 * AHEAD < len(rows):
        prefetch(table, rows[np.uint64(key + 2 * AHEAD)], START)
        prefetch(cells, table[np.uint64(max(rows[np.uint64(key + AHEAD)], 0)), START], SLOT)
    return int(rows[np.uint64(key)])


@kernel
def locate(
    pool: Pool, rows: Ints, offsets: Ints, slots: Floats, places: Ints, first: int
) -> tuple[int, int]:
    """Note where in each row the cell of its event's class is, and make any that is lacking.

    `offsets` divides `rows` among the events, as in `Keys`. It goes from the key `first` until
    the pool is full, and returns the keys done and the cells in use.
    """
    table, cells, used = pool
    features = (len(offsets) - 1) // max(len(slots), 1)
    for event, slot in enumerate(slots):
        for key in range(max(offsets[event * features], first), offsets[(event + 1) * features]):
            row = np.uint64(row_of(table, cells, rows, key))
            start, length = table[row, START], table[row, LENGTH]
            # The first step takes no branch, since the processor cannot foresee a label.
            place = int((length > 0) & (cells[np.uint64(start), SLOT] != slot))
            while place < length and cells[np.uint64(start + place), SLOT] != slot:
                place += 1
            places[np.uint64(key)] = place
            if place < length:
                continue
            if length == 0 or (length >= _LEAST_ROOM and length & (length - 1) == 0):  # It is full.
                room = max(2 * length, _LEAST_ROOM)
                if used + room > len(cells):
                    return key, used
                for cell in range(length):
                    for column in range(cells.shape[1]):
                        cells[used + cell, column] = cells[start + cell, column]
                table[row, START], start, used = used, used, used + room
            for column in range(VALUE, cells.shape[1]):
                cells[start + place, column] = 0.0
            cells[start + place, SLOT], table[row, LENGTH] = slot, length + 1
    return len(rows), used
