"""The score stage: a prediction for each record that asks for one."""

from bisect import bisect_left
from concurrent.futures import Executor, Future, wait
from functools import partial
from typing import NamedTuple, Self

from streamnb.events.features import Features
from streamnb.events.records import Records
from streamnb.ledger.plan import Plan
from streamnb.model.decisions import predict
from streamnb.model.learning import Evaluation
from streamnb.model.predictions import Predictions
from streamnb.replica.replica import Replica


class Scored(NamedTuple):
    """Some records, rising, and the predictions that one state of the model made of them."""

    records: list[int]
    predictions: Predictions

    def of(self, records: list[int]) -> Self:
        """Just these of its records."""
        if len(records) == len(self.records):
            return self
        places = [bisect_left(self.records, record) for record in records]
        return type(self)(records, self.predictions.take(places))


class Scoring:
    """A batch's `score`. Given a helper, it may begin on that thread while the store is written."""

    def __init__(
        self,
        helper: Executor | None,
        replica: Replica,
        records: Records,
        features: Features,
        plan: Plan,
    ) -> None:
        self._helper, self._score = helper, partial(score, replica, records, features, plan)
        self._begun: Future[list[Scored]] | None = None

    def begin(self, tested: list[Evaluation]) -> None:
        """The model must not change from now until the block ends."""
        if self._helper:
            self._begun = self._helper.submit(self._score, tested)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        if self._begun:
            wait([self._begun])

    def result(self, tested: list[Evaluation]) -> list[Scored]:
        return self._begun.result() if self._begun else self._score(tested)


def score(
    replica: Replica, records: Records, features: Features, plan: Plan, tested: list[Evaluation]
) -> list[Scored]:
    """First the predictions of the model as it is now; then those made before their own labels."""
    asking = records.unpublished(features.unlabelled)
    if plan.early or len(asking) < len(features.unlabelled):
        # An event that the store had lost is scored again for the ledger, though it was published.
        asking = sorted(
            {*asking, *plan.arrivals.records, *plan.renewed}.difference(plan.early.values())
        )
    inputs, reasons = features.inputs.take(asking), replica.config.output.reasons
    scored = [Scored(asking, predict(replica.model, inputs, reasons))] if asking else []
    for one in tested if plan.early else ():
        early = ((plan.early[i], place) for place, i in enumerate(one.changes) if i in plan.early)
        if pairs := sorted(early):
            own, places = map(list, zip(*pairs, strict=True))
            scored.append(Scored(own, one.predictions.take(places)))
    return scored
