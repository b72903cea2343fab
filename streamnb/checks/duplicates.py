"""Rows that repeat an earlier row, as overlapping exports and oversampling make them."""

import math
import string
from collections import Counter
from collections.abc import Sequence
from itertools import chain, compress
from typing import Any

from xxhash import xxh3_64_intdigest

from streamnb.checks.check import Check, Field
from streamnb.checks.edits import Originals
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
        self._unedited = Counter[str]()
        """Of the repeats. Edited ones abound in real streams, so only their effect counts them."""
        self._labels: dict[int, str] = {}
        self._originals, self._contradicted = Originals(), 0

    def note(self, events: Sequence[Event], labels: Sequence[str]) -> tuple[list[int], list[bool]]:
        """Returns a hash that each row shares with its copies, and whether it is the first."""
        keys, firsts, seen = [], [], self._labels
        self.rows.update(labels)
        for (own, text), label in zip(self._contents(events), labels, strict=True):
            keys.append(key := self._originals.of(own, text))
            firsts.append(key not in seen)
            if key in seen:
                self.repeats[label] += 1
                self._unedited[label] += own in seen
                self._contradicted += seen[key] != label
            if len(seen) < _MOST_REMEMBERED:
                seen.setdefault(key, label)
                seen.setdefault(own, label)
        return keys, firsts

    def continued(self) -> "Repeats":
        """For another file, whose rows may also repeat this one's."""
        other = Repeats(self.fields)
        other._labels, other._originals = self._labels, self._originals
        return other

    def are_copies(self, sample: Sequence[Event]) -> bool:
        """Whether the repeats far outnumber those of chance, which new events would bring too."""
        rows, repeats = self.rows.total(), self.repeats.total()
        if len(self._labels) < _FEWEST_FIRSTS or self._contradicted >= _CONTRADICTED * repeats:
            return False
        each = list(
            dict(zip((key for key, _ in self._contents(sample)), sample, strict=True)).values()
        )
        if len(self.fields) == 1 and not _are_phrases(self.fields[0], each):
            return False  # With one value to a row, nothing tells a copy from a coincidence.
        alike = math.prod(_chance_of_match(field, field.values(each)) for field in self.fields)
        by_chance = min(alike * max(rows / 2, len(self._labels)), 1)
        return repeats / rows > 3 * by_chance

    @property
    def are_many(self) -> bool:
        return self._unedited.total() >= _MANY * self.rows.total() or bool(self._oversampled())

    def check(self, sequel: str) -> Check:
        repeats, rows = self.repeats.total(), self.rows.total()
        said = f"{repeats:,} of {rows:,} rows repeat an earlier row's features"
        if name := self._oversampled():
            said += f", as if {quote(name)} had been oversampled"
        return Check("duplicates", [field.name for field in self.fields], f"{said}. {sequel}")

    def _oversampled(self) -> str | None:
        """A class that has far more than its share of them."""
        rows, repeats = self.rows.total(), self._unedited.total()
        for name, own in self._unedited.most_common(1) if len(self.rows) > 1 else ():
            elsewhere = (repeats - own) / (rows - self.rows[name])
            if own >= _FEWEST_FIRSTS and own / self.rows[name] > max(5 * elsewhere, 2 * _MANY):
                return name
        return None

    def _contents(self, events: Sequence[Event]) -> list[tuple[int, str]]:
        """A hash of each event's features, and its text if that alone can make it a copy."""
        texts = [one.values(events) for one in self.fields if one.type == "text"]
        others = [one.values(events) for one in self.fields if one.type != "text"]
        blank = [b""] * len(events)
        joined = (
            " ".join(str(part or "") for part in row) for row in zip(blank, *texts, strict=True)
        )
        rows = zip(joined, zip(blank, *others, strict=True), strict=True)
        return [_content(text, rest) for text, rest in rows]


def distinct(
    fields: Sequence[Field], events: list[Event], labels: list[str]
) -> tuple[list[Event], list[str]]:
    """Without their copies, which would make any value seem a sure sign of its class."""
    repeats = Repeats(fields)
    firsts = repeats.note(events, labels)[1]
    if not repeats.are_copies(events):
        return events, labels
    return list(compress(events, firsts)), list(compress(labels, firsts))


def _content(text: str, rest: tuple[Any, ...]) -> tuple[int, str]:
    letters = text.lower().encode(errors="replace").translate(None, _UNHEEDED)
    if len(words := letters.translate(None, string.digits.encode())) < _DISTINCTIVE:
        return xxh3_64_intdigest(letters + ascii(rest).encode()), ""
    return xxh3_64_intdigest(words), text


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
