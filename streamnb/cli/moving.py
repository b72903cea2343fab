"""`export`, `import`, `recover` and `promote`: moving a model, and its place in the stream."""

import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

from streamnb.cli.options import DryRun, Setup, file_argument, option, switch
from streamnb.cli.printing import print_lines, say
from streamnb.config import Config, load_config
from streamnb.errors import ConfigError, StreamnbError, counted
from streamnb.fields.digests import digest
from streamnb.ledger.commands import Command, Commands
from streamnb.ledger.entry import encode
from streamnb.ledger.queues import Totals
from streamnb.ledger.undoing import carry_out_due
from streamnb.ledger.upgrade import old_entries
from streamnb.model.tables.classes import read_classes
from streamnb.model.tables.stored import SUMMARY
from streamnb.positions import has_read_topics
from streamnb.replica.replica import Replica, lenient_replica, untrained
from streamnb.replica.writer import Writer
from streamnb.snapshots.backup import Over, copy_store, restore
from streamnb.snapshots.format import Header, is_snapshot, open_snapshot, write_snapshot
from streamnb.stores.protocol import Store
from streamnb.transports.files.output import atomic_write, refuse_other_kind, refuse_overwrite
from streamnb.transports.kafka import CommandsTopic, has_committed, promotion, recovery

_REPLACE = "Over a trained model: keep its positions, drop the events that wait."
_REWIND = "Over a trained model: restore positions and ledger too."


def export(
    file: Annotated[Path, file_argument("Gzipped if .gz; - for stdout.")], setup: Setup
) -> None:
    refuse_overwrite(file, setup.files)
    refuse_other_kind(file, "a snapshot", is_snapshot)
    with atomic_write(file, private=True) as output, setup.store() as store:
        header = write_snapshot(output, setup.config, *copy_store(store))
    say(f"Exported the model {header.model} at version {header.model_version:,}.")


def import_(
    file: Annotated[Path, file_argument("A snapshot; - for stdin.")],
    setup: Setup,
    replace: Annotated[bool, switch("--replace", _REPLACE)] = False,
    rewind: Annotated[bool, switch("--rewind", _REWIND)] = False,
    dry_run: DryRun = False,
) -> None:
    if replace and rewind:
        raise ConfigError("give --replace or --rewind, not both")
    config = setup.config
    over: Over = "replace" if replace else "rewind" if rewind else None
    with open_snapshot(file) as snapshot, setup.store(create=not dry_run) as store:
        if replace and (ids := Totals.read(store).size + sum(map(len, old_entries(store)))):
            say(
                f"--replace clears the ledger, which remembers {counted(ids, 'id')}. Feedback that "
                "is still to come for them will find no event."
            )
        commands = partial(_published, setup, store)
        restore(config, store, snapshot, over, dry_run=dry_run, published=commands)
        if not dry_run:
            _catch_up(setup, store, _as_command(config, store, snapshot.header))
    verb = "Would import" if dry_run else "Imported"
    say(f"{verb} a model at version {snapshot.header.model_version:,} into {store.name}.")


def _as_command(config: Config, store: Store, header: Header) -> Command | None:
    """For a model that was trained apart from the stream, so that a rebuild can name the gap."""
    labels = sum(read_classes(store.rows("classes", [SUMMARY])).labels)
    if has_read_topics(header.positions) or not (labels and config.names_kafka):
        return None
    name = digest(f"{header.model_epoch} {header.model_version}")
    return Command("import", config.stream, time.time(), name, labels=labels)


def recover(
    setup: Setup,
    from_group: Annotated[
        bool, switch("--from-group", "Go on from the group's offsets, as on a mirror.")
    ] = False,
    dry_run: DryRun = False,
) -> None:
    config = setup.config
    with setup.store(create=not dry_run) as store:
        if not dry_run:
            has_committed(config)  # If Kafka is away, the store must be left as it is.
            Writer(lenient_replica(config, store, "lazy")).open()
        lines = recovery.recover(config, store, dry_run=dry_run, from_group=from_group)
        if not any(line.startswith(f"{config.kafka.journal_topic}:") for line in lines):
            lines.append(
                "There is no journal, so any labels that came from files are beyond reach."
            )
        if not dry_run:
            _catch_up(setup, store)
    last = "Nothing was changed." if dry_run else "Start the workers with `streamnb run`."
    print_lines([*lines, last])


def _catch_up(setup: Setup, store: Store, own: Command | None = None) -> None:
    """Have a store that was restored or started anew obey every command so far, and note `own`."""
    config = setup.config
    commands, values = Commands(config, store), None
    commands.load([own] if own else [])
    if setup.is_deployed(store):
        with suppress(StreamnbError):  # The first worker to start does the same.
            values = (topic := CommandsTopic(config)).read()
            if own and not config.model.shadow:
                topic.write({own.id: encode(own)})
    commands.hear(values)
    carry_out_due(Replica(config, store), commands)


def _published(setup: Setup, store: Store) -> list[bytes]:
    """The records of the commands topic, if that can be read."""
    with suppress(StreamnbError):
        if setup.is_deployed(store):
            return CommandsTopic(setup.config, create=False).read()
    return []


def promote(
    old_path: Annotated[Path, option("OLD.toml", "The model that has been live.", "--from")],
    setup: Setup,
    dry_run: DryRun = False,
) -> None:
    config = setup.config
    # A variable that names this model or its group must not rename the other too.
    old, name = load_config(old_path, environ={}), config.model.name
    with setup.store() as store:
        if store.head() is None:
            raise untrained(config, store, "run it as a shadow first")
    lines = promotion.promote(old, config, dry_run=dry_run)
    verb = "would publish" if dry_run else "will publish"
    first = "Take `shadow = true` out of its config, and start" if config.model.shadow else "Start"
    print_lines([f"{name} {verb} in the place of {old.model.name}:", *(f"  {x}" for x in lines)])
    print_lines(() if dry_run else [f"{first} its workers with `streamnb run`."])
