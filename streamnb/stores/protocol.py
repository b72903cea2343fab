"""What a store is: tables of opaque rows, positions, and a log, all changed in single steps.

A store knows nothing of the model. A writer brings its copy up to the store's head, works out
the new rows, and commits them on condition that the head has not moved. So all changes to the
model have one order, and the mathematics exists once, in `streamnb.model`.

The other tables, called bulk tables, hold the ledger, which no worker copies. They change by an
`Edit`, which states the rows that it relies on, and so needs neither the head nor the write lock.

Any method raises UnavailableError when the store cannot serve. A write that raised it may or
may not have happened, but never in part.
"""

import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Protocol, Self

from msgspec import Struct

from streamnb.errors import ConflictError, quote
from streamnb.positions import Moves, Positions, PositionStore
from streamnb.stores.lock import WriteLock
from streamnb.stores.pin import Pin

ENTRIES = "entries"
"""The bulk table with a row for each remembered id."""

Rows = dict[bytes, bytes]
"""Whole values by key, never increments. An empty value means that there is no such row."""

Tables = dict[str, Rows]
Pages = Iterable[tuple[str, Rows]]


class Edit(Struct):
    """Changes to bulk tables, which are made only if the rows that they rely on are as expected."""

    expected: Tables = {}
    """What rows must hold; an empty value if there must be none."""
    new: Tables = {}
    """Rows to write, none of which may exist."""
    rows: Tables = {}
    """Rows to write or to delete."""
    sums: dict[bytes, int] = {}
    """What to add to rows of COUNTERS."""
    appended: dict[str, list[bytes]] = {}
    """Rows for the end of each of the QUEUES."""

    def tables(self) -> list[str]:
        return list({**self.expected, **self.new, **self.rows, **self.appended})

    def __or__(self, other: "Edit") -> "Edit":
        """Both edits as one."""
        sums = {key: self.sums.get(key, 0) + amount for key, amount in other.sums.items()}
        appended = {name: self.appended.get(name, []) + own for name, own in other.appended.items()}
        return Edit(
            _merged(self.expected, other.expected),
            _merged(self.new, other.new),
            _merged(self.rows, other.rows),
            self.sums | sums,
            self.appended | appended,
        )


def _merged(first: Tables, second: Tables) -> Tables:
    return first | second | {name: first[name] | second[name] for name in first.keys() & second}


NO_EDIT = Edit()


class Head(Struct, frozen=True):
    """Names one state of the store."""

    epoch: str
    sequence: int
    token: str
    """Random, so that a history that was lost and written anew is never taken for the old one."""

    @classmethod
    def first(cls) -> Self:
        return cls(secrets.token_hex(4), 1, secrets.token_hex(8))

    def following(self, *, new_epoch: bool = False) -> Self:
        epoch = secrets.token_hex(4) if new_epoch else self.epoch
        return type(self)(epoch, self.sequence + 1, secrets.token_hex(8))


class Entry(Struct):
    """One commit, as the log keeps it."""

    previous: Head | None
    head: Head
    rows: Tables
    bulk_keys: dict[str, list[bytes]]
    """The rows that its edit wrote. No worker keeps a copy, so only keys are logged."""


class LogEndedError(Exception):
    """The log does not lead on from a head, so a copy at that head must be loaded again."""

    def __init__(self, *, lost: bool) -> None:
        super().__init__()
        self.lost = lost
        """The store is known to have lost that head within its epoch, as after a failover.

        False when the log was only trimmed, or the contents were replaced, or the store is empty.
        """


class Store(PositionStore, Protocol):
    """One named model in one database."""

    name: str
    """For messages: which store this is, without any secret."""

    def head(self) -> Head | None:
        """The present state, or None if the store is empty."""
        return self.read({})[0]

    lock: WriteLock
    pin: Pin

    def commit(
        self, previous: Head | None, head: Head, rows: Tables, edit: Edit, moves: Moves
    ) -> None:
        """Write rows, make an edit, move positions, log the entry and set the head, as one step.

        Raises ConflictError unless the head is `previous`, and all else is as expected too.
        """

    def advance(self, moves: Moves, edit: Edit = NO_EDIT, head: Head | None = None) -> None:
        """Move positions and make an edit, as one step that needs no lock and is not logged.

        Given a `head`, it raises ConflictError if there has been a commit since.
        """

    def follow(self, head: Head) -> list[Entry]:
        """Every entry after `head`, oldest first. Raises LogEndedError."""

    def read(self, keys: Mapping[str, Sequence[bytes] | None]) -> tuple[Head | None, Tables]:
        """The head and, as of that head, the rows asked for (None: a whole small table).

        Every table and key asked for is in the answer, a missing row with an empty value.
        """

    def rows(self, table: str, keys: Iterable[bytes] | None = None) -> Rows:
        """As `read`, for one table and without the head."""
        wanted = None if keys is None else list(keys)
        return {} if wanted == [] else self.read({table: wanted})[1][table]

    def row(self, table: str, key: bytes) -> bytes:
        return self.rows(table, [key])[key]

    def scan(self, table: str) -> Iterator[Rows]:
        """A table in pages of bounded size, without holding writers up.

        Each page is current when it is yielded. A row that exists throughout comes at least once.
        """

    def search(self, subject: str) -> Iterator[Rows]:
        """Pages of ENTRIES for an erasure, without those that an index rules out.

        Never left out are those of an earlier format; nor, given the digest of a `subject`, those
        that are about it or that do not say whom they are about.
        """
        return self.scan(ENTRIES)

    def replace(
        self, previous: Head | None, pages: Pages, positions: Positions | None, force: bool
    ) -> Head:
        """Swap all tables for these pages, in one step and under a new epoch; clear the log.

        `positions` replace the stored ones; None keeps those. If `pages` raises, nothing changes.
        Without `force`, raises ConflictError unless the head is still `previous`.
        """

    def confirm(self) -> None:
        """Return once the writes so far would outlive a planned failover."""
        return

    def purge(self) -> None:
        """Leave no trace of deleted rows: empty the log. A copy that is behind must load again."""

    def tables(self) -> Collection[str]:
        """The names of all tables that may hold rows."""

    def memory(self) -> tuple[int | None, int | None]:
        """Bytes in use, if the store says; and the most that may be used, if there is a limit."""

    def close(self) -> None: ...

    def conflict(self, what: str, stream: str = "") -> ConflictError:
        """Why a write was refused, in the same words whichever store it is."""
        why = {
            "head": "the model has changed since it was read; try again",
            "position": f"the position of {quote(stream)} is not the expected one",
            "row": "the ledger has changed since it was read; try again",
            "empty": "there is no model, so no position can move",
        }
        return ConflictError(f"{self.name}: {why[what]}")
