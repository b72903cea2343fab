"""What every command that takes a FILE shares: the reading flags, and a progress bar."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from streamnb.transports.files import Progress


def _flag(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Reading files")


Encoding = Annotated[str, _flag("--encoding", "NAME", "The text's encoding, such as cp1252.")]
Columns = Annotated[
    str | None, _flag("--columns", "A,B,...", "The columns of a table that has no header.")
]
Separator = Annotated[
    str | None, _flag("--separator", "CHAR", "Between cells: a character, or 'tab'.")
]
Quotes = Annotated[
    str | None, _flag("--quotes", "RULE", "standard, single (for '), or none if they are text.")
]
Decimal = Annotated[
    str | None, _flag("--decimal", "MARK", "A table's decimal mark: '.' for 1,234.5 or ','.")
]
SkipRows = Annotated[int, _flag("--skip-rows", "N", "Skip this many lines at the top.")]
As = Annotated[str | None, _flag("--as", "TOPIC", "Read it in the shape of this input topic.")]


def _flags(
    *,
    encoding: Encoding = "utf-8",
    columns: Columns = None,
    separator: Separator = None,
    quotes: Quotes = None,
    decimal: Decimal = None,
    skip_rows: SkipRows = 0,
    topic: As = None,
) -> None:
    """Lends its parameters to `reads_files`."""


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reading flags, in place of its parameter `reading: "ReadOptions"`."""
    flags = inspect.signature(_flags).parameters
    own = inspect.signature(command).parameters
    parameters = [*(own[name] for name in own if name != "reading"), *flags.values()]

    @functools.wraps(command)
    def with_flags(**arguments: Any) -> None:
        from streamnb.transports.files import ReadOptions

        reading = ReadOptions(**{name: arguments.pop(name) for name in flags})
        command(**arguments, reading=reading)

    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


@contextmanager
def progress_bar(*, prints: bool = False) -> Iterator["Progress | None"]:
    """A bar on a terminal's stderr. With `prints`, none if results would scroll through it."""
    if not sys.stderr.isatty() or (prints and sys.stdout.isatty()):
        yield None
        return
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task("")

    with ExitStack() as stack:

        def show(activity: str, done: int, total: int) -> None:
            if activity != bar.tasks[0].description:
                bar.reset(task, description=activity, total=total)
            bar.update(task, completed=done)
            if not bar.live.is_started:  # A pipe reports no progress, and so gets no bar.
                stack.enter_context(bar)

        yield show
