"""Parsing one field of a whole batch: quickly if all is well, and else naming each fault."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import cycle
from operator import getitem
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamnb import limits
from streamnb.errors import InputError, quote
from streamnb.fields.paths import Event, cells_of
from streamnb.fields.values import as_text, number

_Value = TypeVar("_Value")
_CACHED = 4096

Problems = dict[int, str]
"""Why events of a batch must be rejected, by their index."""
BadValues = dict[tuple[int, str], str]
"""What is wrong with values of a batch, by the event's index and the field."""


def by_event(bad: BadValues) -> Problems:
    """For each event, the first of its bad values."""
    return {at: f"field {quote(field)}: {why}" for (at, field), why in reversed(bad.items())}


class CachedParser(dict[object, _Value]):
    """A parser that keeps its answers, for fields whose values repeat."""

    def __init__(self, parse: Callable[[Any], _Value], most: int = _CACHED) -> None:
        self._parse, self._most = parse, most
        self._by_type = lru_cache(most, typed=True)(parse)

    def __call__(self, value: object) -> _Value:
        return self[value] if isinstance(value, str) else self._parse(value)

    def __missing__(self, value: Any) -> _Value:
        if not (value is None or isinstance(value, str)):
            return self._by_type(value)  # A dict would take true and 1 for the same key.
        parsed = self._parse(value)
        if len(self) >= self._most:
            self.clear()
        if len(value or "") <= limits.NAME_BYTES:
            self[value] = parsed
        return parsed


tenant_name = CachedParser(as_text, most=65_536)
"""Names compare as exact text, since two accounts' ids may differ only in case."""


class _PlainNumbers(msgspec.Struct, array_like=True):
    """Numbers that need no parsing, which msgspec checks in one call."""

    values: list[Annotated[float, msgspec.Meta(ge=-limits.MAGNITUDE, le=limits.MAGNITUDE)] | None]


def parse_each(
    values: Sequence[Any], parse: Callable[[Any], _Value], field: str, problems: BadValues
) -> list[_Value]:
    """Parse a batch of values. `parse` takes None for a missing one."""
    try:
        return list(map(parse.__getitem__ if isinstance(parse, CachedParser) else parse, values))
    except (InputError, TypeError):  # A list or an object cannot be looked up.
        parsed = []
    for index, value in enumerate(values):
        try:
            parsed.append(parse(value))
        except InputError as error:
            problems.setdefault((index, field), str(error))
            parsed.append(parse(None))
    return parsed


def parse_cells(
    cells: list[Any], parsers: list[CachedParser[_Value]], fields: list[str], problems: BadValues
) -> list[_Value]:
    """Parse what `cells_of` gave, each field with its own parser, in one pass if all is well."""
    try:
        return list(map(getitem, cycle(parsers), cells))
    except (InputError, TypeError):
        return _parse_by_field(cells, parsers, fields, problems)


def read_numbers(events: Sequence[Event], fields: list[str], problems: BadValues) -> NDArray[Any]:
    """(events, fields), with NaN for a missing number."""
    if not fields:
        return np.empty((len(events), 0))
    cells = cells_of(events, fields)
    try:
        numbers = msgspec.convert([cells], _PlainNumbers).values
    except msgspec.ValidationError:
        numbers = _parse_by_field(cells, [number] * len(fields), fields, problems)
    return np.array(numbers, np.float64).reshape(-1, len(fields))


def _parse_by_field(cells: Any, parsers: Any, fields: list[str], problems: BadValues) -> list[Any]:
    parsed = list(cells)
    for place, (parse, field) in enumerate(zip(parsers, fields, strict=True)):
        own = slice(place, None, len(fields))
        parsed[own] = parse_each(cells[own], parse, field, problems)
    return parsed
