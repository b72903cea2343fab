"""The flags that commands share, and what those flags stand for."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from streamnb.config import Config, load_config
from streamnb.errors import ConfigError
from streamnb.fields.values import as_text
from streamnb.monitoring import logs
from streamnb.positions import has_read_topics
from streamnb.stores import open_store
from streamnb.stores.protocol import Store
from streamnb.transports.files import ReadOptions


def option(metavar: str, text: str, *names: str, **rules: Any) -> Any:
    """A flag that takes a value. Without `names`, it is named after its parameter."""
    return typer.Option(*names, metavar=metavar, help=text, **rules)


def switch(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


def file_argument(text: str) -> Any:
    return typer.Argument(metavar="FILE", help=text)


Events = Annotated[Path, file_argument("Events; - for stdin.")]
LabelledEvents = Annotated[Path, file_argument("Labelled events; - for stdin.")]
Tenant = Annotated[str | None, option("NAME", "For this tenant.")]
DryRun = Annotated[bool, switch("--dry-run", "Only say what would change.")]
AsJson = Annotated[bool, switch("--json", "Print JSON.")]


@dataclass
class Setup:
    """Which config a command uses, and which store."""

    path: Path = Path("streamnb.toml")
    store_url: str | None = None

    @cached_property
    def config(self) -> Config:
        """It is read at its first use, and from then on the command logs as it says."""
        config = load_config(self.path, self.store_url)
        logs.configure(config.log)
        return config

    @property
    def files(self) -> list[Path]:
        """The config's and the store's, which no output may overwrite."""
        return [self.path, *self.config.store_files]

    def store(self, *, create: bool = False) -> closing[Store]:
        return closing(open_store(self.config, create=create))

    def tenant(self, given: str | None) -> str | None:
        """`--tenant` as events spell it."""
        if given is not None and not (self.config.tenants and as_text(given)):
            raise ConfigError("--tenant needs a name, and a [tenants] section in the config")
        return given and as_text(given)

    def is_deployed(self, store: Store) -> bool:
        """Whether what changes this store belongs in Kafka too. With --store, it may be a trial."""
        config = self.config
        is_trial = self.store_url or config.store.url.get_secret_value().startswith("memory:")
        if "kafka" in config.model_fields_set and not is_trial:
            return True
        return config.names_kafka and has_read_topics(store.positions())


_GROUPS: dict[type, dict[str, Any]] = {
    Setup: {
        "path": option("PATH", "The config.", "-c", "--config"),
        "store_url": option("URL", "Use this store, not the config's.", "--store"),
    },
    ReadOptions: {
        "encoding": option("NAME", "The text's encoding, such as cp1252."),
        "columns": option("A,B,...", "The columns of a table that has no header."),
        "separator": option("CHAR", "Between cells: a character, or 'tab'."),
        "quotes": option("RULE", "standard, single (for '), or none if they are text."),
        "decimal": option("MARK", "The decimal mark: '.' for 1,234.5 or ','."),
        "dates": option("ORDER", "For 01/02/2025: day-first or month-first."),
        "sheet": option("NAME", "The sheet of a workbook."),
        "skip_rows": option("N", "Skip this many lines at the top."),
        "topic": option("TOPIC", "Read it in the shape of this input topic.", "--as"),
    },
}
"""The flag for each field of these types."""


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """The command as typer needs it, with flags in the place of a `Setup` or `ReadOptions`."""
    own = signature(command).parameters.values()
    groups = {one.name: group for group in _GROUPS for one in own if one.annotation is group}
    parameters = [one for one in own if one.name not in groups]
    for group in groups.values():
        fields = signature(group).parameters
        for name, flag in _GROUPS[group].items():
            parameters.append(
                fields[name].replace(annotation=Annotated[fields[name].annotation, flag])
            )

    def run(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(**{flag: arguments.pop(flag) for flag in _GROUPS[group]})
        command(**arguments)

    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    return run
