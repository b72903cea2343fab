"""A file's labelled events, decoded as the worker decodes them."""

import random
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamnb.checks.check import Field
from streamnb.checks.duplicates import Repeats
from streamnb.checks.order import Grouping, grouping
from streamnb.checks.reservoir import Reservoir
from streamnb.config import Config
from streamnb.config.shapes import JOURNAL
from streamnb.errors import InputError, quote
from streamnb.events.batch import Batch
from streamnb.events.codec import Codec
from streamnb.events.features import Features, read_features
from streamnb.events.journal import kept_fields
from streamnb.events.rejects import Reject
from streamnb.events.shape import batch_of
from streamnb.fields.labels_seen import LabelsSeen
from streamnb.fields.paths import Event, lookup
from streamnb.fields.values import mended
from streamnb.ledger.entry import encode
from streamnb.model.inputs import Inputs
from streamnb.model.model import Model
from streamnb.model.tables.arrays import Bools, Ints
from streamnb.transports.files import Progress, ReadOptions, read_runs
from streamnb.transports.files.paths import is_stream, shown
from streamnb.transports.protocol import Run

_CHUNK = 2_000
_REJECTS_KEPT = 5
_SAMPLE_RECORDS, _SAMPLE_BYTES, _PIPED_BYTES = 5_000, 2 << 20, 64 << 20


class Examples(NamedTuple):
    """Labelled events, as a model reads them."""

    inputs: Inputs
    labels: list[str]
    records: Ints
    """The place of each in its file, from 0."""
    times: list[float]
    """When each label was given, if the model decays by that."""
    contents: NDArray[np.uint64]
    """A hash of each one's features."""
    firsts: Bools
    """Whether each is the first with those features."""
    events: Sequence[Event] = ()
    """What the inputs were read from. `take` leaves them out."""

    def cut(self, start: int, stop: int | None = None) -> Self:
        return self.take(range(len(self.labels))[start:stop])

    def take(self, events: Sequence[int]) -> Self:
        labels = [self.labels[event] for event in events]
        times = self.times and [self.times[event] for event in events]
        rows = np.fromiter(events, np.int64, len(events))
        marks = self.contents[rows], self.firsts[rows]
        return type(self)(self.inputs.take(events), labels, self.records[rows], times, *marks)


class Past(NamedTuple):
    """An event of a history, with its true label."""

    at: float
    place: int
    label: str
    labeled_at: float | None
    naming: dict[str, Any]
    """What feedback names it by."""
    value: bytes
    """It as a worker would be sent it, in the journal's shape."""


