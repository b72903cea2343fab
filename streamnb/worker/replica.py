"""A worker's copy of the model: it follows the store, and its changes go back there."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress

from streamnb.config import Config
from streamnb.errors import ConflictError, UnavailableError, UnsafeError
from streamnb.model.keys import Keys
from streamnb.model.naive_bayes import Model
from streamnb.model.results import Inputs
from streamnb.model.stored import SUMMARY, Stored
from streamnb.model.vocabulary import UNKNOWN
from streamnb.positions import Moves
from streamnb.stores import open_store
from streamnb.stores.protocol import Head, LogEndedError, Store, Tables
from streamnb.worker.schema import Schema
from streamnb.worker.window import Window

Wanted = Mapping[str, Sequence[bytes] | None]


def _give_up(error: UnavailableError) -> None:
    raise error


class Replica:
    """With `read = "lazy"` it holds only the rows that the batch in hand needs."""

    def __init__(
        self, config: Config, store: Store, wait: Callable[[UnavailableError], None] = _give_up
    ) -> None:
        self.config, self.store, self._wait = config, store, wait
        self.model = Model(config)
        self.window = Window()
        self.head: Head | None = None
        """The state of the store that this is a copy of; None until it is loaded."""
        self.epoch_is_stale = False
        """The store has lost writes, so model versions may repeat until the epoch is renewed."""
        self._schema = Schema(config)
        self._small: dict[str, Stored] = {
            "schema": self._schema,
            "classes": self.model.classes,
            "window": self.window,
        }
        if self.model.calibration:
            self._small["calibration"] = self.model.calibration
        self._parts: dict[str, Stored] = {**self._small, **self.model.tables}
        self._lazy = config.store.read == "lazy"
        self._uncommitted: dict[str, list[bytes]] = {}
        for table in self.model.tables.values():
            table.tracked, table.whole = True, not self._lazy

    @property
    def epoch(self) -> str:
        return self.head.epoch if self.head else ""

    def open(self) -> None:
        """Start the model in an empty store, or else load it."""
        if self.store.head() is None:
            with suppress(ConflictError):  # Another worker was first.
                self.store.commit(None, Head.first(), self._changes(), {}, {})
        self.sync()

    def sync(self, inputs: Inputs | None = None) -> None:
        """Come up to the store's head, ready to learn or score these inputs."""
        if self._lazy:
            self._start_afresh(self._needs(inputs))
        else:
            self._catch_up()
        if self.model.classes.clock:
            self._schema.check()

    def fetch(self, inputs: Inputs) -> None:
        """Within a turn, get ready for more inputs than it began with."""
        if self._lazy:
            absent = {}
            for name, keys in self._needs(inputs).items():
                asked = [key for key in keys or () if key != SUMMARY]
                rows = self.model.tables[name].vocabulary.find(Keys.of(asked)).tolist()
                absent[name] = [key for key, row in zip(asked, rows, strict=True) if row == UNKNOWN]
            self._load(self.read(absent))

    def read(self, wanted: Wanted) -> Tables:
        """Within a turn, rows as of this replica's head."""
        head, tables = self.store.read(wanted)
        if head != self.head:
            raise ConflictError("another worker wrote first")
        return tables

    @contextmanager
    def turn(self, inputs: Inputs | None = None) -> Iterator[None]:
        """A block that changes the model and commits. Whatever it does not commit is undone."""
        if self.head is None:
            self.sync()  # A long load must not hold other writers up.
        with self.store.turn():
            self.sync(inputs)
            try:
                yield
            except BaseException:
                self._note_uncommitted(self._changes())
                raise

    def commit(self, bulk: Tables, moves: Moves) -> None:
        """Store the model's changes, these bulk rows and these moves, all or nothing."""
        previous, rows = self.head, self._changes()
        assert previous is not None, "a commit belongs in a turn"
        head = previous.following(new_epoch=self.epoch_is_stale)
        self._note_uncommitted(rows)
        in_doubt = False
        while True:
            try:
                self.store.commit(previous, head, rows, bulk, moves)
                break
            except UnavailableError as error:
                in_doubt = True
                self._wait(error)
            except ConflictError:
                if not (in_doubt and self._landed(previous, head)):
                    raise
                break
        self.head, self.epoch_is_stale, self._uncommitted = head, False, {}

    def _landed(self, previous: Head, head: Head) -> bool:
        """Whether a write whose reply was lost is the one that the store took."""
        try:
            return any(entry.head == head for entry in self.store.follow(previous))
        except LogEndedError:
            return False

    def _changes(self) -> Tables:
        return {name: rows for name, part in self._parts.items() if (rows := part.changes())}

    def _note_uncommitted(self, tables: Tables) -> None:
        for name, rows in tables.items():
            self._uncommitted.setdefault(name, []).extend(rows)

    def _catch_up(self) -> None:
        # The log holds whole rows. So rows read at any time after a head, followed by the log from
        # that head on, give the present state: that serves to load and to undo alike.
        while True:
            try:
                if self.head is None:
                    self._load_all()
                elif self._uncommitted:
                    self._load(self.store.read(self._uncommitted)[1])
                    self._uncommitted = {}
                self._follow()
                return
            except LogEndedError as ended:
                self.epoch_is_stale |= ended.lost
                self.head = None

    def _load_all(self) -> None:
        try:
            self._start_afresh({})
            if self.model.classes.clock:
                self._schema.check()
            for name, table in self.model.tables.items():
                for page in self.store.scan(name):
                    table.load(page)
                    self._follow()
        except BaseException:
            self.head = None
            raise

    def _start_afresh(self, wanted: Wanted) -> None:
        before = self.head
        summaries = {name: [SUMMARY] for name in self._small}
        head, tables = self.store.read({**summaries, **wanted})
        if head is None:
            raise emptied(self.store, "though this worker had a model from it")
        if before and before.epoch == head.epoch and before.sequence > head.sequence:
            self.epoch_is_stale = True
        for table in self.model.tables.values():
            table.clear()
        self._load(tables)
        self.head, self._uncommitted = head, {}

    def _follow(self) -> None:
        for entry in self.store.follow(self.head) if self.head else ():
            self._load(entry.rows)
            self.head = entry.head

    def _load(self, tables: Tables) -> None:
        for name, part in self._parts.items():
            if tables.get(name):
                part.load(tables[name])

    def _needs(self, inputs: Inputs | None) -> Wanted:
        inputs = self.model.read([], {}) if inputs is None else inputs
        return {
            f"{role}/{feature.name}": None if keys is None else [SUMMARY, *set(keys)]
            for feature, column in zip(self.model.features, inputs.columns, strict=True)
            for role, keys in feature.needs(column).items()
        }


def emptied(store: Store, sign: str) -> UnsafeError:
    return UnsafeError(
        f"{store.name} is empty, {sign}: it was flushed, or is the wrong store. Restore a snapshot "
        "with `streamnb import FILE`, or learn again what the topics hold with `streamnb recover`"
    )


def stored_model(config: Config) -> Replica:
    """The whole stored model, for reading only. Its head is None if the store is empty."""
    whole = config.model_copy(update={"store": config.store.model_copy(update={"read": "replica"})})
    with closing(open_store(config, create=False)) as store:
        replica = Replica(whole, store)
        if store.head():
            replica.sync()
    return replica
