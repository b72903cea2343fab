"""What the worker tells whoever watches it. Every call comes from the worker's own thread."""

from collections import Counter
from typing import Literal

from msgspec import Struct, field

from streamnb.errors import Part
from streamnb.events.rejects import Reject
from streamnb.model.predictions import Predictions
from streamnb.model.verdicts import Verdicts
from streamnb.monitoring.agreement import Opinion
from streamnb.monitoring.estimates import EstimateSums

Outcome = Literal[
    "scored",  # A prediction was published.
    "learned",  # A label was counted.
    "corrected",  # A label took the place of another.
    "retracted",  # A label was taken away.
    "erased",  # A delete had its event and any label forgotten.
    "repeated",  # Feedback changed nothing: a repeat, or older than the statement that holds.
    "waiting",  # Feedback came before its event.
    "replayed",  # The record was dealt with before, and is only being read again.
    "skipped",  # A delete, another stream's record, or a label that is empty, barred or undone.
    "rejected",  # It became a dead letter.
]
"""What became of a record. Each has exactly one."""

Lag = dict[tuple[str, int], int]
"""Records still to do, by topic and partition."""

Stage = Literal[
    "decode",  # Parsing, checking and tokenising the records.
    "store",  # The ledger, the wait for the write lock, catching up, and the write.
    "learn",  # Judging and counting labels.
    "score",  # Predicting.
    "publish",  # Encoding messages and handing them over, without the wait for the broker.
]


class Report(Struct):
    """One batch, once it is stored and published."""

    outcomes: Counter[Outcome] = field(default_factory=Counter)
    rejects: list[tuple[str, Reject]] = []
    """Each dead letter's source and cause. A message may quote the event, so is not for logs."""
    predictions: list[Predictions] = []
    """Those that were published."""
    missing: dict[str, int] = {}
    """By feature: how many of the scored events lacked it."""
    reviews: Counter[str] = field(default_factory=Counter)
    """Review messages, by their `why`."""
    declined_reviews: Counter[str] = field(default_factory=Counter)
    """The same, for the events that there was no room for."""
    expired_reviews: int = 0
    verdicts: list[Verdicts] = []
    estimates: list[EstimateSums] = []
    label_delays: list[float] = []
    """Seconds from a scored event to its first label."""
    new_classes: list[str] = []
    """The undeclared classes that the batch has brought."""
    future_labels: int = 0
    """Labels whose `labeled_at` was ahead of the clock."""
    future_records: int = 0
    undated_events: int = 0
    known_rows: int = 0
    changed_rows: int = 0
    """This and the last: see `rows.Sifted`."""
    assumed_labels: int = 0
    edited_events: int = 0
    opinions: list[Opinion] = []
    ignored: Counter[str] = field(default_factory=Counter)
    """By field: the bad values that were dropped."""
    seconds: dict[Stage, float] = {}
    lock_seconds: float = 0.0
    """How long it held the write lock."""


class State(Struct):
    """How things stand. All but lag and throttling is the same for every worker of a model."""

    model_epoch: str
    lag: Lag
    throttled_seconds: float
    totals: dict[str, int | None]
    """This and the next are gauges, by their names in `metrics`."""
    series: dict[str, dict[str, int]]
    waits: bool = False
    """It holds records back until other workers have caught up."""


class Monitor:
    """Whatever is told how the worker is doing. This one does not listen."""

    def batch(self, report: Report) -> None:
        """Called once a batch is stored and published."""

    def state(self, state: State) -> None:
        """Called about once a second while the store answers, and at the end."""

    def working(self, *, ready: bool) -> None:
        """The loop went round without an outage, with or without records.

        `ready`: the model is loaded and the source is too.
        """

    def outage(self, part: Part, lag: Lag) -> None:
        """The loop is alive, and waits for this part. Called before each wait."""

    def summary(self, *, final: bool) -> bytes | None:
        """A message for the metrics topic, when one is due. Asked each time round the loop."""
        return None
