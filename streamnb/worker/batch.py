"""One batch on its way through the worker."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from streamnb.config import Config
from streamnb.events import decode
from streamnb.model.naive_bayes import Model
from streamnb.model.results import Inputs, Predictions
from streamnb.monitoring.protocol import Report
from streamnb.transports.protocol import Run


class Scored(NamedTuple):
    records: list[int]
    predictions: Predictions
    model_version: int


class Batch:
    """Runs laid end to end and decoded. A record is known by its index."""

    def __init__(self, runs: list[Run], config: Config, model: Model, now: float) -> None:
        self.runs, self.now = runs, now
        self.values = self._joined(lambda run: run.values)
        self.keys = self._joined(lambda run: run.keys)
        self.headers = self._joined(lambda run: run.headers)
        self._learned: set[int] = set()
        self._published: set[int] = set()
        unreadable: dict[int, str] = {}
        start = 0
        for run in runs:
            learned, published = (
                bisect_left(run.offsets, cursor) for cursor in (run.learn_from, run.publish_from)
            )
            self._learned.update(range(start, start + learned))
            self._published.update(range(start, start + published))
            unreadable |= {start + index: problem for index, problem in run.problems.items()}
            start += len(run.values)
        self.events = decode(self.values, config, model, unreadable)
        self.scored: list[Scored] = []
        self.report = Report()

    def unlearned(self, records: Iterable[int]) -> list[int]:
        """Those that the store does not hold yet."""
        return _without(records, self._learned)

    def unpublished(self, records: Iterable[int]) -> list[int]:
        """Those whose messages are not out yet."""
        return _without(records, self._published)

    @cached_property
    def places(self) -> list[str]:
        return [f"{run.place}:{offset}" for run in self.runs for offset in run.offsets]

    @cached_property
    def ids(self) -> list[Any]:
        """As given, or else the record's place."""
        if None not in self.events.ids:
            return self.events.ids
        pairs = zip(self.events.ids, self.places, strict=True)
        return [place if given is None else given for given, place in pairs]

    @cached_property
    def timestamps(self) -> list[float]:
        return [time or self.now for time in self._joined(lambda run: run.timestamps)]

    def inputs(self, records: list[int]) -> Inputs:
        inputs = self.events.inputs
        return inputs if len(records) == len(inputs) else inputs.take(records)

    def score(self, records: list[int], model: Model) -> Predictions:
        """Predict, and keep the predictions for publishing."""
        predictions = model.predict(self.inputs(records))
        self.scored.append(Scored(records, predictions, model.classes.version))
        return predictions

    def _joined(self, column: Callable[[Run], Sequence[Any] | None]) -> list[Any]:
        parts = (column(run) or [None] * len(run.values) for run in self.runs)
        return list(chain.from_iterable(parts))


def _without(records: Iterable[int], done: set[int]) -> list[int]:
    return [record for record in records if record not in done] if done else list(records)
