"""An endpoint is a route with its message types, from which it is both served and documented."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from streamnb.config import Config
from streamnb.server.bodies import body_of, events_in
from streamnb.server.callers import Caller
from streamnb.server.replies import RefusedError, Reply, encode


class Event(Struct):
    """A name with dots may also be a path through objects and lists."""


class Statement(Struct):
    """An event with its label, or a label or a retraction for an id."""


class Endpoint(NamedTuple):
    """A route of the API. It is a POST if it `takes` a body, and otherwise a GET."""

    path: str
    summary: str
    handler: Callable[..., Awaitable[Any]]
    """It gets the `Caller`, and the body if there is one. It returns what it `gives`, or a
    `Reply` in which that is already written."""
    gives: Any
    takes: Any = None
    learns: bool = False
    """With Kafka, its work is left to the workers, and its status is 202."""

    @property
    def method(self) -> str:
        return "POST" if self.takes else "GET"

    @property
    def takes_events(self) -> bool:
        """Then the body is one or a list, and the handler turns a list of JSON into replies."""
        return self.takes in (Event, Statement)

    def status(self, config: Config) -> int:
        return 202 if self.learns and config.names_kafka else 200

    async def serve(self, config: Config, request: Request) -> Response:
        caller, status = Caller(config, request), self.status(config)
        if self.takes_events:
            values, is_list = events_in(await body_of(request))
            replies = await self.handler(caller, values)
            if not is_list:
                return respond(replies[0])
            return respond(Reply(status, b"[%s]" % b",".join(reply.body for reply in replies)))
        body = [_decoded(await body_of(request), self.takes)] if self.takes else []
        answer = await self.handler(caller, *body)
        return respond(answer if isinstance(answer, Reply) else Reply(status, encode(answer)))


def respond(reply: Reply, headers: Any = None) -> Response:
    return Response(reply.body, reply.status, headers, "application/json")


def _decoded(body: bytes, kind: Any) -> object:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise RefusedError(422, "malformed", str(error)) from None
