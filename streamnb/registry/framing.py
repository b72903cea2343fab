"""The registry's frame: a zero byte and a schema's id in four, before the payload."""

import time
from collections.abc import Callable
from importlib import import_module
from types import ModuleType

import msgspec

from streamnb.config import Config
from streamnb.errors import ConfigError, InputError
from streamnb.registry.client import Registry

FRAME_BYTES = 5
_MOST_SCHEMAS = 1_000
_DOUBT_SECONDS = 10
"""How long an id stays unknown without asking again, so that bad records cost no request each."""

Reader = Callable[[bytes], object]
"""From a payload to its value. Raises InputError."""

_as_json = msgspec.json.Encoder(decimal_format="number").encode


def is_framed(value: bytes) -> bool:
    # Text in UTF-16 may begin with a zero byte too.
    return len(value) >= FRAME_BYTES and not value[0] and value[1:2] != b"{"


def frame(number: int) -> bytes:
    return number.to_bytes(FRAME_BYTES)


def library_for(format_name: str) -> ModuleType:
    """The module that reads a format, whose library is an extra."""
    try:
        return import_module(f"streamnb.registry.{format_name}")
    except ImportError:
        raise ConfigError(
            f'the format "{format_name}" is not installed; it comes with streamnb[{format_name}]'
        ) from None


class Transcoder:
    """Turns framed messages into JSON, so that the same event is the same in every format."""

    def __init__(self, config: Config) -> None:
        self._registry = Registry(config.registry) if config.registry else None
        self._readers: dict[bytes, tuple[str, Reader]] = {}
        self._refused: dict[bytes, tuple[float, str]] = {}
        for shape in (config.events, *config.shapes.values()):
            if shape.format != "json":
                library_for(shape.format)

    def to_json(self, value: bytes, expected: str | None) -> bytes:
        """`expected` is the format that the schema must have, if it is known."""
        if not is_framed(value):
            raise InputError(
                f"expected {expected} with a schema id, which begins with a zero byte; "
                "check the topic's `format`"
            )
        head, payload = value[:FRAME_BYTES], value[FRAME_BYTES:]
        if self._registry is None:
            if payload.lstrip()[:1] not in (b"{", b'"'):
                raise InputError(
                    "this looks like a registry-framed message; add a [registry], and set the "
                    'topic\'s `format` to "avro" or "protobuf"'
                )
            return payload
        found, read = self._readers.get(head) or self._fetch(self._registry, head)
        if expected not in (None, found):
            raise InputError(
                f"this looks like a registry-framed message in {found}, "
                f"but the topic's `format` is {expected}"
            )
        return payload if found == "json" else _as_json(read(payload))

    def _fetch(self, registry: Registry, head: bytes) -> tuple[str, Reader]:
        until, why = self._refused.get(head, (0, ""))
        if time.monotonic() < until:
            raise InputError(why)
        for cache in (self._readers, self._refused):
            if len(cache) >= _MOST_SCHEMAS:
                cache.clear()
        try:
            schema, read = registry.schema(int.from_bytes(head)), bytes
            if schema.format in ("avro", "protobuf"):
                read = library_for(schema.format).reader(schema)
        except (InputError, ConfigError) as error:
            self._refused[head] = time.monotonic() + _DOUBT_SECONDS, str(error)
            raise InputError(str(error)) from None
        self._readers[head] = schema.format, read
        return self._readers[head]
