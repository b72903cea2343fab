"""Kafka Connect's JSON, in which each key and value is a `payload` beside its `schema`."""

from base64 import b64decode
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from streamnb.logical_types import DECIMAL, NAMES, VARIABLE_DECIMAL, interpreted

PARTS = {"schema", "payload"}
_NOT_PLAIN = {"name", "fields", "values", "items"}


def unwrapped(message: Any, *, keeps_wrapper: bool) -> Any:
    """The payload, with its times and decimals read by their names. Other JSON stays as it is.

    >>> day = {"type": "int32", "name": "io.debezium.time.Date"}
    >>> unwrapped({"schema": day, "payload": 20_454}, keeps_wrapper=False)
    '2026-01-01'
    """
    if not isinstance(message, dict) or message.keys() != PARTS:
        return message
    payload = _typed(message["payload"], message["schema"])
    return message | {"payload": payload} if keeps_wrapper else payload


def _typed(value: Any, schema: Any) -> Any:
    match value, schema:
        case _, {"name": str(name)} if name in NAMES:
            return _logical(name, value, schema.get("parameters"))
        case dict(), {"fields": list(fields)}:
            for field in fields:
                is_plain = not isinstance(field, dict) or _NOT_PLAIN.isdisjoint(field)
                if not is_plain and (key := str(field.get("field"))) in value:
                    value[key] = _typed(value[key], field)
        case dict(), {"values": inner}:
            return {key: _typed(item, inner) for key, item in value.items()}
        case list(), {"items": inner}:
            return [_typed(item, inner) for item in value]
    return value


def _logical(name: str, value: Any, parameters: Any) -> Any:
    raw = value
    with suppress(KeyError, TypeError, ValueError):  # A converter can write a decimal as a number.
        if name == DECIMAL:
            raw = b64decode(value, validate=True)
        elif name == VARIABLE_DECIMAL:
            raw = value | {"value": b64decode(value["value"], validate=True)}
    found = interpreted(name, raw, parameters if isinstance(parameters, dict) else {})
    if isinstance(found, Decimal):
        return float(found) if found.as_tuple().exponent else int(found)
    return value if found is raw else msgspec.to_builtins(found)
