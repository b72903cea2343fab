"""Carrying a command out, a page of the ledger at a time, while workers run.

Each page is one write, so whoever comes next finishes a command that was interrupted.
"""

import math
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

from msgspec import Struct, field
from msgspec.structs import replace

from streamnb.bulk import batched
from streamnb.config import Config
from streamnb.errors import counted
from streamnb.ledger.classes import change_classes_due, forget_changes, give_change
from streamnb.ledger.commands import Command, Commands
from streamnb.ledger.digests import owner_of
from streamnb.ledger.editing import Entries
from streamnb.ledger.entry import Entry
from streamnb.ledger.progress import stored_time
from streamnb.ledger.queues import COUNTED, split
from streamnb.ledger.recount import Recount
from streamnb.ledger.rewriting import IDS_AT_ONCE, pages_for, rewrite, with_retired
from streamnb.ledger.upgrade import upgrade
from streamnb.model.relabelling import Relabelling
from streamnb.model.tables.classes import class_key, read_classes
from streamnb.model.tables.stored import SUMMARY
from streamnb.monitoring.protocol import Outcome
from streamnb.replica.replica import Replica, replica_of
from streamnb.replica.writer import Writer
from streamnb.stores.layout import COUNTERS
from streamnb.stores.protocol import Store

_MOST_KEYS = 20_000
"""In one command, which so stays well within a broker's default limit."""
_CLAIM_SECONDS = 60
"""For so long, a command is left to whoever began to carry it out."""


class Survey(Struct):
    """What a command will do to the store, and what it cannot."""

    changes: Counter[Outcome] = field(default_factory=Counter)
    """For each entry that it changes, what that does to the counts."""
    keys: list[bytes] = []
    """Those of the entries that it is about."""
    statements: int = 0
    requeued: int = 0
    """The events that go back to the review queue."""
    latest: float = 0.0
    """The time of the newest record of those entries that is in no topic."""
    receipts: int = 0
    """The labels that it is about and that stay, since only their receipts are left."""
    unattributed: int = 0
    """The events that were stored without their subject."""
    untraced: int = 0
    """The labels that the ledger knows nothing of."""
    tenant_labels: int = 0
    turned_away: int = 0
    """The labels of all tenants that there was no room for."""
    labelers: set[str] = set()
    """Some of those in the ledger."""
    relabelling: Relabelling | None = None
    """For a change of classes, which has none of the rest."""

    @property
    def restored(self) -> int:
        """The labels of others that count again."""
        return self.changes["corrected"] + self.changes["learned"]


def past_keeping(labels: int) -> str:
    return f"out of reach: {counted(labels, 'label')} past feedback.keep or max_kept, still counted"


def untraced(labels: int) -> str:
    return f"not searched: {counted(labels, 'label')} that the ledger has no record of"


def give(
    config: Config,
    store: Store,
    command: Command,
    publish: Callable[[list[Command]], None] | None = None,
    *,
    dry_run: bool = False,
) -> Survey:
    """Date a new command, have it published, and carry it out. Returns what it found to do."""
    if command.action:
        return Survey(relabelling=give_change(config, store, command, publish, dry_run=dry_run))
    # A few events need only their own rows of the model, which may take seconds to load whole.
    is_lazy = command.is_about_events and not config.needs_replica
    replica = replica_of(config, store, "lazy" if is_lazy else config.store.read)
    found = _survey(replica, command) if store.head() else Survey()
    if dry_run:
        return found
    # An erased event must stay so even where a replay no longer meets it under its subject.
    keys = dict.fromkeys([*split(command.keys), *found.keys * bool(command.subject)])
    until, parts = max(time.time(), found.latest), batched(keys, _MOST_KEYS)
    given = [Command("erase", config.stream, until, keys=b"".join(part)) for part in parts]
    if command.labeler or command.subject or command.tenant:
        reached = stored_time(store) if config.has_event_time and store.head() else 0.0
        given.append(replace(command, until=until, keys=b"", reached=reached))
    if publish:
        publish(given)
    if store.head():
        (commands := Commands(config, store)).load(given, time.time())
        carry_out_due(replica, commands)
        store.confirm()
    return found


def _survey(replica: Replica, command: Command) -> Survey:
    """Look through the ledger as if the command covered every record. Nothing is written."""
    if command.is_about_tenant:
        replica = replica_of(replica.config, replica.store, "replica")
    found, config, older = Survey(), replica.config, 0
    replica.sync()
    whole, named = replace(command, until=math.inf, ends={}), set(split(command.keys))
    seen, recount = set[bytes](), Recount(replica)
    for page in pages_for(replica.store, config, command):
        for key, entry in ((key, entry) for key, entry in page.items() if key not in seen):
            older += bool(entry.counted) and not (entry.kept or entry.receipt or entry.pending)
            owner, before = owner_of(entry, config), list(entry.statements)
            if len(found.labelers) < 1_000:
                found.labelers.update(said.labeler for said in before if said.labeler)
            is_named = key in named or command.is_about(owner)
            # An entry that adds to no figure may come twice, so its key need not take memory.
            seen.update([key] * bool(is_named or before or entry.counted or command.subject))
            if command.subject and command.tenant in ("", owner.tenant):
                found.unattributed += owner.subject is None
            if receipt := entry.receipt:
                found.receipts += is_named or command.is_against(
                    receipt.labeler, receipt.at, owner.tenant
                )
            found.keys += [key] * is_named
            if is_named and not entry.origin:
                found.latest = max(found.latest, entry.at)
            was_answered = bool(entry.review) and entry.has_label
            if changed := _change(entry, whole, config, is_named=is_named):
                found.changes.update([] if receipt else [recount.outcome(entry)])
                found.statements += changed
                found.requeued += command.kind == "retract" and was_answered and not entry.has_label
                times = (said.received or said.at for said in before if not said.origin)
                found.latest = max([found.latest, *times])
    # Workers go on meanwhile, so the two totals are read together.
    tables = replica.store.read({"classes": [SUMMARY], COUNTERS: [COUNTED]})[1]
    traced = int(tables[COUNTERS][COUNTED] or 0) + older
    found.untraced = max(sum(read_classes(tables["classes"]).labels) - traced, 0)
    if command.is_about_tenant and replica.model.tenants:
        found.tenant_labels = int(replica.model.tenants.totals(command.tenant)[0].sum())
        found.turned_away = replica.model.tenants.turned_away
    return found


