"""Records on their way from a parser to a run, and knowing a file again by them."""

from bisect import bisect_left
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import accumulate

from streamnb import limits
from streamnb.positions import Position
from streamnb.transports.protocol import Run


@dataclass
class Records:
    """Some of a file's records."""

    values: list[bytes] = field(default_factory=list)
    contents: list[bytes] = field(default_factory=list)
    """What each record is recognised by. Unlike a row's value, no config changes it."""
    problems: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)


class Backlog:
    """Records that are read but not yet handed out, numbered from 1."""

    def __init__(self, place: str) -> None:
        self._place = place
        self._held = Records()
        self._bytes = 0
        self._next = 1

    def __len__(self) -> int:
        return len(self._held)

    def add(self, records: Records) -> None:
        end = self._next + len(self)
        self._held.problems.update({end + index: why for index, why in records.problems.items()})
        self._held.values += records.values
        self._held.contents += records.contents
        self._bytes += sum(map(len, records.values))

    def is_full(self, limit: int) -> bool:
        return len(self) >= limit or self._bytes >= limits.BATCH_BYTES

    def peek(self, limit: int) -> Run:
        values = self._held.values[:limit]
        return Run(place=self._place, offsets=range(len(values)), values=values, end=0)

    def take(self, limit: int) -> tuple[Run, list[bytes]]:
        """The next run, and the contents of its records."""
        held = self._held
        values = held.values[:limit]
        if self._bytes > limits.BATCH_BYTES:
            del values[bisect_left(list(accumulate(map(len, values))), limits.BATCH_BYTES) + 1 :]
        count = len(values)
        offsets = range(self._next, self._next + count)
        bad = [offset for offset in offsets if offset in held.problems] if held.problems else []
        problems = {offset - offsets.start: held.problems.pop(offset) for offset in bad}
        contents = held.contents[:count]
        del held.values[:count], held.contents[:count]
        self._bytes -= sum(map(len, values))
        self._next = offsets.stop
        run = Run(place=self._place, offsets=offsets, values=values, end=offsets.stop)
        run.problems = problems
        return run, contents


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
