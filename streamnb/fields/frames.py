"""The frames and series of pandas and Polars as events, without importing either."""

from collections.abc import Mapping, Sequence
from typing import Any

from streamnb.errors import InputError, quote
from streamnb.fields.paths import Event
from streamnb.fields.values import kind


def events_of(given: Any, fields: Sequence[str]) -> Sequence[Event]:
    """A series holds whole events, or else the field of its name, or else the model's only one."""
    if isinstance(given, list | tuple):
        return given
    if hasattr(given, "columns"):
        names = list(map(str, given.columns))
        for name in (name for name in fields if names.count(name) > 1):
            raise InputError(f"several columns are named {quote(name)}")
        is_polars = hasattr(given, "iter_rows")
        rows = given.iter_rows() if is_polars else given.itertuples(index=False, name=None)
        return [dict(zip(names, row, strict=True)) for row in rows]
    if not hasattr(given, "to_list"):
        raise InputError(f"expected a list of dicts, a frame or a series, not {kind(given)}")
    values: list[Any] = given.to_list()
    if given.name not in fields and any(isinstance(value, Mapping) for value in values):
        return values
    name = fields[0] if len(fields) == 1 else given.name
    return [{name: value} for value in values]


def event_of(given: Any) -> Event:
    """One event, which may be a row of a pandas frame."""
    if type(given) is dict or not hasattr(given, "to_dict"):
        return given  # type: ignore[no-any-return]
    return {str(name): value for name, value in given.items()}
