"""`streamnb run`: the worker, on Kafka or over a file."""

import logging
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from streamnb.cli.loading import load_file
from streamnb.cli.options import ConfigFile, reads_config
from streamnb.cli.reading import reads_files
from streamnb.cli.signals import run_until_signalled
from streamnb.config import Config
from streamnb.errors import ConfigError
from streamnb.events.timing import EventClock
from streamnb.ledger.progress import pace
from streamnb.replica.replica import refuse_if_emptied
from streamnb.stores import open_store
from streamnb.transports.files import FileSink, ReadOptions
from streamnb.transports.kafka import KafkaTransport, Renewing
from streamnb.worker.loop import Worker

log = logging.getLogger(__name__)


def _file(name: str, text: str) -> Any:
    return typer.Option(name, metavar="FILE", help=text)


@reads_config
@reads_files
def command(
    config_file: ConfigFile,
    reading: ReadOptions,
    drain: Annotated[bool, typer.Option("--drain", help="Exit once Kafka is caught up.")] = False,
    file: Annotated[Path | None, _file("--input", "Read this, not Kafka; - for stdin.")] = None,
    output: Annotated[Path | None, _file("--output", "Predictions (default: stdout).")] = None,
    rejects: Annotated[Path | None, _file("--rejects", "Dead letters.")] = None,
    review: Annotated[Path | None, _file("--review", "Events for review.")] = None,
) -> None:
    if file is None and (output or rejects or review):
        raise ConfigError("--output, --rejects and --review go with --input; on Kafka, set topics")
    if file is None and reading.topic:
        raise ConfigError("--as goes with --input; on Kafka, each topic has its shape")
    config = config_file.load()
    if file is None:
        _on_kafka(config, drain=drain)
        return
    config = config.for_files(reading.topic)
    if review and not config.review:
        raise ConfigError("--review needs a [review] section in the config, to say which events")
    sink = FileSink(output, rejects, review, config, [file, config_file.path, *config.store_files])
    load_file(config_file, config, file, reading, sink, keeps_rejects=rejects is not None)


def _on_kafka(config: Config, *, drain: bool) -> None:
    from streamnb.monitoring.telemetry import Telemetry

    with ExitStack() as stack:
        telemetry = stack.enter_context(closing(Telemetry(config)))
        store = stack.enter_context(closing(open_store(config)))
        paced = partial(pace, store, config) if config.feedback else None
        clocks = partial(EventClock, config) if config.has_event_time else None
        connect = partial(
            KafkaTransport, positions=store, drain=drain, pace=paced, new_clock=clocks
        )
        kafka = stack.enter_context(closing(Renewing(config, connect)))
        refuse_if_emptied(config, store)
        topics = ", ".join(config.input_topics)
        log.info("model %s in %s, reading %s", config.model.name, store.name, topics)
        for name in kafka.transport.missing.values() if config.feedback else ():
            log.warning("doing without the topic %s, so a rebuilt model may differ from this", name)
        worker = Worker(config, store, kafka, kafka, telemetry)
        run_until_signalled(worker)
    log.info("stopped at model version %d", worker.replica.model.classes.version)
