"""A batch's report as sums, which add up across batches and workers."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import chain, groupby
from typing import Any

import numpy as np
from msgspec import Struct

from streamnb.model.predictions import Predictions
from streamnb.model.tables.arrays import Floats
from streamnb.model.verdicts import Verdicts
from streamnb.monitoring.protocol import Report

BINS = 10
"""Equal bins of confidence, for calibration."""

BUCKETS = {
    "batch_duration_seconds": np.array(
        [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10]
    ),
    "prediction_confidence": np.array([0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999]),
    "label_delay_seconds": np.array(
        [0.1, 1, 2.5, 5, 10, 30, 60, 300, 900, 3_600, 14_400, 43_200, 86_400, 259_200, 604_800]
    ),
}

LOSSES = ("realised_loss", "expected_loss", "most_probable_loss")
_TOTALS = ["future_labels", "future_records", "undated_events", "assumed_labels", "edited_events"]
_TOTALS += ["expired_reviews"]

Labels = tuple[str, ...]


class Quality(Struct):
    """Means over the predictions that have met their labels; None where there are none."""

    labels: int
    accuracy: float | None
    log_loss: float | None
    calibration_error: float | None
    mean_loss: float | None
    expected_loss: float | None
    most_probable_loss: float | None


class Sums:
    """Numbers by metric and then by label values."""

    def __init__(self) -> None:
        self.counters: defaultdict[str, dict[Labels, float]] = defaultdict(dict)
        self.histograms: defaultdict[str, dict[Labels, Floats]] = defaultdict(dict)
        """The count in each bucket and above the last, and then the sum."""

    def add(self, other: "Sums") -> None:
        for name, series in other.counters.items():
            _add(self.counters[name], series)
        for name, histograms in other.histograms.items():
            _add(self.histograms[name], histograms)

    def count(self, name: str, amounts: Mapping[Any, float]) -> None:
        """Add to a counter that has one label. None is spelt as the empty value."""
        _add(self.counters[name], {(label or "",): amount for label, amount in amounts.items()})

    def observe(self, name: str, values: Floats, *labels: str) -> None:
        edges = BUCKETS[name]
        counts = np.bincount(edges.searchsorted(values), minlength=len(edges) + 2).astype(float)
        counts[-1] = values.sum()
        _add(self.histograms[name], {labels: counts})

    def total(self, name: str) -> float:
        return sum(self.counters[name].values())

    def net(self, loss: str) -> float:
        """One of the LOSSES, less its gains."""
        return self.total(loss) - self.counters["gains"].get((loss,), 0)

    def counts(self, name: str) -> dict[str, int]:
        """A counter that has one label."""
        return {label: int(count) for (label,), count in self.counters[name].items()}

    def quality(self) -> Quality:
        labels, costed = self.total("calibration_labels"), self.total("costed_labels")
        hits, confidence = (self.counters[f"calibration_{part}"] for part in ("hits", "confidence"))
        gap = sum(abs(hits[place] - confidence[place]) for place in hits)
        return Quality(
            labels=round(labels),
            accuracy=_mean(self.total("calibration_hits"), labels),
            log_loss=_mean(self.total("log_loss"), labels),
            calibration_error=_mean(gap, labels),
            mean_loss=_mean(self.net("realised_loss"), costed),
            expected_loss=_mean(self.net("expected_loss"), costed),
            most_probable_loss=_mean(self.net("most_probable_loss"), costed),
        )


def bin_name(place: int) -> str:
    """A bin is known by its upper edge."""
    return f"{(place + 1) / BINS:.1f}"


def measure(*reports: Report) -> Sums:
    """Many small reports take hardly longer than one."""
    sums, seconds = Sums(), defaultdict[str, list[float]](list)

    def joined(column: str) -> list[Any]:
        return [item for report in reports for item in getattr(report, column)]

    for report in reports:
        sums.count("events", report.outcomes)
        sums.count("reviews", report.reviews)
        sums.count("declined_reviews", report.declined_reviews)
        for estimates in report.estimates:
            _add(sums.counters["estimate"], estimates)
        sums.count("feature_missing", report.missing)
        sums.count("ignored_values", report.ignored)
        for stage, spent in report.seconds.items():
            seconds[stage].append(spent)
    sums.counters["turn_seconds"][()] = sum(report.lock_seconds for report in reports)
    for name in _TOTALS:
        sums.counters[name][()] = sum(getattr(report, name) for report in reports)
    sums.count("rejects", Counter(reject.reason for _, reject in joined("rejects")))
    for name, each in seconds.items():
        sums.observe("batch_duration_seconds", np.array(each), name)
    if delays := joined("label_delays"):
        sums.observe("label_delay_seconds", np.array(delays))
    if predictions := joined("predictions"):
        _measure_predictions(sums, predictions)
    if verdicts := joined("verdicts"):
        _measure_verdicts(sums, verdicts)
    return sums


def _measure_predictions(sums: Sums, parts: list[Predictions]) -> None:
    sums.count("decisions", Counter(chain.from_iterable(made.served for made in parts)))
    explored = (choice for made in parts for choice in made.choices if choice.instead_of)
    sums.counters["explored_decisions"][()] = sum(1 for _ in explored)
    for _, alike in groupby(parts, lambda made: len(made.classes)):
        probabilities = np.concatenate([made.probabilities for made in alike])
        sums.observe("prediction_confidence", probabilities.max(axis=1, initial=0))
    lookups, unseen = Counter[str](), Counter[str]()
    for made in parts:
        for feature, (looked_up, not_seen) in made.lookups.items():
            lookups[feature] += looked_up
            unseen[feature] += not_seen
    sums.count("feature_lookups", lookups)
    sums.count("feature_unseen", unseen)


def _measure_verdicts(sums: Sums, parts: list[Verdicts]) -> None:
    def joined(column: str) -> Floats:
        return np.concatenate([getattr(part, column) for part in parts])

    pairs = list(chain.from_iterable(zip(p.truths, p.predicted, strict=True) for p in parts))
    weights, confusion = joined("weights"), sums.counters["confusion"]
    for (truth, predicted), weight in zip(pairs, weights.tolist(), strict=True):
        pair = truth, predicted or ""
        confusion[pair] = confusion.get(pair, 0) + weight
    confidence = joined("confidence")
    hits = np.array([truth == predicted for truth, predicted in pairs], np.float64)
    places = np.minimum(confidence * BINS, BINS - 1).astype(np.int64)
    for name, each in (("labels", 1), ("hits", hits), ("confidence", confidence)):
        amounts = np.bincount(places, weights * each, BINS).tolist()
        sums.count(f"calibration_{name}", {bin_name(at): amounts[at] for at in range(BINS)})
    sums.counters["log_loss"][()] = float(weights @ joined("log_loss"))
    costed = ~np.isnan(joined("realised_loss"))
    sums.counters["costed_labels"][()] = float(weights[costed].sum())
    for name in LOSSES:  # A counter may only rise, so gains have one of their own.
        costs = (weights * joined(name))[costed]
        sums.counters[name][()] = float(costs.clip(0).sum())
        sums.count("gains", {name: float((-costs).clip(0).sum())})


def _add(into: dict[Labels, Any], amounts: Mapping[Labels, Any]) -> None:
    for labels, amount in amounts.items():
        into[labels] = into.get(labels, 0) + amount


def _mean(total: float, count: float) -> float | None:
    return total / count if count else None
