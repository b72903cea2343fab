"""Keeping a model in memory level with its store."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any, Literal

from streamnb.config import Config
from streamnb.errors import ConflictError, StreamnbError, UnsafeError
from streamnb.model.fingerprint import config_hash
from streamnb.model.inputs import Inputs
from streamnb.model.samples import HEADS, PAIRS
from streamnb.model.tables.stored import SUMMARY, Stored, Wanted
from streamnb.model.terms.term import Term
from streamnb.replica.state import SMALL_TABLES, State
from streamnb.stores import open_store
from streamnb.stores.protocol import Head, LogEndedError, Store, Tables
from streamnb.transports.kafka import has_committed


class Replica(State):
    """A copy of the stored model: whole, or with `read = "lazy"` just the rows in use."""

    def __init__(self, config: Config, store: Store) -> None:
        super().__init__(config)
        self.config, self.store, self.config_hash = config, store, config_hash(config)
        self.is_whole = False
        """False until it is loaded, and while it is loaded again."""
        self.head: Head | None = None
        """The state of the store that this is a copy of; None until it is loaded."""
        self.epoch_is_stale = False
        """The store has lost writes, so model versions may repeat until the epoch is renewed."""
        self.has_recounted = False
        """Whether it has worked out what its tenants share, which the store still lacks."""
        self._recounted_retired: list[Term[Any, Any]] = []
        self.lazy = config.store.read == "lazy"
        self._uncommitted: dict[str, list[bytes]] = {}
        self._sample_at: Head | None = None
        """A lazy replica holds the head's sample too, as of its own last commit."""
        self.model.head.samples.tracked = True
        for table in self.model.tables:
            table.tracked, table.whole = True, not self.lazy

    @property
    def epoch(self) -> str:
        return self.head.epoch if self.head else ""

    def stop_storing(self) -> None:
        """Keep the counts to itself, which is quicker where nothing else will ever read them."""
        self.model.head.samples.tracked = False
        for table in self.model.tables:
            table.tracked = False

    def sync(self, *inputs: Inputs) -> None:
        """Come up to the store's head, ready to learn or score these inputs."""
        format_1, tenants = self.schema.format_1, self.model.tenants
        if self.lazy:
            asked = inputs or (self.model.read([], {}),)
            self._start_afresh(wanted := self._needs(asked))
            # A tenant's moments are looked for under the keys of the shared ones, which may be new.
            while self.model.tenants and (needed := self._needs(asked)) != wanted:
                self._start_afresh(wanted := needed)
        else:
            self._catch_up()
        self.schema.adopt()
        if tenants and tenants.needs_recount and self.lazy:
            whole = dict.fromkeys(name for table in self.model.tables for name in table.names)
            self._start_afresh({**wanted, **whole})
        if tenants and tenants.needs_recount:
            self.fetch(retired := self.schema.retired(), None)  # They may return to the config.
            tenants.recount([*self.model.terms, *retired])
            self.has_recounted, self._recounted_retired = True, retired
        if inputs and format_1 != self.schema.format_1:
            raise ConflictError("the model was replaced by one that reads events differently")

    def sync_sample(self) -> None:
        """After `sync`, be ready to change the head too. A whole replica always is."""
        at, self._sample_at, samples = self._sample_at, None, self.model.head.samples
        if self.lazy and samples.layouts:
            with suppress(LogEndedError):
                if at:
                    for entry in self.store.follow(at):
                        samples.load(entry.rows)
                    return
            samples.clear()
            self._scan(samples, (HEADS, PAIRS), follow=False)
        elif self.lazy:
            samples.clear()

    def fetch(self, retired: list[Term[Any, Any]], inputs: Inputs | None) -> None:
        """Load terms that have left the config: whole, or the rows that these inputs need."""
        for place, term in enumerate(retired, len(self.model.terms)):
            for table in term.tables:
                table.tracked, table.whole = True, False
                self._scan(table, () if inputs else table.names, follow=False)
            wanted: Wanted = {}  # As in `sync`, the rows that are read may call for more.
            while inputs and wanted != (
                wanted := term.needs(inputs.columns[place], self.model.scopes(inputs))
            ):
                rows = self.store.read(wanted)[1]
                for table in term.tables:
                    table.load(rows)

    def take_changes(self) -> Tables:
        """The rows that have changed here. Unless `committed` follows, `sync` undoes them."""
        retired, self._recounted_retired = self._recounted_retired * self.has_recounted, []
        parts = [*self._parts, *(table for term in retired for table in term.tables)]
        tables = {name: rows for part in parts for name, rows in part.changes().items()}
        for name, rows in tables.items():
            self._uncommitted.setdefault(name, []).extend(rows)
        return tables

    def committed(self, head: Head) -> None:
        self.head, self.epoch_is_stale, self._uncommitted = head, False, {}
        self._sample_at, self.has_recounted = head, False

    def _catch_up(self) -> None:
        # The log holds whole rows. So rows read at any time after a head, followed by the log from
        # that head on, give the present state: that serves to load and to undo alike.
        while True:
            try:
                if self.head is None:
                    self._load_all()
                elif self._uncommitted:
                    self.load(self.store.read(self._uncommitted)[1])
                    self._uncommitted = {}
                self._follow()
                return
            except LogEndedError as ended:
                self.epoch_is_stale |= ended.lost
                self.head = None

    def _load_all(self) -> None:
        try:
            self._start_afresh({})
            self.schema.adopt()  # A config that does not fit is refused before the long part.
            self.model.head.samples.clear()
            self._scan(self.model.head.samples, (HEADS, PAIRS), follow=True)
            for table in self.model.tables:
                self._scan(table, table.names, follow=True)
            self.is_whole = True
        except BaseException:
            self.head = None
            raise

    def _scan(self, part: Stored, names: Sequence[str], *, follow: bool) -> None:
        for name in names:
            for page in self.store.scan(name):
                part.load({name: page})
                if follow:
                    self._follow()

    def _start_afresh(self, wanted: Wanted) -> None:
        before = self.head
        head, tables = self.store.read({**SMALL_TABLES, **wanted})
        if head is None:
            raise emptied(self.store, "though this worker had a model from it")
        if before and before.epoch == head.epoch and before.sequence > head.sequence:
            self.epoch_is_stale = True
        self.is_whole = self.has_recounted = False
        for table in self.model.tables:
            table.clear()
        self.load(tables)
        self.head, self._uncommitted = head, {}

    def _follow(self) -> None:
        for entry in self.store.follow(self.head) if self.head else ():
            if self.has_recounted and self.model.tenants:  # The recount lacks these rows.
                self.model.tenants.discard_recount(self.model.terms)
                self.has_recounted = False
            self.load(entry.rows)
            self.head = entry.head

    def _needs(self, inputs: Sequence[Inputs]) -> Wanted:
        model, keys = self.model, defaultdict[str, set[bytes] | None](set)
        for some in inputs:
            pairs = zip(model.terms, some.columns, strict=False)
            wanted = [term.needs(column, model.scopes(some)) for term, column in pairs]
            wanted.append({HEADS: [SUMMARY, *map(str.encode, model.heads(some))]})
            wanted += [model.tenants.needs(some.names)] if model.tenants else []
            for name, needed in (pair for tables in wanted for pair in tables.items()):
                keys[name] = None if needed is None else {*(keys[name] or ()), *needed}
        return {name: None if needed is None else sorted(needed) for name, needed in keys.items()}


