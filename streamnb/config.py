"""The config: a TOML file, overlaid by `STREAMNB_SECTION__KEY` variables."""

import json
import os
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, SecretStr, model_validator

from streamnb.errors import ConfigError, quote
from streamnb.model.spec import ModelSpec
from streamnb.options import Name, Options

_ENV_PREFIX = "STREAMNB_"
_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400}


def seconds(duration: object) -> float:
    """Read a duration such as `90s`, `15m`, `24h` or `7d`."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *([smhd])", str(duration).strip())
    if not match:
        raise ValueError(f'{quote(duration)} is not a duration such as "90s", "15m", "24h", "7d"')
    return float(match[1]) * _SECONDS[match[2]]


def _split(value: object) -> object:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


Text = Annotated[str, Field(min_length=1)]
Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]


class EventsSection(Options):
    """The config's `[events]`: what an event calls its id and label."""

    id: Text = "id"
    label: Text = "label"
    retract: Text = "retract"
    labeler: Text = "labeler"
    labeled_at: Text = "labeled_at"


class _Secured(Options):
    """A server's section. Paths start at the config's folder."""

    ssl_ca_file: Path | None = None
    ssl_cert_file: Path | None = None
    ssl_key_file: Path | None = None
    ssl_key_password: SecretStr | None = None
    ssl_key_password_file: Path | None = None

    def secret(self, key: str) -> str | None:
        """The secret given as `key`, or in the file that `key_file` names."""
        value: SecretStr | None = getattr(self, key)
        path: Path | None = getattr(self, f"{key}_file")
        if path is None:
            return None if value is None else value.get_secret_value()
        if value is not None:
            raise ConfigError(f"give {key} or {key}_file, not both")
        try:
            return path.read_text(encoding="utf-8-sig").rstrip("\r\n")
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            raise ConfigError(f"{key}_file: cannot read {path}: {cause}") from None


class StoreSection(_Secured):
    """The config's `[store]`."""

    url: SecretStr = SecretStr("sqlite:///streamnb.db")
    read: Literal["replica", "lazy"] = "replica"
    username: str | None = None
    password: SecretStr | None = None
    password_file: Path | None = None
    sentinel_username: str | None = None
    sentinel_password: SecretStr | None = None
    sentinel_password_file: Path | None = None


class KafkaSection(_Secured):
    """The config's `[kafka]`."""

    bootstrap_servers: Annotated[list[Text], BeforeValidator(_split), Field(min_length=1)] = [
        "localhost:9092"
    ]
    group_id: Text | None = None
    input_topics: Annotated[list[Topic], BeforeValidator(_split), Field(min_length=1)] = [
        "streamnb.events"
    ]
    predictions_topic: Topic = "streamnb.predictions"
    metrics_topic: Topic = "streamnb.metrics"
    dead_letter_topic: Topic = "streamnb.dead-letters"
    review_topic: Topic = "streamnb.review"
    create_topics: bool = False
    start: Literal["earliest", "latest"] = "earliest"
    delivery: Literal["at_least_once", "exactly_once"] = "at_least_once"
    client: Literal["kafka-python", "confluent"] = "kafka-python"
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    sasl_password_file: Path | None = None
    settings: Annotated[dict[str, Any], Field(repr=False)] = {}

    @model_validator(mode="after")
    def _refuse_loops(self) -> Self:
        for key in ("predictions_topic", "metrics_topic", "dead_letter_topic", "review_topic"):
            if getattr(self, key) in self.input_topics:
                raise ValueError(f"{key} is also an input topic: the worker would read itself")
        return self


class FeedbackSection(Options):
    """The config's `[feedback]`: the bounds of the ledger."""

    window: Annotated[float, BeforeValidator(seconds), Field(gt=0)] = 86_400.0
    max_events: Annotated[int, Field(ge=1)] = 1_000_000


class ReviewSection(Options):
    """The config's `[review]`: which events go to a person."""

    actions: Annotated[list[Name], BeforeValidator(_split)] = []
    audit_share: Annotated[float, Field(ge=0, le=1)] = 0.0


class WorkerSection(Options):
    """The config's `[worker]`."""

    batch_size: Annotated[int, Field(ge=1, le=100_000)] = 2_000


class MetricsSection(Options):
    """The config's `[metrics]`."""

    host: Text = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65_535)] = 9108


