"""Copying a whole store out and in, while workers run."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Literal

from streamnb.bulk import batched
from streamnb.config import Config
from streamnb.errors import (
    ConfigError,
    ConflictError,
    StreamnbError,
    UndeclaredClassError,
    UnsafeError,
)
from streamnb.ledger.commands import COMMANDS, new_edition, read_command
from streamnb.ledger.copying import LEDGER_TABLES, WAITING_TABLES, LedgerCopy, mend
from streamnb.ledger.entry import ENTRIES
from streamnb.ledger.queues import KEEPING
from streamnb.model.spec import ModelSpec
from streamnb.model.tables.aliases import CHANGES
from streamnb.model.tables.classes import read_classes
from streamnb.model.tables.stored import SUMMARY
from streamnb.positions import Position
from streamnb.replica.state import SMALL_TABLES, State
from streamnb.snapshots.format import Snapshot
from streamnb.stores.layout import COUNTERS
from streamnb.stores.protocol import Head, LogEndedError, Rows, Store, Tables

Over = Literal["replace", "rewind"] | None

_TRIES = 5
_PAGE = 5_000


def copy_store(store: Store) -> tuple[Head, dict[str, Position], Tables]:
    """Everything in a store, as of one head."""
    for _ in range(_TRIES):
        if (head := store.head()) is None:
            raise StreamnbError(f"{store.name} is empty: there is no model to export")
        with suppress(LogEndedError, ConflictError):
            return _Copy(store, head).take()
    raise StreamnbError(f"{store.name} changes faster than it can be copied; try at a quieter time")


class _Copy:
    """Scans while others write, learning from the log which rows to read again."""

    def __init__(self, store: Store, head: Head) -> None:
        self._store, self._head = store, head
        self._tables: Tables = defaultdict(dict)
        self._stale: dict[str, set[bytes]] = defaultdict(set)

    def take(self) -> tuple[Head, dict[str, Position], Tables]:
        ledger = LedgerCopy(self._store, self._tables)
        for table in self._store.tables():
            for page in self._store.scan(table):
                self._tables[table] |= page
                self._follow()
        self._read_stale()
        ledger.catch_up()
        with self._store.lock():  # Writers wait only for the last few rows.
            self._follow()
            head = self._head
            self._read_stale()
            # Events go on arriving, which needs no lock. With the positions read first, the copy
            # has every event below them, and one that it has from above them is only a repeat.
            positions = self._store.positions()
            ledger.catch_up()
            if self._store.head() != head:
                raise ConflictError("a worker wrote without the lock")
        mend(self._tables)
        return head, positions, self._tables

    def _follow(self) -> None:
        for entry in self._store.follow(self._head):
            for table, keys in (*entry.rows.items(), *entry.bulk_keys.items()):
                self._stale[table].update(keys)
            self._head = entry.head

    def _read_stale(self) -> None:
        stale, self._stale = self._stale, defaultdict(set)
        for table, keys in stale.items():
            for page in batched(keys, _PAGE):
                self._tables[table] |= self._store.rows(table, page)
                self._follow()


def restore(
    config: Config,
    store: Store,
    snapshot: Snapshot,
    over: Over,
    *,
    dry_run: bool = False,
    published: Callable[[], Iterable[bytes]] = list,
) -> None:
    """Make the store hold a snapshot. `over` says what to do about a trained model.

    `published` gives the commands topic's records, which may change the snapshot's classes.
    """
    # A rewind reads nothing of the old model, so it also mends one that has lost a part.
    head, tables = store.read({} if over else {"classes": [SUMMARY]})
    if over is None and (version := read_classes(tables["classes"]).version):
        raise StreamnbError(
            f"{store.name} holds a trained model (version {version:,}); to overwrite it, add "
            "--replace (go on from the live positions) or --rewind (learn again what came after "
            "the snapshot)"
        )
    live, saved = {} if over == "rewind" else store.positions(), snapshot.header.positions
    positions = {"replace": saved | live, "rewind": saved, None: live | saved}[over]

    def pages() -> Iterator[tuple[str, Rows]]:
        described: Tables = {}
        held: Tables = defaultdict(dict)
        for table, rows in snapshot.pages():
            if table in ("schema", "classes", CHANGES):
                described[table] = rows
            if table == COUNTERS or (over == "replace" and table == ENTRIES):
                held[table] |= rows
            elif not (over == "replace" and table in (*WAITING_TABLES, KEEPING.table)):
                yield table, rows
        if over == "replace":  # The snapshot's labels are in its counts, so their entries stay.
            held[COUNTERS] = {}
            mend(held)
        # What was erased or retracted since the snapshot must not come back with it.
        with suppress(UnsafeError):  # That table may be the part that the store has lost.
            held[COMMANDS] = store.rows(COMMANDS)
        held[COUNTERS] |= new_edition()[COUNTERS] if held[COMMANDS] else {}
        yield from ((table, rows) for table, rows in held.items() if any(rows.values()))
        # A model that this config's workers would stop at is refused.
        classes = (state := State(config)).model.classes
        classes.is_strict = False
        state.load(described)
        state.schema.adopt()
        try:
            classes.refuse_undeclared()
        except UndeclaredClassError:
            commands = filter(None, map(read_command, [*held[COMMANDS].values(), *published()]))
            own = (one for one in commands if config.is_of_stream(one.stream))
            classes.refuse_undeclared(leaving=(name for one in own for name in one.leaving))

    if dry_run:
        deque(pages(), maxlen=0)  # Reading them all checks the snapshot.
        return
    keep = over == "replace" and positions == live  # They may be moving.
    store.replace(head, pages(), None if keep else positions, force=over is not None)


def read_model(snapshot: Snapshot, spec: ModelSpec | None = None) -> State:
    """A snapshot's model without its ledger, under its own settings unless others are given."""
    if spec is None and snapshot.header.settings is None:
        raise ConfigError("a snapshot of format 1 does not describe its features; pass `config`")
    state = State(spec or ModelSpec.parse(snapshot.header.settings or {}))
    tables: Tables = defaultdict(dict, {name: {SUMMARY: b""} for name in SMALL_TABLES})
    for table, rows in snapshot.pages():
        if table not in LEDGER_TABLES:
            tables[table] |= rows
    state.load(dict(tables))
    state.schema.adopt()
    if (tenants := state.model.tenants) and tenants.needs_recount:
        tenants.recount(state.model.terms)
    return state
