"""Parsing one field of a whole batch: quickly if all is well, and else naming each fault."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np

from streamnb import limits
from streamnb.errors import InputError, quote
from streamnb.model.arrays import Floats
from streamnb.model.values import Fields, number

_Value = TypeVar("_Value")
_REMEMBERED = 4096

Problems = dict[int, str]
"""Why events of a batch must be rejected, by their index."""


class Remembering(dict[object, _Value]):
    """A parser that keeps its answers, for fields whose values repeat."""

    def __init__(self, parse: Callable[[Any], _Value]) -> None:
        self._parse = parse
        self._by_type = lru_cache(_REMEMBERED, typed=True)(parse)

    def __call__(self, value: object) -> _Value:
        return self[value] if isinstance(value, str) else self._parse(value)

    def __missing__(self, value: Any) -> _Value:
        if not (value is None or isinstance(value, str)):
            return self._by_type(value)  # To a dict, true is 1.
        parsed = self._parse(value)
        if len(self) >= _REMEMBERED:
            self.clear()
        if len(value or "") <= limits.NAME_BYTES:
            self[value] = parsed
        return parsed


class _PlainNumbers(msgspec.Struct, array_like=True):
    values: list[Annotated[float, msgspec.Meta(ge=-limits.MAGNITUDE, le=limits.MAGNITUDE)] | None]


def parse_each(
    values: Sequence[Any], parse: Callable[[Any], _Value], field: str, problems: Problems
) -> list[_Value]:
    """Parse a batch of values. `parse` takes None for a missing one."""
    try:
        return list(map(parse.__getitem__ if isinstance(parse, Remembering) else parse, values))
    except (InputError, TypeError):  # A list or an object cannot be looked up.
        parsed = []
    for index, value in enumerate(values):
        try:
            parsed.append(parse(value))
        except InputError as error:
            problems.setdefault(index, f"field {quote(field)}: {error}")
            parsed.append(parse(None))
    return parsed


def read_numbers(fields: Fields, names: Sequence[str], problems: Problems) -> Floats:
    """(events, names), with NaN for a missing number."""
    numbers = np.empty((len(next(iter(fields.values()))), len(names)))
    for column, name in enumerate(names):
        values = fields[name]
        try:
            numbers[:, column] = msgspec.convert([values], _PlainNumbers).values
        except msgspec.ValidationError:
            numbers[:, column] = parse_each(values, number, name, problems)
    return numbers
