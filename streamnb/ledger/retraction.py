"""Undoing one labeler, a page of the ledger at a time, while workers run."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from msgspec import Struct, field

from streamnb.config import Config
from streamnb.errors import ConflictError
from streamnb.ledger import upgrade, window
from streamnb.ledger.entry import ENTRIES, Entry, decode_entry
from streamnb.ledger.plan import with_entries
from streamnb.ledger.recount import Recount
from streamnb.model.classes import class_key
from streamnb.monitoring.protocol import Outcome
from streamnb.replica.replica import Replica
from streamnb.replica.writer import Writer
from streamnb.stores.protocol import Edit, Store


class Retraction(Struct):
    """What withdrawing a labeler's statements did, or would do."""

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
    config: Config,
    store: Store,
    labeler: str,
    since: float | None,
    *,
    dry_run: bool,
    tenant: str | None = None,
) -> Retraction:
    """Each page is one write, so an interrupted retraction is finished by running it again."""
    result, writer = Retraction(), Writer(replica := Replica(config, store))
    if store.head() is None:
        return result
    replica.sync()
    if not dry_run:
        upgrade.upgrade(writer, time.time())
    result.oldest = window.oldest(store) or upgrade.old_oldest(store)
    seen: set[bytes] = set()
    for page in pages(store, config, tenant):
        if len(result.labelers) < 1_000:
            said = (said for entry in page.values() for said in entry.statements)
            result.labelers.update(filter(None, (statement.labeler for statement in said)))
        found = {k: e for k, e in page.items() if k not in seen and _withdraw(e, labeler, since)}
        seen.update(found)
        if dry_run:
            result.changes.update(map(Recount(replica).outcome, found.values()))
        elif found:
            result.changes.update(_commit(writer, list(found), labeler, since))
    return result


def pages(store: Store, config: Config, tenant: str | None = None) -> Iterator[dict[bytes, Entry]]:
    """The whole ledger, in either format, or one tenant's part of it."""
    scanned = (
        {key: decode_entry(row) for key, row in page.items()} for page in store.scan(ENTRIES)
    )
    for page in chain(upgrade.old_entries(store), scanned):
        if tenant and config.tenants:
            page = {key: e for key, e in page.items() if e.is_of(tenant, config.tenants.field)}
        yield page


def _withdraw(entry: Entry, labeler: str, since: float | None) -> bool:
    """Take the labeler's statement out of an entry, if it is there."""
    for said in entry.statements:
        if (since is None or said.at >= since) and class_key(said.labeler) == class_key(labeler):
            entry.statements.remove(said)
            return True
    return False


def _commit(writer: Writer, keys: list[bytes], labeler: str, since: float | None) -> list[Outcome]:
    """Read these entries again, since workers may have changed them, and undo."""
    replica, model = writer.replica, writer.replica.model
    while True:
        with suppress(ConflictError):
            replica.sync()
            stored = replica.store.read({ENTRIES: keys})[1][ENTRIES]
            entries = {key: decode_entry(row) for key, row in stored.items() if row}
            entries = {key: e for key, e in entries.items() if _withdraw(e, labeler, since)}
            recount, outcomes = Recount(replica), list[Outcome]()
            for entry in entries.values():
                outcomes.append(recount.outcome(entry))
                if outcomes[-1] not in ("waiting", "repeated"):
                    recount.change(entry)
            changes, _ = recount.changes()
            with writer.turn(*changes.all_inputs()):
                edit = with_entries(Edit({ENTRIES: stored}), entries, model.classes.clock)
                writer.apply(changes)
                if model.meta_learner:
                    model.meta_learner.restart()
                writer.commit(edit)
            return outcomes
