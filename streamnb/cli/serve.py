"""`streamnb serve`: decisions, labels and the review page over HTTP."""

from importlib.util import find_spec
from typing import Annotated

import typer

from streamnb.cli.options import ConfigFile, reads_config
from streamnb.errors import ConfigError

PortOption = Annotated[
    int | None, typer.Option(min=1, max=65_535, metavar="N", help="Listen here (default: 8080).")
]


@reads_config
def command(config_file: ConfigFile, port: PortOption = None) -> None:
    config = config_file.load()
    require_extra()
    from streamnb.server.running import serve

    serve(config, port)


def require_extra() -> None:
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise ConfigError("the server needs an extra: pip install 'streamnb[serve]'")
