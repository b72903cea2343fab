"""What a backtest found beyond the figures of any evaluation."""

from msgspec import Struct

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
