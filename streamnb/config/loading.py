"""Reading the config from its file and from the environment."""

import json
import os
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streamnb.config.sections import Config
from streamnb.errors import ConfigError

_ENV_PREFIX = "STREAMNB_"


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
    for section in map(settings.get, ("store", "kafka", "registry", "serve")):
        for key, value in section.items() if isinstance(section, dict) else ():
            if key.endswith("_file") and isinstance(value, str):
                section[key] = path.parent / value  # type: ignore[index]
    _find_encoders(settings.get("features"), path.parent)
    config = Config.parse(settings)
    config._folder = path.parent if store_url is None else Path()
    return config


def _find_encoders(features: object, folder: Path) -> None:
    """An encoder's name is that of a folder, if there is one beside the config."""
    for feature in features.values() if isinstance(features, dict) else ():
        name = feature.get("encoder") if isinstance(feature, dict) else None
        if isinstance(name, str) and name and (folder / name).is_dir():
            feature["encoder"] = str((folder / name).absolute())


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
    name = unicodedata.name(found, "character").lower()
    return f"; the {name} there must be typed as plain ASCII"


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
            value = text if last.endswith(("password", "secret", "token")) else json.loads(text)
        except ValueError as error:
            raise ConfigError(f"{variable} is not valid JSON: {error}") from None
    table[_spelt_as_in(table, last)] = value


def _spelt_as_in(table: dict[str, Any], lowered: str) -> str:
    return next((key for key in table if key.lower() == lowered), lowered)