def emptied(store: Store, sign: str) -> UnsafeError:
    return UnsafeError(
        f"{store.name} is empty, {sign}: it was flushed, or is the wrong store. Restore a snapshot "
        "with `streamnb import FILE`, or learn again what the topics hold with `streamnb recover`"
    )


def refuse_if_emptied(config: Config, store: Store) -> None:
    # The group is asked only if need be, as a dead worker's transaction holds up the answer.
    # The store is asked again, as another worker fills it before it commits an offset.
    if store.head() is None and has_committed(config) and store.head() is None:
        raise emptied(store, f"though the group {config.group_id} has committed offsets")


def replica_of(config: Config, store: Store, read: Literal["replica", "lazy"]) -> Replica:
    """A replica that reads in this way, however the workers do."""
    section = config.store.model_copy(update={"read": read})
    return Replica(config.model_copy(update={"store": section}), store)


def lenient_replica(config: Config, store: Store, read: Literal["replica", "lazy"]) -> Replica:
    """One that loads whichever classes the config declares, for changing the store's to those."""
    (replica := replica_of(config, store, read)).model.classes.is_strict = False
    return replica


def stored_model(config: Config) -> Replica:
    """The whole stored model, for reading only. Its head is None if the store is empty."""
    with closing(open_store(config, create=False)) as store:
        replica = replica_of(config, store, "replica")
        if store.head():
            replica.sync()
    return replica


def untrained(config: Config, store: Store, remedy: str = "") -> StreamnbError:
    remedy = remedy or "train one with `streamnb run --input FILE`"
    return StreamnbError(f"{store.name} holds no model named {config.model.name}; {remedy}")
