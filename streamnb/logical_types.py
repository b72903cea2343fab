"""Times and decimals that travel as plain numbers or bytes, which only a schema tells apart.

Avro, Kafka Connect and Debezium each have their own names for them.
"""

from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

import numpy as np

from streamnb.errors import InputError

DECIMAL = "org.apache.kafka.connect.data.Decimal"
VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"

_MOST_BYTES = 512
"""Over 1,200 digits. Converting more takes time in the square of the length."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLI, _MICRO, _NANO = 10**3, 10**6, 10**9


def decimal(unscaled: bytes, scale: int) -> Decimal:
    r"""A number from its digits in two's complement, and how many of them follow the point.

    >>> decimal(b"\x04\xe2", 2)
    Decimal('12.50')
    """
    if len(unscaled) > _MOST_BYTES:
        raise InputError(f"a decimal is longer than {_MOST_BYTES} bytes")
    return Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")


def single(value: float) -> float:
    """A 32-bit float as the shortest decimal that gives it, which is what was written.

    >>> single(0.699999988079071)
    0.7
    """
    return float(str(np.float32(value)))


def _instant(per_second: int, count: int) -> datetime:
    if abs(count) >= 2**63 - 1:  # In nanoseconds, infinity would pass for a time in 2262.
        raise OverflowError
    return _EPOCH + timedelta(microseconds=count * _MICRO // per_second)


def _local(per_second: int, count: int) -> datetime:
    return _instant(per_second, count).replace(tzinfo=None)


def _time(per_second: int, count: int) -> time:
    return _instant(per_second, count).time()


def _date(days: int) -> date:
    return _EPOCH.date() + timedelta(days)


_OF_NUMBER: dict[str, Callable[[Any], object]] = {
    "float": single,
    "date": _date,
    "time-millis": partial(_time, _MILLI),
    "time-micros": partial(_time, _MICRO),
    "timestamp-millis": partial(_instant, _MILLI),
    "timestamp-micros": partial(_instant, _MICRO),
    "timestamp-nanos": partial(_instant, _NANO),
    "local-timestamp-millis": partial(_local, _MILLI),
    "local-timestamp-micros": partial(_local, _MICRO),
    "local-timestamp-nanos": partial(_local, _NANO),
    "org.apache.kafka.connect.data.Date": _date,
    "org.apache.kafka.connect.data.Time": partial(_time, _MILLI),
    "org.apache.kafka.connect.data.Timestamp": partial(_instant, _MILLI),
    "io.debezium.time.Date": _date,
    "io.debezium.time.Time": partial(_time, _MILLI),
    "io.debezium.time.MicroTime": partial(_time, _MICRO),
    "io.debezium.time.NanoTime": partial(_time, _NANO),
    "io.debezium.time.Timestamp": partial(_instant, _MILLI),
    "io.debezium.time.MicroTimestamp": partial(_instant, _MICRO),
    "io.debezium.time.NanoTimestamp": partial(_instant, _NANO),
}
NAMES = frozenset({*_OF_NUMBER, "decimal", DECIMAL, VARIABLE_DECIMAL, "uuid"})


def interpreted(name: str, value: Any, parameters: Mapping[str, Any]) -> object:
    """What a value of one of the NAMES stands for. A type that does not fit it is ignored.

    >>> [str(interpreted("io.debezium.time.Date", days, {})) for days in (20_454, "x", 2**31 - 1)]
    ['2026-01-01', 'x', 'None']
    """
    try:
        if name in _OF_NUMBER:
            return _OF_NUMBER[name](value) if type(value) in (int, float) else value
        if name == "uuid":
            return UUID(bytes=value) if isinstance(value, bytes) else UUID(str(value))
        if name == VARIABLE_DECIMAL:
            return decimal(value["value"], value["scale"])
        return decimal(value, int(parameters.get("scale", 0)))
    except OverflowError:  # Databases write infinity as a time beyond the year 9999.
        return None
    except InputError:
        raise
    except (ArithmeticError, KeyError, TypeError, ValueError):
        return value
