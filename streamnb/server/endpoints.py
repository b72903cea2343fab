"""An endpoint is a route with its message types, from which it is both served and documented."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from starlette.requests import Request

from streamnb.config import Config
from streamnb.errors import InputError
from streamnb.server.bodies import body_of, events_in
from streamnb.server.callers import Caller
from streamnb.server.replies import RefusedError, Reply, encode
from streamnb.server.service import Service


class Event(Struct):
    """A name with dots may also be a path through objects and lists."""


class Statement(Struct):
    """An event with its label, or a label or a retraction for an id."""


class Endpoint(NamedTuple):
    """A route of the API. It is a POST if it `takes` a body, and otherwise a GET."""

    path: str
    summary: str
    handler: Callable[..., Awaitable[Any]]
    """It gets the `Service`, the `Caller`, and the body if there is one. It returns what it
    `gives`, or a `Reply` in which that is already written. An InputError is refused with 422."""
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

    async def answer(self, service: Service, request: Request) -> Reply:
        caller, status = Caller(service.config, request), self.status(service.config)
        if self.takes_events:
            values, is_list = events_in(await body_of(request))
            replies: list[Reply] = await self.handler(service, caller, values)
            if not is_list:
                return replies[0]
            return Reply(status, b"[%s]" % b",".join(reply.body for reply in replies))
        body = [_decoded(await body_of(request), self.takes)] if self.takes else []
        try:
            answer = await self.handler(service, caller, *body)
        except InputError as error:
            raise RefusedError(422, "bad_value", str(error)) from None
        return answer if isinstance(answer, Reply) else Reply(status, encode(answer))


def _decoded(body: bytes, kind: Any) -> object:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise RefusedError(422, "malformed", str(error)) from None
