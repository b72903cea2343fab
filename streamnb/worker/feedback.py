"""Learning through the ledger: events are remembered by id, and labels may come and go."""

from streamnb.events import id_text
from streamnb.model.values import lookup
from streamnb.worker.batch import Batch
from streamnb.worker.ledger import Ledger
from streamnb.worker.memory import Memory, Statement
from streamnb.worker.recount import as_served, change, recount
from streamnb.worker.replica import Replica

_KEPT_BYTES = 4096
"""Of feedback that waits, for its dead letter."""


class FeedbackPass:
    """Goes through a batch in order, gathering work so as to do it in few large steps.

    A step counts its labels and then scores its events. It ends early where that would be wrong:
    an id's prediction must be made before its label is counted, and one id changes once a step.
    """

    def __init__(self, replica: Replica, ledger: Ledger, batch: Batch) -> None:
        self._replica, self._ledger, self._batch = replica, ledger, batch
        self._model = replica.model
        self._fields = [*self._model.spec.feature_fields, *self._model.spec.cost_fields]
        self._nested = any("." in field for field in self._fields)
        self._to_count: dict[str, Memory] = {}
        self._to_score: list[int] = []
        self._to_keep: dict[str, tuple[int, Memory]] = {}
        """Ids that are being scored for the first time, and their records."""

    def run(self, unlearned: list[int]) -> None:
        batch, events = self._batch, self._batch.events
        names = {record: id_text(batch.ids[record]) for record in unlearned}
        self._ledger.look_up(names.values())
        to_publish = set(batch.unpublished(events.unlabelled()))
        for record in sorted(to_publish.union(unlearned)):
            if record not in names:
                self._to_score.append(record)
            elif events.labels[record] or record in events.feedback:
                self._hear(record, names[record])
            else:
                self._remember(record, names[record], publish=record in to_publish)
        self._step()

    def _remember(self, record: int, name: str, *, publish: bool) -> None:
        memory = self._ledger.open(name)
        if publish or memory.event is None:
            self._to_score.append(record)
        if memory.event is None:
            self._ledger.remember(memory, self._fields_of(record))
            self._to_keep[name] = record, memory
            if memory.statements:  # Feedback was waiting for it.
                self._step()
                self._count(name, memory)

    def _hear(self, record: int, name: str) -> None:
        if name in self._to_keep or name in self._to_count:
            self._step()
        batch, events, memory = self._batch, self._batch.events, self._ledger.open(name)
        if memory.event is None and record not in events.feedback:
            self._ledger.remember(memory, self._fields_of(record))
        at = events.labeled_at[record]
        said = Statement(
            batch.timestamps[record] if at is None else at,
            events.labels[record],
            events.labelers[record],
        )
        if memory.event is None:
            said.source, said.original = batch.places[record], batch.values[record][:_KEPT_BYTES]
            said.truncated = len(batch.values[record]) > _KEPT_BYTES
        memory.hear(said)
        batch.report.outcomes[change(memory, self._model)] += 1
        self._count(name, memory)

    def _count(self, name: str, memory: Memory) -> None:
        if change(memory, self._model) in ("waiting", "repeated"):
            return
        if memory.served and (said := memory.holding()):
            self._batch.report.label_delays.append(max(said.at - memory.served.at, 0))
        self._to_count[name] = memory
        if self._model.calibration and len(self._to_count) >= self._model.step():
            self._step()

    def _step(self) -> None:
        batch, model = self._batch, self._model
        if self._to_count:
            batch.report.verdicts += recount(self._replica, list(self._to_count.values()))
        if self._to_score:
            predictions = batch.score(self._to_score, model)
            times = [batch.timestamps[record] for record in self._to_score]
            served = dict(zip(self._to_score, as_served(predictions, times, model), strict=True))
            for record, memory in self._to_keep.values():
                memory.served = served[record]
        self._to_count, self._to_score, self._to_keep = {}, [], {}

    def _fields_of(self, record: int) -> dict[str, object]:
        event = self._batch.events.objects[record]
        if self._nested:
            return {field: lookup(event, field) for field in self._fields}
        return {field: event[field] for field in self._fields if field in event}
