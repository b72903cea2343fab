"""Explaining a batch's events, which stores nothing."""

from typing import Any, NamedTuple

from msgspec import structs, to_builtins

from streamnb.events.batch import Batch
from streamnb.events.features import read_features
from streamnb.events.rejects import Rejects
from streamnb.fields.parsing import by_event
from streamnb.ledger.scoring import Scored
from streamnb.model.analysis.explanation import Explanation, explain
from streamnb.model.decisions import predict
from streamnb.replica.replica import Replica
from streamnb.worker.messages import Encoder, Prediction


class Explained(NamedTuple):
    """A prediction, and its causes."""

    prediction: Prediction
    why: Explanation

    def merged(self) -> dict[str, Any]:
        return {**to_builtins(self.prediction), **structs.asdict(self.why)}


def explain_batch(batch: Batch, replica: Replica) -> tuple[dict[int, Explained], Rejects]:
    """By record: each event's explanation, labelled or not, or why it is rejected."""
    config, model = replica.config, replica.model
    replica.sync()
    features = read_features(batch, model)
    # Here a labelled event is decided too, so it needs the fields that costs depend on.
    rejects = Rejects(features.rejects)
    unusable = by_event(model.loss.unusable(features.inputs.amounts))
    rejects.add("bad_value", {i: unusable[i] for i in features.labelled if i in unusable})
    records = sorted({*features.labelled, *features.unlabelled} - rejects.keys())

    replica.sync(inputs := features.inputs.take(records))
    made = predict(model, inputs, config.output.reasons)
    predictions = Encoder(config).predictions(batch, features, Scored(records, made), replica.epoch)
    numbers = zip(made.probability_dicts(), made.risk_dicts(), strict=True)
    for prediction, both in zip(predictions, numbers, strict=True):
        prediction.probabilities, prediction.risks = both
    explained = map(Explained, predictions, explain(model, inputs, made))
    return dict(zip(records, explained, strict=True)), rejects
