"""`streamnb send`: a file's events to the input topic."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamnb import limits
from streamnb.cli.options import DEFAULT_CONFIG, ConfigOption, StoreOption, configure, counted, say
from streamnb.cli.reading import progress_bar, reads_files
from streamnb.errors import StreamnbError

if TYPE_CHECKING:
    from streamnb.transports.files import ReadOptions


@reads_files
def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Events; - for stdin.")],
    reading: "ReadOptions",
    config_path: ConfigOption = DEFAULT_CONFIG,
    store_url: StoreOption = None,
) -> None:
    """Publish a file's events to the input topic, keyed by id."""
    from streamnb.events.batch import keys_of
    from streamnb.transports.files import read_runs
    from streamnb.transports.kafka import KafkaSender

    config = configure(config_path, store_url)
    sent = unsent = 0
    with closing(KafkaSender(config)) as sender, progress_bar() as progress:
        for run in read_runs(file, reading, config, config.worker.batch_size, progress):
            # A bad event is sent like any other, and the worker makes a dead letter of it. One that
            # was too large to read whole cannot be.
            too_large = {i for i, value in enumerate(run.values) if len(value) > limits.EVENT_BYTES}
            for index in sorted(too_large):
                say(f"Record {run.offsets[index]} is not sent: it is larger than 1 MiB.")
            values = [value for index, value in enumerate(run.values) if index not in too_large]
            sender.send(values, keys_of(values, config.events.id))
            sent, unsent = sent + len(values), unsent + len(too_large)
    say(f"Sent {counted(sent, 'event')} to {config.kafka.input_topics[0]}.")
    if unsent and not sent:
        raise StreamnbError("every record was rejected")
