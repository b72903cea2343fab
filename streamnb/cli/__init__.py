"""The command line. Only the command that is asked for is imported, so --help is quick."""

import atexit
import gc
import os
import sys
from collections.abc import Callable
from importlib import import_module, metadata
from keyword import iskeyword
from typing import Annotated

import typer

from streamnb.errors import ConfigError, StreamnbError, printable

_ABOUT = "Streaming naive Bayes: learns from labelled events, and decides the rest by least risk."
_COMMANDS = {
    "demo": "Watch the worker learn from a generated stream. Needs no config and no server.",
    "init": "Print a commented config for a file. Types are inferred from a sample.",
    "run": "Learn from labelled events and predict the others.",
    "serve": "Answer events and take labels over HTTP, and show the review page.",
    "send": "Publish a file's events to the input topic, keyed by id.",
    "evaluate": "Predict each event, then learn it, and score that. The store is not touched.",
    "explain": "Predict each event, and share out the log odds among its causes. Learns nothing.",
    "inspect": "Show what was learned: classes, features and top tokens.",
    "classes": "List the classes; or rename, merge or drop some. Workers may go on running.",
    "labels": "Print each remembered event with its label, as JSON Lines, oldest label first.",
    "history": "Show what came in under an id, what was decided and why, and who said what.",
    "labelers": "List the labelers in the ledger, and flag any that seem inverted or random.",
    "retract": "Withdraw one labeler's labels and keep all others. Workers may go on running.",
    "erase": "Forget events, a subject or a tenant, for good. Workers may go on running.",
    "promote": "Have this model publish from exactly where another's stopped workers did.",
    "export": "Write a snapshot of the model, ledger and positions. Workers may go on running.",
    "import": "Load a snapshot, all or nothing. Running workers follow it.",
    "recover": "Let stopped workers go on. They learn what the topics hold and the store lacks.",
}
_MODULES = {
    "classes": ["classes"],
    "evaluating": ["init", "evaluate"],
    "explaining": ["explain", "inspect"],
    "ledger": ["labels", "history", "labelers"],
    "moving": ["export", "import", "recover", "promote"],
    "running": ["run"],
    "sending": ["send"],
    "serving": ["serve", "demo"],
    "undoing": ["retract", "erase"],
}


def command(name: str) -> Callable[..., None]:
    """Import the function that a command is named after."""
    from streamnb.cli.options import with_flags

    [module] = (import_module(f"{__name__}.{one}") for one in _MODULES if name in _MODULES[one])
    return with_flags(getattr(module, name + "_" * iskeyword(name)))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"streamnb {metadata.version('streamnb')}")
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_show_version, help="Show the version and exit.")


def _options(version: Annotated[bool, _VERSION] = False) -> None:
    # A batch's objects die with it. Looking for cycles among them took a third of a ledger's time.
    gc.set_threshold(50_000)
    # Looking among Numba's objects as the process ends took a quarter of a short command's time.
    atexit.register(gc.freeze)


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 on success, 1 on failure, and 2 on bad usage or config."""
    # The matrices are tiny, and idle BLAS threads would spin beside the worker.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
    app.callback(help=_ABOUT, no_args_is_help=True, context_settings=settings)(_options)
    asked = next(filter(_COMMANDS.get, sys.argv[1:] if arguments is None else arguments), None)
    for name, summary in _COMMANDS.items():
        app.command(name, help=summary)(command(name) if name == asked else lambda: None)
    try:
        app(arguments, prog_name="streamnb")
    except StreamnbError as error:
        print(f"streamnb: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
