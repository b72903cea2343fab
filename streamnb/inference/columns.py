"""Telling what one field holds from its sampled values."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from streamnb import limits
from streamnb.checks.check import Field
from streamnb.checks.order import names_time
from streamnb.errors import InputError, quote
from streamnb.fields.lookalikes import lookalikes
from streamnb.fields.values import MISSING_NUMBERS, canonical, moment, number
from streamnb.inference.numbers import histogram_edges, is_heavy_tailed
from streamnb.model.tables.arrays import Floats
from streamnb.model.tokens import mail

_MOSTLY = 0.9
_EARLIEST = 1e8
_TRUTHS = {"true", "false", "yes", "no", "1", "0"}
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid)|key|index|idx|row|#|nr|no\.?|(sl|sr|s|row|serial)\W*(no|number)\.?"
    r"|serial|unnamed: 0)|.*[a-z](Id|ID)|.*(编号|序号|編號|番号)"
)
_PARTY = re.compile(
    r"sender|recipient|author|user|customer|client|account|member|merchant|device|e-?mail|phone",
    re.IGNORECASE,
)
_RANDOM_CODE = re.compile(r"([a-z]+_)?(?=.*[0-9])(?=.*[a-z])([0-9a-f-]{16,}|[0-9a-z]{20,})")
_NUMBERED = re.compile(r"(.*[^0-9])([0-9]{1,18})")
_LINK = re.compile(r"([a-z]+://|www\.)\S+")
_CODE_NAME = re.compile(r"(?i:(.*[\W_])?(id|zip|zipcode|postcode|code))|.*[a-z](Id|ID|Code)")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|[a-z]{3,4}|[-+]\d\d(:?\d\d)?)?"
_DATE = (
    r"\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?"
    rf"|([a-z]{{3,9}},? )?(\d\d?[- ]{_MONTH}[- ]|{_MONTH} \d\d?,? )\d\d(\d\d)?"
)
_TIMESTAMP = re.compile(rf"({_DATE})([t, ]+{_CLOCK})?|{_CLOCK}")
_WITH_UNIT = re.compile(r"[-(]?[$€£¥]? ?-?\d[\d.,]* ?(%|[$€£¥]|[a-z]{1,3}|[-)])?")
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")


@dataclass
class Column:
    """What a sample shows of one field."""

    name: str
    type: str | None
    """None if it is left out."""
    why: str
    """What it holds: the reason for its type, or for leaving it out."""
    options: dict[str, Any] = field(default_factory=dict)
    """Those of its feature, beside the type."""
    identifies: bool = False
    leaks: bool = False
    """If so it has a type, and is left out all the same."""
    notes: list[str] = field(default_factory=list)
    """The messages of checks, which go above it in the config."""
    warnings: list[str] = field(default_factory=list)

    @property
    def checked(self) -> Field:
        """It as the checks take it."""
        return Field(self.name, self.type or "", self.options.get("clean"))


def describe(name: str, values: Sequence[Any], places: Sequence[int]) -> Column:
    """Judge a field by its values, which come with the numbers of their records."""
    given = [(v, place) for v, place in zip(values, places, strict=True) if not _is_blank(v)]
    present = [value for value, _ in given]
    if not present:
        return Column(name, None, "it is empty")
    if any(isinstance(value, list | dict) for value in present):
        if all(map(_is_words, present)):
            return Column(name, "text", "lists of ready tokens")
        return Column(name, None, "it holds objects, or lists that are not of words or codes")
    if of_mail := _describe_mail(name, present):
        return of_mail
    texts = [_text(value) for value in present]
    distinct = set(texts)
    unique = len(distinct) == len(values)
    if unique and _ID_NAME.fullmatch(name) and max(map(len, texts)) <= limits.NAME_BYTES // 4:
        return _different(name, identifies=True)
    if len(distinct) == 1:
        return Column(name, None, "it is constant")
    if distinct <= _TRUTHS:
        return Column(name, "bernoulli", "true or false")
    if _share(_TIMESTAMP, texts) >= _MOSTLY:
        return _describe_times(name, present)
    numeric = _describe_numbers(name, given, texts, unique=unique)
    return numeric or _describe_strings(name, texts, unique=unique)


def as_number(value: object) -> float | None:
    """NaN if it is missing, None if it is something else."""
    try:
        return number(value)
    except InputError:
        return None


def _describe_mail(name: str, values: list[Any]) -> Column | None:
    texts = [one for one in values[:: len(values) // 300 + 1] if isinstance(one, str)]
    found = {
        "MIME words": sum(mail.decoded(text) != text for text in texts),
        "quoted history": sum(mail.without_history(text).split() != text.split() for text in texts),
    }
    seen = " and ".join(what for what, count in found.items() if count > len(texts) / 50)
    return Column(name, "text", f"mail, with {seen}", {"clean": "email"}) if seen else None


def _describe_numbers(
    name: str, given: list[tuple[Any, int]], texts: list[str], *, unique: bool
) -> Column | None:
    read = [as_number(value) for value, _ in given]
    values = np.array([x for x in read if x is not None and not math.isnan(x)])
    others = [value for (value, _), x in zip(given, read, strict=True) if x is None]
    distinct = len(np.unique(values))
    one_slip = len(others) == 1 and distinct >= 5
    if len(values) <= _MOSTLY * (len(values) + len(others)) and not one_slip:
        return None
    if distinct == 1:
        return None if others else Column(name, None, "it is constant")
    whole = np.array_equal(values, values.round())
    if _is_epoch(name, values):
        return _describe_times(name, [value for value, _ in given])
    if whole and unique and len(values) == len(given) and _is_serial(values, [n for _, n in given]):
        return Column(name, None, "it is a serial number", identifies=not _PARTY.search(name))
    if whole and _are_codes(name, values, texts):
        return None
    span = f"numbers from {values.min():g} to {values.max():g}"
    column = Column(name, "gaussian", span)
    if is_heavy_tailed(values):
        edges = histogram_edges(values)
        column = Column(name, "histogram", f"{span}, far from a bell", {"edges": edges})
    if others:
        column.warnings.append(
            f"holds numbers, but {len(others)} sampled value(s) such as {quote(others[0])} "
            "are not; those records will be rejected"
        )
    return column


def _describe_times(name: str, values: list[Any]) -> Column:
    """A short span would tell only where in the file a record is."""
    try:
        times = np.array([at for at in map(moment, values) if at is not None])
    except InputError:
        times = np.zeros(1)
    if times.min() < _EARLIEST:  # As a spreadsheet's days, or the number 20240131, would be read.
        return Column(name, None, "it is a timestamp, but not in ISO 8601 or seconds since 1970")
    days, hours = np.ptp(times) / 86_400, len(np.unique(times // 3_600 % 24))
    if days >= 2 and hours > 2:
        return Column(name, "time", "times; add `zone` for local hours", {"part": "hour"})
    if days >= 14:
        return Column(name, "time", "dates", {"part": "weekday"})
    return Column(name, None, "it is a timestamp, and spans too little time to learn from")


def _are_codes(name: str, values: Floats, texts: list[str]) -> bool:
    """Whether whole numbers stand for things, or for a few grades, and are not amounts."""
    distinct = len(np.unique(values))
    are_grades = distinct <= 6 and len(values) >= 10 * distinct and np.ptp(values) <= 10
    are_accounts = distinct >= 20 and values.min() >= 1e8 and len(set(map(len, texts))) == 1
    are_padded = any(re.fullmatch("0[0-9]+", text) for text in texts)
    return bool(are_grades or are_accounts or are_padded or _CODE_NAME.fullmatch(name))


def _is_serial(values: Floats, places: list[int]) -> bool:
    """Whether different whole numbers count the records, rather than measure anything."""
    count, span = len(values), np.ptp(values) + 1
    in_step = count >= 4 and np.ptp(values - places) == 0
    rising = count >= 20 and bool((np.diff(values) > 0).all()) and span <= 2 * places[-1]
    # Measurements in so narrow a range would have repeated some twenty times by now.
    return bool(in_step or rising or (count >= 50 and count * count > 40 * span))


def _is_epoch(name: str, values: Floats) -> bool:
    """Seconds (or finer) since 1970, or a date such as 20240131."""
    low, high = values.min(), values.max()
    named = names_time(name)
    if named and low >= 19_000_101 and high <= 21_001_231:
        return True
    first, last = (6e8, 4.2e9) if named else (1.2e9, 2.2e9)
    return any(first <= low / scale and high / scale <= last for scale in (1, 1e3, 1e6, 1e9))


def _describe_strings(name: str, texts: list[str], *, unique: bool) -> Column:
    count, distinct = len(texts), len(set(texts))
    words = sum(len(t.split()) + len(_UNSPACED.findall(t)) // 3 for t in texts) / count
    too_long = max(len(text.encode()) for text in texts) > limits.NAME_BYTES
    repeats = distinct <= min(count / 2, 200)
    if too_long or words >= 8 or (words >= 1.5 and not repeats):
        column = Column(name, "text", f"about {words:.0f} words each")
    elif not repeats and _are_compounds(texts):
        column = Column(name, "text", "addresses or names whose parts recur")
    elif distinct > _MOSTLY * count and (count >= 20 or all(re.search(r"\d", t) for t in texts)):
        column = Column(name, None, "it is different in nearly every record")
        if unique:
            column = _different(name, identifies=_are_issued(texts))
    else:
        column = Column(name, "categorical", f"{distinct:,} values")
        if pair := lookalikes(dict.fromkeys(texts)):
            column.warnings.append(f"has values that look alike: {pair}")
    worded = [text for text in texts if as_number(text) is None]
    if not repeats and worded and _share(_WITH_UNIT, texts) >= _MOSTLY:
        column.identifies = False
        column.warnings.append(
            f"may hold numbers with units or signs, such as {quote(worded[0])}; "
            "write them as plain numbers to use them as numbers"
        )
    elif not repeats and worded and len(worded) < count / 2 and column.type != "text":
        column.warnings += [f"is not read as numbers, because of values such as {quote(worded[0])}"]
    return column


def _different(name: str, *, identifies: bool) -> Column:
    """A sender or a customer may come once in a file, and again the next day."""
    why = "it is different in every record; if it names the event, make it events.id"
    return Column(name, None, why, identifies=identifies and not _PARTY.search(name))


def _are_issued(texts: list[str]) -> bool:
    """Whether codes are random ones, such as UUIDs, or one prefix with a rising number."""
    if _share(_RANDOM_CODE, texts) == 1:
        return True
    parts = [_NUMBERED.fullmatch(text) for text in texts]
    numbers = [int(part[2]) for part in parts if part and parts[0] and part[1] == parts[0][1]]
    return len(numbers) == len(texts) and numbers == sorted(numbers)


def _are_compounds(texts: list[str]) -> bool:
    """Whether values such as links and paths are made of words, some of which tell them apart."""
    parts = [re.findall(r"[^\W_]+", text) for text in texts]
    words = [{part for part in own if part.isalpha()} if len(own) > 1 else set() for own in parts]
    seen = Counter(chain.from_iterable(words))
    telling = sum(any(1 < seen[word] < len(texts) for word in own) for own in words)
    return telling > len(texts) / 2 or _share(_LINK, texts) >= _MOSTLY


def _share(pattern: re.Pattern[str], texts: list[str]) -> float:
    texts = [text for text in texts if text not in MISSING_NUMBERS] or texts
    return sum(len(text) < 64 and bool(pattern.fullmatch(text)) for text in texts) / len(texts)


def _text(value: object) -> str:
    try:
        return canonical(value)
    except InputError:
        return str(value)


def _is_blank(value: object) -> bool:
    if isinstance(value, float):
        return math.isnan(value)
    return value in (None, []) or (isinstance(value, str) and not value.strip())


def _is_words(value: object) -> bool:
    return isinstance(value, str) or (
        isinstance(value, list) and all(item is None or type(item) in (str, int) for item in value)
    )
