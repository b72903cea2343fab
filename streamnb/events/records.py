"""The records that one poll brought, laid end to end, so that each is known by its index."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

from streamnb import limits
from streamnb.config import Config, EventsSection
from streamnb.positions import Origin, Row
from streamnb.transports.protocol import Headers, Run

_timestamps = attrgetter("timestamps")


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

    def pass_over(self, records: Iterable[int]) -> None:
        """Note that the store holds these too."""
        self._learned.update(records)

    def silence(self, records: Iterable[int]) -> None:
        """Note that these have had their answers by another way."""
        self._published.update(records)

    def interrupted(self, records: list[int]) -> list[int]:
        """Those that the store holds, and whose messages a crash kept from going out."""
        found = self.unpublished(sorted(self._learned.intersection(records)))
        return [record for record in found if not self.rows[record]]

    def unpublished(self, records: list[int]) -> list[int]:
        """Those whose messages are not out yet."""
        return _without(records, self._published)

    @property
    def from_file(self) -> bool:
        return ":" not in self.runs[0].place

    def are_served_by(self, config: Config) -> bool:
        """Whether this model's decisions on them are acted on, which a shadow's are not."""
        return self.from_file or not config.model.shadow

    @cached_property
    def places(self) -> list[str]:
        return [f"{run.place}:{offset}" for run in self.runs for offset in run.offsets]

    @cached_property
    def topics(self) -> list[str]:
        """Empty for a record that is of none."""
        return self._joined(lambda run: [run.place.rpartition(":")[0]] * len(run.values))

    @cached_property
    def origins(self) -> list[Origin | None]:
        return self._joined(lambda run: run.log and [(run.log, at) for at in run.offsets])

    @cached_property
    def tenants(self) -> list[str | None]:
        return self._joined(lambda run: run.tenants)

    @cached_property
    def rows(self) -> list[Row | None]:
        return self._joined(lambda run: run.rows)

    @cached_property
    def misdated(self) -> set[int]:
        """Those that are dated ahead of the clock."""
        latest = self.now + limits.SKEW_SECONDS
        if all(max(run.timestamps or [0]) <= latest for run in self.runs):
            return set()
        return {i for i, at in enumerate(self._joined(_timestamps)) if at and at > latest}

    @cached_property
    def timestamps(self) -> list[float]:
        """When each record was made, or else read. A misdated one has its neighbours' time."""
        times = [at or self.now for at in self._joined(_timestamps)]
        for record in self.misdated:
            times[record] = self.paced[record]
        return times

    @cached_property
    def paced(self) -> list[float]:
        """The stream's time at each record. None is later than now."""
        now, times = self.now, self._joined(lambda run: run.paced or run.timestamps)
        return [at if at and at < now else now for at in times]

    @cached_property
    def first_seen(self) -> list[float]:
        """Now, or for a record of a backlog, when a worker that kept up would have read it."""
        old = self._joined(lambda run: [offset < run.backlog_end for offset in run.offsets])
        return [at if is_old else self.now for at, is_old in zip(self.paced, old, strict=True)]

    def _joined(self, column: Callable[[Run], Sequence[Any] | None]) -> list[Any]:
        joined: list[Any] = []
        for run in self.runs:
            joined += column(run) or [None] * len(run.values)
        return joined


def _without(records: list[int], done: set[int]) -> list[int]:
    return [record for record in records if record not in done] if done else records
