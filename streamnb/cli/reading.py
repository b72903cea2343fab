"""What every command that takes a FILE shares: the reading flags, and a progress bar."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated, Any

import typer

from streamnb.cli.options import flag_group
from streamnb.transports.files import Progress, ReadOptions


def _flag(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text)


def _read_options(
    encoding: Annotated[
        str, _flag("--encoding", "NAME", "The text's encoding, such as cp1252.")
    ] = "utf-8",
    columns: Annotated[
        str | None, _flag("--columns", "A,B,...", "The columns of a table that has no header.")
    ] = None,
    separator: Annotated[
        str | None, _flag("--separator", "CHAR", "Between cells: a character, or 'tab'.")
    ] = None,
    quotes: Annotated[
        str | None, _flag("--quotes", "RULE", "standard, single (for '), or none if they are text.")
    ] = None,
    decimal: Annotated[
        str | None, _flag("--decimal", "MARK", "The decimal mark: '.' for 1,234.5 or ','.")
    ] = None,
    dates: Annotated[
        str | None, _flag("--dates", "ORDER", "For 01/02/2025: day-first or month-first.")
    ] = None,
    sheet: Annotated[str | None, _flag("--sheet", "NAME", "The sheet of a workbook.")] = None,
    skip_rows: Annotated[int, _flag("--skip-rows", "N", "Skip this many lines at the top.")] = 0,
    topic: Annotated[
        str | None, _flag("--as", "TOPIC", "Read it in the shape of this input topic.")
    ] = None,
) -> ReadOptions:
    return ReadOptions(
        encoding, columns, separator, quotes, decimal, skip_rows, topic, dates, sheet
    )


reads_files = flag_group("reading", _read_options)


@contextmanager
def progress_bar(*, prints: bool = False) -> Iterator[Progress | None]:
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
