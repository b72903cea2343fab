"""Reading a request's body as events."""

import json
from typing import Any

import msgspec
from starlette.requests import Request

from streamnb.limits import BATCH_BYTES, NESTING
from streamnb.server.replies import RefusedError

MOST_EVENTS = 1_000

_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


async def body_of(request: Request) -> bytes:
    body, has_more = b"", True
    declared = int(dict(request.scope["headers"]).get(b"content-length", 0))
    while has_more and declared <= BATCH_BYTES and len(body) <= BATCH_BYTES:
        if (message := await request.receive())["type"] != "http.request":
            raise RefusedError(400, "malformed", "the client has hung up")
        body, has_more = body + message["body"], message.get("more_body", False)
    if max(declared, len(body)) > BATCH_BYTES:
        raise RefusedError(413, "too_large", f"a body is at most {BATCH_BYTES >> 20} MiB")
    return body.removeprefix(b"\xef\xbb\xbf").lstrip()


def events_in(body: bytes) -> tuple[list[bytes], bool]:
    """Each event's JSON, and whether they came as a list."""
    if body.startswith(b"{"):
        return [body], False
    if not body.startswith(b"["):
        raise RefusedError(422, "malformed", "expected a JSON object, or a list of them")
    try:
        items: list[Any] = _split(body)
        as_bytes: Any = bytes
    except (msgspec.DecodeError, RecursionError):  # As in a topic, NaN is taken for missing.
        items, as_bytes = _parsed(body), written
    if len(items) > MOST_EVENTS:
        raise RefusedError(413, "too_large", f"a list has at most {MOST_EVENTS:,} events")
    return list(map(as_bytes, items)), True


def written(value: object) -> bytes:
    """JSON that keeps whatever was wrong with the value, for the pipeline to judge."""
    return json.dumps(value).encode()


def signed(value: bytes, field: str, name: str) -> bytes:
    """An event with this name in a field, whatever it had. Of two equal keys, the later holds."""
    inside = value.rstrip().removesuffix(b"}")
    if not value.startswith(b"{") or inside == value.rstrip() or not inside[1:].strip():
        return value
    return b"%s,%s" % (inside, written({field: name})[1:])


def _parsed(body: bytes) -> Any:
    try:
        return json.loads(body.decode(errors="surrogateescape"))
    except ValueError as error:
        raise RefusedError(422, "malformed", f"the list is not valid JSON: {error}") from None
    except RecursionError:
        raise RefusedError(413, "too_large", f"an event is over {NESTING} levels deep") from None
