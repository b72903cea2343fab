"""`streamnb run`: the worker, on Kafka or over a file."""

import logging
import signal
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from streamnb.cli.options import ConfigFile, reads_config
from streamnb.cli.printing import counted, say
from streamnb.cli.reading import progress_bar, reads_files
from streamnb.config import Config
from streamnb.errors import ConfigError, StreamnbError, quote
from streamnb.fields.labels_seen import doubts
from streamnb.ledger.progress import pace
from streamnb.model.loading import Load
from streamnb.monitoring.tally import Tally
from streamnb.replica.replica import refuse_if_emptied
from streamnb.stores import open_store
from streamnb.transports.files import FileSink, FileSource, ReadOptions
from streamnb.transports.files.fields import Fields
from streamnb.transports.files.reader import Reader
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
    _over_file(config, file, reading, sink, keeps_rejects=rejects is not None)


def _on_kafka(config: Config, *, drain: bool) -> None:
    from streamnb.monitoring.telemetry import Telemetry

    with ExitStack() as stack:
        telemetry = stack.enter_context(closing(Telemetry(config)))
        store = stack.enter_context(closing(open_store(config)))
        paced = partial(pace, store, config) if config.keeps_stream_time else None
        connect = partial(KafkaTransport, positions=store, drain=drain, pace=paced)
        kafka = stack.enter_context(closing(Renewing(config, connect)))
        refuse_if_emptied(config, store)
        topics = ", ".join(config.input_topics)
        log.info("model %s in %s, reading %s", config.model.name, store.name, topics)
        worker = Worker(config, store, kafka, kafka, telemetry)
        _run_until_signalled(worker)
    log.info("stopped at model version %d", worker.replica.model.classes.version)


def _over_file(
    config: Config, file: Path, reading: ReadOptions, sink: FileSink, *, keeps_rejects: bool
) -> None:
    tally, whole = Tally(), False
    with ExitStack() as stack:
        stack.callback(lambda: sink.close(whole))
        progress = stack.enter_context(progress_bar(prints=sink.prints))
        store = stack.enter_context(closing(open_store(config)))
        reader = stack.enter_context(closing(Reader(file, reading, Fields.of(config), progress)))
        reader.lenient |= keeps_rejects
        source = FileSource(reader, store)
        worker = Worker(config, store, source, sink, tally, load=(load := Load()))
        _run_until_signalled(worker)
        classes = worker.replica.model.classes
        version, held = classes.version, classes.held()
        if not worker.stopping or reader.piped:
            worker.writer.finish(load)
            whole = True
    if source.already_learned:
        say(
            f"An earlier load took in this file's first {counted(source.already_learned, 'record')}"
            ", so none is learned twice or remembered anew. "
            "To load some again, such as any that it rejected, pipe them to --input -."
        )
    _warn_of_labels(tally, config, held)
    _summarise(tally, version, keeps_rejects=keeps_rejects)
    if not whole:
        raise StreamnbError("stopped before the end of the file; run it again to go on from here")
    if 0 < tally.outcomes["rejected"] == tally.outcomes.total():
        raise StreamnbError("every record was rejected")


def _warn_of_labels(tally: Tally, config: Config, held: dict[str, int]) -> None:
    if tally.labels.counts and not config.classes:
        if new := [f"{quote(name)} ({held[name]:,})" for name in tally.new_classes if name in held]:
            say(f"New {'classes' if len(new) > 1 else 'class'}: {', '.join(new)}.")
        for doubt in doubts(held):
            say(f"Warning: {doubt}.")
    if tally.labels.is_sorted and (config.model.half_life or config.model.recent):
        say(
            "Warning: these records are sorted by label, which misleads forgetting. "
            "Shuffle them, and learn them under a new model.name."
        )


def _summarise(tally: Tally, version: int, *, keeps_rejects: bool) -> None:
    for source, reject in tally.first_rejects:
        expired = reject.reason == "unmatched_feedback"  # It may be of an earlier load.
        record = f"The feedback from {source}" if expired else f"Record {source.rpartition(':')[2]}"
        say(f"{record} is rejected ({reject.reason}): {reject.message}")
    if tally.dead_letters > len(tally.first_rejects) and not keeps_rejects:
        say(f"To see all {tally.dead_letters:,} rejects, add --rejects FILE.")
    if tally.waiting_feedback:
        say(f"Feedback is waiting for {counted(tally.waiting_feedback, 'event')}.")
    outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in tally.outcomes.most_common())
    records = counted(tally.outcomes.total(), "record")
    say(f"{records}{outcomes and ': '}{outcomes}. The model is at version {version:,}.")


def _run_until_signalled(worker: Worker) -> None:
    """The first SIGTERM or Ctrl-C asks for a clean stop. A second ends the process, safely too."""

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        worker.stop()

    handlers = {number: signal.signal(number, stop) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        worker.run()
    finally:
        for number, handler in handlers.items():
            if not worker.stopping:
                signal.signal(number, handler)
