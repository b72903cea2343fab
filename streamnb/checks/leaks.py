"""Noticing a field that gives the label away, and so was probably filled in after it."""

import random
from collections import Counter
from collections.abc import Sequence
from itertools import compress, pairwise
from typing import Any, NamedTuple

from streamnb.checks.check import Check, Field
from streamnb.checks.stamps import lookup_mistakes, stamps
from streamnb.errors import InputError, quote
from streamnb.fields.paths import Event
from streamnb.fields.values import MISSING_NUMBERS, number

_BLANKS = MISSING_NUMBERS | {"-", "--", "–", "—", "[]", "(blank)", "(none)", "nat"}
_PENDING = {"open", "pending", "new", "unknown", "unassigned", "tbd", "in progress", -1.0}
_FEWEST = 10
"""Rows on the rarer side. With fewer, an honest field may be perfect by chance."""
_TOLERANCE = 0.05
"""A leak makes at most this share of the mistakes of always guessing the commonest class."""
_SHOWN = 4


class Leak(NamedTuple):
    """How a field gives the label away."""

    field: str
    how: str
    is_whole: bool = True
    """If not, it is a text that is of use without a few of its tokens."""

    def check(self, sequel: str | None = None) -> Check:
        remedy = "Leave it out" if self.is_whole else "Take those tokens out of the file"
        sequel = sequel or f"{remedy}, unless new events come with that too."
        return Check(
            "leak", [self.field], f"{quote(self.field)} gives the label away: {self.how}. {sequel}"
        )


def find_leak(field: Field, events: Sequence[Event], labels: Sequence[str]) -> Leak | None:
    values = field.values(events)
    keys: list[Any] = list(map(_number if field.is_numeric else _key, values))
    if how := _by_blankness(keys, labels) or _by_value(field, keys, labels):
        return Leak(field.name, how)
    if (usual := _placeholder(field, keys)) is not None:
        rest = [None if key == usual else key for key in keys]
        shown = f"{usual:g}" if field.is_numeric else quote(usual)
        if how := _by_blankness(rest, labels, shown):
            return Leak(field.name, how)
        if how := _by_value(field, rest, labels):
            return Leak(field.name, f"{how} where it is not {shown}")
    if field.type != "text":
        return None
    texts = [key and _text(value) for key, value in zip(keys, values, strict=True)]
    if found := stamps(_filled(texts, labels)):
        each = [
            f"{quote(phrase)} is in {share:.0%} of {quote(name)}" for phrase, name, share in found
        ]
        more = f", and so on for {len(each) - _SHOWN} more" * (len(each) > _SHOWN)
        return Leak(field.name, f"{', '.join(each[:_SHOWN])}{more}", is_whole=False)
    return None


def _filled(keys: list[Any], labels: Sequence[str]) -> list[tuple[Any, str]]:
    return [(key, label) for key, label in zip(keys, labels, strict=True) if key is not None]


def _placeholder(field: Field, keys: list[Any]) -> Any:
    """A value that may stand for none, as 0, -1 or "unassigned" do: the commonest by far."""
    counts = Counter(key for key in keys if key is not None)
    if len(counts) < (_FEWEST if field.is_numeric else 3):
        return None
    (usual, most), (_, second) = counts.most_common(2)
    if most >= max(3 * second, len(keys) / 5):
        return usual
    return next((key for key in counts if key in _PENDING), None)


def _by_value(field: Field, keys: list[Any], labels: Sequence[str]) -> str | None:
    """Whether the value tells the class, or the class the value, with next to no mistake."""
    pairs = _filled(keys, labels)
    classes = Counter(label for _, label in pairs)
    guessed = len(pairs) - max(classes.values(), default=0)
    if guessed < _FEWEST or field.type in ("time", "vector"):
        return None
    values = Counter(key for key, _ in pairs)
    if field.is_numeric:
        mistakes = _by_thresholds(pairs) + 1 - len(classes)
    else:  # Only a few values are let off their first use: many are more like honest codes.
        common = sum(count >= _FEWEST / 2 for count in values.values())
        mistakes = lookup_mistakes(pairs) - min(common, max(len(classes), _FEWEST))
    if mistakes <= _TOLERANCE * guessed:
        return f"its value alone tells the class of {1 - mistakes / len(pairs):.0%} of the rows"
    # The team that a ticket was routed to tells only a group of classes.
    guessed = len(pairs) - max(values.values())
    mistakes = lookup_mistakes([(label, key) for key, label in pairs]) - len(classes)
    if guessed >= max(len(pairs) / 5, 5 * len(classes)) and mistakes <= _TOLERANCE * guessed:
        return f"the class alone tells its value in {1 - mistakes / len(pairs):.0%} of the rows"
    return None


def _text(value: object) -> str:
    return (" ".join(map(str, value)) if isinstance(value, list) else str(value)).strip()


def _key(value: object) -> str | None:
    return None if (text := _text(value).lower()) in _BLANKS else text


def _number(value: Any) -> float | None:
    try:
        read = float(value)
    except (TypeError, ValueError, OverflowError):
        try:
            read = number(value)
        except InputError:
            return None
    return read if read == read else None


def _by_blankness(keys: list[Any], labels: Sequence[str], usual: str | None = None) -> str | None:
    """Whether being filled in, or being blank, nearly splits the classes in two.

    It is enough that many rows of some classes are so, if hardly any others are. It takes more
    where a `usual` value stands for blank, since honest counts are often 0 too.
    """
    filled = [key is not None for key in keys]
    yes, no = (f"not {usual}", usual) if usual else ("filled in", "blank")
    least, gap = (0.5, 0.9) if usual else (0.25, 0.75)
    if not _FEWEST <= sum(filled) <= len(filled) - _FEWEST:
        return None
    rows, with_value = Counter(labels), Counter(compress(labels, filled))
    for state, marked in ((yes, with_value), (no, rows - with_value)):
        shares = {name: marked[name] / count for name, count in rows.items()}
        middle = max((shares[name] for name in rows if rows[name] >= _FEWEST), default=1) / 2
        inside = sorted(name for name in rows if shares[name] > middle)
        own, hits = sum(rows[name] for name in inside), sum(marked[name] for name in inside)
        others, strays = len(labels) - own, marked.total() - hits
        if hits < max(_FEWEST, 3 * len(inside)) or others * hits < _FEWEST * own:
            continue
        here, there = hits / own, strays / others
        if here - there >= gap or (here >= least and there <= here / 30 and strays <= hits / 9):
            names = " or ".join(map(quote, inside[:_SHOWN])) + " or …" * (len(inside) > _SHOWN)
            return f"it is {state} for {here:.0%} of {names}, and for {there:.0%} of the rest"
    return None


def _by_thresholds(pairs: list[tuple[Any, str]]) -> int:
    """How often the class changes along the sorted values."""
    random.Random(0).shuffle(pairs)  # Or ties would keep the order of a file sorted by label.
    pairs.sort(key=lambda pair: pair[0])
    return sum(before[1] != after[1] for before, after in pairwise(pairs))
