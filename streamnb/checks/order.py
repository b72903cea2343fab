"""Telling a file that is grouped by label from a stream in time order."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from streamnb.checks.check import Check, Field
from streamnb.errors import InputError, quote
from streamnb.fields import dates
from streamnb.fields.labels_seen import LabelsSeen
from streamnb.fields.paths import Event, field_values
from streamnb.fields.values import fold, moment, number
from streamnb.transports.files.fields import leaves

_TIME_NAME = re.compile(
    r"time|dat(e|um)|fecha|epoch|created|stamp|日期|时间|日時|(^|[\W_])(ts|t|at|on|day|zeit)$",
    re.IGNORECASE,
)
_OTHER_WORDS = re.compile(r"(?i)sentiment|centimet|multimedia|candidate|validate|mandate")
_FEWEST_TIMES, _FEWEST_NAMES = 5, 10
_DISPLACED = 0.05
"""A class's rows may lie this share of the file, on average, from their places in time order."""


class Grouping(NamedTuple):
    """The field by which a file's rows are sorted, which puts its labels in runs."""

    field: str
    is_label: bool
    is_mild: bool = False
    """If so the runs are short, and mislead only a model that forgets."""

    def check(self, sequel: str) -> Check:
        by = "label" if self.is_label else f"{quote(self.field)}, which puts their labels in runs"
        return Check("sorted", [self.field], f"The rows are sorted by {by}. {sequel}")


def grouping(
    seen: LabelsSeen,
    label: str,
    fields: Sequence[Field],
    events: Sequence[Event],
    labels: Sequence[str],
) -> Grouping | None:
    """`seen` has all the file's labels. The events are a sample of it, in its order."""
    found = None
    if seen.is_sorted or seen.are_batched:
        found = Grouping(label, is_label=True, is_mild=not seen.is_sorted)
    elif seen.come_in_runs:
        sorted_by = (field.name for field in fields if _is_alphabetical(field, events))
        found = next((Grouping(name, is_label=False) for name in sorted_by), None)
    return None if found and _time_column(events, label, labels) else found


def names_time(field: str) -> bool:
    """Only its name tells a number that is a time from one that is an id or an amount.

    >>> [names_time(name) for name in ("orderDate", "validated_at", "sentiment", "candidate_id")]
    [True, True, False, False]
    """
    return bool(_TIME_NAME.search(_OTHER_WORDS.sub(" ", field)))


def _is_alphabetical(field: Field, events: Sequence[Event]) -> bool:
    """Values with digits in them are passed over, since they may count weeks or versions."""
    if field.type not in ("text", "categorical"):
        return False
    starts = (str(value or "")[:8].lower() for value in field_values(events, field.name))
    names = [name for name, _ in groupby(one for one in starts if not re.search(r"\d", one))]
    falls = sum(after < before for before, after in pairwise(names))
    return len(names) >= _FEWEST_NAMES and min(falls, len(names) - falls) <= len(names) / 10


def _time_column(events: Sequence[Event], label: str, labels: Sequence[str]) -> str | None:
    """A field whose times rise or fall all along these events, which are in their file's order.

    Two exports, one pasted under the other, each rise as well. So it goes by each row's rank.
    """
    classes = np.unique(labels, return_inverse=True)[1]
    names = dict.fromkeys(name for event in events[:50] for name, _ in leaves(dict(event)))
    for name in (name for name in names if fold(name) != fold(label)):
        for times in _readings(name, field_values(events, name)):
            known = np.flatnonzero(~np.isnan(times))
            if len(known) < 0.9 * len(times) or len(np.unique(times[known])) < _FEWEST_TIMES:
                continue
            for direction in (1, -1):
                order = np.argsort(direction * times[known], kind="stable")
                moves, own = np.abs(order - np.arange(len(order))), classes[known][order]
                if (np.bincount(own, moves) <= _DISPLACED * len(order) * np.bincount(own)).all():
                    return name
    return None


def _readings(name: str, values: list[Any]) -> Iterator[Any]:
    """The column in seconds, with the day first and with the month first; NaN for no time."""
    is_named = names_time(name)
    for order in ("day-first", "month-first"):
        if any(_seconds(value, order, is_named) is not None for value in values[:20]):
            yield np.array([_seconds(value, order, is_named) for value in values], np.float64)


def _seconds(value: object, order: str, is_named: bool) -> float | None:
    with suppress(InputError):
        count = number(value)
        return count if is_named else None
    with suppress(InputError):
        local = isinstance(value, str) and dates.readings(fold(value[:64]).strip()).get(order)
        return moment(local or value)
    return None
