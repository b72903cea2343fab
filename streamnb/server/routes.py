"""The server's routes."""

from functools import partial
from importlib.resources import files
from typing import Any, TypeVar

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from streamnb.ledger.history import UNKNOWN, history
from streamnb.server.batching import Batcher
from streamnb.server.bodies import body_of, events_in, signed
from streamnb.server.guard import PAGE, Guard
from streamnb.server.openapi import document
from streamnb.server.replies import RefusedError, Reply, encode
from streamnb.server.reviews import Answer, Asking, ReviewService
from streamnb.server.service import Service

_Body = TypeVar("_Body")
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


def application(service: Service, token: str | None, *more: Route) -> ASGIApp:
    api = _Api(service)
    routes = [
        *more,
        Route("/v1/decide", api.decide, methods=["POST"]),
        Route("/v1/events", api.events, methods=["POST"]),
        Route("/v1/events/{id:path}", api.history),
        Route("/v1/explain", api.explain, methods=["POST"]),
        Route("/v1/model", api.model),
        Route("/v1/review/next", api.next, methods=["POST"]),
        Route("/v1/review/label", api.label, methods=["POST"]),
        Route("/v1/review/labelers", api.labelers),
        Route("/openapi.json", api.openapi),
        Route("/metrics", api.metrics),
        *(Route(path, api.probe) for path in service.telemetry.probes),
        *(Route(path, partial(_page, name)) for path, name in PAGE.items()),
        Route("/", RedirectResponse("review")),
    ]
    handlers: Any = dict.fromkeys((RefusedError, HTTPException, ClientDisconnect), _refuse)
    return Guard(Starlette(routes=routes, exception_handlers=handlers), token)


class _Api:
    """Turns requests into calls of the two services."""

    def __init__(self, service: Service) -> None:
        self._service, self._reviews, self._config = service, ReviewService(service), service.config
        self._decide = Batcher(service.decide, self._config.worker.batch_size)

    async def decide(self, request: Request) -> Response:
        values, is_list = await self._events_in(request)
        return _joined(await self._decide(values), is_list)

    async def events(self, request: Request) -> Response:
        values, is_list = await self._events_in(request)
        if labeler := self._signed_in(request):
            field = str(self._service.telling.labeler)
            values = [signed(value, field, labeler) for value in values]
        status = 202 if self._service.topic else 200
        return _joined(await self._service.learn(values), is_list, status)

    async def explain(self, request: Request) -> Response:
        values, is_list = await self._events_in(request)
        return _joined(await self._service.explain(values), is_list)

    async def model(self, _: Request) -> Response:
        return _json(await self._service.overview())

    async def history(self, request: Request) -> Response:
        config, store = self._config, self._service.replica.store
        if not config.feedback:
            raise RefusedError(404, "not_found", "events are remembered only with [feedback]")
        tenant = request.query_params.get("tenant", "").strip()
        if config.tenants and config.tenants.field.startswith("$header."):
            tenant = _header(request, config.tenants.field.removeprefix("$header.")) or tenant
        given = request.path_params["id"]
        if found := await self._service.ask(
            partial(history, config, store, given, tenant if config.tenants else None)
        ):
            return _json(found)
        raise RefusedError(404, "not_found", UNKNOWN)

    async def next(self, request: Request) -> Response:
        asking, labeler = await _typed(request, Asking), self._signed_in(request)
        return _json(await self._reviews.offer(asking, labeler))

    async def label(self, request: Request) -> Response:
        answer = await _typed(request, Answer)
        return _respond(await self._reviews.answer(answer, self._signed_in(request)))

    async def labelers(self, _: Request) -> Response:
        return _json(await self._reviews.labelers())

    async def openapi(self, _: Request) -> Response:
        return _json(document(self._service))

    async def metrics(self, _: Request) -> Response:
        with self._service.model_lock:
            self._service.telemetry.settle()
        metrics = generate_latest(self._service.telemetry.registry)
        return Response(metrics, media_type=CONTENT_TYPE_LATEST)

    async def probe(self, request: Request) -> Response:
        problem = self._service.problem(request.url.path)
        return PlainTextResponse(f"{problem or 'ok'}\n", 503 if problem else 200)

    async def _events_in(self, request: Request) -> tuple[list[bytes], bool]:
        values, is_list = events_in(await body_of(request))
        if (tenants := self._config.tenants) and tenants.field.startswith("$header."):
            tenant = _header(request, tenants.field.removeprefix("$header."))
            values = [signed(value, tenants.field, tenant) for value in values]
        return values, is_list

    def _signed_in(self, request: Request) -> str | None:
        if (header := self._config.serve.labeler_header) is None:
            return None
        if not (name := _header(request, header)):
            raise RefusedError(403, "forbidden", f"the header {header} must name the labeler")
        return name


def _header(request: Request, name: str) -> str:
    return request.headers.get(name, "").encode("latin-1").decode(errors="replace").strip()


async def _typed(request: Request, kind: type[_Body]) -> _Body:
    try:
        return msgspec.json.decode(await body_of(request), type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise RefusedError(422, "malformed", str(error)) from None


async def _page(name: str, _: Request) -> Response:
    text = (files("streamnb.server") / "page" / name).read_bytes()
    return Response(text, headers=_PAGE_HEADERS, media_type=_TYPES[name.partition(".")[2]])


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        reason = error.detail.lower().replace(" ", "_")
        refusal = RefusedError(error.status_code, reason, "see /openapi.json for the routes")
        return _respond(refusal.reply, error.headers)
    return _respond(error.reply) if isinstance(error, RefusedError) else Response(status_code=400)


def _joined(replies: list[Reply], is_list: bool, status: int = 200) -> Response:
    if not is_list:
        return _respond(replies[0])
    return _respond(Reply(status, b"[%s]" % b",".join(reply.body for reply in replies)))


def _json(value: object) -> Response:
    return _respond(Reply(200, encode(value)))


def _respond(reply: Reply, headers: Any = None) -> Response:
    return Response(reply.body, reply.status, headers, "application/json")
