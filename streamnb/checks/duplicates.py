"""Rows that repeat an earlier row, as overlapping exports and oversampling make them."""

import math
import string
from collections import Counter
from collections.abc import Sequence
from itertools import chain, compress
from typing import Any

from xxhash import xxh3_64_intdigest

from streamnb.checks.check import Check, Field
from streamnb.errors import quote
from streamnb.fields.paths import Event

_MOST_REMEMBERED = 1_000_000
_FEWEST_FIRSTS = 50
_MANY = 0.15
"""Real streams repeat themselves too: a tenth of the SMS Spam Collection does."""
_UNHEEDED = (string.punctuation + string.whitespace).encode()
_DISTINCTIVE = 30
"""Texts of so many bytes make a row a copy, even if its numbers or other fields differ."""
_ENOUGH_FIELDS = 4
_CONTRADICTED = 0.15
"""Copies keep their labels, so repeats that change theirs more often are events of their own."""


class Repeats:
    """Follows a file, and tells the first of each kind of row from those that repeat it."""

    def __init__(self, fields: Sequence[Field]) -> None:
        # A copy may have been exported at another time, if there is enough else to know it by.
        timeless = [field for field in fields if field.type != "time"]
        self.fields = timeless if len(timeless) >= _ENOUGH_FIELDS else fields
        self.rows, self.repeats = Counter[str](), Counter[str]()
        """Both are by class."""
        self._labels: dict[int, str] = {}
        self._contradicted = 0

    def firsts(self, keys: Sequence[int], labels: Sequence[str]) -> list[bool]:
        """Note more rows. Returns whether each is the first with its features."""
        found, seen = [], self._labels
        self.rows.update(labels)
        for key, label in zip(keys, labels, strict=True):
            found.append(is_first := key not in seen)
            if not is_first:
                self.repeats[label] += 1
                self._contradicted += seen[key] != label
            elif len(seen) < _MOST_REMEMBERED:
                seen[key] = label
        return found

    def continued(self) -> "Repeats":
        """For another file, whose rows may also repeat this one's."""
        other = Repeats(self.fields)
        other._labels = self._labels
        return other

    def are_copies(self, sample: Sequence[Event]) -> bool:
        """Whether the repeats far outnumber those of chance, which new events would bring too."""
        rows, repeats = self.rows.total(), self.repeats.total()
        if len(self._labels) < _FEWEST_FIRSTS or self._contradicted >= _CONTRADICTED * repeats:
            return False
        each = list(dict(zip(self.keys(sample), sample, strict=True)).values())
        if len(self.fields) == 1 and not _are_phrases(self.fields[0], each):
            return False  # With one value to a row, nothing tells a copy from a coincidence.
        alike = math.prod(_chance_of_match(field, field.values(each)) for field in self.fields)
        by_chance = min(alike * max(rows / 2, len(self._labels)), 1)
        return repeats / rows > 3 * by_chance

    @property
    def are_many(self) -> bool:
        return self.repeats.total() >= _MANY * self.rows.total() or bool(self._oversampled())

    def check(self, sequel: str) -> Check:
        repeats, rows = self.repeats.total(), self.rows.total()
        said = f"{repeats:,} of {rows:,} rows repeat an earlier row's features"
        if name := self._oversampled():
            said += f", as if {quote(name)} had been oversampled"
        return Check("duplicates", [field.name for field in self.fields], f"{said}. {sequel}")

    def _oversampled(self) -> str | None:
        """A class that has far more than its share of them."""
        rows, repeats = self.rows.total(), self.repeats.total()
        for name, own in self.repeats.most_common(1) if len(self.rows) > 1 else ():
            elsewhere = (repeats - own) / (rows - self.rows[name])
            if own >= _FEWEST_FIRSTS and own / self.rows[name] > max(5 * elsewhere, 2 * _MANY):
                return name
        return None

    def keys(self, events: Sequence[Event]) -> list[int]:
        """A hash of each event's features."""
        texts = [map(_letters, one.values(events)) for one in self.fields if one.type == "text"]
        others = [one.values(events) for one in self.fields if one.type != "text"]
        blank = [b""] * len(events)
        joined = map(b"".join, zip(blank, *texts, strict=True))
        rows = zip(joined, zip(blank, *others, strict=True), strict=True)
        return [_key(text, rest) for text, rest in rows]


def distinct(
    fields: Sequence[Field], events: list[Event], labels: list[str]
) -> tuple[list[Event], list[str]]:
    """Without their copies, which would make any value seem a sure sign of its class."""
    repeats = Repeats(fields)
    firsts = repeats.firsts(repeats.keys(events), labels)
    if not repeats.are_copies(events):
        return events, labels
    return list(compress(events, firsts)), list(compress(labels, firsts))


def _key(text: bytes, rest: tuple[Any, ...]) -> int:
    words = text.translate(None, string.digits.encode())
    return xxh3_64_intdigest(words if len(words) >= _DISTINCTIVE else text + ascii(rest).encode())


def _letters(value: object) -> bytes:
    return str(value or "").lower().encode(errors="replace").translate(None, _UNHEEDED)


def _are_phrases(field: Field, events: Sequence[Event]) -> bool:
    texts = map(str, field.values(events))
    return field.type == "text" and any(" " in text or not text.isascii() for text in texts)


def _chance_of_match(field: Field, values: list[Any]) -> float:
    """That two events have the same value, a text being words that are drawn one by one."""
    draws, items = 1.0, list(map(str, values))
    if field.type == "text" and sum(map(len, items)) >= _DISTINCTIVE * len(items):
        return 0.0
    if field.type == "text":
        items = list(chain.from_iterable(map(str.split, items)))
        draws = len(items) / len(values)
    counts, total = Counter(items).values(), max(len(items), 2)
    if field.type == "categorical":  # Even a value that is here once may come again.
        return sum(count * count for count in counts) / total**2
    return float((sum(count * (count - 1) for count in counts) / (total * (total - 1))) ** draws)
