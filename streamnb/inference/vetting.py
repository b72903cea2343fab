"""Holding the columns against the labels: codes, leaks, order and duplicates."""

from collections.abc import Iterable, Iterator
from itertools import compress

import numpy as np

from streamnb.checks.check import Check
from streamnb.checks.duplicates import Repeats, distinct
from streamnb.checks.leaks import find_leak
from streamnb.checks.order import grouping
from streamnb.fields.labels_seen import LabelsSeen
from streamnb.fields.paths import Event, field_values
from streamnb.inference.columns import Column, as_number
from streamnb.inference.numbers import are_codes
from streamnb.inference.sample import Sample, class_of
from streamnb.transports.files import Reader
from streamnb.transports.files.fields import parse_object

_WORTH_A_PASS = 0.02
"""A long file is read again to count its repeats if this share of its rows seem to be such."""


class Vetting:
    """The labelled events of a sample, and the checks that `init` makes on them."""

    def __init__(self, sample: Sample, features: list[Column]) -> None:
        self._sample, label = sample, sample.label
        self._events, self._labels = _labelled(sample.events, label)
        fields = [column.checked for column in features]
        self._grouping = grouping(sample.labels, label, fields, self._events, self._labels)
        self._distinct = distinct(fields, self._events, self._labels)

    @property
    def drifts(self) -> bool:
        """Whether the labels come in runs that neither sorting nor copies account for."""
        if self._grouping or not self._sample.labels.come_in_runs:
            return False
        (firsts := LabelsSeen()).add(labels := self._distinct[1])
        return firsts.come_in_runs or len(labels) > 0.9 * len(self._labels)

    def find_codes(self, features: list[Column]) -> None:
        """Make categories of the numbers that are names."""
        events, labels = self._distinct
        for column in (one for one in features if one.checked.is_numeric):
            values = np.array(list(map(as_number, field_values(events, column.name))), np.float64)
            known = ~np.isnan(values)
            if are_codes(values[known], list(compress(labels, known))):
                column.type, column.options = "categorical", {}
                column.why = f"{len(np.unique(values[known])):,} codes, whose size means nothing"

    def leaks(self, features: list[Column]) -> Iterator[Check]:
        """Mark the columns that give the label away, to be left out unless no other remains."""
        found = [(one, find_leak(one.checked, *self._distinct)) for one in features]
        has_other = not all(leak and leak.is_whole for _, leak in found)
        for column, leak in found:
            if leak and leak.is_whole and has_other:
                column.leaks, column.why = True, f"it gives the label away: {leak.how}"
                yield leak.check(
                    "It is left out: put it back only if new events come with that too."
                )
            elif leak:
                column.notes.append(leak.check().message)
                yield leak.check()

    def order(self) -> Iterator[Check]:
        if self._grouping and not self._grouping.is_mild:
            yield self._grouping.check("That is not drift, and `evaluate` will shuffle them.")

    def duplicates(self, features: list[Column], reader: Reader) -> Iterator[Check]:
        repeats = Repeats([column.checked for column in features])
        repeats.note(self._events, self._labels)
        if not repeats.are_copies(self._events):
            return
        # A row's copy is in the sample only as often as any row is.
        drawn = len(self._events) / self._sample.labels.counts.total()
        share = repeats.repeats.total() / (len(self._events) * drawn)
        if drawn < 1 and share >= _WORTH_A_PASS and not reader.piped:
            repeats = Repeats(repeats.fields)
            for records in reader.read(checking=True):
                events = filter(None, map(parse_object, records.values))
                repeats.note(*_labelled(events, self._sample.label))
        if repeats.are_many and repeats.are_copies(self._events):
            yield repeats.check("`evaluate` will score them apart, but `run` would learn each.")


def _labelled(events: Iterable[Event], label: str) -> tuple[list[Event], list[str]]:
    labels = list(map(class_of, field_values(events := list(events), label)))
    return list(compress(events, labels)), list(filter(None, labels))
