"""Finding a field in an event, by a name that may reach into objects and lists."""

from collections.abc import Mapping, Sequence
from typing import Any

Event = Mapping[str, Any]


def lookup(event: Event, field: str, default: object = None) -> Any:
    """A field's value. A dotted name is a path, but a key that is spelt just so wins.

    In a list, a number picks one item, and a name is looked up in all of them.

    >>> order = {"items": [{"sku": "a"}, {"sku": "b"}, {}]}
    >>> lookup(order, "items.1.sku"), lookup(order, "items.sku"), lookup(order, "items.7.sku")
    ('b', ['a', 'b'], None)
    """
    if field in event:
        return event[field]
    dot = field.find(".")
    while dot >= 0:
        found = _inside(event.get(field[:dot]), field[dot + 1 :])
        if found is not ...:
            return found
        dot = field.find(".", dot + 1)
    return default


def _inside(value: object, path: str) -> Any:
    """What a path leads to, or else the ellipsis."""
    if isinstance(value, dict):
        return lookup(value, path, ...)
    if not isinstance(value, list):
        return ...
    step, _, rest = path.partition(".")
    if step.isdecimal():
        item = value[int(step)] if int(step) < len(value) else ...
        return _inside(item, rest) if rest else item
    found = [one for item in value if (one := _inside(item, path)) is not ...]
    flat = [part for one in found for part in (one if isinstance(one, list) else [one])]
    return flat if found else ...


def field_values(events: Sequence[Event], field: str) -> list[Any]:
    """One field of every event, None where it is absent."""
    if "." in field:
        return [lookup(event, field) for event in events]
    return [event.get(field) for event in events]


def cells_of(events: Sequence[Event], fields: Sequence[str]) -> list[Any]:
    """These fields of the first event, then of the second, and so on; None where one is absent.

    >>> cells_of([{"a": 1, "b": 2}, {"b": 4}], ["a", "b"])
    [1, 2, None, 4]
    """
    if len(fields) == 1:
        return field_values(events, fields[0])
    if "." in "".join(fields):
        return [lookup(event, field) for event in events for field in fields]
    cells: list[Any] = []
    for event in events:
        cells += map(event.get, fields)
    return cells
