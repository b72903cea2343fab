"""Predictions in Avro, under a schema that is registered for their topic."""

from typing import Any

import msgspec

from streamnb.config import Config
from streamnb.registry.client import Registry
from streamnb.registry.framing import frame, library_for

_TEXT = ["null", "string"]
_NUMBERS = {"type": "map", "values": "double"}
_REASON = {
    "type": "record",
    "name": "Reason",
    "fields": [
        {"name": "feature", "type": "string"},
        {"name": "token", "type": _TEXT},
        {"name": "share", "type": "double"},
    ],
}
_ALWAYS = {
    "id": "string",
    "status": "string",
    "predicted": _TEXT,
    "decision": _TEXT,
    "probabilities": _NUMBERS,
    "risks": _NUMBERS,
    "model": "string",
    "model_epoch": "string",
    "model_version": "long",
}
_OPTIONAL = {
    "ignored": {"type": "array", "items": "string"},
    "fields": {"type": "map", "values": ["null", "boolean", "long", "double", "string"]},
    "reasons": {"type": "array", "items": _REASON},
    "decided_at": "string",
    "config_hash": "string",
    "tenant": "string",
    "novelty": "double",
    "propensity": "double",
    "explored": "boolean",
    "instead_of": "string",
}
SCHEMA = {
    "type": "record",
    "name": "streamnb.Prediction",
    "fields": [
        *({"name": name, "type": kind} for name, kind in _ALWAYS.items()),
        *({"name": n, "type": ["null", kind], "default": None} for n, kind in _OPTIONAL.items()),
    ],
}
"""It is the same for every config, so a change of classes or options needs no new version."""


class AvroOutput:
    """Writes predictions with the registry's frame."""

    def __init__(self, config: Config) -> None:
        assert config.registry, "the config requires it"
        self._registry, self._topic = Registry(config.registry), config.output_topics["predictions"]
        self._write, self._frame = library_for("avro").writer(SCHEMA), b""

    def register(self) -> None:
        self._frame = self._frame or frame(self._registry.register(f"{self._topic}-value", SCHEMA))

    def write(self, prediction: object) -> bytes:
        message = msgspec.to_builtins(prediction)
        message["id"] = str(message["id"])
        if "fields" in message:
            message["fields"] = {name: _plain(value) for name, value in message["fields"].items()}
        return self._frame + bytes(self._write(message))


def _plain(value: Any) -> Any:
    """A list, an object or a whole number past 64 bits is written as its JSON."""
    fits = abs(value) < 2**63 if isinstance(value, int) else not isinstance(value, list | dict)
    return value if fits else msgspec.json.encode(value).decode()
