"""`streamnb import`: a snapshot into the store."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from streamnb.cli.options import DEFAULT_CONFIG, ConfigOption, StoreOption, configure, say
from streamnb.errors import ConfigError


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A snapshot; - for stdin.")],
    replace: Annotated[
        bool,
        typer.Option(
            "--replace", help="Over a trained model: keep its positions, clear the ledger."
        ),
    ] = False,
    rewind: Annotated[
        bool,
        typer.Option("--rewind", help="Over a trained model: restore positions and ledger too."),
    ] = False,
    config_path: ConfigOption = DEFAULT_CONFIG,
    store_url: StoreOption = None,
) -> None:
    """Load a snapshot, all or nothing. Running workers follow it."""
    from streamnb.snapshots.backup import restore
    from streamnb.snapshots.format import open_snapshot
    from streamnb.stores import open_store

    if replace and rewind:
        raise ConfigError("give --replace or --rewind, not both")
    config = configure(config_path, store_url)
    with open_snapshot(file) as snapshot, closing(open_store(config)) as store:
        restore(config, store, snapshot, "replace" if replace else "rewind" if rewind else None)
    say(f"Imported a model at version {snapshot.header.model_version:,} into {store.name}.")
