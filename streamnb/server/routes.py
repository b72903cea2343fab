"""The API's routes."""

from collections.abc import Awaitable, Callable
from functools import partial

from streamnb.config import EventsSection
from streamnb.ledger.classes import Listing
from streamnb.ledger.history import UNKNOWN, History, history
from streamnb.ledger.labelers import Labeler
from streamnb.model.analysis.information import Overview
from streamnb.server import classes, labelers
from streamnb.server.bodies import signed
from streamnb.server.callers import Caller
from streamnb.server.classes import Changed, Drop, Merge, Rename
from streamnb.server.endpoints import Endpoint, Event, Statement
from streamnb.server.labelers import Retracted, Retraction
from streamnb.server.replies import Explained, Outcome, RefusedError, Reply
from streamnb.server.review_messages import Answer, Asking, Effect, Offer
from streamnb.server.reviews import ReviewService
from streamnb.server.service import Service
from streamnb.worker.messages import Prediction

_TAKEN = RefusedError(422, "bad_value", "this id is in use, and tenants.scoped_ids is off").reply


def _decide(service: Service, caller: Caller, values: list[bytes]) -> Awaitable[list[Reply]]:
    if not caller.tenant:  # Then no id can be another's.
        return service.decide_together(values, caller.tenant_of_events)
    return _as_own(service, caller, values, service.asking, service.decide_together)


async def _learn(service: Service, caller: Caller, values: list[bytes]) -> list[Reply]:
    if labeler := caller.labeler:
        values = [signed(value, str(service.telling.labeler), labeler) for value in values]
    return await _as_own(service, caller, values, service.telling, service.learn)


async def _as_own(
    service: Service,
    caller: Caller,
    values: list[bytes],
    shape: EventsSection,
    take: Callable[..., Awaitable[list[Reply]]],
) -> list[Reply]:
    """Have these records taken as the caller's, but for any whose id is another tenant's."""
    foreign = await service.foreign(values, shape, caller.tenant) if caller.tenant else ()
    own = [value for place, value in enumerate(values) if place not in foreign]
    replies = iter(await take(own, tenant=caller.tenant_of_events))
    return [_TAKEN if place in foreign else next(replies) for place in range(len(values))]


async def _explain(service: Service, caller: Caller, values: list[bytes]) -> list[Reply]:
    return await service.explain(values, tenant=caller.tenant_of_events)


async def _model(service: Service, caller: Caller) -> Overview:
    return await service.overview(caller.tenant)


async def _history(service: Service, caller: Caller) -> History:
    service.require_ledger("events are remembered")
    given, tenant = caller.request.path_params["id"], caller.tenant_of_events
    look_up = partial(history, service.config, service.replica.store, given, tenant)
    if found := await service.ask(look_up):
        return found
    raise RefusedError(404, "not_found", UNKNOWN)


async def _next(service: Service, caller: Caller, asking: Asking) -> Offer:
    labeler, tenant = caller.labeler, caller.tenant
    return await service.ask(partial(ReviewService(service).offer, asking, labeler, tenant))


async def _label(service: Service, caller: Caller, answer: Answer) -> Reply:
    labeler, tenant = caller.labeler, caller.tenant
    return await ReviewService(service).answer(answer, labeler, tenant)


ENDPOINTS = [
    Endpoint("/v1/decide", "Decide, and learn nothing", _decide, Prediction, Event),
    Endpoint("/v1/events", "Learn, or retract", _learn, Outcome, Statement, learns=True),
    Endpoint("/v1/events/{id:path}", "All that is known of an id", _history, History),
    Endpoint("/v1/explain", "Decide, and say why", _explain, Explained, Event),
    Endpoint("/v1/model", "What the model has learned", _model, Overview),
    Endpoint("/v1/review/next", "Lease items for review", _next, Offer, Asking),
    Endpoint("/v1/review/label", "Label, or undo", _label, Effect, Answer, learns=True),
    Endpoint("/v1/review/labelers", "Who has labelled", labelers.listing, list[Labeler]),
    Endpoint("/v1/review/retract", "Undo a labeler", labelers.retract, Retracted, Retraction),
    Endpoint("/v1/classes", "Each class, with its labels", classes.listing, Listing),
    Endpoint("/v1/classes/rename", "Rename a class", classes.change, Changed, Rename),
    Endpoint("/v1/classes/merge", "Merge classes into another", classes.change, Changed, Merge),
    Endpoint("/v1/classes/drop", "Forget classes", classes.change, Changed, Drop),
]
