"""`streamnb recover`: the way on after a worker has stopped rather than corrupt the model."""

from contextlib import closing
from typing import Annotated

import typer

from streamnb.cli.commanding import catch_up
from streamnb.cli.options import ConfigFile, DryRunOption, reads_config
from streamnb.cli.printing import print_lines
from streamnb.replica.replica import lenient_replica
from streamnb.replica.writer import Writer
from streamnb.stores import open_store
from streamnb.transports.kafka import has_committed
from streamnb.transports.kafka.recovery import recover


@reads_config
def command(
    config_file: ConfigFile,
    from_group: Annotated[
        bool, typer.Option("--from-group", help="Go on from the group's offsets, as on a mirror.")
    ] = False,
    dry_run: DryRunOption = False,
) -> None:
    config = config_file.load()
    with closing(open_store(config, create=not dry_run)) as store:
        if not dry_run:
            has_committed(config)  # If Kafka is away, the store must be left as it is.
            Writer(lenient_replica(config, store, "lazy")).open()
        lines = recover(config, store, dry_run=dry_run, from_group=from_group)
        if not any(line.startswith(f"{config.kafka.journal_topic}:") for line in lines):
            lines.append(
                "There is no journal, so any labels that came from files are beyond reach."
            )
        if not dry_run:
            catch_up(config_file, config, store)
    last = "Nothing was changed." if dry_run else "Start the workers with `streamnb run`."
    print_lines([*lines, last])
