"""How far each stream of records has been learned: what sources and stores agree on."""

from base64 import urlsafe_b64encode
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import NamedTuple, Protocol

from msgspec import Struct


class Position(Struct, frozen=True):
    """Every record of a stream below `offset` is learned, and none from there on."""

    offset: int
    identity: str
    """What the offset counts in: a Kafka topic's id, or a digest of a file up to the offset."""


Positions = dict[str, Position]


class Move(Struct, frozen=True):
    """A change of position, valid only while the store still holds `old`."""

    old: Position | None
    new: Position


Moves = dict[str, Move]
"""By stream: `topic:partition`, or a name with a slash, which no topic's has."""


Origin = tuple[str, int]
"""Where a record is in Kafka: a digest of its partition and of its topic's id, and its offset."""


def log_name(stream: str, identity: str) -> str:
    """The first part of a record's `Origin`. No other topic of the same name has it."""
    digest = blake2b(f"{stream}:{identity}".encode(), digest_size=6).digest()
    return urlsafe_b64encode(digest).decode()


def precedes(origin: Origin | None, at: float, ends: Mapping[str, int], until: float) -> bool:
    """Whether a record came before a moment: by offset if `ends` has its partition, or by time."""
    end = ends.get(origin[0]) if origin else None
    return origin[1] < end if origin and end is not None else at <= until


class Row(NamedTuple):
    """What a file's row is known by, wherever in the file it has moved to."""

    digest: bytes
    """Of its values."""
    key: bytes
    other_key: bytes = b""
    """The key that it may have had in an earlier load, when ids were read or shared otherwise."""


class PositionStore(Protocol):
    """The part of a store that a source may use."""

    def positions(self, streams: Iterable[str] | None = None) -> Positions:
        """The stored positions of these streams (default: all). One without any is left out."""

    def advance(self, moves: Moves) -> None:
        """Move positions over records that teach nothing: all of them, or none.

        This needs no lock and leaves the head alone, so scoring never queues behind learning.
        Raises ConflictError if a position is not the expected one, or if the store is empty.
        """


def has_read_topics(positions: Positions) -> bool:
    return any("/" not in stream for stream in positions)
