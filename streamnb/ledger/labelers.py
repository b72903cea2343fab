"""What each labeler has said of the events in the ledger, and how far it agrees with the rest."""

from collections import Counter, defaultdict

from msgspec import Struct

from streamnb.ledger.entry import ASSUMED, Entry
from streamnb.model.tables.classes import class_key
from streamnb.monitoring.agreement import Opinion, suspects


class Labeler(Struct):
    """One line of `streamnb labelers`. A share is None where there is nothing to compare."""

    labeler: str
    statements: int
    classes: dict[str, int]
    agrees_with_model: float | None
    agrees_with_others: float | None
    overruled: int
    suspect: bool


class Census:
    """Adds up the statements of the ledger, a page at a time."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()
        self._labelers: dict[str, str] = {}
        self._classes: dict[str, str] = {}
        """This and the last give the first spelling of each name."""
        self._labels = defaultdict[str, Counter[str]](Counter)
        self._sums = defaultdict[str, Counter[str]](Counter)
        self._opinions: Counter[Opinion] = Counter()

    def add(self, page: dict[bytes, Entry]) -> None:
        for key, entry in page.items():
            if entry.statements and key not in self._seen:  # A scan may give a row twice.
                self._seen.add(key)
                self._add(entry)

    def labelers(self) -> list[Labeler]:
        """The suspects first, and then the busiest."""
        suspected = suspects(self._opinions)
        found = [
            Labeler(
                self._labelers[name],
                sums["statements"],
                dict(self._labels[name].most_common()),
                sums["as guessed"] / sums["guessed"] if sums["guessed"] else None,
                sums["as others"] / sums["others"] if sums["others"] else None,
                sums["overruled"],
                name in suspected,
            )
            for name, sums in self._sums.items()
        ]
        return sorted(found, key=lambda one: (not one.suspect, -one.statements, one.labeler))

    def _add(self, entry: Entry) -> None:
        holds = class_key(latest.label) if (latest := entry.latest()) else ""
        given = [class_key(s.label) for s in entry.standing() if s.label and s.labeler != ASSUMED]
        for said in entry.standing():
            name, label = class_key(said.labeler), class_key(said.label)
            self._labelers.setdefault(name, said.labeler)
            sums, is_own = self._sums[name], said.labeler != ASSUMED
            sums["statements"] += 1
            sums["overruled"] += label != holds
            if label:
                self._labels[name][self._classes.setdefault(label, said.label)] += 1
                sums["others"] += len(given) - is_own
                sums["as others"] += given.count(label) - is_own
            if label and entry.guess:
                sums["guessed"] += 1
                sums["as guessed"] += label == class_key(entry.guess)
                if is_own:  # An assumed label agrees with the model by its making.
                    opinion = Opinion.of(name, label, entry.guess, entry.confidence, entry.tick)
                    self._opinions[opinion] += 1
