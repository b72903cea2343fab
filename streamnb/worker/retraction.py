"""Undoing one labeler, a page of the ledger at a time, while workers run."""

import time
from collections import Counter
from contextlib import suppress

from msgspec import Struct, field

from streamnb.config import Config
from streamnb.errors import ConflictError
from streamnb.model.classes import class_key
from streamnb.monitoring.protocol import Outcome
from streamnb.stores.protocol import Store
from streamnb.worker.ledger import MEMORIES, Ledger, decode_memory
from streamnb.worker.memory import Memory
from streamnb.worker.recount import change, recount
from streamnb.worker.replica import Replica


class Retraction(Struct):
    changes: Counter[Outcome] = field(default_factory=Counter)
    """What withdrawing each statement did to the counts."""
    labelers: set[str] = set()
    """Some of those in the ledger."""
    oldest: float | None = None

    @property
    def statements(self) -> int:
        return self.changes.total()

    @property
    def restored(self) -> int:
        return self.changes["corrected"] + self.changes["learned"]

    @property
    def unchanged(self) -> int:
        return self.changes["repeated"] + self.changes["waiting"]


def retract(
    config: Config, store: Store, labeler: str, since: float | None, *, dry_run: bool
) -> Retraction:
    """Each page is one write, so an interrupted retraction is finished by running it again."""
    result, replica = Retraction(), Replica(config, store)
    if store.head() is None:
        return result
    replica.sync()
    result.oldest = replica.window.row.oldest if replica.window.row.size else None
    undo, seen = _Undo(replica, class_key(labeler), since), set[bytes]()
    for page in store.scan(MEMORIES):
        memories = {key: decode_memory(row) for key, row in page.items() if key not in seen}
        if len(result.labelers) < 1_000:
            said = (said for memory in memories.values() for said in memory.statements)
            result.labelers.update(filter(None, (statement.labeler for statement in said)))
        found = {key: memory for key, memory in memories.items() if undo.withdraw(memory)}
        seen.update(found)
        if dry_run:
            result.changes.update(change(memory, replica.model) for memory in found.values())
        elif found:
            result.changes.update(undo.commit([key.decode() for key in found]))
    return result


class _Undo:
    def __init__(self, replica: Replica, labeler: str, since: float | None) -> None:
        self._replica, self._labeler, self._since = replica, labeler, since

    def withdraw(self, memory: Memory) -> bool:
        """Take the labeler's statement out of a memory, if it is there."""
        for said in memory.statements:
            recent = self._since is None or said.at >= self._since
            if recent and class_key(said.labeler) == self._labeler:
                memory.statements.remove(said)
                return True
        return False

    def commit(self, ids: list[str]) -> list[Outcome]:
        """Read these ids again in a turn, since workers may have changed them, and undo."""
        replica, model = self._replica, self._replica.model
        while True:
            with suppress(ConflictError), replica.turn():
                ledger = Ledger(replica, time.time())
                ledger.look_up(ids)
                memories = list(filter(self.withdraw, map(ledger.open, filter(ledger.knows, ids))))
                changes = [change(memory, model) for memory in memories]
                pairs = zip(memories, changes, strict=True)
                recount(replica, [m for m, what in pairs if what not in ("waiting", "repeated")])
                if model.calibration:
                    model.calibration.restart()
                ledger.save()
                replica.commit(ledger.writes, {})
                return changes
