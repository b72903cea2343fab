"""The records that one poll brought, laid end to end, so that each is known by its index."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from streamnb.config import Config, EventsSection
from streamnb.transports.protocol import Headers, Run


class Records:
    """The bytes of a batch, and what their source knows of them."""

    def __init__(self, runs: list[Run], now: float) -> None:
        self.runs, self.now = runs, now
        self.values: list[bytes] = self._joined(lambda run: run.values)
        self.keys: list[bytes | None] = self._joined(lambda run: run.keys)
        self.headers: list[Headers | None] = self._joined(lambda run: run.headers)
        self.unreadable: dict[int, str] = {}
        """Why the source could make nothing of a record."""
        self._learned, self._published = set[int](), set[int]()
        start = 0
        for run in runs:
            self._learned.update(range(start, start + bisect_left(run.offsets, run.learn_from)))
            self._published.update(range(start, start + bisect_left(run.offsets, run.publish_from)))
            self.unreadable |= {start + index: why for index, why in run.problems.items()}
            start += len(run.values)

    def by_shape(self, config: Config) -> list[tuple[EventsSection, range]]:
        """The records in stretches that each have one shape."""
        stretches: list[tuple[EventsSection, range]] = []
        for run in self.runs:
            shape = run.shape or config.shapes.get(run.place.rpartition(":")[0], config.events)
            start = stop = stretches[-1][1].stop if stretches else 0
            if stretches and stretches[-1][0] is shape:
                start = stretches.pop()[1].start
            stretches.append((shape, range(start, stop + len(run.values))))
        return stretches

    def unlearned(self, records: list[int]) -> list[int]:
        """Those that the store does not hold yet."""
        return _without(records, self._learned)

    def interrupted(self, records: list[int]) -> list[int]:
        """Those that the store holds, and whose messages a crash kept from going out."""
        return self.unpublished(sorted(self._learned.intersection(records)))

    def unpublished(self, records: list[int]) -> list[int]:
        """Those whose messages are not out yet."""
        return _without(records, self._published)

    @property
    def from_file(self) -> bool:
        return ":" not in self.runs[0].place

    @cached_property
    def places(self) -> list[str]:
        return [f"{run.place}:{offset}" for run in self.runs for offset in run.offsets]

    @cached_property
    def timestamps(self) -> list[float]:
        """When each record was made, or else read. None is later than now."""
        now = self.now
        return [at if at and at < now else now for at in self._joined(lambda run: run.timestamps)]

    @cached_property
    def first_seen(self) -> list[float]:
        """Now, or for a record of a backlog, when a worker that kept up would have read it."""
        old = self._joined(lambda run: [offset < run.backlog_end for offset in run.offsets])
        return [at if is_old else self.now for at, is_old in zip(self.timestamps, old, strict=True)]

    def _joined(self, column: Callable[[Run], Sequence[Any] | None]) -> list[Any]:
        joined: list[Any] = []
        for run in self.runs:
            joined += column(run) or [None] * len(run.values)
        return joined


def _without(records: list[int], done: set[int]) -> list[int]:
    return [record for record in records if record not in done] if done else records
