"""The ASGI application: the API, the review page, metrics and probes, behind the guard."""

from collections.abc import Sequence
from functools import partial
from importlib.resources import files
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from streamnb.server.endpoints import Endpoint
from streamnb.server.guard import PAGE, Guard
from streamnb.server.openapi import document
from streamnb.server.replies import RefusedError, Reply, encode
from streamnb.server.routes import ENDPOINTS
from streamnb.server.service import Service

_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_EXACT = {(one.method, one.path): one for one in ENDPOINTS if "{" not in one.path}


class Application:
    """Answers an endpoint's exact path itself, since Starlette's layers cost as much as scoring."""

    def __init__(self, service: Service, token: str | None) -> None:
        self._service, self._guard = service, Guard(token)
        routes = [
            *(Route(one.path, partial(self._api, one), methods=[one.method]) for one in ENDPOINTS),
            Route("/openapi.json", self._openapi),
            Route("/metrics", self._metrics),
            *(Route(path, self._probe) for path in service.telemetry.probes),
            *(Route(path, partial(_page, name)) for path, name in PAGE.items()),
            Route("/", RedirectResponse("review")),
        ]
        handlers: Any = dict.fromkeys((RefusedError, HTTPException), _refuse)
        self._starlette = Starlette(routes=routes, exception_handlers=handlers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._guard.check(scope)
            if (endpoint := _EXACT.get((scope["method"], scope["path"]))) is None:
                await self._starlette(scope, receive, send)
                return
            reply = await endpoint.answer(self._service, Request(scope, receive))
        except RefusedError as refusal:
            reply = refusal.reply
        await _send(reply, scope, receive, send)

    async def _api(self, endpoint: Endpoint, request: Request) -> ASGIApp:
        return partial(_send, await endpoint.answer(self._service, request))

    async def _openapi(self, _: Request) -> ASGIApp:
        return partial(_send, Reply(200, encode(document(self._service, ENDPOINTS))))

    async def _metrics(self, request: Request) -> Response:
        service = self._service
        if (header := service.config.serve.tenant_header) and header in request.headers:
            raise RefusedError(403, "forbidden", "the metrics are of all tenants together")
        with service.model_lock:
            service.telemetry.settle()
        return Response(generate_latest(service.telemetry.registry), media_type=CONTENT_TYPE_LATEST)

    async def _probe(self, request: Request) -> Response:
        problem = self._service.problem(request.url.path)
        return PlainTextResponse(f"{problem or 'ok'}\n", 503 if problem else 200)


async def _page(name: str, _: Request) -> Response:
    text = (files("streamnb.server") / "page" / name).read_bytes()
    return Response(text, headers=_PAGE_HEADERS, media_type=_TYPES[name.partition(".")[2]])


async def _refuse(_: Request, error: RefusedError | HTTPException) -> ASGIApp:
    if isinstance(error, RefusedError):
        return partial(_send, error.reply)
    reason = error.detail.lower().replace(" ", "_")
    refusal = RefusedError(error.status_code, reason, "see /openapi.json for the routes")
    return partial(_send, refusal.reply, more=Headers(error.headers or {}).raw)


async def _send(
    reply: Reply, _: Scope, __: Receive, send: Send, more: Sequence[tuple[bytes, bytes]] = ()
) -> None:
    length = b"%d" % len(reply.body)
    headers = [(b"content-length", length), (b"content-type", b"application/json"), *more]
    if reply.status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": reply.body})
