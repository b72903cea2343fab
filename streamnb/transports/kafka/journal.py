"""Reading the journal beside the input topics."""

from collections.abc import Collection

from streamnb.transports.kafka.client import Consumer, Listener, Partition
from streamnb.transports.protocol import Run


class WithJournal:
    """A member of the group that reads the whole journal while it holds one given input partition.

    The journal is left out of the subscription, so that the group can go on sharing out the input
    topics evenly, and workers that know of it can join those that do not. Its offsets are the
    group's like any others.
    """

    def __init__(
        self, member: Consumer, reader: Consumer, anchor: Partition, journal: list[Partition]
    ) -> None:
        self._member, self._reader, self._anchor, self._journal = member, reader, anchor, journal
        self._listener: Listener
        self._is_reading = False

    def subscribe(self, topics: list[str], listener: Listener) -> None:
        self._listener = listener
        self._member.subscribe(topics, self)

    def read(self, limit: int, *, wait: bool = True) -> dict[Partition, Run]:
        runs = self._reader.read(limit, wait=False) if self._is_reading else {}
        return runs | self._member.read(limit, wait=wait and not runs)

    def seek(self, partition: Partition, offset: int) -> None:
        self._is_reading |= (is_own := partition in self._journal)
        (self._reader if is_own else self._member).seek(partition, offset)

    def assigned(self, partitions: Collection[Partition]) -> None:
        self._listener.assigned([*partitions, *self._journal * (self._anchor in partitions)])

    def revoked(self, partitions: Collection[Partition]) -> None:
        self._listener.revoked(self._leaving(partitions))

    def lost(self, partitions: Collection[Partition]) -> None:
        self._listener.lost(self._leaving(partitions))

    def _leaving(self, partitions: Collection[Partition]) -> Collection[Partition]:
        if self._anchor not in partitions:
            return partitions
        self._is_reading = False
        self._reader.unassign()
        return [*partitions, *self._journal]
