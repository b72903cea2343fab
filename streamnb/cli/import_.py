"""`streamnb import`: a snapshot into the store."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from streamnb.cli.options import ConfigFile, DryRunOption, reads_config
from streamnb.cli.printing import counted, say
from streamnb.errors import ConfigError
from streamnb.ledger.upgrade import old_entries
from streamnb.ledger.window import Window
from streamnb.snapshots.backup import Over, restore
from streamnb.snapshots.format import open_snapshot
from streamnb.stores import open_store

_REPLACE = "Over a trained model: keep its positions, clear the ledger."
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
        if replace and (ids := Window.read(store).size + sum(map(len, old_entries(store)))):
            say(
                f"--replace clears the ledger, which remembers {counted(ids, 'id')}. Feedback that "
                "is still to come for them will find no event, and their labels cannot be undone."
            )
        restore(config, store, snapshot, over, dry_run=dry_run)
    verb = "Would import" if dry_run else "Imported"
    say(f"{verb} a model at version {snapshot.header.model_version:,} into {store.name}.")
