"""Under `serve.tenant_header`, no route shows or changes another tenant's data."""

import json
import re
from contextlib import closing
from http.client import HTTPConnection
from itertools import product

import pytest
from openapi_spec_validator import validate

from streamnb.config import Config
from streamnb.errors import ConfigError
from tests.server.support import Client

HEADER = "X-Tenant"
TICKETS = {
    "features": {"text": "text", "plan": "categorical"},
    "model": {"min_labels": 1},
    "feedback": {},
    "review": {"audit_share": 1},
    "output": {"reasons": 5},
    "serve": {"tenant_header": HEADER},
}
"""Every event goes to review. All that is the other tenant's own has `secret` in it."""


def two_tenants(start, **tenants):
    port = start(**TICKETS, tenants={"field": "account"} | tenants).port
    own, other = (Client(port, {HEADER: name}) for name in ("acme", "secret-inc"))
    for ask, mark in ((own, "own"), (other, "secret")):
        events = [
            {"id": f"{mark}-{n}", "text": f"help {mark}word{n % 2}", "plan": f"{mark}-plan"}
            for n in range(8)
        ]
        labels = [{"label": f"{mark}-class{n % 2}", "labeler": f"{mark}-ann"} for n in range(4)]
        ask("/v1/events", [event | label for event, label in zip(events, labels, strict=False)])
        ask("/v1/decide", events[4:])
        ask("/v1/events", {"id": f"{mark}-4", **labels[0]})
    return own, other


def all_of(ask, mark):
    """What a tenant sees of itself, less the figures that any tenant's label moves."""
    model = ask("/v1/model")
    return (
        [ask(f"/v1/events/{mark}-{n}") for n in range(8)],
        (model["classes"], model["features"]["text"]["top_tokens"]),
        ask("/v1/review/labelers"),
        ask("/v1/review/next", {"session": "check", "count": 0})["length"],
    )


def example(schema, document, mark, number, name=""):
    """A value of this schema, which names the things of the tenant with this mark."""
    schema = (schema.get("oneOf") or schema.get("anyOf") or [schema])[0]
    if "$ref" in schema:
        schema = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    if "properties" in schema:
        return {
            key: example(part, document, mark, number, key)
            for key, part in schema["properties"].items()
            if key not in ("retract", "labeled_at", "original", "key", "since")
        }
    kind = schema.get("type", "string")
    by_kind = {"boolean": False, "integer": 5, "number": 0, "array": [], "object": {}}
    by_name = {"id": f"{mark}-{number}", "labeler": f"{mark}-ann", "tenant": "secret-inc"}
    by_name |= {"text": "help", "plan": "gold", "session": "s", "label": "own-class0"}
    by_name |= {"old": f"{mark}-class{number % 2}", "new": "renamed", "into": "renamed"}
    if "enum" in schema:
        return schema["enum"][number % len(schema["enum"])]
    return by_kind[kind] if str(kind) in by_kind else by_name.get(name, f"{mark}-class1")


@pytest.mark.parametrize("scoped_ids", [True, False])
def test_no_route_of_the_document_shows_or_changes_another_tenants_data(start, scoped_ids):
    own, other = two_tenants(start, scoped_ids=scoped_ids)
    validate(document := own.document)
    before, answered, given = all_of(other, "secret"), set(), set()
    operations = [(path, one) for path, part in document["paths"].items() for one in part.values()]
    for mark, number, (route, operation) in product(("own", "secret"), (0, 4, 5), operations):
        path = re.sub(r"\{(\w+)\}", lambda m: example({}, document, mark, number, m[1]), route)  # noqa: B023
        path, body = f"{path}?tenant=secret-inc", None
        if takes := operation.get("requestBody"):
            value = example(takes["content"]["application/json"]["schema"], document, mark, number)
            body = json.dumps(value | ({"account": "secret-inc"} if "text" in value else {}))
        assert Client(own.port).raw(path, body)[0] == 403, route
        status, reply = own.raw(path, body)
        assert status < 500, (route, reply)
        # A reply may repeat the names that requests have given, other than the tenant's.
        found = set(re.findall(r"secret[\w-]*", reply.decode()))
        given |= set(re.findall(r"secret[\w-]*", f"{path} {body}")) - {"secret-inc"}
        assert found <= given, (route, reply)
        answered.update([route] * (status == 200))
    assert {"/v1/decide", "/v1/events/{id}", "/v1/review/label", "/v1/review/next"} <= answered
    assert "/v1/review/retract" in answered
    assert all_of(other, "secret") == before


def test_each_route_shows_the_tenants_own(start):
    own, _ = two_tenants(start)
    history, (classes, tokens), [labeler], length = all_of(own, "own")
    assert [one["label"] for one in history[3:6]] == ["own-class1", "own-class0", None]
    assert (classes, tokens["own-class1"]) == ({"own-class0": 3, "own-class1": 2}, ["ownword1"])
    assert (labeler["labeler"], labeler["statements"], length) == ("own-ann", 5, 3)
    items = own("/v1/review/next", {"session": "s", "count": 20})["items"]
    assert sorted(item["id"] for item in items) == ["own-5", "own-6", "own-7"]


def test_the_header_must_name_one_tenant_and_never_gets_the_metrics(start):
    ask = start(**TICKETS, tenants={"field": "account"})
    for name, status in ((" ", 403), ("x" * 513, 422), (b"caf\xe9", 422), ("café".encode(), 200)):
        assert ask.raw("/v1/model", headers={HEADER: name})[0] == status
    with closing(HTTPConnection("127.0.0.1", ask.port, timeout=60)) as http:
        http.putrequest("GET", "/v1/model")
        for name in ("forged", "acme"):
            http.putheader(HEADER, name)
        http.endheaders()
        assert http.getresponse().status == 403
    assert (ask.raw("/metrics")[0], ask.raw("/metrics", headers={HEADER: "a"})[0]) == (200, 403)
    with pytest.raises(ConfigError, match=r"tenant_header needs a \[tenants\]"):
        Config.parse(TICKETS)


@pytest.mark.parametrize("field", ["account", "user.org", "$header.X-Other", "$key"])
def test_the_header_holds_inside_an_envelope_too(start, field):
    ask = start(**TICKETS, tenants={"field": field}, events={"root": "after"})
    body = json.dumps({"after": {"text": "a", field: "forged"}, field: "forged"})
    reply = ask.raw("/v1/decide", body, {HEADER: "acme", "X-Other": "forged"})[1]
    assert json.loads(reply)["tenant"] == "acme"


def test_without_the_header_a_query_narrows_a_route_to_one_tenant(start):
    ask = start(**TICKETS | {"serve": {}}, tenants={"field": "account"})
    ask("/v1/events", [{"account": name, "text": "a", "label": name} for name in "pq"])
    assert ask("/v1/model")["classes"] == {"p": 1, "q": 1}
    assert json.loads(ask.raw("/v1/model?tenant=q")[1])["classes"] == {"q": 1}
