"""Results on standard output, as text or JSON, and remarks and progress on standard error."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from msgspec import json
from rich.cells import cell_len

from streamnb.errors import printable
from streamnb.transports.files import Progress
from streamnb.transports.files.output import atomic_write, escaped

_WIDEST = 48


def table(rows: Iterable[Sequence[str]], align: str) -> Iterator[str]:
    """Lines with each column to the left (`<`) or right (`>`), in any script.

    >>> list(table([["好瓜", "8"], ["other", "109"]], "<>"))
    ['好瓜     8', 'other  109']
    """
    cells = [[printable(cell) for cell in row] for row in rows]
    # A very long name pushes only its own line out.
    widths = [min(max(map(cell_len, column)), _WIDEST) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        parts = zip(row, gaps, align, strict=True)
        yield "  ".join(c + gap if side == "<" else gap + c for c, gap, side in parts).rstrip()


def print_lines(lines: Iterable[str]) -> None:
    _print("".join(f"{printable(line)}\n" for line in lines).encode())


def print_json_lines(results: Iterable[object]) -> None:
    _print(escaped(b"".join(json.encode(one) + b"\n" for one in results)))


def print_result(result: object, lines: Iterable[str], *, as_json: bool) -> None:
    """A command's one result: as indented JSON, or else the lines that describe it."""
    if as_json:
        _print(escaped(json.format(json.encode(result), indent=2) + b"\n"))
    else:
        print_lines(lines)


def say(line: str) -> None:
    """Tell the user something that is not the command's result."""
    print(printable(line), file=sys.stderr)


def _print(text: bytes) -> None:
    with atomic_write("-") as stdout:
        stdout.write(text)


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
