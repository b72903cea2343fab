"""Erasing some ids, or a tenant, while workers run."""

import time
from functools import partial

from msgspec import Struct

from streamnb.config import Config
from streamnb.ledger.entry import Entry, keys_of
from streamnb.ledger.retraction import amend, pages
from streamnb.ledger.upgrade import upgrade
from streamnb.model.tables.classes import class_key
from streamnb.model.tables.scopes import scope_of
from streamnb.replica.replica import Replica, replica_of
from streamnb.replica.writer import Writer
from streamnb.stores.protocol import Store

_MOST_ROUNDS = 5
_IDS_AT_ONCE = 2_000


class Erasure(Struct):
    """What was erased, or would be."""

    labels: int = 0
    ids: int = 0
    is_complete: bool = True
    """False if the tenant's events kept coming."""


def erase_ids(config: Config, store: Store, names: list[bytes], *, dry_run: bool) -> Erasure:
    """Forget these events and undo their labels. It may be run again after an interruption."""
    erasure, writer = Erasure(), Writer(Replica(config, store))
    if store.head() is None:
        return erasure
    keys = list(dict.fromkeys(keys_of(names)))
    if dry_run:
        every, wanted = (pair for page in pages(store, config) for pair in page.items()), set(keys)
        found = {key: entry for key, entry in every if key in wanted and not entry.erased}
        return Erasure(sum(bool(entry.counted) for entry in found.values()), len(found))
    upgrade(writer, time.time())
    for start in range(0, len(keys), _IDS_AT_ONCE):
        outcomes = amend(writer, keys[start : start + _IDS_AT_ONCE], _silence, erase=True)
        erasure.labels += outcomes.count("retracted")
        erasure.ids += len(outcomes)
    store.purge()
    return erasure


def _silence(entry: Entry) -> bool:
    entry.statements = []
    return not entry.erased


def erase_tenant(config: Config, store: Store, tenant: str, *, dry_run: bool) -> Erasure:
    """Each step is one write, so an interrupted erasure is finished by running it again.

    The remembered labels are undone one by one, and then whatever else the tenant has at once.
    """
    erasure = Erasure()
    if store.head() is None:
        return erasure
    writer = Writer(replica_of(config, store, "replica"))
    writer.replica.sync()
    tenants = writer.replica.model.tenants
    assert tenants, "the command requires them"
    if not dry_run:
        upgrade(writer, time.time())
    for _ in range(_MOST_ROUNDS):
        found = [list(page) for page in pages(store, config, tenant)]
        writer.replica.sync()
        ids, labels = len(set[bytes]().union(*found)), int(tenants.totals(tenant)[0].sum())
        if dry_run:
            return Erasure(labels, ids)
        if not (ids or labels):
            break
        for keys in filter(None, found):
            erasure.labels += amend(writer, keys, _silence, erase=True).count("retracted")
        erasure.ids += ids
        erasure.labels += writer.change(partial(_subtract, writer, tenant))
    else:
        erasure.is_complete = False
    store.purge()
    return erasure


def _subtract(writer: Writer, tenant: str) -> int:
    model = writer.replica.model
    assert model.tenants
    writer.retired = writer.replica.schema.retired()  # They still hold the tenant's counts.
    writer.replica.fetch(writer.retired, None)
    labels, keys = model.tenants.totals(tenant)[0], map(class_key, model.classes.names)
    model.head.erase(scope_of(tenant), dict(zip(keys, labels.tolist(), strict=True)))
    model.tenants.erase(tenant, [*model.terms, *writer.retired])
    return int(labels.sum())
