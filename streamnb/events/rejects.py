"""Why a record is refused."""

from typing import Literal, NamedTuple

from streamnb.fields.parsing import Problems

Reason = Literal[
    "too_large",  # It is past the limit on size or nesting.
    "not_utf8",  # It is not UTF-8 where it is read.
    "malformed",  # It is a delete, is no object in its format, or has the wrong number of cells.
    "bad_value",  # A value is of the wrong kind, out of range or undeclared, or a cost lacks one.
    "unknown_label",  # Its label is undeclared, cannot be a class, or would be one too many.
    "no_features",  # It has none of the configured fields, a sign of the wrong config or topic.
    "feedback_off",  # It is feedback, and the config has no `[feedback]`.
    "unmatched_feedback",  # It is feedback whose event did not come within the window.
    "out_of_reach",  # It would change a label whose event is no longer kept.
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
