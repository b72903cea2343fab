"""The one flow that every batch takes, and with it the commit order."""

import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, Self

from streamnb.errors import ConflictError, UnavailableError
from streamnb.events.codec import Codec
from streamnb.events.features import Features, read_features
from streamnb.events.records import Records
from streamnb.events.shape import shape
from streamnb.ledger.ledger import NoLedger
from streamnb.ledger.plan import Plan
from streamnb.model.learning import Evaluation
from streamnb.model.loading import Load
from streamnb.monitoring.protocol import Monitor, Stage
from streamnb.positions import Move, Moves
from streamnb.replica.writer import Writer
from streamnb.stores.protocol import NO_EDIT
from streamnb.transports.protocol import Run, Sink, Source
from streamnb.worker.messages import Encoder, Messages
from streamnb.worker.report import report_on
from streamnb.worker.reviewing import enqueue
from streamnb.worker.scoring import score


class Processed(NamedTuple):
    """What became of a batch."""

    features: Features
    plan: Plan
    messages: Messages


class Pipeline:
    """Takes a batch from its bytes to its messages. Each stage returns a new value."""

    def __init__(
        self,
        writer: Writer,
        ledger: NoLedger,
        source: Source,
        sink: Sink,
        monitor: Monitor,
        clock: Callable[[], float],
        load: Load | None = None,
    ) -> None:
        self._load, self._draws = load, load.draws if load else None
        self._writer, self._replica, self._ledger = writer, writer.replica, ledger
        self._source, self._sink, self._monitor, self._clock = source, sink, monitor, clock
        self._codec, self._encoder = Codec(self._replica.config), Encoder(self._replica.config)

    def process(self, runs: list[Run], *, follow: bool = True) -> Processed:
        """Without `follow`, a batch that has no label is scored by the replica as it is."""
        replica, ledger, timed = self._replica, self._ledger, _Stopwatch()
        config, model, feedback = replica.config, replica.model, replica.config.feedback is not None
        turn_seconds = self._writer.turn_seconds
        try:
            if follow:
                with timed("store"):
                    replica.sync()
            self._encoder.prepare()
            classes = model.classes.listed

            # 1. From bytes to a batch, to features, to label changes. A crash changes nothing.
            with timed("decode"):
                records = Records(runs, self._clock())
                batch = shape(records, self._codec.decode(records), config)
                features = read_features(batch, model, feedback=feedback)
            with timed("store"):
                plan = ledger.plan(batch, features)

                # 2. Store counts, ledger and position. After a crash from here on the records
                #    come again, below the stored position, and are not learned twice.
                moves = self._source.moves(runs, plan.records)
                evaluations = self._commit(plan, features, moves, timed)
        except (ConflictError, UnavailableError):
            ledger.refused()
            self._source.retry(runs)
            raise

        if self._load and (labelled := features.labelled):
            events = [features.events[record] for record in labelled]
            self._load.keep(model, features.inputs.take(labelled), events)

        # 3. Score, with every label of this batch and all before it.
        with timed("score"):
            scored = score(model, records, features, plan, evaluations, config.output.reasons)
        with timed("store"):
            if remembered := plan.arrivals.records:
                times = list(map(records.timestamps.__getitem__, remembered))
                ledger.keep(plan.arrivals, scored[0].of(remembered).predictions, times)
            # After a crash, an assumed label must follow the decision that is now published.
            again = records.interrupted(features.unlabelled)
            assumes = config.feedback and config.feedback.assume
            if renewed := sorted(records.unpublished(plan.renewed) + (again if assumes else [])):
                ledger.keep_instead(batch, renewed, scored[0].of(renewed).predictions)

        # 4. Publish. After a crash the messages are published again: see `kafka.delivery`.
        with timed("publish"):
            due = [part.of(records.unpublished(part.records)) for part in scored]
            messages = self._encoder.encode(batch, features, due, replica.epoch)
            for channel, (_, values, keys, headers) in messages.by_channel.items():
                self._sink.publish(channel, values, keys, headers)
        if ledger.queue and messages.reviews and (new := sorted({*remembered, *again, *renewed})):
            with timed("store"):
                enqueue(ledger.queue, model, batch, features, scored[0].of(new), messages)

        # 5. Let the source commit its offsets, once the broker has acknowledged those messages.
        report = report_on(model, batch, features, plan, evaluations, due)
        report.reviews, report.seconds = Counter(messages.reviews.values()), dict(timed.seconds)
        report.turn_seconds = self._writer.turn_seconds - turn_seconds
        if evaluations and model.classes.listed != classes:
            report.new_classes = sorted({*model.classes.listed} - {*classes})
        self._monitor.batch(report)
        self._source.done(runs, moves)
        return Processed(features, plan, messages)

    def _commit(
        self, plan: Plan, features: Features, moves: Moves, timed: "_Stopwatch"
    ) -> list[Evaluation]:
        """The position goes with the last write, so it never passes a record that is not stored."""
        replica, writer, arrivals = self._replica, self._writer, plan.arrivals.edit
        if not plan.needs_turn:
            if replica.lazy:
                replica.sync(features.inputs)
            if moves or arrivals != NO_EDIT:
                replica.store.advance(moves, arrivals)
            return []
        # Remembering is the longer write, so it is kept out of the turn. If the commit then fails,
        # these events come again and are found in the ledger, which changes nothing.
        if arrivals != NO_EDIT:
            unmoved = {stream: Move(by.old, by.old) for stream, by in moves.items() if by.old}
            replica.store.advance(unmoved, arrivals)
        with writer.turn(features.inputs, *plan.changes.all_inputs()):
            clock = replica.model.classes.clock
            with timed("learn"):
                reasons = replica.config.output.reasons if plan.early else 0
                evaluations = writer.apply(plan.changes, reasons, self._draws)
            writer.commit(plan.edit_at(clock, evaluations), moves)
        return evaluations


class _Stopwatch:
    """Adds up the time of each stage. A stage inside another is not counted twice."""

    def __init__(self) -> None:
        self.seconds: dict[Stage, float] = {}
        self._stages: list[Stage] = []
        self._since = 0.0

    def __call__(self, stage: Stage) -> Self:
        self._credit()
        self._stages.append(stage)
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._credit()
        self._stages.pop()

    def _credit(self) -> None:
        before, self._since = self._since, time.perf_counter()
        for stage in self._stages[-1:]:
            self.seconds[stage] = self.seconds.get(stage, 0) + self._since - before