class LogSection(Options):
    """The config's `[log]`."""

    format: Literal["plain", "json"] = "plain"
    level: Literal["debug", "info", "warning", "error"] = "info"


class Config(ModelSpec):
    """The whole config, checked."""

    events: EventsSection = EventsSection()
    store: StoreSection = StoreSection()
    kafka: KafkaSection = KafkaSection()
    feedback: FeedbackSection | None = None
    review: ReviewSection | None = None
    worker: WorkerSection = WorkerSection()
    metrics: MetricsSection = MetricsSection()
    log: LogSection = LogSection()

    _folder: Path = PrivateAttr(default_factory=Path)

    @property
    def folder(self) -> Path:
        """Where a relative SQLite path starts."""
        return self._folder

    @property
    def store_files(self) -> list[Path]:
        """The store's file, if it has one, which no output may overwrite."""
        scheme, _, place = self.store.url.get_secret_value().strip().partition(":///")
        return [self.folder / place] if scheme.lower() == "sqlite" else []

    @property
    def group_id(self) -> str:
        return self.kafka.group_id or f"streamnb-{self.model.name}"

    @model_validator(mode="after")
    def _check_sections_agree(self) -> Self:
        if self.events.label in self.feature_fields:
            raise ValueError(f"features: {quote(self.events.label)} is the label, not a feature")
        for action in self.review.actions if self.review else ():
            self.check_action("review.actions", action)
        for name, spec in self.features.items() if self.store.read == "lazy" else ():
            if option := spec.needs_replica(forgets=self.model.half_life is not None):
                raise ValueError(
                    f'store.read: "lazy" cannot serve features.{name} with {option}, '
                    'which needs the whole table; use "replica"'
                )
        return self


def load_config(
    path: Path, store_url: str | None = None, environ: Mapping[str, str] = os.environ
) -> Config:
    """Read the config. `store_url` overrides the store's, and starts at the working folder."""
    settings = _read_toml(path)
    for variable, text in sorted(environ.items()):
        if variable.startswith(_ENV_PREFIX) and "__" in variable:
            _overlay(settings, variable, text)
    if not settings:
        raise ConfigError(f"{path} is empty; fill it with `streamnb init FILE --label FIELD`")
    if store_url is not None:
        _overlay(settings, f"{_ENV_PREFIX}STORE__URL", store_url)
    for section in (settings.get("store"), settings.get("kafka")):
        for key, value in section.items() if isinstance(section, dict) else ():
            if key.endswith("_file") and isinstance(value, str):
                section[key] = path.parent / value  # type: ignore[index]
    config = Config.parse(settings)
    config._folder = path.parent if store_url is None else Path()
    return config


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except FileNotFoundError:
        raise ConfigError(
            f"there is no config at {path}; name one with -c, "
            "or write one with `streamnb init FILE --label FIELD`"
        ) from None
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8, as TOML must be; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}{_culprit(text, error)}") from None


def _culprit(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Name a character that is hard to see. The line itself is not shown: it may hold a secret."""
    place = re.search(r"line (\d+), column (\d+)", str(error))
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if found.isascii():
        return ""
    if found.isalnum():
        return "; a name that is not plain ASCII goes in quotes"
    return (
        f"; the {unicodedata.name(found, 'character').lower()} there must be typed as plain ASCII"
    )


def _overlay(settings: dict[str, Any], variable: str, text: str) -> None:
    """Set the key that a variable names. Lists and tables are given as JSON."""
    table = settings
    *sections, last = variable.removeprefix(_ENV_PREFIX).lower().split("__")
    for section in sections:
        key = _spelt_as_in(table, section)
        if isinstance(table.get(key), str) and table is settings.get("features"):
            table[key] = {"type": table[key]}
        table = table.setdefault(key, {})
        if not isinstance(table, dict):
            raise ConfigError(f"{variable}: {key} is not a table")
    value: object = text
    if text.startswith(("{", '["', "[]")) or re.match(r"\[[-0-9 ][^:]*$", text):
        try:
            value = text if last.endswith("password") else json.loads(text)
        except ValueError as error:
            raise ConfigError(f"{variable} is not valid JSON: {error}") from None
    table[_spelt_as_in(table, last)] = value


def _spelt_as_in(table: dict[str, Any], lowered: str) -> str:
    return next((key for key in table if key.lower() == lowered), lowered)
