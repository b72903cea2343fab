"""`streamnb promote`: a shadow takes over from the live model, or the old one takes back."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from streamnb.cli.options import ConfigFile, DryRunOption, reads_config
from streamnb.cli.printing import print_lines
from streamnb.config import load_config
from streamnb.replica.replica import untrained
from streamnb.stores import open_store
from streamnb.transports.kafka.promotion import promote


@reads_config
def command(
    old_path: Annotated[
        Path, typer.Option("--from", metavar="OLD.toml", help="The model that has been live.")
    ],
    config_file: ConfigFile,
    dry_run: DryRunOption = False,
) -> None:
    config = config_file.load()
    # A variable that names this model or its group must not rename the other too.
    old, name = load_config(old_path, environ={}), config.model.name
    with closing(open_store(config, create=False)) as store:
        if store.head() is None:
            raise untrained(config, store, "run it as a shadow first")
    lines = promote(old, config, dry_run=dry_run)
    verb = "would publish" if dry_run else "will publish"
    first = "Take `shadow = true` out of its config, and start" if config.model.shadow else "Start"
    print_lines([f"{name} {verb} in the place of {old.model.name}:", *(f"  {x}" for x in lines)])
    print_lines(() if dry_run else [f"{first} its workers with `streamnb run`."])
