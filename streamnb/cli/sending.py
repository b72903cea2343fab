"""`streamnb send`: a file's events to the input topic."""

from contextlib import closing

from msgspec.json import encode

from streamnb import limits
from streamnb.cli.options import Events, Setup
from streamnb.cli.printing import progress_bar, say
from streamnb.config import EventsSection
from streamnb.errors import ConfigError, StreamnbError, counted
from streamnb.events.codec import Codec
from streamnb.events.records import Records
from streamnb.events.shape import shape
from streamnb.fields.paths import lookup
from streamnb.transports.files import ReadOptions, read_runs
from streamnb.transports.kafka import KafkaSender
from streamnb.transports.protocol import Run


def send(file: Events, reading: ReadOptions, setup: Setup) -> None:
    given = setup.config
    topic = reading.topic or given.input_topics[0]
    config, wanted = given.for_files(topic), given.shapes.get(topic, given.events)
    if wanted.format != "json" or wanted.id.startswith("$header."):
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
            values, keys = _messages(run, codec, wanted)
            sender.send([values[index] for index in kept], [keys[index] for index in kept])
            sent, unsent = sent + len(kept), unsent + len(too_large)
    say(f"Sent {counted(sent, 'event')} to {topic}.")
    if unsent and not sent:
        raise StreamnbError("every record was rejected")


def _messages(
    run: Run, codec: Codec, wanted: EventsSection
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
