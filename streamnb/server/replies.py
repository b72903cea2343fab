"""What the server says of each event, and how it refuses."""

import asyncio
from typing import Literal, NamedTuple

import msgspec
from msgspec import UNSET, Struct, UnsetType

from streamnb.events.rejects import Reject
from streamnb.model.analysis.explanation import Contribution
from streamnb.monitoring import protocol
from streamnb.worker.messages import Prediction

encode = msgspec.json.Encoder().encode


class Reply(NamedTuple):
    """A JSON object, with the status that it has when it is the whole answer."""

    status: int
    body: bytes


class Decided(NamedTuple):
    """The replies to some events, and their way to the journal if that is worth waiting for."""

    replies: list[Reply]
    logged: asyncio.Future[None] | None = None


class Outcome(Struct, kw_only=True):
    """What became of a statement."""

    id: str | float | UnsetType = UNSET
    outcome: protocol.Outcome | Literal["sent"]


class Explained(Prediction, kw_only=True):
    """A prediction, with its log odds against the runner-up and their causes."""

    against: str | None
    log_odds: float | None
    contributions: list[Contribution]


class Refusal(Struct):
    """Why a request or an event was refused."""

    reason: str
    message: str


class RefusedError(Exception):
    """The whole request is refused, and has changed nothing."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.reply = Reply(status, encode(Refusal(reason, message)))


def rejected(reject: Reject) -> Reply:
    return RefusedError(413 if reject.reason == "too_large" else 422, *reject).reply
