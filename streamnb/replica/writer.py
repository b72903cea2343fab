"""Changing the stored model: take the turn, change the replica, and commit what changed."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from streamnb.errors import ConflictError, UnavailableError
from streamnb.model.inputs import Inputs
from streamnb.model.learning import Changes, Test, apply
from streamnb.positions import Moves
from streamnb.replica.replica import Replica
from streamnb.stores.protocol import NO_EDIT, Edit, Head, LogEndedError, Tables


def _give_up(error: UnavailableError) -> None:
    raise error


class Writer:
    """Runs transactions on a replica. `wait` is called while a commit's fate is unknown."""

    def __init__(self, replica: Replica, wait: Callable[[UnavailableError], None] = _give_up):
        self.replica, self._store, self._wait = replica, replica.store, wait
        self.turn_seconds = 0.0
        """How long it has held the turn in all."""
        self._retired_rows: Tables = {}

    def open(self) -> None:
        """Start the model in an empty store, or else load it."""
        if self._store.head() is None:
            with suppress(ConflictError):  # Another worker was first.
                self._store.commit(None, Head.first(), self.replica.take_changes(), NO_EDIT, {})
        self.replica.sync()
        # This marks the store's format, so workers of an earlier one stop and leave the group.
        with suppress(ConflictError, UnavailableError):
            self._store.advance({})

    @contextmanager
    def turn(self, *inputs: Inputs) -> Iterator[None]:
        """A block that may use these inputs, and commits. Whatever it does not commit is undone."""
        if self.replica.head is None:
            self.replica.sync()  # A long load must not hold other writers up.
        with self._store.turn():
            start, self._retired_rows = time.perf_counter(), {}
            try:
                self.replica.sync(*inputs)
                yield
            except BaseException:
                self.replica.take_changes()
                raise
            finally:
                self.turn_seconds += time.perf_counter() - start

    def apply(self, changes: Changes, reasons: int = 0) -> list[Test]:
        """Within a turn that was given `changes.all_inputs()`, apply them to the replica."""
        if self.replica.model.classes.surplus(changes.labels):
            raise ConflictError("another worker has taken the room for a new class")
        model, retired = self.replica.model, [t for part in changes.retired for t in part.tables]
        for removals in changes.removals:
            columns = removals.inputs.columns[len(model.likelihoods) :]
            for likelihood, column in zip(changes.retired, columns, strict=True):
                rows = self._store.read(model.needs(likelihood, column, removals.inputs))[1]
                for table in likelihood.tables:
                    table.tracked, table.whole = True, False
                    table.load(rows)
        tests = apply(model, changes, reasons)
        self._retired_rows = {name: rows for t in retired for name, rows in t.changes().items()}
        return tests

    def commit(self, edit: Edit = NO_EDIT, moves: Moves | None = None) -> None:
        """Store the model's changes, this edit and these moves, all or nothing."""
        previous, rows = self.replica.head, self.replica.take_changes() | self._retired_rows
        assert previous is not None, "a commit belongs in a turn"
        head = previous.following(new_epoch=self.replica.epoch_is_stale)
        in_doubt = False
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
