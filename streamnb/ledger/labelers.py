"""What each labeler has said of the events in the ledger, and how far it agrees with the rest."""

import shlex
from collections import Counter, defaultdict

from msgspec import Struct

from streamnb.config import Config
from streamnb.ledger.entry import ASSUMED, Entry, Statement
from streamnb.ledger.rewriting import pages
from streamnb.model.tables.classes import class_key
from streamnb.monitoring.agreement import Opinion, suspects
from streamnb.stores.protocol import Store


class Labeler(Struct):
    """One line of `streamnb labelers`. A share is null where there is nothing to compare."""

    labeler: str
    statements: int
    classes: dict[str, int]
    agrees_with_model: float | None
    """The share that match the prediction that was served, or was made just before learning."""
    agrees_with_others: float | None
    overruled: int
    suspect: bool
    undo: str | None
    """For a suspect who has a name, the command that withdraws their labels."""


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

    def labelers(self, tenant: str | None = None) -> list[Labeler]:
        """The suspects first, and then the busiest. `tenant` is the one whose pages were added."""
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
                _undo(self._labelers[name], tenant) if name and name in suspected else None,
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
                    self._opinions[opinion_of(said, entry, entry.tick)] += 1


def list_labelers(config: Config, store: Store, tenant: str | None = None) -> list[Labeler]:
    census = Census()
    for page in pages(store, config, tenant) if store.head() else ():
        census.add(page)
    return census.labelers(tenant)


def opinion_of(said: Statement, entry: Entry, labels: int) -> Opinion:
    """`labels` is how many the model had."""
    on_page = entry.is_from_page(said)
    return Opinion.of(said.labeler, said.label, entry.guess, entry.confidence, labels, on_page)


def _undo(labeler: str, tenant: str | None) -> str:
    r"""
    >>> print(_undo("$(ann)", "a\x1b'b"))
    streamnb retract --labeler '$(ann)' --tenant $'a\x1b\x27b'
    """
    words = ["streamnb", "retract", "--labeler", labeler, *(["--tenant", tenant] if tenant else [])]
    return " ".join(map(_shell_word, words))


def _shell_word(text: str) -> str:
    """Pasted into a terminal, a control character would act even between quotes."""
    if text.isprintable():
        return shlex.quote(text)
    escaped = (chr(byte) if bytes([byte]).isalnum() else f"\\x{byte:02x}" for byte in text.encode())
    return f"$'{''.join(escaped)}'"
