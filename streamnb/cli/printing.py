"""Results on standard output, as aligned text or as JSON, and remarks on standard error."""

import sys
from collections.abc import Iterable, Iterator, Sequence

from msgspec import json
from rich.cells import cell_len

from streamnb.errors import counted as counted
from streamnb.errors import printable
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


def print_json(results: Iterable[object], indent: int = -1) -> None:
    """Each result on a line of its own, unless it is indented."""
    lines = (json.format(json.encode(one), indent=indent) + b"\n" for one in results)
    _print(escaped(b"".join(lines)))


def say(line: str) -> None:
    """Tell the user something that is not the command's result."""
    print(printable(line), file=sys.stderr)


def _print(text: bytes) -> None:
    with atomic_write("-") as stdout:
        stdout.write(text)
