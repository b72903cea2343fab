"""The OpenAPI document, with this config's own fields, classes and actions."""

from importlib.metadata import version
from typing import Any, get_args

import msgspec

from streamnb.config import Config, EventsSection
from streamnb.events.journal import OWN
from streamnb.ledger.history import History
from streamnb.ledger.labelers import Labeler
from streamnb.model.analysis.explanation import Explanation
from streamnb.model.analysis.information import Overview
from streamnb.model.shares import Reason
from streamnb.monitoring.protocol import Outcome
from streamnb.server.bodies import MOST_EVENTS
from streamnb.server.reviews import Answer, Asking, Effect, Offer
from streamnb.server.service import Service
from streamnb.worker.messages import Prediction

Schema = dict[str, Any]

_TEXT, _NUMBER, _FLAG = {"type": "string"}, {"type": "number"}, {"type": "boolean"}
_ID = {"type": ["string", "number"]}
_JSON_TYPES = {
    "text": ["string", "array", "number"],
    "categorical": ["string", "number", "boolean"],
    "bernoulli": ["boolean", "string", "integer"],
    "time": ["string", "number"],
    "likelihood": ["object"],
}
_OF_ID = {
    "parameters": [
        {"name": "id", "in": "path", "required": True, "schema": _TEXT},
        {"name": "tenant", "in": "query", "schema": _TEXT},
    ]
}
_REFUSALS = {
    401: "The token is missing or wrong.",
    403: "Another origin or host, or no labeler where one is needed.",
    404: "The config lacks a section that this route needs, or the id is not known.",
    413: "The body, the list or the event is too large.",
    422: "The event is bad. Nothing has changed.",
    503: "The store or Kafka is away.",
}


def document(service: Service) -> Schema:
    config, sent = service.config, 202 if service.topic else 200
    types = (
        Asking,
        Offer,
        Answer,
        Effect,
        Overview,
        Labeler,
        Explanation,
        Reason,
        Prediction,
        History,
    )
    _, schemas = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    for name in ("Contribution", "Token", "Reason"):  # An infinite share is written as null.
        schemas[name]["properties"]["share"] = {"type": ["number", "null"]}
    schemas["Prediction"]["properties"] |= _prediction_fields(config)
    schemas |= {
        "Event": _event(config, service.asking),
        "Statement": _statement(config, service.telling),
        "Explained": {"allOf": [_ref("Prediction"), _ref("Explanation")]},
        "Outcome": _object({"outcome": {"enum": [*get_args(Outcome), "sent"]}}, id=_ID),
        "Refusal": _object({"reason": _TEXT, "message": _TEXT}),
    }
    paths = {
        "/v1/decide": _events("Decide, and learn nothing", "Event", "Prediction"),
        "/v1/events": _events("Learn from labels and retractions", "Statement", "Outcome", sent),
        "/v1/events/{id}": _route("All that is known of an id", _ref("History")) | _OF_ID,
        "/v1/explain": _events("Decide, and say why", "Event", "Explained"),
        "/v1/model": _route("What the model has learned", _ref("Overview")),
        "/v1/review/next": _route("Lease items for review", _ref("Offer"), _ref("Asking")),
        "/v1/review/label": _route("Label an item, or undo", _ref("Effect"), _ref("Answer"), sent),
        "/v1/review/labelers": _route("The labelers in the ledger", _list(_ref("Labeler"))),
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": f"streamnb: {config.model.name}", "version": version("streamnb")},
        "paths": paths,
        "security": [{"token": []}] if config.serve.token or config.serve.token_file else [],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _event(config: Config, shape: EventsSection) -> Schema:
    number = {"type": ["number", "string", "null"]}
    fields: dict[str, Schema] = dict.fromkeys(config.cost_fields, number | {"description": "cost"})
    for name, spec in config.features.items():
        kinds = number if spec.numeric else {"type": [*_JSON_TYPES[spec.type], "null"]}
        examples = {"examples": values} if (values := getattr(spec, "values", None)) else {}
        fields |= dict.fromkeys(spec.reads(name), kinds | examples | {"description": spec.type})
    fields |= {config.tenants.field: _ID | {"description": "tenant"}} if config.tenants else {}
    event = _object({}, **{shape.id: _ID} | fields)
    event["description"] = "A name with dots may also be a path through objects and lists."
    return event


def _statement(config: Config, shape: EventsSection) -> Schema:
    label = _one_of(config.classes) if isinstance(shape.label, str) else _TEXT
    own = {
        shape.label_field: label,
        shape.retract: {"enum": [True, False, OWN]},
        shape.labeled_at: _ID,
    }
    own |= {shape.labeler: _TEXT} if isinstance(shape.labeler, str) else {}
    statement = _event(config, shape)
    statement["properties"] |= {field: schema for field, schema in own.items() if field}
    return statement


def _prediction_fields(config: Config) -> dict[str, Schema]:
    """What this config narrows in the message's own type, and the field that the server adds."""
    actions = list(config.loss or config.classes or ())
    decisions = [*actions, config.model.fallback] if actions else []
    return {
        "id": _ID,
        "status": {"enum": ["ok", "warming_up"]},
        "predicted": _one_of(config.classes),
        "decision": {"enum": list(dict.fromkeys(decisions))} if decisions else _one_of(None),
        "probabilities": _numbers(config.classes),
        "risks": _numbers(actions),
        "model": {"const": config.model.name},
        "stale": _FLAG,
    }


def _events(summary: str, takes: str, gives: str, status: int = 200) -> Schema:
    """A route that takes one event or a list. In a list, a refusal takes a bad event's place."""
    replies = _list({"anyOf": [_ref(gives), _ref("Refusal")]})
    body = {"oneOf": [_ref(takes), _list(_ref(takes)) | {"maxItems": MOST_EVENTS}]}
    return _route(summary, {"oneOf": [_ref(gives), replies]}, body, status)


def _route(summary: str, gives: Schema, takes: Schema | None = None, status: int = 200) -> Schema:
    def content(schema: Schema) -> Schema:
        return {"content": {"application/json": {"schema": schema}}}

    responses = {str(status): {"description": summary, **content(gives)}}
    for refusal, why in _REFUSALS.items():
        responses[str(refusal)] = {"description": why, **content(_ref("Refusal"))}
    operation = {"summary": summary, "responses": responses}
    if takes is None:
        return {"get": operation}
    return {"post": operation | {"requestBody": {"required": True, **content(takes)}}}


def _one_of(names: list[Any] | None) -> Schema:
    return {"enum": names} if names else {"type": ["string", "null"]}


def _numbers(names: list[str] | None) -> Schema:
    if names:
        return _object(dict.fromkeys(names, _NUMBER)) | {"additionalProperties": False}
    return {"type": "object", "additionalProperties": _NUMBER}


def _object(required: dict[str, Schema], /, **optional: Schema) -> Schema:
    return {"type": "object", "properties": required | optional, "required": list(required)}


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}
