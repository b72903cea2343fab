"""The monitor of a run over files: totals, for a summary at the end."""

from collections import Counter

from streamnb.events.rejects import Reject
from streamnb.fields.labels_seen import LabelsSeen
from streamnb.monitoring.protocol import Monitor, Outcome, Report, State

_SHOWN = 5


class Tally(Monitor):
    """A monitor that only adds up, for a run over files."""

    def __init__(self) -> None:
        self.outcomes: Counter[Outcome] = Counter()
        self.dead_letters = 0
        self.first_rejects: list[tuple[str, Reject]] = []
        self.waiting_feedback = 0
        self.known_rows = self.changed_rows = self.out_of_reach = 0
        self.undated_events = self.future_records = 0
        self.labels = LabelsSeen()
        self.new_classes: dict[str, None] = {}

    def batch(self, report: Report) -> None:
        self.outcomes += report.outcomes
        self.new_classes |= dict.fromkeys(report.new_classes)
        for verdicts in report.verdicts:
            self.labels.add(verdicts.truths)
        self.undated_events += report.undated_events
        self.future_records += report.future_records
        self.known_rows += report.known_rows
        self.changed_rows += report.changed_rows
        self.out_of_reach += sum(why.reason == "out_of_reach" for _, why in report.rejects)
        self.dead_letters += len(report.rejects)
        self.first_rejects += report.rejects[: _SHOWN - len(self.first_rejects)]

    def state(self, state: State) -> None:
        self.waiting_feedback = state.totals["waiting_feedback"] or 0
