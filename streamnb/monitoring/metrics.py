"""The Prometheus metrics: their names, their labels, and the bounds on those."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from threading import Lock
from typing import Any, get_args

import numpy as np
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from streamnb import limits
from streamnb.config import Config
from streamnb.errors import Part
from streamnb.events.rejects import Reason
from streamnb.monitoring.estimates import Quantity, Summand
from streamnb.monitoring.protocol import Lag, Outcome, Stage, State
from streamnb.monitoring.sums import BINS, BUCKETS, LOSSES, Sums, bin_name

CONFUSION_CLASSES = 20
PARTS = get_args(Part)

# Each metric's help, and then its labels.
COUNTERS = {
    "events": ("Records, by what became of them.", "outcome"),
    "rejects": ("Dead letters.", "reason"),
    "decisions": ("Published predictions, by their decision.", "action"),
    "reviews": ("Events sent for review.", "why"),
    "declined_reviews": ("Events kept from review, for lack of capacity or of room.", "why"),
    "expired_reviews": ("Items that nobody reviewed before their deadline.",),
    "explored_decisions": ("Decisions that took the place of the action of least risk.",),
    "undated_events": ("Scored events that lacked the field of events.time.",),
    "outages": ("Times that the worker began to wait for this part.", "part"),
    "throttled_seconds": ("Time for which a quota of Kafka's held the worker back.",),
    "turn_seconds": ("Time that batches held the write lock to the model.",),
    "future_labels": ("Labels whose labeled_at was ahead of the clock, and so was ignored.",),
    "future_records": ("Records that were dated ahead of the clock, and were taken as new.",),
    "stale_decisions": ("Requests to decide that a server answered without the store.",),
    "unlogged_records": ("Records that a server could not write to the journal or the store.",),
    "assumed_labels": ("Labels that were assumed from their events' decisions.",),
    "edited_events": ("Remembered ids that came again with other values.",),
    "ignored_values": ("Bad values that were dropped under on_bad_value.", "field"),
    "confusion": ("Judged predictions, by true and predicted class.", "truth", "predicted"),
    "class_labels": ("Judged predictions whose label was this class.", "class"),
    "class_predictions": ("Judged predictions of this class.", "class"),
    "class_hits": ("Judged predictions of this class that were right.", "class"),
    "log_loss": ("Log loss of judged predictions, in nats.",),
    "costed_labels": ("Judged predictions whose costs are known.",),
    "realised_loss": ("What the decisions of costed labels cost.",),
    "expected_loss": ("What the model expected their decisions to cost.",),
    "most_probable_loss": ("What acting on their most probable class would have cost.",),
    "gains": ("The negative costs, which the three losses leave out. Subtract them.", "of"),
    "estimate": ("Sums for estimating costs in a closed loop.", "quantity", "sum"),
    "calibration_labels": ("Judged predictions, by bin of confidence.", "bin"),
    "calibration_hits": ("Judged predictions that were right.", "bin"),
    "calibration_confidence": ("The sum of judged predictions' confidence.", "bin"),
    "feature_lookups": ("Tokens or values looked up for published predictions.", "feature"),
    "feature_unseen": ("Tokens or values that the model had not seen.", "feature"),
    "feature_missing": ("Published predictions whose event lacked the feature.", "feature"),
}
HISTOGRAMS = {
    "batch_duration_seconds": (
        "Time that a batch spent in each stage. Scoring during a commit counts as `store`.",
        "stage",
    ),
    "prediction_confidence": ("The probability of each published prediction's class.",),
    "label_delay_seconds": ("Time from a scored event to its first label.",),
}
GAUGES = {
    "ready": ("1 while the worker has its model and is in its consumer group.",),
    "outage": ("1 while the worker waits for this part.", "part"),
    "last_progress_timestamp_seconds": ("When it last finished a batch, or had nothing to do.",),
    "consumer_lag_messages": ("Records still to do in a held partition.", "topic", "partition"),
    "model_version": ("Label changes applied to the model.",),
    "model_labels": ("Labels that the model holds.", "class"),
    "vocabulary_size": ("Distinct tokens or values.", "feature"),
    "vocabulary_pruned": ("Tokens or values ever removed as too rare or decayed.", "feature"),
    "ledger_size": ("Ids that the ledger remembers.",),
    "kept_events": ("Remembered ids that have had a label.",),
    "receipts": ("Labels whose events are no longer kept, and that cannot be undone.",),
    "pending_commands": ("Commands, such as to retract or erase, that are not yet carried out.",),
    "missing_topic": ("1 while the worker does without the journal or the commands topic.", "kind"),
    "stalled": ("1 while the worker has records to do, and has long done none.",),
    "waiting_feedback": ("Ids whose feedback waits for its event.",),
    "tenants": ("Tenants that have labels of their own.",),
    "tenant_overflow_labels": ("Labels left to the shared model, as tenants.max was reached.",),
    "suspect_labelers": ("Labelers whose latest labels here seem inverted or random.",),
    "store_used_bytes": ("Size of the whole store.",),
    "store_limit_bytes": ("The most that the store may hold, where it has a limit.",),
}

Series = Mapping[Any, float]
"""By a tuple of label values."""


class Metrics(Collector):
    """Written by the worker's thread, and collected by the server's."""

    def __init__(self, config: Config) -> None:
        self._model = config.model.name
        self._lock = Lock()
        self._sums = _zeros(config)
        self._gauges: dict[str, Series] = {}
        self._classes: set[str] = set()
        self._actions = {"", *(config.loss or ()), config.model.fallback}
        self._classes_are_actions = config.classes_are_actions
        self._admit(config.classes or ())

    def add(self, sums: Sums) -> None:
        """Take in a batch. Its series by class are moved out of `sums`."""
        confusion = sums.counters.pop("confusion", {})
        with self._lock:
            self._admit(name for pair in confusion for name in pair)
            if self._classes_are_actions:
                self._admit(sums.counts("decisions").keys() - self._actions)
            self._sums.add(sums)
            decisions = self._sums.counters["decisions"]
            for action in sums.counts("decisions").keys() - self._actions - self._classes:
                decisions["",] = decisions.get(("",), 0) + decisions.pop((action,))
            for (truth, predicted), count in confusion.items():
                self._judge(truth, predicted, count)

    def set(self, name: str, series: Series) -> None:
        """Replace all of a gauge's series."""
        with self._lock:
            self._gauges[name] = series

    def lag(self, lag: Lag) -> None:
        self.set("consumer_lag_messages", {(t, str(p)): n for (t, p), n in lag.items()})

    def state(self, state: State) -> None:
        self.lag(state.lag)
        with self._lock:
            self._admit(state.series["model_labels"])
            self._sums.counters["throttled_seconds"] = {(): state.throttled_seconds}
            for name in ("feature_lookups", "feature_unseen"):
                self._sums.count(name, dict.fromkeys(state.series["vocabulary_size"], 0))
            for name, total in state.totals.items():
                self._gauges[name] = {} if total is None else {(): total}
            for name, series in state.series.items():
                self._gauges[name] = {(label,): value for label, value in series.items()}

    def collect(self) -> Iterable[Metric]:
        with self._lock:
            return [*self._numbers(), *self._histograms()]

    def _admit(self, names: Iterable[str]) -> None:
        """Start new classes' series. Discovered classes come and go, so their names are capped."""
        for name in sorted(set(names) - self._classes - {""}):
            if len(self._classes) == limits.CLASSES:
                return
            self._classes.add(name)
            for metric in ("class_labels", "class_predictions", "class_hits"):
                self._sums.count(metric, {name: 0})
            if self._classes_are_actions:
                self._sums.count("decisions", {name: 0})
            confusion = self._sums.counters["confusion"]
            if len(self._classes) > CONFUSION_CLASSES:
                confusion.clear()
            else:
                confusion |= {p: confusion.get(p, 0) for p in product(self._classes, repeat=2)}

    def _judge(self, truth: str, predicted: str, count: float) -> None:
        hits = count if truth == predicted else 0
        truth, predicted = (name if name in self._classes else "" for name in (truth, predicted))
        self._sums.count("class_labels", {truth: count})
        self._sums.count("class_hits", {truth: hits})
        self._sums.count("class_predictions", {predicted: count})
        if len(self._classes) <= CONFUSION_CLASSES:
            confusion = self._sums.counters["confusion"]
            confusion[truth, predicted] = confusion.get((truth, predicted), 0) + count

    def _numbers(self) -> Iterator[Metric]:
        for kind, table, values in (
            (CounterMetricFamily, COUNTERS, self._sums.counters),
            (GaugeMetricFamily, GAUGES, self._gauges),
        ):
            for name, (text, *labels) in table.items():
                family = kind(f"streamnb_{name}", text, labels=["model", *labels])
                for series, value in values.get(name, {}).items():
                    family.add_metric([self._model, *series], value)
                yield family

    def _histograms(self) -> Iterator[Metric]:
        for name, (text, *labels) in HISTOGRAMS.items():
            family = HistogramMetricFamily(f"streamnb_{name}", text, labels=["model", *labels])
            edges = [*map(floatToGoString, BUCKETS[name].tolist()), "+Inf"]
            for series, counts in self._sums.histograms[name].items():
                buckets = list(zip(edges, counts[:-1].cumsum().tolist(), strict=True))
                family.add_metric([self._model, *series], buckets, float(counts[-1]))
            yield family


def _zeros(config: Config) -> Sums:
    """Every series that is known beforehand: `rate` misses a series' first rise from nothing."""
    sums = Sums()
    known: dict[str, Iterable[str]] = {
        "outcome": get_args(Outcome),
        "reason": get_args(Reason),
        "action": [*(config.loss or ()), *filter(None, [config.model.fallback])],
        "why": ("decision", "novel", "audit"),
        "part": PARTS,
        "of": LOSSES,
        "quantity": get_args(Quantity) if config.is_closed_loop else (),
        "sum": get_args(Summand),
        "bin": [bin_name(place) for place in range(BINS)],
        "stage": get_args(Stage),
        "field": [*config.feature_fields, *config.cost_fields],
    }
    for name, (_, *labels) in COUNTERS.items():
        sums.counters[name] = dict.fromkeys(product(*(known.get(key, ()) for key in labels)), 0)
    sums.count("feature_missing", dict.fromkeys(config.features, 0))
    for name, (_, *labels) in HISTOGRAMS.items():
        for series in product(*(known[key] for key in labels)):
            sums.observe(name, np.empty(0), *series)
    return sums
