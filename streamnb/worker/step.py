"""The batch step, and with it the commit order."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain

from streamnb.errors import ConflictError, UnavailableError
from streamnb.monitoring.protocol import Monitor, Report, Stage
from streamnb.positions import Moves
from streamnb.transports.protocol import Run, Sink, Source
from streamnb.worker.batch import Batch
from streamnb.worker.feedback import FeedbackPass
from streamnb.worker.ledger import Ledger
from streamnb.worker.memory import Statement
from streamnb.worker.messages import publish_batch
from streamnb.worker.replica import Replica


class Step:
    def __init__(
        self,
        replica: Replica,
        source: Source,
        sink: Sink,
        monitor: Monitor,
        clock: Callable[[], float],
    ) -> None:
        self._replica, self._source, self._sink = replica, source, sink
        self._monitor, self._clock = monitor, clock
        self._config, self._model = replica.config, replica.model
        self._stopwatch = _Stopwatch()
        self.parcels: dict[str, list[Statement]] = {}
        """Unmatched feedback that batches have pushed out of the ledger, still to be published."""

    def __call__(self, runs: list[Run]) -> None:
        timed = self._stopwatch = _Stopwatch()

        # 1. Decode. A crash changes nothing.
        with timed("decode"):
            batch = Batch(runs, self._config, self._model, self._clock())

        # 2. Learn, and store counts, ledger and position in one write. After a crash from here on
        #    the records come again, below the stored position, and are not learned twice.
        try:
            with timed("store"):
                moves = self._store(batch)
        except (ConflictError, UnavailableError):
            self._source.retry(runs)
            raise

        # 3. Score, with every label of this batch and all before it. The ledger has done so
        #    already, since it stores predictions in step 2.
        with timed("score"):
            if not batch.scored and (records := batch.unpublished(batch.events.unlabelled())):
                batch.score(records, self._model)

        # 4. Publish. After a crash the messages are published again: see `kafka.delivery`.
        with timed("publish"):
            publish_batch(batch, self._sink, self._config, self._replica.epoch)

        # 5. Let the source commit its offsets, once the broker has acknowledged those messages.
        self._monitor.batch(self._completed(batch))
        self._source.done(runs, moves)

    def _store(self, batch: Batch) -> Moves:
        events, replica = batch.events, self._replica
        if not self._unlearned(batch):
            replica.sync(events.inputs)
            events.reject_surplus_classes(self._model)
            if moves := self._source.moves(batch.runs, 0):
                replica.store.advance(moves)
            return moves
        with replica.turn(events.inputs):
            events.reject_surplus_classes(self._model)
            records, ledger = self._unlearned(batch), Ledger(replica, batch.now)
            with self._stopwatch("learn"):
                self._learn(batch, records, ledger)
            moves = self._source.moves(batch.runs, records[-1] + 1 if records else 0)
            replica.commit(ledger.writes, moves)
        self.parcels |= ledger.parcels
        return moves

    def _unlearned(self, batch: Batch) -> list[int]:
        """The records that the store must take in."""
        if not self._config.feedback:
            return batch.unlearned(batch.events.labelled())
        return batch.unlearned(i for i in range(len(batch.values)) if i not in batch.events.rejects)

    def _learn(self, batch: Batch, records: list[int], ledger: Ledger) -> None:
        if bounds := self._config.feedback:
            ledger.expire(bounds)
            FeedbackPass(self._replica, ledger, batch).run(records)
            ledger.save()
            ledger.expire(bounds)
        else:
            labels = [batch.events.labels[record] for record in records]
            batch.report.verdicts += self._model.test_then_train(batch.inputs(records), labels)
            batch.report.outcomes["learned"] += len(records)

    def _completed(self, batch: Batch) -> Report:
        report = batch.report
        if replayed := len(batch.values) - report.outcomes.total():
            report.outcomes["replayed"] = replayed
        if scored := batch.unpublished(chain.from_iterable(part.records for part in batch.scored)):
            missing = (~self._model.present(batch.events.inputs)[:, scored]).sum(axis=1)
            report.missing = dict(zip(self._config.features, missing.tolist(), strict=True))
        report.seconds = self._stopwatch.seconds
        return report


class _Stopwatch:
    """Times stages. A stage inside another is not counted twice."""

    def __init__(self) -> None:
        self.seconds: dict[Stage, float] = {}

    @contextmanager
    def __call__(self, stage: Stage) -> Iterator[None]:
        start = time.perf_counter() - sum(self.seconds.values())
        yield
        self.seconds[stage] = time.perf_counter() - sum(self.seconds.values()) - start
