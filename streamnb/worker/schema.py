"""What the stored counts mean, and whether a config may be used with them."""

from typing import Any

import msgspec

from streamnb.errors import ConfigError, quote
from streamnb.model.spec import ModelSpec
from streamnb.model.stored import SUMMARY, Rows


class SchemaRow(msgspec.Struct):
    half_life: float | None = None
    features: dict[str, dict[str, Any]] = {}
    """The fingerprint of every feature that was ever counted. A dropped one keeps its counts."""


class Schema:
    def __init__(self, spec: ModelSpec) -> None:
        features = {name: options.fingerprint(name) for name, options in spec.features.items()}
        self._own = SchemaRow(spec.model.half_life, features)
        self.clear()

    def check(self) -> None:
        """Refuse a config that would count something else than the store holds."""
        stored, own = self._stored, self._own
        if stored.half_life != own.half_life:
            raise ConfigError(
                f"model.half_life is {_shown(own.half_life)}, but the stored model was trained "
                f"with {_shown(stored.half_life)}; put it back, or start a new model under "
                "another model.name"
            )
        for name, fingerprint in own.features.items():
            trained = stored.features.get(name, fingerprint)
            for key in (key for key in fingerprint if fingerprint[key] != trained.get(key)):
                raise ConfigError(
                    f"features.{name}: {key} is {_shown(fingerprint[key])}, but the stored model "
                    f"was trained with {_shown(trained.get(key))}; put it back, or give the "
                    "feature a new name (and `field`), under which it starts empty"
                )

    def clear(self) -> None:
        self._stored = SchemaRow()

    def load(self, rows: Rows) -> None:
        self._stored = msgspec.json.decode(rows[SUMMARY] or b"{}", type=SchemaRow)

    def changes(self) -> Rows:
        before = self._stored
        self._stored = SchemaRow(self._own.half_life, before.features | self._own.features)
        return {} if self._stored == before else {SUMMARY: msgspec.json.encode(self._stored)}


def _shown(value: object) -> str:
    return "none" if value is None else f"{value:g}" if isinstance(value, float) else quote(value)
