"""`streamnb send`: a file's events to the input topic."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from msgspec.json import encode

from streamnb import limits
from streamnb.cli.options import ConfigFile, reads_config
from streamnb.cli.printing import counted, say
from streamnb.cli.reading import progress_bar, reads_files
from streamnb.config import EventsSection
from streamnb.errors import ConfigError, StreamnbError
from streamnb.events.codec import Codec
from streamnb.events.records import Records
from streamnb.events.shape import shape
from streamnb.fields.paths import lookup
from streamnb.transports.files import ReadOptions, read_runs
from streamnb.transports.kafka import KafkaSender
from streamnb.transports.protocol import Run


@reads_files
@reads_config
def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Events; - for stdin.")],
    reading: ReadOptions,
    config_file: ConfigFile,
) -> None:
    given = config_file.load()
    topic = reading.topic or given.input_topics[0]
    config, shape = given.for_files(topic), given.shapes.get(topic, given.events)
    if shape.format != "json" or shape.id.startswith("$header."):
        raise ConfigError(f"`send` writes JSON without headers, which does not fit {topic}")
    codec, sent, unsent = Codec(config), 0, 0
    with closing(KafkaSender(config, topic)) as sender, progress_bar() as progress:
        for run in read_runs(file, reading, config, config.worker.batch_size, progress):
            # A bad event is sent like any other, and the worker makes a dead letter of it. One that
            # was too large to read whole cannot be.
            too_large = {i for i, value in enumerate(run.values) if len(value) > limits.EVENT_BYTES}
            for index in sorted(too_large):
                say(f"Record {run.offsets[index]} is not sent: it is larger than 1 MiB.")
            kept = [index for index in range(len(run.values)) if index not in too_large]
            values, keys = _messages(run, codec, shape)
            sender.send([values[index] for index in kept], [keys[index] for index in kept])
            sent, unsent = sent + len(kept), unsent + len(too_large)
    say(f"Sent {counted(sent, 'event')} to {topic}.")
    if unsent and not sent:
        raise StreamnbError("every record was rejected")


def _messages(
    run: Run, codec: Codec, wanted: "EventsSection"
) -> tuple[list[bytes], list[bytes | None]]:
    """Each record's value and key, as a topic of the `wanted` shape has them."""
    decoded = codec.decode(records := Records([run], now=0))
    batch, values = shape(records, decoded, codec.config), list(run.values)
    keys = batch.keys(range(len(values)))
    for index, message in enumerate(decoded.events):
        if index not in batch.nameless and wanted.id.startswith("$key."):
            keys[index] = encode({wanted.id.removeprefix("$key."): batch.ids[index]})
        if wanted.root and message and lookup(message, wanted.root, ...) is ...:
            values[index] = b"{%s:%s}" % (encode(wanted.root), values[index])
    return values, keys
