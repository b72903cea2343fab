"""`streamnb init`: a config for a file of labelled events."""

from pathlib import Path
from typing import Annotated

import typer

from streamnb.cli.printing import say
from streamnb.cli.reading import progress_bar, reads_files
from streamnb.errors import ConfigError, quote
from streamnb.inference import propose, render
from streamnb.transports.files import ReadOptions
from streamnb.transports.files.output import atomic_write, refuse_overwrite


@reads_files
def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Labelled events; - for stdin.")],
    reading: ReadOptions,
    label: Annotated[
        str | None,
        typer.Option(metavar="FIELD", help="The field that holds the class, if it is not `label`."),
    ] = None,
) -> None:
    if reading.topic:
        raise ConfigError("--as needs a config, and `init` reads none")
    refuse_overwrite("-", [file])
    with progress_bar() as progress:
        proposal = propose(file, label, reading, progress)
    with atomic_write("-") as stdout:
        stdout.write(render(proposal).encode())

    identity = f"the id is {quote(proposal.id)}" if proposal.id else "no id"
    say(
        f"{proposal.records:,} records, {len(proposal.classes):,} classes, "
        f"{len(proposal.features):,} feature(s); {identity}."
    )
    for check in proposal.checks:
        say(f"Check ({check.kind}): {check.message}")
    for column in (column for column in proposal.left_out if not column.leaks):
        say(f"Left out {quote(column.name)}: {column.why}.")
    for warning in proposal.warnings:
        say(f"Warning: {warning}.")
    if proposal.flags:
        say(f"Give `evaluate` and `run` the same flags for this file: {proposal.flags}")
