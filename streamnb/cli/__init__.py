"""The command line. Each command imports what is heavy only when it runs, so --help is quick."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated

import typer

from streamnb.errors import ConfigError, StreamnbError, printable

_COMMANDS = {
    "Start": ["demo", "init"],
    "Work": ["run", "send"],
    "Understand": ["evaluate", "explain", "inspect"],
    "Keep and mend": ["export", "import_", "retract", "recover"],
}

app = typer.Typer(
    help="Streaming naive Bayes: learns from labelled events, and decides the rest by least risk.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _names in _COMMANDS.values():
    for _name in _names:
        if find_spec(f"{__name__}.{_name}"):
            app.command(_name.rstrip("_"))(import_module(f"{__name__}.{_name}").command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"streamnb {version('streamnb')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    # The matrices are tiny, and idle BLAS threads would spin beside the worker.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 on success, 1 on failure, and 2 on bad usage or config."""
    try:
        app(arguments, prog_name="streamnb")
    except StreamnbError as error:
        print(f"streamnb: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
