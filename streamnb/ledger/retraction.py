"""Undoing one labeler, a page of the ledger at a time, while workers run."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

from msgspec import Struct, field

from streamnb.config import Config
from streamnb.errors import ConflictError
from streamnb.ledger import upgrade, window
from streamnb.ledger.entry import ENTRIES, Entry, decode_entry
from streamnb.ledger.plan import with_entries
from streamnb.ledger.recount import Recount
from streamnb.ledger.review_queue import leaving
from streamnb.model.tables.classes import class_key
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


def retract(
    config: Config, store: Store, labeler: str, since: float | None, dry_run: bool, tenant: str = ""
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
            withdraw = partial(_withdraw, labeler=labeler, since=since)
            result.changes.update(amend(writer, list(found), withdraw))
    return result


def pages(store: Store, config: Config, tenant: str | None = None) -> Iterator[dict[bytes, Entry]]:
    """The whole ledger, in either format, or one tenant's part of it."""
    scanned = ({k: decode_entry(row) for k, row in page.items()} for page in store.scan(ENTRIES))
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


def amend(
    writer: Writer, keys: list[bytes], change: Callable[[Entry], bool], *, erase: bool = False
) -> list[Outcome]:
    """Change these entries' statements as they now are, and the counts with them, in one write.

    `change` says whether it found anything to do. With `erase`, the entries are then emptied.
    """
    replica, model = writer.replica, writer.replica.model
    while True:
        with suppress(ConflictError):
            replica.sync()
            stored = replica.store.read({ENTRIES: keys})[1][ENTRIES]
            entries = {key: decode_entry(row) for key, row in stored.items() if row}
            entries = {key: entry for key, entry in entries.items() if change(entry)}
            recount, outcomes = Recount(replica), list[Outcome]()
            for key, entry in entries.items():
                outcomes.append(recount.outcome(entry))
                if outcomes[-1] not in ("waiting", "repeated"):
                    recount.change(key, entry)
            (changes, _), edit = recount.changes(), Edit({ENTRIES: stored})
            if erase:
                edit.rows = leaving(entries)
                edit.sums = {window.WAITING: -outcomes.count("waiting")}
                entries = dict.fromkeys(entries, Entry(erased=True))
            with writer.transaction(*changes.all_inputs()):
                edit = with_entries(edit, entries, model.classes.clock)
                writer.apply(changes)
                writer.commit(edit)
            return outcomes
