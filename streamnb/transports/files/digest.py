"""Knowing a file again by its records."""

from collections import defaultdict
from hashlib import sha256

from streamnb.errors import InputError
from streamnb.fields.values import number
from streamnb.positions import Position
from streamnb.transports.files.fields import leaves, parse_object

_FIRST_RECORDS, _COLUMNS = 10, 32


class Digest:
    """A running hash of records."""

    def __init__(self) -> None:
        self.count = 0
        self.opening = ""
        """A short hash of the first record, by which an edited copy of a file is noticed."""
        self._hash = sha256()
        self._first: list[bytes] = []

    def note_columns(self, values: list[bytes]) -> None:
        self._first += values[: _FIRST_RECORDS - len(self._first)]

    def columns(self) -> list[str]:
        """Short hashes of the fields that vary in the first records, whatever their names."""
        fields = defaultdict(list)
        for value in self._first:
            for name, cell in leaves(parse_object(value) or {}):
                fields[name].append(_as_resaved(cell))
        varied = (cells for cells in fields.values() if len(set(cells)) > 1)
        return sorted({sha256(repr(cells).encode()).hexdigest()[:8] for cells in varied})[:_COLUMNS]

    def is_at(self, position: Position) -> bool:
        return position.identity.startswith(self.identity())

    def update(self, contents: list[bytes]) -> None:
        if contents:
            self.opening = self.opening or sha256(contents[0]).hexdigest()[:16]
            self._hash.update(b"\n".join([*contents, b""]))
            self.count += len(contents)

    def hex(self) -> str:
        return self._hash.hexdigest()[:32]

    def identity(self, more: list[bytes] | None = None) -> str:
        """The identity of a position after these records, and after `more` if it is given."""
        ahead = Digest()
        ahead.opening, ahead._hash = self.opening, self._hash.copy()
        ahead.update(more or [])
        return f"{ahead.opening}-{ahead.hex()}"


def _as_resaved(cell: object) -> str:
    """A value, such that the ways in which a spreadsheet may write it again are equal."""
    try:
        return repr(number(cell))
    except InputError:
        return str(cell).casefold()