def carry_out_due(replica: Replica, commands: Commands, *, patient: bool = False) -> None:
    """Carry out what the store has not had yet. If `patient`, not what another has just begun."""

    def is_due(command: Command) -> bool:
        return not patient or abs(time.time() - commands.started[command.id]) > _CLAIM_SECONDS

    due = list(filter(is_due, map(commands.known.__getitem__, commands.started)))
    if any(one.action for one in due):
        # These go first, since the config may declare the classes only as they leave them.
        change_classes_due(replica.config, replica.store, commands)
    if all(one.action for one in due):
        return
    with commands.carrying_out(lambda one: not one.action and is_due(one)) as batch:
        upgrade(writer := Writer(replica), time.time())
        for command in batch:
            _carry_out(writer, command)
        if any(command.kind == "erase" for command in batch):
            replica.store.purge()


def _carry_out(writer: Writer, command: Command) -> None:
    store, config = writer.replica.store, writer.replica.config
    keys, rest = split(command.keys) if config.feedback else [], list[bytes]()
    for some in batched(keys, IDS_AT_ONCE):
        _amend(writer, some, command, is_named=True)
    is_by_id = not (command.labeler or command.subject or command.tenant)
    for page in () if is_by_id else pages_for(store, config, command):
        if found := {key: e for key, e in page.items() if _change(e, command, config)}:
            _amend(writer, list(found), command)
        if command.is_about_tenant:
            own = (
                pair for pair in page.items() if owner_of(pair[1], config).tenant == command.tenant
            )
            rest += (
                key for key, entry in own if entry.counted and (entry.receipt or key not in found)
            )
    if command.is_about_tenant and config.tenants:
        _erase_rest(whole := Writer(replica_of(config, store, "replica")), command, rest)
        whole.change(partial(forget_changes, whole, command))


def _erase_rest(writer: Writer, command: Command, rest: list[bytes]) -> None:
    """Subtract the tenant's labels that have left the ledger, and drop its tables.

    `rest` are its receipts, and any labels that came just after the command. Those cannot be
    told from the older ones in the tenant's tables, so they stay only if there are no older ones.
    """
    (replica := writer.replica).sync()
    assert replica.model.tenants
    stored = Entries.read(replica.store, rest)
    newer = [key for key in rest if stored.open(key).fields]
    if newer and replica.model.tenants.totals(command.tenant)[0].sum() <= len(newer):
        return
    if newer:
        _amend(writer, newer, command, is_named=True)
    if writer.change(partial(_subtract, writer, command.tenant)):
        for some in batched(rest, IDS_AT_ONCE):
            receipts = Entries.read(replica.store, some)
            for key in receipts.stored:
                receipts.open(key)
                receipts[key] = Entry(erased=True)
            with writer.transaction():
                writer.commit(receipts.edit(time.time()) | receipts.rows())


def _subtract(writer: Writer, scope: str) -> int:
    model = writer.replica.model
    assert model.tenants
    retired = with_retired(writer)
    (labels, weights), keys = model.tenants.totals(scope), map(class_key, model.classes.names)
    held = labels if model.classes.rate else weights
    model.head.erase(scope, dict(zip(keys, held.tolist(), strict=True)))
    model.tenants.erase(scope, [*model.terms, *retired])
    return int(labels.sum())


def _change(entry: Entry, command: Command, config: Config, *, is_named: bool = False) -> int:
    """Take from an entry the statements that the command is against. Returns 0 if it is not."""
    owner = owner_of(entry, config)
    if command.kind == "retract":
        return command.strike(entry, owner.tenant)
    if not is_named and command.is_about(owner):
        records = []
        if entry.at or not entry.is_waiting:  # A waiting one has it once its decision is told.
            records.append((entry.origin, entry.at))
        if entry.is_waiting:
            records += ((said.origin, said.received or said.at) for said in entry.statements)
        is_named = any(command.covers(*record) for record in records)
    if is_named:
        entry.statements = []
    return is_named and not entry.erased


def _amend(writer: Writer, keys: list[bytes], command: Command, *, is_named: bool = False) -> None:
    def amend(entries: Entries, key: bytes, recount: Recount) -> None:
        if _change(entry := entries.open(key), command, writer.replica.config, is_named=is_named):
            recount.settle(key, entry)
            if command.kind == "erase":
                entries.erase(key)

    rewrite(writer, keys, amend, even_unknown=is_named)
