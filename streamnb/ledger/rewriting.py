"""Going through the ledger, and changing a page of it together with the counts."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from streamnb.bulk import batched
from streamnb.config import Config
from streamnb.errors import ConflictError
from streamnb.ledger.commands import Command
from streamnb.ledger.digests import owner_of
from streamnb.ledger.editing import Entries
from streamnb.ledger.entry import ENTRIES, Entry, decode_entries
from streamnb.ledger.progress import present
from streamnb.ledger.queues import split
from streamnb.ledger.recount import Recount
from streamnb.ledger.upgrade import old_entries
from streamnb.model.tables.scopes import scope_of
from streamnb.model.terms.term import Term
from streamnb.replica.writer import Writer
from streamnb.stores.protocol import Store

IDS_AT_ONCE = 2_000


def pages(store: Store, config: Config, tenant: str | None = None) -> Iterator[dict[bytes, Entry]]:
    """The whole ledger, in either format, or one tenant's part of it."""
    for page in chain(old_entries(store), map(decode_entries, store.scan(ENTRIES))):
        if tenant:
            page = {k: e for k, e in page.items() if owner_of(e, config).tenant == scope_of(tenant)}
        yield page


def pages_for(store: Store, config: Config, command: Command) -> Iterator[dict[bytes, Entry]]:
    """Every entry that a command may be about, and every one of an earlier format. Some repeat."""
    if not command.is_about_events:
        return pages(store, config)
    named = (store.rows(ENTRIES, keys) for keys in batched(split(command.keys), IDS_AT_ONCE))
    return chain(
        old_entries(store), map(decode_entries, chain(named, store.search(command.subject)))
    )


def rewrite(
    writer: Writer,
    keys: list[bytes],
    change: Callable[[Entries, bytes, Recount], None],
    *,
    even_unknown: bool = False,
) -> None:
    """Change these entries as they now are, and the counts with them, in one write."""
    replica = writer.replica
    while True:
        with suppress(ConflictError):
            replica.sync()
            entries, recount = Entries.read(replica.store, keys), Recount(replica)
            for key in (key for key, row in entries.stored.items() if row or even_unknown):
                change(entries, key, recount)
            recount.commit(writer, entries, entries.edit(present(replica.config, replica.store)))
            return


def with_retired(writer: Writer) -> list[Term[Any, Any]]:
    """In a transaction, load the terms that have left the config, and still hold their counts."""
    writer.retired = writer.replica.schema.retired()
    writer.replica.fetch(writer.retired, None)
    return writer.retired
