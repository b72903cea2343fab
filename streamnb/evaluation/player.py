"""A real worker on a store in memory, and the true costs of the decisions that it makes."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamnb.config import Config, EventsSection
from streamnb.config.sections import OutputSection
from streamnb.config.servers import StoreSection
from streamnb.config.shapes import JOURNAL
from streamnb.errors import ConfigError
from streamnb.evaluation.dataset import Past
from streamnb.evaluation.scoreboard import Scoreboard
from streamnb.ledger.progress import stored_time
from streamnb.model.inputs import Inputs
from streamnb.model.predictions import Predictions
from streamnb.model.tables.arrays import Floats
from streamnb.model.verdicts import Verdicts, judge
from streamnb.monitoring.estimates import Estimate, Quantity
from streamnb.monitoring.protocol import Monitor, Report
from streamnb.monitoring.sums import Sums, measure
from streamnb.stores import open_store
from streamnb.transports.protocol import AllHeaders, Channel, Keys, Run, Sink, Source
from streamnb.worker.loop import Worker
from streamnb.worker.pipeline import Processed

_SHAPE = JOURNAL.model_copy()
"""The journal's names, which no event's field has, without its envelope."""


class Judged(NamedTuple):
    """Some events that were decided together."""

    times: list[float]
    verdicts: Verdicts
    amounts: Floats


class Player(Monitor, Sink):
    """Runs one config over a history. It is the worker's monitor and sink too."""

    def __init__(self, config: Config, *, is_shadow: bool) -> None:
        if not (config.feedback and config.events.time):
            raise ConfigError("--backtest needs events.time, to play the file by, and a [feedback]")
        model = config.model.model_copy(update={"shadow": is_shadow})
        store = StoreSection.model_validate({"url": "memory://"})
        own = config.model_copy(update={"model": model, "store": store, "output": OutputSection()})
        self.bounds, self._store = config.feedback, open_store(own)
        self._worker = Worker(own, self._store, Source(), self, self)
        self._worker.writer.open()
        self._worker.maintain()
        self._worker.replica.stop_storing()
        self.model = self._worker.replica.model
        self.board, self.judged = Scoreboard(self.model.loss), list[Judged]()
        self.sums = Sums()
        """Its metrics."""
        self.decided: list[bytes] = []
        """What it has told the journal of its latest batch."""
        self.exploring_loss = 0.0

    def play(self, labels: list[bytes], events: list[Past], decided: list[bytes]) -> Processed:
        """Take labels, then events, and then word of what another model has decided of those."""
        times = [events[0].at] * len(labels) + [past.at for past in events]
        runs = [_run([*labels, *(past.value for past in events)], _SHAPE, times)]
        done = self._worker.process(
            runs + [_run(decided, JOURNAL, times[-len(decided) :])] * bool(decided)
        )
        self._worker.expire()
        for records, made in done.published:
            own = [events[record - len(labels)] for record in records]
            self._judge(own, made, done.features.inputs.take(records))
        return done

    def finish(self, labels: list[bytes]) -> None:
        """Take the labels that come after the last event, and let every window end."""
        end = stored_time(self._store)
        if labels:
            self._worker.process([_run(labels, _SHAPE, [end] * len(labels))])
        if ledger := self._worker.ledger:
            ledger.clock.reach(end + self.bounds.window + self.bounds.step)
        self._worker.expire()
        self.board.settle()

    def estimate(self, quantity: Quantity) -> Estimate | None:
        return Estimate.of(self.sums.counters["estimate"], quantity)

    def publish(
        self, channel: Channel, values: list[bytes], keys: Keys = None, headers: AllHeaders = None
    ) -> None:
        self.decided = values if channel == "journal" else self.decided

    def batch(self, report: Report) -> None:
        report.verdicts = []  # Those are by the labels that came, and the board has the true ones.
        self.sums.add(measure(report))

    def close(self) -> None:
        self._store.close()

    def _judge(self, events: list[Past], made: Predictions, inputs: Inputs) -> None:
        served = replace(made, decisions=list(map(self.bounds.action_of, made.served)))
        verdicts = judge(self.model, served, [past.label for past in events], inputs)
        places, losses = np.array([past.place for past in events]), verdicts.realised_loss
        self.board.add(verdicts, inputs.amounts, made)
        self.board.losses.append((places, losses * verdicts.weights))
        self.judged.append(Judged([past.at for past in events], verdicts, inputs.amounts))
        if inputs.tenants is not None:
            self.board.add_tenants(inputs.tenants.tolist(), verdicts)
        if made.choices:
            unexplored = self.model.loss.incurred(made.decisions, verdicts.truths, inputs.amounts)
            self.exploring_loss += float(np.nansum((losses - unexplored) * verdicts.weights))


def _run(values: list[bytes], shape: EventsSection, times: list[float]) -> Run:
    offsets = range(len(values))
    return Run(place="history:0", offsets=offsets, values=values, end=0, shape=shape, paced=times)
