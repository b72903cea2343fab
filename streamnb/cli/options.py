"""The options and manners that commands share."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamnb.errors import ConfigError, printable

if TYPE_CHECKING:
    from streamnb.config import Config

DEFAULT_CONFIG = Path("streamnb.toml")

ConfigOption = Annotated[Path, typer.Option("-c", "--config", metavar="PATH", help="The config.")]
StoreOption = Annotated[
    str | None, typer.Option("--store", metavar="URL", help="Use this store, not the config's.")
]
TenantOption = Annotated[str | None, typer.Option(metavar="NAME", help="For this tenant.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def configure(path: Path, store_url: str | None) -> "Config":
    """Read the config, and log as it says."""
    from streamnb.config import load_config
    from streamnb.monitoring import logs

    config = load_config(path, store_url)
    logs.configure(config.log)
    return config


def tenant_of(config: "Config", given: str | None) -> str | None:
    """`--tenant` as events spell it."""
    from streamnb.fields.values import spell

    if given is not None and not (config.tenants and spell(given)):
        raise ConfigError("--tenant needs a name, and a [tenants] section in the config")
    return given and spell(given)


def say(line: str) -> None:
    """Tell the user something that is not the command's result."""
    print(printable(line), file=sys.stderr)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
