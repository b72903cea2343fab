"""Dates and times as people and spreadsheets write them.

dateutil 4.0 takes `1.5` and `may` for dates, swaps day and month silently where the order that it
is given does not fit, and with `dayfirst` reads 2025/03/04 as the third of April.
"""

import re
from contextlib import suppress
from datetime import datetime

# How each month's name begins in English, German, French, Spanish, Portuguese, Italian and Dutch.
_MONTHS = (
    "j[aä]n|ene|gen f[eé][bv] m[aä]r|mr[tz]|maa a[pbv]r ma[yig]|mei jui?n|giu jui?l|lug "
    "aug|ago|ao[uû] se[pt] o[ckut]t nov d[eéi][cz]"
)
_MONTH = re.compile("|".join(f"({start})" for start in _MONTHS.split()))
_PART = rf"(\d{{1,4}}|(?:{_MONTHS.replace(' ', '|')})[^\W\d]{{0,7}})"
_GAP = "(?:st|nd|rd|th)?(?:[-/., 年月]+| de )"
_TIME = re.compile(
    rf"(?:[^\W\d]{{2,10}}\.?,? )??{_PART}{_GAP}{_PART}{_GAP}(\d{{1,4}})[.日]?"
    r"(?:[t, :-]+(?:at )?(\d\d?)[:.](\d\d)(?:[:.](\d\d(?:[.,]\d+)?))? ?(?:([ap])\.? ?m\.?)?"
    r" ?(?:z|utc|gmt)? ?([-+]\d\d:?(?:\d\d)?)?)?"
)


def readings(text: str) -> dict[str, str]:
    """The time in ISO 8601 that folded text stands for, under each order that it fits.

    >>> readings("03/13/25 2:05 pm")
    {'month-first': '2025-03-13T14:05:00'}
    >>> set(readings("4 märz 2025").values())
    {'2025-03-04T00:00:00'}
    """
    if not (parts := _TIME.fullmatch(text)):
        return {}
    first, second, last, hour, minute, seconds, half, zone = parts.groups("")
    if half:
        hour = str(int(hour) % 12 + 12 * (half == "p"))
    clock = f"{hour:0>2}:{minute:0>2}:{seconds or '00'}{zone}"
    orders = {"day-first": (last, second, first), "month-first": (last, first, second)}
    if first.isdigit() and len(first) == 4:
        orders = dict.fromkeys(orders, (first, second, last))
    elif not (first + second).isdigit():
        orders = dict.fromkeys(orders, orders["day-first" if first.isdigit() else "month-first"])
    found = {}
    for order, (year, month, day) in orders.items():
        named = _MONTH.match(month)
        century = ("19" if year > "68" else "20") * (len(year) == 2)  # As POSIX has it.
        date = f"{century}{year}-{named.lastindex if named else month:0>2}-{day:0>2}"
        with suppress(ValueError):
            found[order] = datetime.fromisoformat(f"{date}T{clock}").isoformat()
    return found


def usual(text: str) -> str | None:
    """The reading of a time that comes alone, unless its form is written in both orders.

    With points the day comes first: of the 1,147 locales in CLDR, 149 write so and none the
    reverse. A lone 13/03/2025 has no reading, since 12/03/2025 of the same stream would have none.
    """
    is_open = re.match(r"\D*\d\d?([-/, ])\d\d?\1", text)
    return None if is_open else readings(text).get("day-first")
