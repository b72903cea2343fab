"""`streamnb init`: a config for a file of labelled events."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamnb.cli.reading import progress_bar, reads_files
from streamnb.errors import ConfigError, printable, quote

if TYPE_CHECKING:
    from collections.abc import Iterator

    from streamnb.inference import Proposal
    from streamnb.transports.files import ReadOptions


@reads_files
def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Labelled events; - for stdin.")],
    reading: "ReadOptions",
    label: Annotated[
        str | None,
        typer.Option(metavar="FIELD", help="The field that holds the class, if it is not `label`."),
    ] = None,
) -> None:
    """Print a commented config for a file. Types are inferred from a sample."""
    from streamnb.inference import propose, render
    from streamnb.transports.files import atomic_write, refuse_overwrite

    if reading.topic:
        raise ConfigError("--as needs a config, and `init` reads none")
    refuse_overwrite("-", [file])
    with progress_bar() as progress:
        proposal = propose(file, label, reading, progress)
    with atomic_write("-") as stdout:
        stdout.write(render(proposal).encode())
    for note in _notes(proposal):
        print(printable(note), file=sys.stderr)


def _notes(proposal: "Proposal") -> "Iterator[str]":
    identity = f"the id is {quote(proposal.id)}" if proposal.id else "no id"
    yield (
        f"{proposal.records:,} records, {len(proposal.classes):,} classes, "
        f"{len(proposal.features):,} feature(s); {identity}."
    )
    for column in proposal.left_out:
        yield f"Left out {quote(column.name)}: {column.why}."
    for warning in proposal.warnings:
        yield f"Warning: {warning}."
    if proposal.flags:
        yield f"Give `evaluate` and `run` the same flags for this file: {proposal.flags}"
