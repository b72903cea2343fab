"""Knowing a file again by its records."""

from hashlib import sha256

from streamnb.positions import Position


class Digest:
    """A running hash of records."""

    def __init__(self) -> None:
        self.count = 0
        self.opening = ""
        """A short hash of the first record."""
        self._hash = sha256()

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
