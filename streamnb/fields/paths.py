"""Finding a field in an event, by a name that may reach into objects and lists."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from streamnb.errors import quote
from streamnb.fields.values import fold

Event = Mapping[str, Any]

_MOST_KEYS = 4_096


class FieldNames:
    """Takes a key that differs from a field only in letter case for that field.

    >>> FieldNames(["amount", "user.id"]).match([{"Amount": 1, "USER": {"Id": 2}}], {})
    [{'amount': 1, 'user': {'id': 2}}]
    """

    def __init__(self, fields: Iterable[str]) -> None:
        inside = defaultdict[str, list[str]](list)
        for field in fields:
            inside.setdefault(field, [])
            for dot in (at for at, char in enumerate(field) if char == "."):
                inside[field[:dot]].append(field[dot + 1 :])
        self._names = {fold(name): name for name in inside}
        self._inside = {
            name: FieldNames(_past_indexes(rest)) for name, rest in inside.items() if rest
        }
        self._exact, self._plain = set(inside), set[object](inside)
        """The second also has the keys that are known to need no other name."""

    def are_plain(self, events: Sequence[Any]) -> bool:
        """Whether these are dicts that are known to need no other names."""
        is_flat = not self._inside and {dict}.issuperset(map(type, events))
        return is_flat and all(map(self._plain.issuperset, events))

    def are_known(self, keys: set[str]) -> bool:
        """The same, of dicts that have only these keys."""
        return not self._inside and self._plain >= keys

    def match(self, events: Sequence[Event], problems: dict[int, str]) -> Sequence[Event]:
        """The events under the fields' own names. `problems` gets those that are ambiguous."""
        if self.are_plain(events):
            return events
        matched = list(events)
        for index, event in enumerate(events):
            try:
                matched[index] = self._matched(event)
            except ValueError as error:
                problems[index] = str(error)
        return matched

    def _matched(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._matched, value))
        if not isinstance(value, Mapping):
            return value
        given: dict[str, str] = {}
        for key in () if self._plain.issuperset(value) else value:
            if key in self._exact or (name := self._names.get(fold(str(key)))) is None:
                if len(self._plain) < _MOST_KEYS and len(str(key)) < 100:
                    self._plain.add(key)
            elif name not in value and given.setdefault(name, key) != key:
                raise ValueError(f"{quote(given[name])} and {quote(key)} are both {quote(name)}")
        if given:
            names = {key: name for name, key in given.items()}
            value = {names.get(key, key): item for key, item in value.items()}
        inner = {key: own._matched(value[key]) for key, own in self._inside.items() if key in value}
        return {**value, **inner} if inner else value


def _past_indexes(paths: list[str]) -> list[str]:
    """With each path that begins by picking an item of a list, what it goes on to."""
    steps = (path.partition(".") for path in paths)
    return [*paths, *(rest for step, _, rest in steps if step.isdecimal() and rest)]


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
    if not fields or "." in "".join(fields):
        return [lookup(event, field) for event in events for field in fields]
    cells, all_of = list[Any](), itemgetter(*fields)
    try:
        for event in events:
            cells += all_of(event)
    except KeyError:  # That is the quicker way only until a field is absent.
        for event in events[len(cells) // len(fields) :]:
            cells += map(event.get, fields)
    return cells
