"""The OpenAPI document, made from the endpoints' message types and this config's own names."""

from collections import defaultdict
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec
from starlette.routing import compile_path

from streamnb.config import Config, EventsSection
from streamnb.events.journal import OWN
from streamnb.server.bodies import MOST_EVENTS
from streamnb.server.endpoints import Endpoint
from streamnb.server.replies import Refusal
from streamnb.server.service import Service

Schema = dict[str, Any]

_TEXT, _NUMBER, _ID = {"type": "string"}, {"type": "number"}, {"type": ["string", "number"]}
_JSON_TYPES = {
    "text": ["string", "array", "number"],
    "categorical": ["string", "number", "boolean"],
    "bernoulli": ["boolean", "string", "integer"],
    "time": ["string", "number"],
    "likelihood": ["object"],
    "vector": ["array", "string"],
}
_REFUSALS = {
    401: "The token is missing or wrong.",
    403: "Another origin or host, or no labeler or tenant where one is needed.",
    404: "The config lacks a section that this route needs, or the id is not known.",
    409: "Another has labelled the event meanwhile, or there is nothing to undo.",
    413: "The body, the list or the event is too large.",
    422: "The event is bad. Nothing has changed.",
    503: "The store or Kafka is away.",
}


def document(service: Service, endpoints: Sequence[Endpoint]) -> Schema:
    config = service.config
    types = [Refusal, *(kind for one in endpoints for kind in (one.gives, one.takes) if kind)]
    refs, schemas = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    for name in ("Contribution", "Token", "Reason"):  # An infinite share is written as null.
        schemas[name]["properties"]["share"] = {"type": ["number", "null"]}
    for name in ("Prediction", "Explained"):
        schemas[name]["properties"] |= _prediction_fields(config)
    schemas["Event"]["properties"] = _event_fields(config, service.asking)
    schemas["Statement"]["properties"] = _statement_fields(config, service.telling)
    paths, by_type = defaultdict[str, Schema](dict), dict(zip(types, refs, strict=True))
    for one in endpoints:
        paths[compile_path(one.path)[1]][one.method.lower()] = _operation(config, one, by_type)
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


def _operation(config: Config, endpoint: Endpoint, schemas: dict[Any, Schema]) -> Schema:
    gives, takes, refusal = schemas[endpoint.gives], schemas.get(endpoint.takes), schemas[Refusal]
    if endpoint.takes_events:  # In a list, a refusal takes a bad event's place.
        gives = {"oneOf": [gives, {"type": "array", "items": {"anyOf": [gives, refusal]}}]}
        takes = {"oneOf": [takes, {"type": "array", "items": takes, "maxItems": MOST_EVENTS}]}
    responses = {str(endpoint.status(config)): _json(gives, description=endpoint.summary)}
    responses |= {str(status): _json(refusal, description=why) for status, why in _REFUSALS.items()}
    places = dict.fromkeys(compile_path(endpoint.path)[2], "path")
    if header := config.serve.tenant_header:
        places[header] = "header"
    elif config.tenants:
        places["tenant"] = "query"
    parameters = [
        {"name": name, "in": place, "required": place != "query", "schema": _TEXT}
        for name, place in places.items()
    ]
    operation = {"summary": endpoint.summary, "parameters": parameters, "responses": responses}
    return operation | ({"requestBody": _json(takes, required=True)} if takes else {})


def _json(schema: Schema, **about: object) -> Schema:
    return {**about, "content": {"application/json": {"schema": schema}}}


def _event_fields(config: Config, shape: EventsSection) -> dict[str, Schema]:
    number = {"type": ["number", "string", "null"]}
    fields: dict[str, Schema] = dict.fromkeys(config.cost_fields, number | {"description": "cost"})
    for name, spec in config.features.items():
        kinds = number if spec.numeric else {"type": [*_JSON_TYPES[spec.type], "null"]}
        examples = {"examples": values} if (values := getattr(spec, "values", None)) else {}
        fields |= dict.fromkeys(spec.reads(name), kinds | examples | {"description": spec.type})
    if config.tenants and not config.serve.tenant_header:
        fields[config.tenants.field] = _ID | {"description": "tenant"}
    return {shape.id: _ID} | fields


def _statement_fields(config: Config, shape: EventsSection) -> dict[str, Schema]:
    label = _one_of(config.classes) if isinstance(shape.label, str) else _TEXT
    own = {
        shape.label_field: label,
        shape.retract: {"enum": [True, False, OWN]},
        shape.labeled_at: _ID,
    }
    own |= {shape.labeler: _TEXT} if isinstance(shape.labeler, str) else {}
    return _event_fields(config, shape) | {field: schema for field, schema in own.items() if field}


def _prediction_fields(config: Config) -> dict[str, Schema]:
    """What this config narrows in the message's own type, and the field that the server adds."""
    actions = config.actions if config.classes else []
    decisions = [*actions, config.model.fallback] if actions else []
    return {
        "id": _ID,
        "status": {"enum": ["ok", "warming_up"]},
        "predicted": _one_of(config.classes),
        "decision": _one_of(list(dict.fromkeys(decisions))),
        "probabilities": _numbers(config.classes),
        "risks": _numbers(actions),
        "model": {"const": config.model.name},
        "stale": {"type": "boolean"},
    }


def _one_of(names: list[Any] | None) -> Schema:
    return {"enum": names} if names else {"type": ["string", "null"]}


def _numbers(names: list[str] | None) -> Schema:
    named = {"properties": dict.fromkeys(names or (), _NUMBER), "required": names or []}
    return {"type": "object", **named, "additionalProperties": not names and _NUMBER}
