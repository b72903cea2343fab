"""Reading users' values: when two are the same, and when one is missing."""

import json
import math
import re
import unicodedata
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import numpy as np

from streamnb import limits
from streamnb.errors import InputError, quote
from streamnb.fields import amounts, dates

MISSING_NUMBERS = frozenset(
    {"", "nan", "na", "n/a", "?", "null", "none", "nil", "nat", "<na>", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#null!", "#name?"}  # Of spreadsheets.
)
_FLAGS = {"": None, "true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?")
_EPOCH = re.compile(r"\s*-?[0-9]+(\.[0-9]+)?\s*")
_DATE = re.compile(r"[0-9]{8}(\.0+)?")
_SURROGATE = re.compile("[\ud800-\udfff]")
_WRAPPED = re.compile(r"""\[?\s*\{[^{]*["']choices["']|\[\s*(["']|\]$)""")
_WHOLE_DECIMAL = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")


def fold(text: str) -> str:
    """NFKC and case folding. Folding can undo the normal form, hence the second pass."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def native(value: object) -> object:
    """What a value of NumPy's or of pandas stands for."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    # They are told by name, since pandas need not be installed.
    return None if type(value).__name__ in ("NAType", "NaTType") else value


def as_text(value: object) -> str:
    """A label or category as text; empty if it is missing.

    >>> [as_text(value) for value in (1, 1.0, "1.0", " 010 ", True, None)]
    ['1', '1', '1', '010', 'true', '']
    """
    if not isinstance(value, str):
        value = native(value)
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
    text = as_text(value)
    text = unicodedata.normalize("NFKC", text) if case_sensitive else fold(text)
    return _without_zero_fraction(text.strip())


def label_text(value: object) -> str:
    """A label as it was spelt; empty if there is none. Labelling tools put it in a list.

    >>> [label_text(value) for value in ("spam", ["spam"], ["spam", "Spam"], [])]
    ['spam', 'spam', 'spam', '']
    >>> [label_text(cell) for cell in ('{"choices": ["spam"]}', "['spam']", "[0, 10]")]
    ['spam', 'spam', '[0, 10]']
    """
    if isinstance(value, str) and _WRAPPED.match(value):  # A table's cell can only hold it as text.
        with suppress(ValueError, RecursionError):
            value = json.loads(value if '"' in value else value.replace("'", '"'))
    if isinstance(value, dict):
        value = value.get("choices", value)
    if isinstance(value, list):
        items = (label_text(item) if isinstance(item, dict) else item for item in reversed(value))
        labels = {canonical(item): item for item in items}
        labels.pop("", None)
        if len(labels) > 1:
            raise InputError(f"an event has one label, and this has several: {quote(value)}")
        value = next(iter(labels.values()), None)
    text = as_text(value)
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
    if not isinstance(value, str):
        value = native(value)
    if isinstance(value, Decimal):
        value = str(value)
    if value is None:
        return math.nan
    if isinstance(value, str):
        text = fold(value).strip().replace("−", "-")
        if text in MISSING_NUMBERS:
            return math.nan
        if len(text) <= limits.NAME_BYTES and not _NUMBER.fullmatch(text):
            text = amounts.usual(text) or text
        if len(text) > limits.NAME_BYTES or not _NUMBER.fullmatch(text):
            raise InputError(f"expected a number, not {quote(value)}")
        value = float(text)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise InputError(f"expected a number, not {kind(value)}")
    if abs(value) > limits.MAGNITUDE:
        raise InputError(f"the number is outside ±{limits.MAGNITUDE:g}")
    return float(value)


def moment(value: object) -> float | None:
    """A time as seconds since 1970; None if it is missing. With no zone it is UTC.

    >>> {moment(value) for value in ("2026-01-01T01:00+01:00", 1767225600, "1767225600000")}
    {1767225600.0}
    """
    if type(value := native(value)) is date:
        value = value.isoformat()
    is_blank = isinstance(value, str) and value.strip().lower() in MISSING_NUMBERS
    if value is None or value != value or is_blank:
        return None
    try:
        # Eight digits are a date, as in 20260131, whether they come as text or as a number.
        if isinstance(value, str | int | float) and _DATE.fullmatch(text := str(value).strip()):
            value = text[:8]
        if isinstance(value, str) and (_DATE.fullmatch(value) or not _EPOCH.fullmatch(value)):
            value = _datetime(value.strip())
        if isinstance(value, datetime):
            return value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC).timestamp()
        count = number(value)
        return count / next(unit for unit in (1, 1e3, 1e6, 1e9) if abs(count) < 1e11 * unit)
    except (ValueError, OverflowError, StopIteration):
        raise InputError(
            "expected an ISO 8601 time such as 2026-01-31T09:30:00Z, or seconds or milliseconds "
            f"since 1970, not {quote(value)}"
        ) from None


def _datetime(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return datetime.fromisoformat(dates.usual(fold(text[: limits.NAME_BYTES])) or "")


def weight(value: object) -> float | None:
    """How many times a label counts; None if that is not said."""
    if math.isnan(times := number(value)):
        return None
    if not 0 <= times <= limits.WEIGHT:
        raise InputError(f"a weight is from 0 to {limits.WEIGHT:,.0f}, not {quote(value)}")
    return times


def mended(value: Any) -> Any:
    r"""A JSON value that can be written, with U+FFFD for whatever in it is not text.

    >>> mended({"preview": "hi \ud83d"}) == {"preview": "hi \ufffd"}
    True
    """
    return json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise InputError("the text holds half of a surrogate pair") from None


def kind(value: object) -> str:
    """What a value is, in JSON's words."""
    names = {dict: "an object", list: "a list", str: "text", int: "a number", float: "a number"}
    if value is None or isinstance(value, bool):
        return as_text(value) or "null"
    return names.get(type(value), f"a {type(value).__name__}")


def iso_time(seconds: float) -> str:
    """
    >>> iso_time(86_400.25)
    '1970-01-02T00:00:00.250Z'
    """
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
