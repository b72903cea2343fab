"""`serve` and `demo`: the model over HTTP, and on a generated stream."""

import secrets
import sys
from importlib.util import find_spec
from typing import Annotated

from rich.console import Console

from streamnb.cli.options import Setup, option, switch
from streamnb.cli.printing import say
from streamnb.demo.show import show
from streamnb.demo.stream import paced, records
from streamnb.errors import ConfigError

_Port = Annotated[int | None, option("N", "Listen here (default: 8080).", min=1, max=65_535)]
_RATE = "Events a second, labels too; 0: no limit. Default: 1,100; with --serve, 10."
_EVENTS = "Stop after this many; 0: never. Default: 13,800; with --emit or --serve, 0."


def serve(setup: Setup, port: _Port = None) -> None:
    config = setup.config
    _require_extra()
    from streamnb.server import running

    running.serve(config, port)


def _require_extra() -> None:
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise ConfigError("the server needs an extra: pip install 'streamnb[serve]'")


def demo(
    emit: Annotated[
        bool, switch("--emit", "Only print the stream, for `streamnb send -`.")
    ] = False,
    serve: Annotated[
        bool, switch("--serve", "Keep it running, with the review page to open.")
    ] = False,
    port: _Port = None,
    rate: Annotated[int | None, option("N", _RATE, min=0)] = None,
    events: Annotated[int | None, option("N", _EVENTS, min=0, max=2**50)] = None,
) -> None:
    if (emit and serve) or (port and not serve):
        raise ConfigError("--port goes with --serve, and --serve does not go with --emit")
    rate = (10 if serve else 1_100) if rate is None else rate
    if serve:
        _require_extra()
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
