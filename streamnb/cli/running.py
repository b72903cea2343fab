"""`streamnb run`: the worker, on Kafka or over a file."""

import logging
import signal
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Annotated

from streamnb.cli.options import Setup, option, switch
from streamnb.cli.printing import progress_bar, say
from streamnb.config import Config
from streamnb.errors import ConfigError, KafkaUnavailableError, StreamnbError, counted, quote
from streamnb.events.timing import EventClock
from streamnb.fields.labels_seen import doubts
from streamnb.ledger.progress import pace, stored_time
from streamnb.ledger.rows import FileRows
from streamnb.monitoring.tally import Tally
from streamnb.replica.replica import refuse_if_emptied
from streamnb.transports.files import FileSink, FileSource, ReadOptions
from streamnb.transports.files.fields import Fields
from streamnb.transports.files.reader import Reader
from streamnb.transports.kafka import KafkaSender, KafkaTransport, Renewing, has_journal
from streamnb.transports.protocol import AllHeaders, Channel, Keys, Sink
from streamnb.worker.loop import Worker

log = logging.getLogger(__name__)


def run(
    setup: Setup,
    reading: ReadOptions,
    drain: Annotated[bool, switch("--drain", "Exit once Kafka is caught up.")] = False,
    file: Annotated[
        Path | None, option("FILE", "Read this, not Kafka; - for stdin.", "--input")
    ] = None,
    output: Annotated[Path | None, option("FILE", "Predictions (default: stdout).")] = None,
    rejects: Annotated[Path | None, option("FILE", "Dead letters.")] = None,
    review: Annotated[Path | None, option("FILE", "Events for review.")] = None,
) -> None:
    if file is None and (output or rejects or review):
        raise ConfigError("--output, --rejects and --review go with --input; on Kafka, set topics")
    if file is None and reading.topic:
        raise ConfigError("--as goes with --input; on Kafka, each topic has its shape")
    if file is None:
        _on_kafka(setup, drain=drain)
        return
    config = setup.config.for_files(reading.topic)
    if review and not config.review:
        raise ConfigError("--review needs a [review] section in the config, to say which events")
    sink = FileSink(output, rejects, review, config, [file, *setup.files])
    _load(setup, config, file, reading, sink, keeps_rejects=rejects is not None)


def _on_kafka(setup: Setup, *, drain: bool) -> None:
    from streamnb.monitoring.telemetry import Telemetry

    config = setup.config
    with ExitStack() as stack:
        telemetry = stack.enter_context(closing(Telemetry(config)))
        store = stack.enter_context(setup.store(create=True))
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
        _run_until_signalled(worker)
    log.info("stopped at model version %d", worker.replica.model.classes.version)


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


def _load(
    setup: Setup,
    config: Config,
    file: Path,
    reading: ReadOptions,
    sink: FileSink,
    *,
    keeps_rejects: bool,
) -> None:
    tally, whole = Tally(), False
    with ExitStack() as stack:
        stack.callback(lambda: sink.close(whole))
        progress = stack.enter_context(progress_bar(prints=sink.prints))
        store = stack.enter_context(setup.store(create=True))
        reader = stack.enter_context(closing(Reader(file, reading, Fields.of(config), progress)))
        reader.lenient |= keeps_rejects
        is_logged = not config.model.shadow and setup.is_deployed(store)
        journal = _journal(config) if is_logged else None
        if journal:
            stack.callback(journal.close)
        rows = FileRows(config, store, None if reader.piped else file)
        source = FileSource(reader, store, rows if journal or not reader.piped else None)
        worker = Worker(config, store, source, _WithJournal(sink, journal), tally)
        worker.pipeline.is_load = True
        worker.pipeline.journalled = rows.journalled if journal else None
        source.clock = lambda: worker.commands.after(time.time())
        worker.open()
        if config.has_event_time and config.feedback:
            source.event_clock = EventClock(config, stored_time(store))
        rows.save()
        _run_until_signalled(worker)
        classes = worker.replica.model.classes
        version, held = classes.version, classes.held()
        if not worker.stopping or reader.piped:
            worker.end_load()
            if journal:
                rows.save(journalled=source.clock())
            whole = True
    if known := max(tally.known_rows, source.already_learned):
        say(f"An earlier load took in {counted(known, 'record')}, so none is learned twice.")
    if tally.changed_rows:
        say(
            f"Left as first learned: {counted(tally.changed_rows, 'record')} whose id came from "
            "this path before, with other values. With [feedback], such a record is a correction."
        )
    _warn_of_labels(tally, config, held)
    _warn_of_times(tally, config)
    _summarise(tally, version, keeps_rejects=keeps_rejects)
    if not whole:
        raise StreamnbError("stopped before the end of the file; run it again to go on from here")
    if 0 < tally.outcomes["rejected"] == tally.outcomes.total():
        raise StreamnbError("every record was rejected")
    if tally.out_of_reach:
        labels = counted(tally.out_of_reach, "label")
        raise StreamnbError(f"{labels} came too late to change the one that is counted")


def _journal(config: Config) -> KafkaSender | None:
    try:
        if has_journal(config):
            return KafkaSender(config, config.kafka.journal_topic)
        why = f"Kafka has no topic {config.kafka.journal_topic}"
    except StreamnbError as error:  # A load needs no Kafka, nor the secrets to reach it.
        why = str(error)
    say(f"Warning: {why}. A rebuild will lack these records, until this load is run again.")
    return None


class _WithJournal(Sink):
    """The files' sink, and beside it the journal."""

    def __init__(self, files: Sink, journal: KafkaSender | None) -> None:
        self._files, self._journal = files, journal

    def publish(
        self, channel: Channel, values: list[bytes], keys: Keys = None, headers: AllHeaders = None
    ) -> None:
        if channel != "journal":
            self._files.publish(channel, values, keys, headers)
        elif self._journal:
            try:
                self._journal.send(values, keys)
                self._journal.flush()
            except KafkaUnavailableError as error:  # The batch is stored, and cannot be retried.
                raise StreamnbError(
                    f"{error}; run the load again, which learns no row twice"
                ) from None

    def flush(self) -> None:
        self._files.flush()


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


def _warn_of_times(tally: Tally, config: Config) -> None:
    if config.events.time and tally.undated_events:
        events, field = counted(tally.undated_events, "event"), quote(config.events.time)
        say(f"Warning: {events} had no {field}, and took the time of those before.")
    if config.events.time and tally.future_records:
        say(f"Warning: the time of {counted(tally.future_records, 'record')} lay in the future.")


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
