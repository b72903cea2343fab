"""Reading users' values: when two are the same, and when one is missing."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from streamnb import limits
from streamnb.errors import InputError, quote

Event = Mapping[str, Any]

MISSING_NUMBERS = frozenset({"", "nan", "na", "n/a", "?"})
_FLAGS = {"": None, "true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?")
_WHOLE_DECIMAL = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")


def fold(text: str) -> str:
    """NFKC and case folding. Folding can undo the normal form, hence the second pass."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def spell(value: object) -> str:
    """A label or category as text; empty if it is missing.

    >>> [spell(value) for value in (1, 1.0, "1.0", " 010 ", True, None)]
    ['1', '1', '1', '010', 'true', '']
    """
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        number(value)
        return str(int(value) if value == int(value) else value)
    if not isinstance(value, str):
        raise InputError(f"expected text, a number, true or false, not {kind(value)}")
    text = value.strip()
    if len(utf8(text)) > limits.NAME_BYTES:
        raise InputError(f"{quote(text)} is longer than {limits.NAME_BYTES} bytes")
    return _without_zero_fraction(text)


def canonical(value: object, *, case_sensitive: bool = False) -> str:
    """The form in which labels and categories are compared; empty if the value is missing."""
    text = spell(value)
    text = unicodedata.normalize("NFKC", text) if case_sensitive else fold(text)
    return _without_zero_fraction(text.strip())


def label_text(value: object) -> str:
    """A label as it was spelt; empty if there is none."""
    text = spell(value)
    return text if canonical(text) else ""


def flag(value: object) -> bool | None:
    """True or false, however it is spelt; None if it is missing."""
    if (text := canonical(value)) not in _FLAGS:
        raise InputError(f"expected true or false (or yes/no, 1/0), not {quote(value)}")
    return _FLAGS[text]


def _without_zero_fraction(text: str) -> str:
    whole = _WHOLE_DECIMAL.fullmatch(text)
    return whole[1] if whole else text


def number(value: object) -> float:
    """A number, which may come as text; NaN if it is missing."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Decimal):
        value = str(value)
    if value is None:
        return math.nan
    if isinstance(value, str):
        text = fold(value).strip().replace("−", "-")
        if text in MISSING_NUMBERS:
            return math.nan
        if len(text) > limits.NAME_BYTES or not _NUMBER.fullmatch(text):
            raise InputError(f"expected a number, not {quote(value)}")
        value = float(text)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise InputError(f"expected a number, not {kind(value)}")
    if abs(value) > limits.MAGNITUDE:
        raise InputError(f"the number is outside ±{limits.MAGNITUDE:g}")
    return float(value)


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise InputError("the text holds half of a surrogate pair") from None


def kind(value: object) -> str:
    """What a value is, in JSON's words."""
    names = {dict: "an object", list: "a list", str: "text", int: "a number", float: "a number"}
    if value is None or isinstance(value, bool):
        return spell(value) or "null"
    return names.get(type(value), f"a {type(value).__name__}")


def lookup(event: Event, field: str, default: object = None) -> Any:
    """A field's value. A dotted name reaches into nested objects, but a literal key wins."""
    if field in event:
        return event[field]
    dot = field.find(".")
    while dot >= 0:
        inner = event.get(field[:dot])
        if isinstance(inner, dict):
            found = lookup(inner, field[dot + 1 :], ...)
            if found is not ...:
                return found
        dot = field.find(".", dot + 1)
    return default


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
