"""The options that commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from streamnb.config import Config, load_config
from streamnb.errors import ConfigError
from streamnb.fields.values import as_text
from streamnb.monitoring import logs
from streamnb.positions import has_read_topics
from streamnb.stores.protocol import Store

Command = Callable[..., None]


ConfigOption = Annotated[Path, typer.Option("-c", "--config", metavar="PATH", help="The config.")]
StoreOption = Annotated[
    str | None, typer.Option("--store", metavar="URL", help="Use this store, not the config's.")
]
TenantOption = Annotated[str | None, typer.Option(metavar="NAME", help="For this tenant.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def flag_group(name: str, build: Callable[..., object]) -> Callable[[Command], Command]:
    """Give a command the parameters of `build` as flags, and pass it the result as `name`."""
    flags = inspect.signature(build).parameters

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**arguments: Any) -> None:
            arguments[name] = build(**{flag: arguments.pop(flag) for flag in flags})
            command(**arguments)

        own = inspect.signature(command).parameters
        parameters = [*(own[key] for key in own if key != name), *flags.values()]
        with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {one.name: one.annotation for one in parameters}
        return with_flags

    return decorate


@dataclass(frozen=True)
class ConfigFile:
    """Which config a command uses, and which store."""

    path: ConfigOption = Path("streamnb.toml")
    store_url: StoreOption = None

    def load(self) -> Config:
        """Read the config, and log as it says."""
        logs.configure((config := load_config(self.path, self.store_url)).log)
        return config

    def is_deployed(self, config: Config, store: Store) -> bool:
        """Whether what changes this store belongs in Kafka too. With --store, it may be a trial."""
        is_trial = self.store_url or config.store.url.get_secret_value().startswith("memory:")
        if "kafka" in config.model_fields_set and not is_trial:
            return True
        return config.names_kafka and has_read_topics(store.positions())


reads_config = flag_group("config_file", ConfigFile)


def tenant_of(config: Config, given: str | None) -> str | None:
    """`--tenant` as events spell it."""
    if given is not None and not (config.tenants and as_text(given)):
        raise ConfigError("--tenant needs a name, and a [tenants] section in the config")
    return given and as_text(given)
