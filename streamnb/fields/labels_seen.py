"""What a file's labels give away: that it is sorted, or that a class is not meant as one."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from operator import ne

from streamnb.errors import quote
from streamnb.fields.lookalikes import lookalikes
from streamnb.fields.values import fold

_BLANKS = {"na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?"}
"""How R, pandas, spreadsheets and databases write that there is no value."""
_LAG, _STAYS = 10, 0.6
"""In a grouped file, a label differs from the one so far back 60% less often than by chance."""
_BLOCK, _SURPRISE = 0.05, 60
"""So is one with a run of this share of its rows, if that has a chance below e to the minus 60."""
_BATCH, _MANY_RUNS = 12, 30


class LabelsSeen:
    """Counts a file's labels, and the runs that they come in."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._runs: Counter[tuple[str, int]] = Counter()
        """Those that have ended, by their class and length."""
        self._falls = 0
        """The changes to a label that sorts earlier."""
        self._longest: Counter[str] = Counter()
        self._last: list[str] = []
        self._length = self._far_changes = 0

    def add(self, labels: Sequence[str]) -> None:
        self.counts.update(labels)
        last, length = self._last[-1] if self._last else "", self._length
        for label in labels:
            if label != last and length:
                self._runs[last, length] += 1
                self._falls += label < last
                length = 0
            last, length = label, length + 1
            if length > _LAG and length > self._longest[label]:
                self._longest[label] = length
        both = [*self._last, *labels]
        self._far_changes += sum(map(ne, both, both[_LAG:]))
        self._last, self._length = both[-_LAG:], length

    @property
    def is_sorted(self) -> bool:
        """Whether they are grouped: in one run a class, in long runs, or with one long block."""
        by_chance, changes = self._changes_by_chance(), self._runs.total()
        are_many = changes >= _MANY_RUNS + 2 * len(self.counts) and self._far_changes > 3 * changes
        if are_many and not self.are_batched:
            return False  # A drifting stream has long runs too, among many of every length.
        rows = self.counts.total()
        blocks = (
            length * math.log(rows / self.counts[name])
            for name, length in self._longest.items()
            if length >= _BLOCK * rows
        )
        return changes > 0 and (
            changes <= min(len(self.counts) - 1, by_chance / 3)
            or (by_chance >= 5 * _LAG and self._far_changes <= (1 - _STAYS) * by_chance)
            or max(blocks, default=0) > _SURPRISE
        )

    @property
    def come_in_runs(self) -> bool:
        """Whether they change a tenth less than by chance, surely so, and back again many times."""
        by_chance, changes = self._changes_by_chance(), self._runs.total()
        lacking = by_chance - changes
        return changes > 2 * len(self.counts) and lacking > max(by_chance / 10, 5 * by_chance**0.5)

    @property
    def are_batched(self) -> bool:
        """Whether the runs are too regular for a drifting stream, as those of sorted pages are.

        They are if they go through the classes in turn, or are long with hardly a short one.
        """
        changes, each = self._runs.total(), Counter[str]()
        for (name, _), count in self._runs.items():
            each[name] += count
        short = sum(
            count
            for (name, length), count in self._runs.items()
            if length <= self.counts[name] / each[name] / 4
        )
        are_even = self.counts.total() >= _BATCH * (changes + 1) and short < changes / 12
        in_turn = (
            changes >= _MANY_RUNS and min(self._falls, changes - self._falls) <= 0.35 * changes
        )
        return self.come_in_runs and (are_even or in_turn)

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
