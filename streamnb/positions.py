"""How far each stream of records has been learned: what sources and stores agree on."""

from collections.abc import Iterable
from typing import Protocol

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
"""By stream: `topic:partition`, or `file/` and a digest (no topic's name holds a slash)."""


class PositionStore(Protocol):
    """The part of a store that a source may use."""

    def positions(self, streams: Iterable[str] | None = None) -> Positions:
        """The stored positions of these streams (default: all). One without any is left out."""

    def advance(self, moves: Moves) -> None:
        """Move positions over records that teach nothing: all of them, or none.

        This needs no lock and leaves the head alone, so scoring never queues behind learning.
        Raises ConflictError if a position is not the expected one, or if the store is empty.
        """
