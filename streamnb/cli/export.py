"""`streamnb export`: a snapshot of the stored model."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from streamnb.cli.options import ConfigFile, reads_config
from streamnb.cli.printing import say
from streamnb.snapshots.backup import copy_store
from streamnb.snapshots.format import is_snapshot, write_snapshot
from streamnb.stores import open_store
from streamnb.transports.files.output import atomic_write, refuse_other_kind, refuse_overwrite


@reads_config
def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Gzipped if .gz; - for stdout.")],
    config_file: ConfigFile,
) -> None:
    config = config_file.load()
    refuse_overwrite(file, [config_file.path, *config.store_files])
    refuse_other_kind(file, "a snapshot", is_snapshot)
    with (
        atomic_write(file, private=True) as output,
        closing(open_store(config, create=False)) as store,
    ):
        header = write_snapshot(output, config, *copy_store(store))
    say(f"Exported the model {header.model} at version {header.model_version:,}.")
