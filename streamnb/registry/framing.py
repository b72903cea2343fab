"""The registry's frame: a byte, and then a schema's id in four or its GUID in sixteen."""

import time
from collections.abc import Callable
from importlib import import_module
from types import ModuleType

import msgspec

from streamnb.config import Config
from streamnb.errors import ConfigError, InputError
from streamnb.registry.client import Registry

KEY_HEADER, VALUE_HEADER = "__key_schema_id", "__value_schema_id"
"""A serializer may put the frame in these, and not before the bytes."""

_FRAME_BYTES = {b"\0": 5, b"\1": 17}
_MOST_SCHEMAS = 1_000
_RETRY_SECONDS = 10
"""How long an id stays unknown without asking again, so that bad records cost no request each."""

_Key = tuple[bytes, str]
"""A frame and a subject. A registry with contexts numbers its schemas anew in each."""
_Reader = tuple[str, Callable[[bytes], object]]

_as_json = msgspec.json.Encoder(decimal_format="number").encode


def is_framed(value: bytes) -> bool:
    # Text in UTF-16 may begin with a zero byte too.
    return 0 < _FRAME_BYTES.get(value[:1], 0) <= len(value) and value[:2] != b"\0{"


def frame(number: int) -> bytes:
    return number.to_bytes(_FRAME_BYTES[b"\0"])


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
        self._readers: dict[_Key, _Reader] = {}
        self._refused: dict[_Key, tuple[float, str]] = {}
        for name in {shape.format for shape in (config.events, *config.shapes.values())} - {"json"}:
            library_for(name)

    def to_json(self, value: bytes, subject: str, expected: str | None) -> bytes:
        """`expected` is the format that the schema must have, if it is known."""
        if not is_framed(value):
            raise InputError(
                f"expected {expected} with a schema id, in the header {VALUE_HEADER} or in a "
                "frame that begins with a zero byte; check the topic's `format`"
            )
        payload = value[(size := _FRAME_BYTES[value[:1]]) :]
        if self._registry is None:
            if payload.lstrip()[:1] not in (b"{", b'"'):
                raise InputError(
                    "this looks like a registry-framed message; add a [registry], and set the "
                    'topic\'s `format` to "avro" or "protobuf"'
                )
            return payload
        key = value[:size], subject
        found, read = self._readers.get(key) or self._fetch(self._registry, key)
        if expected not in (None, found):
            raise InputError(
                f"this looks like a registry-framed message in {found}, "
                f"but the topic's `format` is {expected}"
            )
        return payload if found == "json" else _as_json(read(payload))

    def _fetch(self, registry: Registry, key: _Key) -> _Reader:
        until, why = self._refused.get(key, (0, ""))
        if time.monotonic() < until:
            raise InputError(why)
        for cache in (self._readers, self._refused):
            if len(cache) >= _MOST_SCHEMAS:
                cache.clear()
        try:
            schema, read = registry.schema(key[0][1:], key[1]), bytes
            if schema.format in ("avro", "protobuf"):
                read = library_for(schema.format).reader(schema)
        except (InputError, ConfigError) as error:
            self._refused[key] = time.monotonic() + _RETRY_SECONDS, str(error)
            raise InputError(str(error)) from None
        return self._readers.setdefault(key, (schema.format, read))
