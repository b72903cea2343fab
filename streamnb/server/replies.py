"""What the server says of each event, and how it refuses."""

import asyncio
from typing import NamedTuple

import msgspec

from streamnb.events.rejects import Reject

encode = msgspec.json.Encoder().encode


class Reply(NamedTuple):
    """A JSON object, with the status that it has when it is the whole answer."""

    status: int
    body: bytes


class Decided(NamedTuple):
    """The replies to some events, and their way to the journal if that is worth waiting for."""

    replies: list[Reply]
    logged: asyncio.Future[None] | None = None


class RefusedError(Exception):
    """The whole request is refused, and has changed nothing."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.reply = Reply(status, encode({"reason": reason, "message": message}))


def rejected(reject: Reject) -> Reply:
    return RefusedError(413 if reject.reason == "too_large" else 422, *reject).reply
