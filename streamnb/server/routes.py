"""The server's routes."""

from collections.abc import Awaitable, Callable
from functools import partial
from importlib.resources import files
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from streamnb.config import EventsSection
from streamnb.ledger.history import UNKNOWN, History, history
from streamnb.model.analysis.information import Overview
from streamnb.server.batching import Batcher
from streamnb.server.bodies import signed
from streamnb.server.callers import Caller
from streamnb.server.classes import ClassService
from streamnb.server.endpoints import Endpoint, Event, Statement, respond
from streamnb.server.guard import PAGE, Guard
from streamnb.server.labelers import LabelerService
from streamnb.server.openapi import document
from streamnb.server.replies import Explained, Outcome, RefusedError, Reply, encode
from streamnb.server.review_messages import Answer, Asking, Effect, Offer
from streamnb.server.reviews import ReviewService
from streamnb.server.service import Service
from streamnb.worker.messages import Prediction

_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_TAKEN = RefusedError(422, "bad_value", "this id is in use, and tenants.scoped_ids is off").reply


def application(service: Service, token: str | None, *more: Route) -> ASGIApp:
    api = _Api(service)
    routes = [
        *more,
        *(
            Route(one.path, partial(one.serve, service.config), methods=[one.method])
            for one in api.endpoints
        ),
        Route("/openapi.json", api.openapi),
        Route("/metrics", api.metrics),
        *(Route(path, api.probe) for path in service.telemetry.probes),
        *(Route(path, partial(_page, name)) for path, name in PAGE.items()),
        Route("/", RedirectResponse("review")),
    ]
    handlers: Any = dict.fromkeys((RefusedError, HTTPException, ClientDisconnect), _refuse)
    return Guard(Starlette(routes=routes, exception_handlers=handlers), token)


class _Api:
    """Turns requests into calls of the services."""

    def __init__(self, service: Service) -> None:
        self._service, self._reviews, self._config = service, ReviewService(service), service.config
        self._decide = Batcher(service.decide, self._config.worker.batch_size)
        self.endpoints = [
            Endpoint("/v1/decide", "Decide, and learn nothing", self.decide, Prediction, Event),
            Endpoint(
                "/v1/events", "Learn, or retract", self.learn, Outcome, Statement, learns=True
            ),
            Endpoint("/v1/events/{id:path}", "All that is known of an id", self.history, History),
            Endpoint("/v1/explain", "Decide, and say why", self.explain, Explained, Event),
            Endpoint("/v1/model", "What the model has learned", self.model, Overview),
            Endpoint("/v1/review/next", "Lease items for review", self.next, Offer, Asking),
            Endpoint("/v1/review/label", "Label, or undo", self.label, Effect, Answer, learns=True),
            *LabelerService(service).endpoints,
            *ClassService(service).endpoints,
        ]

    async def decide(self, caller: Caller, values: list[bytes]) -> list[Reply]:
        return await self._own(caller, values, self._service.asking, self._decide)

    async def learn(self, caller: Caller, values: list[bytes]) -> list[Reply]:
        if labeler := caller.labeler:
            field = str(self._service.telling.labeler)
            values = [signed(value, field, labeler) for value in values]
        return await self._own(caller, values, self._service.telling, self._service.learn)

    async def explain(self, caller: Caller, values: list[bytes]) -> list[Reply]:
        return await self._service.explain(values, tenant=caller.tenant_of_events)

    async def model(self, caller: Caller) -> Overview:
        return await self._service.overview(caller.tenant)

    async def history(self, caller: Caller) -> History:
        config, store = self._config, self._service.replica.store
        if not config.feedback:
            raise RefusedError(404, "not_found", "events are remembered only with [feedback]")
        given, tenant = caller.request.path_params["id"], caller.tenant_of_events
        if found := await self._service.ask(partial(history, config, store, given, tenant)):
            return found
        raise RefusedError(404, "not_found", UNKNOWN)

    async def next(self, caller: Caller, asking: Asking) -> Offer:
        return await self._reviews.offer(asking, caller.labeler, caller.tenant)

    async def label(self, caller: Caller, answer: Answer) -> Reply:
        return await self._reviews.answer(answer, caller.labeler, caller.tenant)

    async def openapi(self, _: Request) -> Response:
        return respond(Reply(200, encode(document(self._service, self.endpoints))))

    async def metrics(self, request: Request) -> Response:
        if (header := self._config.serve.tenant_header) and header in request.headers:
            raise RefusedError(403, "forbidden", "the metrics are of all tenants together")
        with self._service.model_lock:
            self._service.telemetry.settle()
        metrics = generate_latest(self._service.telemetry.registry)
        return Response(metrics, media_type=CONTENT_TYPE_LATEST)

    async def probe(self, request: Request) -> Response:
        problem = self._service.problem(request.url.path)
        return PlainTextResponse(f"{problem or 'ok'}\n", 503 if problem else 200)

    async def _own(
        self,
        caller: Caller,
        values: list[bytes],
        shape: EventsSection,
        take: Callable[..., Awaitable[list[Reply]]],
    ) -> list[Reply]:
        """Have these records taken as the caller's, but for any whose id is another tenant's."""
        foreign = await self._service.foreign(values, shape, caller.tenant)
        own = [value for place, value in enumerate(values) if place not in foreign]
        replies = iter(await take(own, tenant=caller.tenant_of_events))
        return [_TAKEN if place in foreign else next(replies) for place in range(len(values))]


async def _page(name: str, _: Request) -> Response:
    text = (files("streamnb.server") / "page" / name).read_bytes()
    return Response(text, headers=_PAGE_HEADERS, media_type=_TYPES[name.partition(".")[2]])


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        reason = error.detail.lower().replace(" ", "_")
        refusal = RefusedError(error.status_code, reason, "see /openapi.json for the routes")
        return respond(refusal.reply, error.headers)
    return respond(error.reply) if isinstance(error, RefusedError) else Response(status_code=400)
