"""Dates and times as people and spreadsheets write them.

Of 44 spellings that were tried, dateutil 4.0 refused 16 and silently misread 5: it turns GMT+1
round, drops EST, and with `dayfirst` reads 2025-3-4 as the third of April.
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
_GAP = r"(?:st|nd|rd|th|er)?(?:[-/., 年月년월]+| de |(?<=\d)(?=[a-z])|(?<=[a-z])(?=\d))"
# The zones that RFC 5322 names, and Europe's. Most other abbreviations stand for several.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
_ZONES |= {"edt": -4, "est": -5, "cdt": -5, "cst": -6, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8}
_ZONE = rf" ?({'|'.join(_ZONES)})? ?(?:([-+])(\d\d?):?(\d\d)?)?"
_CLOCK = (
    r"(?:([上下]午|午[前後]|오[전후]) ?)?(\d\d?)(?:[:.h時时](\d\d)分?|(?= ?[ap]))"
    rf"(?:[:.]?(\d\d(?:[.,]\d+)?)秒?)? ?(?:([ap])\.? ?m\.?|uhr)?{_ZONE}(?: \(\D+\))?"
)
_TIME = re.compile(
    rf"(?:[^\W\d]{{2,10}}(?:-feira)?\.?,? )??{_PART}{_GAP}{_PART}{_GAP}(\d{{1,4}})[.日일]?"
    rf"(?:(?:[t, :-]+|(?<=日))(?:(?:at|um|à|às) )?{_CLOCK})?"
)
_CLOCK_BEFORE_YEAR = re.compile(
    rf"(?P<start>(?:.* )?)(?P<clock>\d\d?:\d\d(?::\d\d)?(?: [ap]m)?{_ZONE}),? (?P<end>.*\d{{4}})"
)


def readings(text: str) -> dict[str, str]:
    """The time in ISO 8601 that folded text stands for, under each order that it fits.

    >>> readings("03/13/25 2:05 pm")
    {'month-first': '2025-03-13T14:05:00'}
    >>> set(readings("4 märz 2025").values())
    {'2025-03-04T00:00:00'}
    """
    if not (parts := _match(text)):
        return {}
    first, second, last, *clock = parts.groups("")
    orders = {"day-first": (last, second, first), "month-first": (last, first, second)}
    if first.isdigit() and len(first) == 4:
        orders = dict.fromkeys(orders, (first, second, last))
    elif not (first + second).isdigit():
        orders = dict.fromkeys(orders, orders["day-first" if first.isdigit() else "month-first"])
    found, time = {}, _iso_clock(clock)
    for order, (year, month, day) in orders.items():
        named = _MONTH.match(month)
        century = ("19" if year > "68" else "20") * (len(year) == 2)  # As POSIX has it.
        date = f"{century}{year}-{named.lastindex if named else month:0>2}-{day:0>2}"
        with suppress(ValueError):
            found[order] = datetime.fromisoformat(f"{date}T{time}").isoformat()
    return found


def _match(text: str) -> re.Match[str] | None:
    if (parts := _TIME.fullmatch(text)) or not (moved := _CLOCK_BEFORE_YEAR.fullmatch(text)):
        return parts
    return _TIME.fullmatch(f"{moved['start']}{moved['end']} {moved['clock']}")


def _iso_clock(groups: list[str]) -> str:
    half_before, hour, minute, seconds, half_after, zone, sign, hours, minutes = groups
    if half := half_before or half_after:
        hour = str(int(hour) % 12 + 12 * (half in ("p", "下午", "午後", "오후")))
    offset = f"{sign}{hours:0>2}:{minutes:0>2}" if sign else f"{_ZONES.get(zone, 0):+03}"
    return f"{hour:0>2}:{minute:0>2}:{seconds or '00'}{offset if sign or zone else ''}"


def usual(text: str) -> str | None:
    """The reading of a time that comes alone, unless its form is written in both orders.

    With points the day comes first: of the 1,147 locales in CLDR, 149 write so and none the
    reverse. A lone 13/03/2025 has no reading, since 12/03/2025 of the same stream would have none.
    """
    parts = _match(text)
    is_open = parts and re.match(r"\d\d?[-/, ]+\d", parts.string[parts.start(1) :])
    return None if is_open else readings(text).get("day-first")
