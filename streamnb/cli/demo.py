"""`streamnb demo`: the worker on a generated stream, or that stream alone."""

import secrets
import sys
from typing import Annotated

import typer
from rich.console import Console

from streamnb.cli.printing import say
from streamnb.cli.serve import PortOption, require_extra
from streamnb.demo.show import show
from streamnb.demo.stream import paced, records
from streamnb.errors import ConfigError

_RATE = "Events a second, labels too; 0: no limit. Default: 1,100; with --serve, 10."
_EVENTS = "Stop after this many; 0: never. Default: 13,800; with --emit or --serve, 0."
_EMIT = typer.Option("--emit", help="Only print the stream, for `streamnb send -`.")
_SERVE = typer.Option("--serve", help="Keep it running, with the review page to open.")


def command(
    emit: Annotated[bool, _EMIT] = False,
    serve: Annotated[bool, _SERVE] = False,
    port: PortOption = None,
    rate: Annotated[int | None, typer.Option(min=0, metavar="N", help=_RATE)] = None,
    events: Annotated[int | None, typer.Option(min=0, max=2**50, metavar="N", help=_EVENTS)] = None,
) -> None:
    if (emit and serve) or (port and not serve):
        raise ConfigError("--port goes with --serve, and --serve does not go with --emit")
    rate = (10 if serve else 1_100) if rate is None else rate
    if serve:
        require_extra()
        from streamnb.demo.served import serve_demo

        serve_demo(rate, events or None, port)
    elif emit:
        say("These payments and their labels are generated.")
        # Each run has ids of its own, or a worker would take a second run for repeats of the first.
        for batch in paced(records(events or None, f"{secrets.token_hex(4)}-"), rate):
            sys.stdout.buffer.write(b"\n".join(batch) + b"\n")
            sys.stdout.buffer.flush()
    else:
        limit = 13_800 if events is None else events or None
        show(rate, limit, Console(highlight=False, soft_wrap=True))
