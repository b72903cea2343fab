"""Starting and stopping the server."""

import asyncio
import logging
import signal
import socket
import sys
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import uvicorn

from streamnb.config import Config
from streamnb.config.servers import ServeSection
from streamnb.errors import ConfigError, StreamnbError, quote
from streamnb.monitoring.telemetry import Telemetry
from streamnb.replica.replica import refuse_if_emptied
from streamnb.server.application import Application
from streamnb.server.connections import KEEP_ALIVE_SECONDS, MOST_CONNECTIONS, Connection
from streamnb.server.guard import is_loopback
from streamnb.server.service import STOP_SECONDS, Service
from streamnb.server.topic import Publisher, is_plain
from streamnb.stores import open_store

log = logging.getLogger(__name__)

_GRACE_SECONDS = 30

Task = Callable[[Service], Coroutine[Any, Any, None]]


class Server(ExitStack):
    """Everything that serving needs, opened. `run` serves until `stop`, a signal or a failure."""

    def __init__(self, config: Config, port: int | None = None) -> None:
        super().__init__()
        section, token = config.serve, _token(config.serve)
        if section.labeler_header and not (config.names_kafka or is_plain(config.events)):
            raise ConfigError("serve.labeler_header needs [events] with flat JSON and plain fields")
        with ExitStack() as stack:
            self._listener = stack.enter_context(_bound(section.host, port or section.port))
            telemetry = stack.enter_context(closing(Telemetry(config, serving=True)))
            opened = stack.enter_context(ExitStack())
            store, topic = opened.enter_context(closing(open_store(config))), None
            if config.names_kafka:
                topic = stack.enter_context(
                    closing(Publisher(config, partial(telemetry.count, "unlogged_records")))
                )
                # To start the model anew would keep the workers from seeing that it was lost.
                refuse_if_emptied(config, store)
            self.service = stack.enter_context(closing(Service(config, store, telemetry, topic)))
            opened.pop_all()  # The service closes the store.
            self.push(stack.pop_all())
        settings = uvicorn.Config(
            Application(self.service, token),
            http=Connection,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            limit_concurrency=MOST_CONNECTIONS,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        self._server = uvicorn.Server(settings)

    def run(self, beside: Task | None = None) -> None:
        config, replica = self.service.config, self.service.replica
        host = f"[{config.serve.host}]" if ":" in config.serve.host else config.serve.host
        at = f"{host}:{self._listener.getsockname()[1]}" + "/review" * config.has_review_queue
        log.info("model %s in %s, serving at http://%s", config.model.name, replica.store.name, at)
        with asyncio.Runner(loop_factory=self._server.config.get_loop_factory()) as runner:
            runner.run(self._serve(beside))
        if self.service.failure:
            raise self.service.failure
        log.info("stopped at model version %d", replica.model.classes.version)

    def stop(self, *_: object) -> None:
        """Take no more requests, and finish those in hand."""
        self._server.should_exit, self.service.patience = True, STOP_SECONDS

    async def _serve(self, beside: Task | None) -> None:
        async with asyncio.TaskGroup() as group:
            jobs = filter(None, (Service.keep_up, beside))
            tasks = [group.create_task(job(self.service)) for job in jobs]
            tasks[0].add_done_callback(self.stop)
            await self._server.serve([self._listener])
            for task in tasks:
                task.cancel()


def serve(config: Config, port: int | None, beside: Task | None = None) -> None:
    """Serve until SIGTERM or Ctrl-C."""
    with Server(config, port) as server:
        # uvicorn raises a signal again once it has stopped, which must not cut the closing short.
        for number in (signal.SIGTERM, signal.SIGINT):
            server.callback(signal.signal, number, signal.signal(number, server.stop))
        # A request changes threads several times, and would wait 5 ms for a busy one at each.
        sys.setswitchinterval(0.0005)
        server.run(beside)


def _token(section: ServeSection) -> str | None:
    token = section.secret("token")
    if token is not None and not (token.strip() and token.isascii() and token.isprintable()):
        raise ConfigError("serve.token: it must be printable ASCII, and not empty")
    if token is None and not is_loopback(section.host):
        raise ConfigError(
            f"serve.host: {quote(section.host)} can be reached from other machines, "
            "so set serve.token or serve.token_file"
        )
    return token and token.strip()


def _bound(host: str, port: int) -> socket.socket:
    """Bound, and not yet listening, so that no request waits while the model loads."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, TypeError) as error:  # A host's name that cannot be encoded is the latter.
        listener.close()
        raise StreamnbError(
            f"cannot serve on {quote(host)}, port {port}: {getattr(error, 'strerror', error)}; "
            "choose another with --port or serve.host"
        ) from None
    return listener
