"""Why a record is refused."""

from typing import Literal, NamedTuple

from streamnb.fields.parsing import Problems

Reason = Literal[
    "too_large",
    "not_utf8",
    "malformed",
    "bad_value",
    "unknown_label",
    "no_features",
    "feedback_off",
    "unmatched_feedback",
    "out_of_reach",
]


class Reject(NamedTuple):
    """The cause of a dead letter."""

    reason: Reason
    message: str


class Rejects(dict[int, Reject]):
    """The refused records of a batch, by index. Each keeps the first reason that was found."""

    def add(self, reason: Reason, problems: Problems) -> None:
        for index, message in problems.items():
            self.setdefault(index, Reject(reason, message))
