"""The command line. Each command imports what is heavy only when it runs, so --help is quick."""

import gc
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from streamnb.errors import ConfigError, StreamnbError, printable

app = typer.Typer(
    help="Streaming naive Bayes: learns from labelled events, and decides the rest by least risk.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
_USING = "demo", "init", "run", "serve", "send", "evaluate", "explain", "inspect"
_MAINTAINING = "labels", "labelers", "retract", "erase", "promote", "export", "import_", "recover"
for _module in (*_USING, *_MAINTAINING):
    app.command(_module.removesuffix("_"))(import_module(f"streamnb.cli.{_module}").command)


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
    # A batch's objects die with it. Looking for cycles among them took a third of a ledger's time.
    gc.set_threshold(50_000)


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 on success, 1 on failure, and 2 on bad usage or config."""
    try:
        app(arguments, prog_name="streamnb")
    except StreamnbError as error:
        print(f"streamnb: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
