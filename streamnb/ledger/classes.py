"""The stored model's classes: listing them, and changing them while workers run."""

import time
from collections.abc import Callable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from streamnb.config import Config
from streamnb.ledger.commands import Command, Commands
from streamnb.ledger.digests import owner_of, tenant_digest
from streamnb.ledger.editing import Entries
from streamnb.ledger.entry import Entry
from streamnb.ledger.recount import Recount
from streamnb.ledger.rewriting import pages, rewrite, with_retired
from streamnb.ledger.upgrade import upgrade
from streamnb.model import relabelling
from streamnb.model.loading import renewed
from streamnb.model.model import Model
from streamnb.model.relabelling import Relabelling, check, held
from streamnb.model.sample import Pair
from streamnb.model.tables.aliases import ClassChange
from streamnb.model.tables.classes import class_key
from streamnb.replica.replica import Replica, lenient_replica, untrained
from streamnb.replica.writer import Writer
from streamnb.stores.protocol import Store


class ListedClass(Struct):
    """One line of `streamnb classes`."""

    name: str
    labels: int
    aliases: list[str]
    """Its former names, and those of the classes that were merged into it."""


class Listing(Struct):
    """The classes of a model, or of one tenant."""

    classes: list[ListedClass]
    dropped: list[str]
    """Labels of these names are not counted."""


def list_classes(config: Config, store: Store, tenant: str | None = None) -> Listing:
    if store.head() is None:
        return Listing([ListedClass(name, 0, []) for name in config.classes or ()], [])
    model = _without_counts(config, store, scope := tenant_digest(tenant or ""))
    aliases: dict[str, list[str]] = {}
    # A change for all tenants may have been about a class that only another tenant had.
    is_private = scope and not config.classes
    own = {key for one in model.classes.aliases.changes if one.tenant == scope for key in one.keys}
    for name, now in model.classes.aliases.former(scope).items():
        if not is_private or class_key(name) in own:
            aliases.setdefault(class_key(now), []).append(name)
    classes = held(model, scope).items()
    listed = [ListedClass(name, count, aliases.get(class_key(name), [])) for name, count in classes]
    return Listing(listed, aliases.get("", []))


def _survey(config: Config, store: Store, command: Command) -> Relabelling:
    """What a change of classes would do. Raises InputError if it is a slip."""
    if store.head() is None:
        raise untrained(config, store)
    assert command.action
    model = _without_counts(config, store, command.tenant)
    return check(model, command.action, command.old, command.new, command.tenant)


def give_change(
    config: Config,
    store: Store,
    command: Command,
    publish: Callable[[list[Command]], None] | None,
    *,
    dry_run: bool,
) -> Relabelling:
    """As `undoing.give`, for a change of classes."""
    commands = Commands(config, store)
    if store.head() and not dry_run:  # It is judged by the classes as earlier changes leave them.
        change_classes_due(config, store, commands)
    found = _survey(config, store, command)
    if found.old and not dry_run:
        names = {"old": list(found.old), "new": found.new or ""}
        given = [replace(command, until=commands.after(time.time()), **names)]
        if publish:
            publish(given)
        commands.load(given, time.time())
        change_classes_due(config, store, commands)
        store.confirm()
    return found


def change_classes_due(config: Config, store: Store, commands: Commands) -> None:
    """Make every change of classes that the store lacks, whoever began it: their order matters."""
    with commands.carrying_out(lambda one: one.action is not None) as batch:
        if not batch:
            return
        writer = Writer(lenient_replica(config, store, "replica"))
        upgrade(writer, time.time())
        for one in batch:
            change = ClassChange(one.old, one.new, one.tenant, one.id, one.until, one.ends)
            while pending := writer.change(partial(_begin, writer, change)):
                _follow_change(writer, pending)
                writer.change(partial(_finish, writer, pending))
        if tenants := {one.tenant for one in batch if one.action != "rename"}:
            _renew_evidence(writer.replica, tenants)


def forget_changes(writer: Writer, erasure: Command) -> None:
    """Take the names out of an erased tenant's changes. Entries count changes, so each stays."""
    classes = writer.replica.model.classes

    def is_erased(change: ClassChange) -> bool:
        is_theirs = change.tenant == erasure.tenant and change.until <= erasure.until
        return is_theirs and not change.is_pending

    if any(map(is_erased, changes := classes.aliases.changes)):
        classes.record([replace(one, old=[], new="") if is_erased(one) else one for one in changes])


def _begin(writer: Writer, change: ClassChange) -> ClassChange | None:
    """Returns the change that is to be finished: this, an interrupted one, or none any more."""
    classes = writer.replica.model.classes
    if not any(one.is_pending or one.id == change.id for one in classes.aliases.changes):
        relabelling.begin(writer.replica.model, change, with_retired(writer))
    return next((one for one in classes.aliases.changes if one.is_pending), None)


def _finish(writer: Writer, change: ClassChange) -> None:
    if writer.replica.model.classes.aliases.changes[-1:] == [change]:
        relabelling.finish(writer.replica.model, with_retired(writer))


def _follow_change(writer: Writer, change: ClassChange) -> None:
    """Give the ledger's entries the new names, and undo the labels of a class that is dropped."""
    config = writer.replica.config

    def is_dropped(entry: Entry) -> bool:
        is_named = not change.new and class_key(entry.counted) in change.keys
        return is_named and change.tenant in ("", owner_of(entry, config).tenant)

    def follow(entries: Entries, key: bytes, recount: Recount) -> None:
        recount.follow(entry := entries.open(key))
        if not entry.receipt:
            recount.settle(key, entry)
        elif is_dropped(entry) or not entry.counted:  # Its label goes with the class.
            entries[key] = Entry(erased=True)
            if not entry.erased:
                entries.drop(key)

    for page in pages(writer.replica.store, config):
        recount = Recount(writer.replica)
        if keys := [key for key, e in page.items() if recount.follow(e) or is_dropped(e)]:
            rewrite(writer, keys, follow)


def _renew_evidence(replica: Replica, tenants: set[str]) -> None:
    """Score the head's pairs again, since their evidence tells of classes that are gone.

    That takes their events, so it is for the labels that the ledger keeps. Under forgetting, new
    pairs soon take over anyway. It leaves the replica's counts unfit for any other use.
    """
    model, store, pairs = replica.model, replica.store, dict[bytes, Pair]()
    if not (replica.config.feedback and model.has_head) or model.forgets:
        return
    replica.sync()
    replica.stop_storing()
    for sample in [
        one for one in model.head.samples.values() if one.state.layout == model.head.name
    ]:
        own = {key: pair for key, pair in sample.pairs.items() if tenants & {"", pair.tenant}}
        entries = Entries.read(store, list(own))
        counted = {key: entries.open(key) for key in own}
        events = {
            key: entry.fields
            for key, entry in counted.items()
            if entry.fields and class_key(entry.counted) == own[key].label
        }
        pairs |= renewed(model, {key: own[key] for key in events}, list(events.values()))
    if pairs:
        writer = Writer(lenient_replica(replica.config, store, "lazy"))
        writer.change(partial(writer.replica.model.head.settle, pairs, only_provisional=False))


def _without_counts(config: Config, store: Store, scope: str) -> Model:
    """The model with just its classes and a tenant's labels, which is quick however large it is."""
    (replica := lenient_replica(config, store, "lazy")).sync()
    for table in replica.model.tenants.tables if scope and replica.model.tenants else ():
        table.load(store.read(table.wanted([scope.encode()]))[1])
    return replica.model