class Dataset:
    """One pass over a file, which also notes what the file held; and after `shuffle`, another."""

    def __init__(
        self, path: Path, config: Config, options: ReadOptions, progress: Progress | None = None
    ) -> None:
        self.name, self.config = shown(path.name), config
        self.decoder = Model(config)
        """Learns only the classes, so that each has one spelling whichever model meets it."""
        self._codec, self._now = Codec(config), time.time()
        self.keeps_losses = False
        """Whether each event's loss is kept, to be compared with another config's."""
        self.labels = LabelsSeen()
        self.unlabelled = self.skipped = self.feedback = self.rejected = 0
        self.first_rejects: list[tuple[int, Reject]] = []
        read = (
            (field, spec) for name, spec in config.features.items() for field in spec.reads(name)
        )
        self.fields = [
            Field(field, spec.type, getattr(spec, "clean", None))
            for field, spec in dict(read).items()
        ]
        tenant = [Field(config.tenants.field, "categorical")] if config.tenants else []
        self.repeats, self.is_shuffled = Repeats(self.fields + tenant), False
        self._sample = Reservoir[tuple[Event, str]](_SAMPLE_RECORDS, _SAMPLE_BYTES)
        self._read = partial(read_runs, path, options, config, _CHUNK, progress)
        self._piped: list[Run] | None = None
        """All that a pipe has given, since it cannot be read again; empty if that is too much."""
        runs = self._holding(self._read()) if is_stream(path) else self._read()
        # Starting now refuses a bad test file before the training, not after it.
        self._runs: Iterator[Run] = chain(list(islice(runs, 1)), runs)

    def __iter__(self) -> Iterator[Examples]:
        return (examples for _, examples, _ in self._batches())

    def sample(self) -> tuple[list[Event], list[str]]:
        """Some of the events, in the file's order, and their labels."""
        pairs = [pair for _, pair in self._sample.in_order()]
        return [event for event, _ in pairs], [label for _, label in pairs]

    @cached_property
    def grouping(self) -> Grouping | None:
        """Once it is read: what it is sorted by, if that and not time puts its labels in runs."""
        label = self.config.events.label_field or ""
        return grouping(self.labels, label, self.fields, *self.sample())

    @property
    def needs_shuffling(self) -> bool:
        forgets = self.config.model.half_life or self.config.model.recent
        return bool(self.grouping and (forgets or not self.grouping.is_mild))

    def shuffle(self) -> bool:
        """If it is grouped, begin another pass in a fair order. That holds its records in memory.

        The order is that of the events' own times, if they have any, and else a seeded shuffle.
        """
        if self.is_shuffled or not self.needs_shuffling or self._piped == []:
            return False
        chance, rows = random.Random(0), []
        for run in self._piped or self._read():
            batch = batch_of([run], self._codec, self._now)
            for at, label in enumerate(batch.labels):
                if label and at not in batch.rejects:
                    place = batch.own_time(at), chance.random()
                    rows.append((*place, run.offsets[at], run.values[at]))
        rows.sort()
        chunks = (
            list(zip(*rows[at : at + _CHUNK], strict=True)) for at in range(0, len(rows), _CHUNK)
        )
        self._runs = (
            Run(place=run.place, offsets=offsets, values=list(values), end=0, shape=run.shape)
            for *_, offsets, values in chunks
        )
        self.repeats, self.is_shuffled = Repeats(self.repeats.fields), True
        return True

    def history(self, other_fields: list[str]) -> Iterator[Past]:
        """Its events with their times, and with these fields beside the config's."""
        config, seen = self.config, set[bytes]()
        for batch, examples, kept in self._batches():
            events = kept_fields(list(examples.events), config)
            for row, (record, name) in enumerate(zip(kept, batch.names(kept), strict=True)):
                place, given = int(examples.records[row]), batch.ids[record]
                # Each row is an event of its own, or one would be taken for an edit of another.
                naming = {JOURNAL.id: f"{given}#{place}"[-100:] if name in seen else given}
                naming |= {config.tenants.field: batch.tenants[record]} if config.tenants else {}
                at = self._time_of(batch, record, place)
                event = {field: lookup(examples.events[row], field) for field in other_fields}
                event |= events[row] | naming | {"~time": datetime.fromtimestamp(at, UTC)}
                event |= {JOURNAL.weight: batch.weights[record]} if record in batch.weights else {}
                seen.add(name)
                value = encode(mended(event) if record in batch.damaged else event)
                yield Past(at, place, examples.labels[row], batch.labeled_at[record], naming, value)

    def reject(self, rejects: dict[int, Reject]) -> None:
        """Note that these records, by their numbers, are left out."""
        self.rejected += len(rejects)
        self.first_rejects += sorted(rejects.items())[: _REJECTS_KEPT - len(self.first_rejects)]

    def _holding(self, runs: Iterator[Run]) -> Iterator[Run]:
        held, size = list[Run](), 0
        for run in runs:
            size += sum(map(len, run.values))
            held.append(run)
            if size > _PIPED_BYTES:
                held.clear()
            yield run
        self._piped = held

    def _time_of(self, batch: Batch, record: int, place: int) -> float:
        if (at := batch.own_time(record)) and record not in batch.postdated:
            return at
        fault = f"{quote(self.config.events.time)} {'lies in the future' if at else 'is missing'}"
        raise InputError(f"{self.name}: record {place + 1:,}: {fault}, and a backtest goes by it")

    def _batches(self) -> Iterator[tuple[Batch, Examples, list[int]]]:
        for run in self._runs:
            events = read_features(batch := batch_of([run], self._codec, self._now), self.decoder)
            if (examples := self._examples(run, batch, events)).labels:
                yield batch, examples, events.labelled
        if not self.labels.counts:
            raise InputError(f"{self.name} has no labelled event: {self._why_empty()}")

    def _examples(self, run: Run, batch: Batch, events: Features) -> Examples:
        kept, classes = events.labelled, self.decoder.classes
        given = [batch.labels[index] for index in kept]
        classes.add(distinct := list(dict.fromkeys(given)), [0] * len(distinct))
        labels = classes.normalised(given)

        times = list(map(batch.decays_from, kept)) if classes.is_timed else []
        places = np.array(run.offsets, np.int64)[kept] - 1
        read = [events.events[index] for index in kept]
        if not self.is_shuffled:
            self.labels.add(labels)
            self.unlabelled += len(events.unlabelled)
            self.skipped += len(events.skipped)
            self.feedback += len(events.feedback)
            self.reject({run.offsets[index]: why for index, why in events.rejects.items()})
            for at, event, label in zip(kept, read, labels, strict=True):
                self._sample.offer(run.offsets[at], label, len(run.values[at]), (event, label))
        keys, firsts = self.repeats.note(read, labels)
        marks = np.array(keys, np.uint64), np.array(firsts, np.bool_)
        return Examples(events.inputs.take(kept), labels, places, times, *marks, read)

    def _why_empty(self) -> str:
        if self.rejected > self.unlabelled + self.skipped:
            record, reject = self.first_rejects[0]
            return f"{self.rejected:,} rejected, first record {record}: {reject.message}"
        if self.feedback:
            return "its labels are feedback by id; join them to their events first"
        if self.skipped:
            return f"{self.skipped:,} skipped, as by a weight of 0 or a blocked labeler"
        if self.unlabelled:
            field = quote(self.config.events.label_field)
            return f"no record has a value for {field}; events.label names the label's field"
        return "it is empty"
