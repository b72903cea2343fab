"""What a file's labels give away: that it is sorted, or that a class is not meant as one."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from streamnb.errors import quote
from streamnb.fields.lookalikes import lookalikes
from streamnb.fields.values import fold

_BLANKS = {"na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?"}
"""How R, pandas, spreadsheets and databases write that there is no value."""


class LabelsSeen:
    """Counts a file's labels, and how often one differs from the one before."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._changes = 0
        self._last: Sequence[str] = ()

    def add(self, labels: Sequence[str]) -> None:
        self.counts.update(labels)
        self._changes += sum(a != b for a, b in pairwise([*self._last, *labels]))
        self._last = labels[-1:] or self._last

    @property
    def is_sorted(self) -> bool:
        """Whether the label changes hardly more often than it must, and far less than by chance."""
        by_chance = self._changes_by_chance()
        return 0 < self._changes <= min(max(len(self.counts) - 1, by_chance / 50), by_chance / 3)

    @property
    def drifts(self) -> bool:
        """Whether labels come in runs: they change a tenth less than by chance, and surely so."""
        by_chance = self._changes_by_chance()
        lacking = by_chance - self._changes
        return not self.is_sorted and lacking > max(by_chance / 10, 5 * by_chance**0.5)

    def _changes_by_chance(self) -> float:
        events = self.counts.total()
        return events - sum(count * count for count in self.counts.values()) / (events or 1)


def doubts(classes: Iterable[str]) -> Iterator[str]:
    """A phrase for each kind of class that is probably a slip.

    >>> print(*doubts(["ham", "spam", "NA"]))
    the label 'NA' counts as a class; if it means that there is no label, leave it empty
    """
    names = list(classes)
    if pair := lookalikes(names):
        yield f"the labels {pair}"
    if blank := next((name for name in names if fold(name) in _BLANKS), None):
        yield (
            f"the label {quote(blank)} counts as a class; "
            "if it means that there is no label, leave it empty"
        )
