"""`streamnb import`: a snapshot into the store."""

import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from streamnb.cli.commanding import catch_up, published
from streamnb.cli.options import ConfigFile, DryRunOption, reads_config
from streamnb.cli.printing import counted, say
from streamnb.config import Config
from streamnb.errors import ConfigError
from streamnb.fields.digests import digest
from streamnb.ledger.commands import Command
from streamnb.ledger.queues import Totals
from streamnb.ledger.upgrade import old_entries
from streamnb.model.tables.classes import read_classes
from streamnb.model.tables.stored import SUMMARY
from streamnb.positions import has_read_topics
from streamnb.snapshots.backup import Over, restore
from streamnb.snapshots.format import Header, open_snapshot
from streamnb.stores import open_store
from streamnb.stores.protocol import Store

_REPLACE = "Over a trained model: keep its positions, drop the events that wait."
_REWIND = "Over a trained model: restore positions and ledger too."


@reads_config
def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A snapshot; - for stdin.")],
    config_file: ConfigFile,
    replace: Annotated[bool, typer.Option("--replace", help=_REPLACE)] = False,
    rewind: Annotated[bool, typer.Option("--rewind", help=_REWIND)] = False,
    dry_run: DryRunOption = False,
) -> None:
    if replace and rewind:
        raise ConfigError("give --replace or --rewind, not both")
    config = config_file.load()
    over: Over = "replace" if replace else "rewind" if rewind else None
    with open_snapshot(file) as snapshot, closing(open_store(config, create=not dry_run)) as store:
        if replace and (ids := Totals.read(store).size + sum(map(len, old_entries(store)))):
            say(
                f"--replace clears the ledger, which remembers {counted(ids, 'id')}. Feedback that "
                "is still to come for them will find no event."
            )
        commands = partial(published, config_file, config, store)
        restore(config, store, snapshot, over, dry_run=dry_run, published=commands)
        if not dry_run:
            catch_up(config_file, config, store, _as_command(config, store, snapshot.header))
    verb = "Would import" if dry_run else "Imported"
    say(f"{verb} a model at version {snapshot.header.model_version:,} into {store.name}.")


def _as_command(config: Config, store: Store, header: Header) -> Command | None:
    """For a model that was trained apart from the stream, so that a rebuild can name the gap."""
    labels = sum(read_classes(store.read({"classes": [SUMMARY]})[1]["classes"]).labels)
    if has_read_topics(header.positions) or not (labels and config.names_kafka):
        return None
    name = digest(f"{header.model_epoch} {header.model_version}")
    return Command("import", config.stream, time.time(), name, labels=labels)
