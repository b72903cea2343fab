"""What the ledger remembers of one id."""

from typing import Any

import msgspec

from streamnb.model.classes import class_key

_MOST_LABELERS = 100


class Statement(msgspec.Struct, omit_defaults=True):
    """What one labeler last said."""

    at: float
    label: str = ""
    """Empty for a retraction."""
    labeler: str = ""
    source: str = ""
    """This and the next are kept while it waits for its event, in case of a dead letter."""
    original: bytes = b""
    truncated: bool = False


class Served(msgspec.Struct, array_like=True):
    """An id's first prediction, kept until its label comes."""

    at: float
    version: int
    predicted: str | None
    decision: str | None
    expected_loss: float
    slots: list[int]
    probabilities: list[float]
    log_posterior: list[float]
    """Only under calibration."""


class Memory(msgspec.Struct, omit_defaults=True):
    event: dict[str, Any] | None = None
    """The configured fields, as the event first came. None while feedback waits for it."""
    served: Served | None = None
    statements: list[Statement] = []
    """In the order of arrival."""
    counted: str = ""
    """The label that is in the counts, if any."""
    tick: int = 0
    """When the latest label was counted; 0 if none ever was."""
    feature_set: int = 0

    def hear(self, statement: Statement) -> None:
        """Keep a statement, unless its labeler has already made a later one."""
        labeler = class_key(statement.labeler)
        own = [old for old in self.statements if class_key(old.labeler) == labeler]
        if not own or own[0].at <= statement.at:
            self.statements = [*(old for old in self.statements if old not in own), statement]
        if len(self.statements) > _MOST_LABELERS:
            self.statements.remove(min(self.statements, key=lambda old: old.at))

    def holding(self) -> Statement | None:
        """The latest statement; at equal times, the later to arrive."""
        return max(reversed(self.statements), key=lambda said: said.at, default=None)
