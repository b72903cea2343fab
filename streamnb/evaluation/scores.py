"""The figures of an evaluation, in the shape that `evaluate --json` prints."""

from msgspec import Struct

from streamnb.checks.check import Check
from streamnb.evaluation.figures import amount
from streamnb.monitoring.estimates import Estimate


class Stretch(Struct):
    """The events of a stretch of time. Times are in seconds since 1970."""

    start: float
    end: float
    events: int
    loss: float
    constant_loss: float
    """That of the decision which is the best constant over the whole file."""


class Shadow(Struct):
    """Another config that ran beside this one, and met only the labels of this one's decisions."""

    config: str
    mean_loss: float | None
    estimated_loss: Estimate | None
    estimated_difference: Estimate | None
    verdict: str


class Backtest(Struct):
    """The losses of a closed loop, and what its user would have seen of them."""

    total_loss: float
    constant_loss: float
    stretch: str
    """The length of each of the next, in words."""
    stretches: list[Stretch]
    labels: int
    """Those that the decisions brought."""
    assumed_labels: int
    reviews: int
    declined_reviews: int
    explored: int
    exploring_loss: float
    """What the explored decisions cost beyond those that they replaced."""
    estimated_loss: Estimate | None
    shadow: Shadow | None = None

    def answers(self) -> dict[str, str]:
        """Each question, with its answer."""
        worse = sum(one.loss > one.constant_loss + 1e-9 * abs(one.loss) for one in self.stretches)
        found = {
            "What did the closed loop cost?": (
                f"{amount(self.total_loss)} in all, against {amount(self.constant_loss)} for the "
                f"best constant. It cost more than that in {worse:,} of {len(self.stretches):,} "
                f"stretches of one {self.stretch}. {self.labels:,} labels came, and "
                f"{self.assumed_labels:,} were assumed."
            )
        }
        if self.reviews or self.declined_reviews:
            found["How many were reviewed?"] = (
                f"{self.reviews:,}, and there was no room for {self.declined_reviews:,} more."
            )
        if self.explored:
            found["What did exploring cost?"] = (
                f"{amount(self.exploring_loss)} of the loss, for {self.explored:,} decisions."
            )
        if self.estimated_loss:
            found["What would the dashboard have shown?"] = (
                f"A loss of {_told(self.estimated_loss)}."
            )
        if (shadow := self.shadow) and shadow.estimated_loss and shadow.estimated_difference:
            unknown = shadow.estimated_difference.unknown_share
            found[f"And of {shadow.config} as a shadow?"] = (
                f"“{shadow.verdict.capitalize()}”, and a loss of {_told(shadow.estimated_loss)}, "
                f"which truly was {amount(shadow.mean_loss)}. On {unknown:.1%} of the events the "
                "two differed, and no label could come."
            )
        return found


def _told(estimate: Estimate) -> str:
    low, high = amount(estimate.low), amount(estimate.high)
    return f"{amount(estimate.mean)} an event (95% interval {low} to {high})"


class ClassScores(Struct):
    """How well one class was predicted."""

    events: int
    precision: float | None
    recall: float | None
    f1: float | None


class Baseline(Struct, omit_defaults=True):
    """What a simpler way of deciding would have achieved."""

    accuracy: float
    mean_loss: float | None
    action: str | None = None
    log_loss: float | None = None
    """That of giving every event the classes' shares."""


class Baselines(Struct):
    """The simpler ways that a model is held against."""

    best_constant: Baseline
    repeat_last_label: Baseline


class Rival(Struct):
    """What a simpler model achieved with the same counts."""

    accuracy: float | None
    log_loss: float | None
    mean_loss: float | None


class RepeatScores(Struct):
    """How the events fared that repeat an earlier one's features."""

    events: int
    accuracy: float


class Against(Struct):
    """Another config's figures, and how this one's mean loss differs from its."""

    config: str
    events: int
    accuracy: float
    log_loss: float
    mean_loss: float | None
    difference: float | None
    """Below zero, this config is the better."""
    interval: tuple[float, float] | None
    """At 95%, from the means of ten equal stretches of the file, since neighbours are alike. It is
    too narrow if the stream stays in one state for longer, and null under 30 events."""

    @property
    def is_better(self) -> bool:
        """Whether the other config surely is."""
        return self.interval is not None and self.interval[0] > 0

    @property
    def verdict(self) -> str:
        if self.difference is None or self.interval is None:
            return f"There are too few events to tell this config from {self.config}."
        if self.interval == (0, 0) and not self.difference:
            return (
                f"This config is not surely different from {self.config}: they cost just the same."
            )
        told = "better than" if self.interval[1] < 0 else "not surely different from"
        told = "worse than" if self.is_better else told
        by, low, high = (f"{'+' * (x > 0)}{amount(x)}" for x in (self.difference, *self.interval))
        return (
            f"This config is {told} {self.config}: its mean loss differs by {by} "
            f"(95% interval {low} to {high})."
        )


class TenantScores(Struct):
    """How one tenant's events fared."""

    tenant: str
    events: int
    accuracy: float
    mean_loss: float | None


class Scores(Struct, omit_defaults=True):
    """What `evaluate --json` prints. Losses are null if no event's costs are known."""

    events: int
    """The labelled events that were scored. Every count and mean goes by any weights."""
    accuracy: float
    log_loss: float
    """The mean of −ln P(true class), with P at least 1e-15. In test-then-train, a class that none
    of the n labels so far had gets P = 1 / (n + 2)."""
    mean_loss: float | None
    """What the decisions cost. With no `[loss]`, a wrong `predicted` costs 1."""
    expected_loss: float | None
    """The mean risk of the decisions."""
    most_probable_loss: float | None
    """What it would have cost to act as if `predicted` were certain."""
    expected_accuracy: float
    """The mean probability of the predicted class."""
    calibration_error: float
    """The mean gap between confidence and accuracy, over ten equal bins."""
    auc: float | None
    """For the rarer of two classes, or else the mean of each against the rest. Like the average
    precision, it comes from histograms, and so may be off in the third digit."""
    average_precision: float | None
    confusion: dict[str, dict[str, int]]
    """By true class, and then by predicted class, which is `""` while none is known."""
    per_class: dict[str, ClassScores]
    decisions: dict[str, int]
    baselines: Baselines
    unlabelled: int
    rejected: int
    checks: list[Check]
    notes: list[str]
    verdict: str = ""
    next_step: str = ""
    repeats: RepeatScores | None = None
    plain: Rival | None = None
    """Plain naive Bayes, beside a weighed model."""
    shared_alone: Rival | None = None
    """With tenants: the shared model alone, with nothing hidden."""
    each_alone: Rival | None = None
    """With tenants: each of them alone."""
    worst_tenants: list[TenantScores] | None = None
    """Up to ten that have at least 20 events, by mean loss."""
    against: Against | None = None
    backtest: Backtest | None = None

    @property
    def rivals(self) -> dict[str, Rival]:
        named = {
            "plain naive Bayes, unweighed": self.plain,
            "the shared model alone": self.shared_alone,
            "each tenant alone": self.each_alone,
        }
        return {name: rival for name, rival in named.items() if rival}
