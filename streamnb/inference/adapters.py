"""What the adapters for scikit-learn and River share: labels of any type, and default features."""

from collections.abc import Container, Iterable, Mapping
from datetime import date
from numbers import Real
from typing import Any

from streamnb.errors import InputError, quote
from streamnb.fields.values import canonical, native


def default_features(
    events: Iterable[Mapping[str, Any]], known: Container[str] = ()
) -> dict[str, str]:
    """A feature for each field that has a value and is not `known`, by the type of its values."""
    columns: dict[str, list[Any]] = {}
    for event in events:
        for name, value in event.items():
            if name not in known and (value := native(value)) is not None and value == value:
                columns.setdefault(name, []).append(value)
    return {name: _type_of(values) for name, values in columns.items()}


def _type_of(values: list[Any]) -> str:
    types = (bool, "bernoulli"), (Real, "gaussian"), (date, "time"), (list | tuple, "text")
    for python_type, name in types:
        if all(isinstance(value, python_type) for value in values):
            return name
    words = sum(len(str(value).split()) for value in values) / len(values)
    repeats = len(set(map(str, values))) <= len(values) / 2
    return "text" if words >= (8 if repeats else 1.5) else "categorical"


class OwnLabels:
    """Gives back each class as the label that it was learned from, and not as a string."""

    def __init__(self) -> None:
        self._by_class: dict[str, Any] = {}

    def add(self, label: Any) -> None:
        if (known := self._by_class.setdefault(canonical(label), label)) != label:
            raise InputError(f"the labels {quote(known)} and {quote(label)} would be one class")

    def __getitem__(self, name: str) -> Any:
        return self._by_class.get(canonical(name), name)
