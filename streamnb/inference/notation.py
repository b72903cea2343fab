"""Finding a sample's columns of numbers and of times, to read them as `run` will."""

import re
from collections.abc import Callable
from typing import Any

from streamnb import limits
from streamnb.errors import quote
from streamnb.fields import amounts, dates
from streamnb.fields.parsing import BadValues
from streamnb.fields.paths import field_values, lookup
from streamnb.fields.values import MISSING_NUMBERS, fold
from streamnb.transports.files import ReadOptions
from streamnb.transports.files.fields import Fields
from streamnb.transports.files.notation import Notation, serial_time

_TIME_NAME = re.compile(
    r"(^|[\W_])date|datum|fecha|when|zeitpunkt|stamp|created|opened|closed|posted|日期|时间|日時|"
    r"(date|time|zeit|[a-z]tag|[\W_](at|on|dt|ts))$|^(day|data|ts)$",
    re.IGNORECASE,
)
"""Only its name tells a spreadsheet's count of whole days from an amount."""


def make_plain(
    events: list[dict[str, Any]], names: list[str], options: ReadOptions, separator: str | None
) -> list[str]:
    """Rewrite these fields' numbers and times in plain notation, and give any warnings."""
    numbers, times = [], []
    for name in names:
        texts = (fold(str(value)[: limits.NAME_BYTES]) for value in field_values(events, name))
        cells = [text for text in map(str.strip, texts) if text not in MISSING_NUMBERS]
        may_be_days = _TIME_NAME.search(name) or 2 * sum(map(_has_clock, cells[:50])) > 50
        if _mostly(_is_time if may_be_days else dates.readings, cells):
            times.append(name)
        elif _mostly(amounts.readings, cells):
            numbers.append(name)
    bad, warnings = BadValues(), list[str]()
    for fields in Fields(numbers=numbers), Fields(times=times):
        notation = Notation(fields, options, separator)
        changes = notation.read(events, [0] * len(events), bad)
        # Unclear times are left out, whereas unclear numbers would pass for other numbers.
        notation.settle(warnings.append, refuses=separator is not None and not fields.times)
        for at, changed in changes.items():
            events[at].update(changed)
    for at, name in bad:
        if name in numbers:  # So that 1.5 under --decimal , does not count as a number.
            events[at][name] = f"{lookup(events[at], name)} (unclear)"
    first = {name: why for (_, name), why in reversed(bad.items())}
    return warnings + [f"column {quote(name)}: {why}" for name, why in first.items()]


def _is_time(cell: str) -> bool:
    return bool(serial_time(cell) or dates.readings(cell))


def _has_clock(cell: str) -> bool:
    """Whether a long fraction is a whole number of seconds of a day, as no amount's would be."""
    digits = found[1] if (found := re.fullmatch(r"[0-9]{5}[.,]([0-9]{6,})", cell)) else ""
    seconds = float(f"0.{digits}") * 86_400
    return bool(digits) and abs(seconds - round(seconds)) < 0.05


def _mostly(fits: Callable[[str], object], cells: list[str]) -> bool:
    """Whether over nine tenths fit. Most columns fail at once, on their first cells."""
    return any(map(fits, cells[:50])) and sum(map(bool, map(fits, cells))) > 0.9 * len(cells)
