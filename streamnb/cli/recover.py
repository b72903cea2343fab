"""`streamnb recover`: the way on after a worker has stopped rather than corrupt the model."""

from contextlib import closing
from typing import Annotated

import typer

from streamnb.cli.options import ConfigFile, DryRunOption, reads_config
from streamnb.cli.printing import print_lines


@reads_config
def command(
    config_file: ConfigFile,
    from_group: Annotated[
        bool, typer.Option("--from-group", help="Go on from the group's offsets, as on a mirror.")
    ] = False,
    dry_run: DryRunOption = False,
) -> None:
    """Let stopped workers go on. They learn what the topics still hold and the store lacks."""
    from streamnb.replica.replica import Replica
    from streamnb.replica.writer import Writer
    from streamnb.stores import open_store
    from streamnb.transports.kafka import KafkaTransport

    config = config_file.load()
    with (
        closing(open_store(config, create=not dry_run)) as store,
        closing(KafkaTransport(config, store, drain=True)) as kafka,
    ):
        if not dry_run:
            Writer(Replica(config, store)).open()
        lines = kafka.recover(dry_run=dry_run, from_group=from_group)
    last = "Nothing was changed." if dry_run else "Start the workers with `streamnb run`."
    print_lines([*lines, last])
