"""The one flow that every batch takes, and with it the commit order."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

from streamnb.choice import Choice, Referral
from streamnb.errors import ConflictError, UnavailableError
from streamnb.events import journal
from streamnb.events.batch import Batch
from streamnb.events.codec import Codec
from streamnb.events.features import Features, read_features
from streamnb.events.shape import batch_of
from streamnb.ledger.changed_rows import pass_over_repeats
from streamnb.ledger.commands import Commands
from streamnb.ledger.entry import keys_of
from streamnb.ledger.ledger import Ledger
from streamnb.ledger.plan import Plan, count_each_label
from streamnb.ledger.review_queue import Item
from streamnb.ledger.rows import Sifted, sift
from streamnb.ledger.scoring import Scored, Scoring
from streamnb.model.draws import Draws
from streamnb.model.learning import Evaluation
from streamnb.model.loading import Load
from streamnb.monitoring.protocol import Monitor, Stage
from streamnb.positions import Move, Moves
from streamnb.replica.writer import Writer
from streamnb.stores.protocol import NO_EDIT, Edit
from streamnb.transports.protocol import Run, Sink, Source
from streamnb.worker.messages import Encoder, Messages, Outgoing
from streamnb.worker.policy import Policy
from streamnb.worker.report import report_on


class Processed(NamedTuple):
    """What became of a batch."""

    features: Features
    plan: Plan
    messages: Messages
    batch: Batch
    published: list[Scored]
    seconds: float


@dataclass
class Pipeline:
    """Takes a batch from its bytes to its messages. Each stage returns a new value."""

    codec: Codec
    writer: Writer
    ledger: Ledger | None
    commands: Commands
    source: Source
    sink: Sink
    monitor: Monitor
    clock: Callable[[], float]
    load: Load = field(default_factory=Load)
    is_load: bool = False
    """Whether the source is a file. The journal's rows are a part of a load in any case."""
    journalled: float | None = None
    """If set, records that are of no topic go to the journal, but no row loaded by then."""
    logs_events: bool = True
    """False where nothing would read those that have no label."""
    has_store: bool = True
    """False for a server's answers from memory."""
    helper: Executor | None = None
    """A thread to score on during a commit. A server has none: its requests read the model then."""

    def __post_init__(self) -> None:
        self._replica = self.writer.replica
        self._encoder = Encoder(self._replica.config)
        self._queue = self.ledger.queue if self.ledger else None
        store = self._replica.store if self.has_store else None
        self._policy, self._was_refused = Policy(self._replica, self._queue, store), False

    def process(self, runs: list[Run], *, follow: bool = True) -> Processed:
        """Without `follow`, a batch that has no label is scored by the replica as it is."""
        replica, ledger, timed = self._replica, self.ledger, _Stopwatch()
        model, lock_seconds = replica.model, self.writer.lock_seconds
        try:
            if follow:
                with timed("store"):
                    replica.sync()
            if self._was_refused:
                self.commands.load()
                self._was_refused = False
            self._encoder.prepare()
            classes = model.classes.listed

            # 1. From bytes to a batch, to features, to label changes. A crash changes nothing.
            with timed("decode"):
                batch = batch_of(runs, self.codec, self.clock())
                records, features = batch.records, read_features(batch, model)
                self.commands.screen(batch)
            with timed("store"):
                repeats, receipts = pass_over_repeats(replica.store, batch, features)
                rows = sift(replica.store, batch, features)
                plan = (ledger.plan if ledger else count_each_label)(batch, features)
                plan.outcomes |= dict.fromkeys(repeats, "repeated")

                # 2. Store counts, ledger and position. After a crash from here on the records
                #    come again, below the stored position, and are not learned twice.
                moves = self.source.moves(runs, plan.records)
                is_load = features.labelled and (rows.loaded_at or self.is_load)
                draws = self.load.draws if is_load else None
                receipts |= rows.edit
                scoring = Scoring(self.helper, replica, records, features, plan)
                with timed("score"), scoring, timed("store"):
                    evaluations = self._commit(
                        plan, features, moves, receipts, draws, scoring, timed
                    )
        except (ConflictError, UnavailableError):
            self._was_refused = True
            if ledger:
                ledger.refused()
            self.source.retry(runs)
            raise

        if draws:
            events = [features.events[record] for record in features.labelled]
            self.load.keep(model, features.inputs.take(features.labelled), events)

        # 3. Score, with every label of this batch and all before it.
        with timed("score"):
            scored = scoring.result(evaluations)
        with timed("store"):
            referrals = self._policy.apply(batch, features, scored, set(plan.early.values()))
            new = ledger.keep(batch, features, plan, scored) if ledger and scored else []
        with timed("publish"):
            due = [part.of(records.unpublished(part.records)) for part in scored]
            messages = self._encoder.encode(batch, features, due, replica.epoch, referrals.sent)
        with timed("store"):
            self._store_choices(batch, scored, new)
            queued = self._queue_reviews(batch, scored, referrals.sent, messages.reviews)

        # 4. Publish. After a crash the messages are published again: see `kafka.delivery`.
        with timed("publish"):
            if logged := self._for_journal(batch, features, plan, rows, due, queued):
                messages.by_channel["journal"] = logged
            for channel, (_, values, keys, headers) in messages.by_channel.items():
                self.sink.publish(channel, values, keys, headers)
            self._log_decisions(batch, due, queued)

        # 5. Let the source commit its offsets, once the broker has acknowledged those messages.
        report = report_on(model, batch, features, plan, evaluations, due)
        report.known_rows, report.changed_rows = rows.known, rows.changed
        report.reviews = Counter(one.why for one in referrals.sent.values())
        report.declined_reviews = referrals.declined
        report.seconds = dict(timed.seconds)
        report.lock_seconds = self.writer.lock_seconds - lock_seconds
        if evaluations and model.classes.listed != classes:
            report.new_classes = sorted({*model.classes.listed} - {*classes})
        self.monitor.batch(report)
        self.source.done(runs, moves)
        return Processed(features, plan, messages, batch, due, sum(timed.seconds.values()))

    def _store_choices(self, batch: Batch, scored: list[Scored], new: list[int]) -> None:
        """Store each decision's chance, which must not be missing once the decision is out."""
        if self.ledger and scored:
            choices = dict(zip(scored[0].records, scored[0].predictions.choices, strict=False))
            if drawn := {i: choices[i] for i in new if i in choices and choices[i].propensity < 1}:
                self.writer.insist(partial(self.ledger.note_choices, batch, drawn))

    def _queue_reviews(
        self,
        batch: Batch,
        scored: list[Scored],
        referrals: dict[int, Referral],
        messages: dict[int, bytes],
    ) -> dict[int, Referral]:
        """Returns those that are in the queue, or that the journal is to bring there."""
        config = self._replica.config
        if not (config.has_review_queue and batch.records.are_served_by(config)):
            referrals = {}  # The queue is still called, to trim what the journal has brought.
        if not self._queue:
            return referrals
        records = sorted(referrals.keys() & scored[0].records) if scored else []
        keys, offered = dict(zip(keys_of(batch.names(records)), records, strict=True)), {}
        for key, record in keys.items():
            one, at = referrals[record], batch.stream_time(record)
            item = Item(one.regret, one.is_audit, at, is_owed=one.is_owed)
            offered[key] = item, messages[record]
        taken = self.writer.insist(partial(self._queue.add, offered))
        return {keys[key]: referrals[keys[key]] for key in taken}

    def _log_decisions(self, batch: Batch, due: list[Scored], queued: dict[int, Referral]) -> None:
        """A model that learns these events later would decide them otherwise, so it is told."""
        config = self._replica.config
        if config.model.shadow or batch.records.from_file:
            return
        choices = {
            record: choice
            for records, made in (due if config.is_closed_loop else ())
            for record, choice in zip(
                records, made.choices or map(Choice, made.decisions), strict=True
            )
            if record not in batch.erased
        }
        if values := journal.write_decisions(batch, choices, queued, config, self._replica.epoch):
            self.sink.publish("journal", list(values.values()), batch.keys(list(values)))

    def _for_journal(
        self,
        batch: Batch,
        features: Features,
        plan: Plan,
        rows: Sifted,
        due: list[Scored],
        queued: dict[int, Referral],
    ) -> Outgoing | None:
        config, records, served = self._replica.config, batch.records, dict[int, bytes]()
        if self.journalled is None:
            # A replay could not tell what time it was when a misdated statement came.
            misdated = {*records.misdated, *batch.future_labels}.intersection(plan.outcomes)
            chosen = {i for i in misdated if records.origins[i] and self.ledger} - batch.nameless
        elif any(records.rows):
            chosen = {record for record, at in rows.loaded_at.items() if at > self.journalled}
            for record in chosen:
                records.timestamps[record] = rows.loaded_at[record]
        else:
            chosen = {
                *features.unlabelled * self.logs_events,
                *features.labelled,
                *features.feedback,
            }
        if not (own := sorted(chosen - (batch.erased - batch.erasures) - features.rejects.keys())):
            return None
        events = {i: {} if self.journalled is None else features.events[i] for i in own}
        for part in due if self.journalled is not None else ():
            served |= self._encoder.as_served(batch, features, part, self._replica)
        values = journal.write(batch, events, config, served, queued, is_stored=True)
        return Outgoing(own, values, batch.keys(own), None)

    def _commit(
        self,
        plan: Plan,
        features: Features,
        moves: Moves,
        receipts: Edit,
        draws: Draws | None,
        scoring: Scoring,
        timed: "_Stopwatch",
    ) -> list[Evaluation]:
        """The position goes with the last write, so it never passes a record that is not stored."""
        replica, writer, arrivals = self._replica, self.writer, plan.arrivals.edit
        guard = self.commands.guard
        if not plan.needs_lock:
            if replica.lazy:
                replica.sync(features.inputs)
            if moves or arrivals != NO_EDIT or receipts != NO_EDIT:
                replica.store.advance(moves, arrivals | receipts | guard)
            return []
        # Remembering is the longer write, so it is done without the lock. If the commit then fails,
        # these events come again and are found in the ledger, which changes nothing.
        if arrivals != NO_EDIT:
            unmoved = {stream: Move(by.old, by.old) for stream, by in moves.items() if by.old}
            replica.store.advance(unmoved, arrivals | guard)
            guard |= plan.arrivals.guard
        with writer.transaction(features.inputs, *plan.changes.all_inputs()):
            clock = replica.model.classes.clock
            with timed("learn"):
                reasons = replica.config.output.reasons if plan.early else 0
                evaluations = writer.apply(plan.changes, reasons, draws)
            edit = plan.edit_at(clock, evaluations) | receipts | guard
            writer.commit(edit, moves, on_taken=partial(scoring.begin, evaluations))
        return evaluations


class _Stopwatch:
    """Adds up the time of each stage. A stage inside another is not counted twice."""

    def __init__(self) -> None:
        self.seconds = defaultdict[Stage, float](float)
        self._stages, self._since = list[Stage](), 0.0

    def __call__(self, stage: Stage) -> Self:
        self._lap()
        self._stages.append(stage)
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._lap()
        self._stages.pop()

    def _lap(self) -> None:
        before, self._since = self._since, time.perf_counter()
        if self._stages:
            self.seconds[self._stages[-1]] += self._since - before
