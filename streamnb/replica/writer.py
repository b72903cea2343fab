"""Changing the stored model: take the write lock, change the replica, and commit what changed."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from streamnb.errors import ConflictError, UnavailableError
from streamnb.model.draws import Draws
from streamnb.model.inputs import Inputs
from streamnb.model.learning import Changes, Evaluation, apply
from streamnb.model.loading import Load
from streamnb.model.terms.term import Term
from streamnb.positions import Moves
from streamnb.replica.replica import Replica, replica_of
from streamnb.stores.protocol import NO_EDIT, Edit, Head, LogEndedError

_Result = TypeVar("_Result")


def _give_up(error: UnavailableError) -> None:
    raise error


class Writer:
    """Runs transactions on a replica. `wait` is called while a commit's fate is unknown."""

    def __init__(self, replica: Replica, wait: Callable[[UnavailableError], None] = _give_up):
        self.replica, self._store, self._wait = replica, replica.store, wait
        self.lock_seconds = 0.0
        """How long it has held the write lock in all."""
        self.retired: list[Term[Any, Any]] = []
        """Terms that have left the config, whose changes go with the next commit."""

    def open(self) -> None:
        """Start the model in an empty store, or else load it."""
        if self._store.head() is None:
            with suppress(ConflictError):  # Another worker was first.
                self._store.commit(None, Head.first(), self.replica.take_changes(), NO_EDIT, {})
        self.replica.sync()
        if self.replica.has_recounted:
            self.change(lambda: None)

    @contextmanager
    def transaction(self, *inputs: Inputs) -> Iterator[None]:
        """A block that may use these inputs, and commits. Whatever it does not commit is undone."""
        if self.replica.head is None:
            self.replica.sync()  # A long load must not hold other writers up.
        with self._store.lock():
            start, self.retired = time.perf_counter(), []
            try:
                self.replica.sync(*inputs)
                self.replica.sync_sample()
                if self.replica.has_recounted:  # The block may read these rows from the store.
                    self.commit()
                yield
            except BaseException:
                self.replica.take_changes()
                raise
            finally:
                self.lock_seconds += time.perf_counter() - start

    def insist(self, write: Callable[[], _Result]) -> _Result:
        """Make a write that may be repeated, waiting for the store if need be."""
        while True:
            try:
                return write()
            except UnavailableError as error:
                self._wait(error)

    def apply(
        self, changes: Changes, reasons: int = 0, draws: Draws | None = None
    ) -> list[Evaluation]:
        """Within a transaction that was given `changes.all_inputs()`, apply them to the replica."""
        classes = self.replica.model.classes
        if changes.revision not in (None, len(classes.aliases)):
            raise ConflictError("the classes have changed")
        if classes.surplus(changes.labels):
            raise ConflictError("another worker has taken the room for a new class")
        self.retired = changes.retired
        for removals in changes.removals:
            self.replica.fetch(self.retired, removals.inputs)
        return apply(self.replica.model, changes, reasons, draws)

    def finish(self, load: Load) -> None:
        """End a file's load, and store its pairs. The replica must then be loaded again."""
        if not load.events:
            return
        self.replica.sync(self.replica.model.read(list(load.events.values()), {}))
        self.replica.sync_sample()
        pairs, self.replica.head = load.finish(self.replica.model), None
        writer = Writer(replica_of(self.replica.config, self._store, "lazy"))
        writer.change(lambda: writer.replica.model.head.settle(pairs))

    def change(self, work: Callable[[], _Result]) -> _Result:
        """Change the model in a transaction, tried until no other writer is in the way."""
        while True:
            with suppress(ConflictError), self.transaction():
                result = work()
                self.commit()
                return result

    def commit(
        self,
        edit: Edit = NO_EDIT,
        moves: Moves | None = None,
        on_taken: Callable[[], object] = lambda: None,
    ) -> None:
        """Store the model's changes, this edit and these moves, all or nothing.

        `on_taken` is called once the changes are copied, and so other threads may read the model.
        """
        previous, rows = self.replica.head, self.replica.take_changes()
        for table in (table for term in self.retired for table in term.tables):
            rows |= table.changes()
        assert previous is not None, "a commit belongs in a transaction"
        head = previous.following(new_epoch=self.replica.epoch_is_stale)
        in_doubt = False
        on_taken()
        while True:
            try:
                self._store.commit(previous, head, rows, edit, moves or {})
                break
            except UnavailableError as error:
                in_doubt = True
                self._wait(error)
            except ConflictError:
                if not (in_doubt and self._landed(previous, head)):
                    raise
                break
        self.replica.committed(head)

    def _landed(self, previous: Head, head: Head) -> bool:
        """Whether a write whose reply was lost is the one that the store took."""
        try:
            return any(entry.head == head for entry in self._store.follow(previous))
        except LogEndedError:
            return False
