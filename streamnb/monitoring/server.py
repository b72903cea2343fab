"""The HTTP server of /metrics, /healthz and /readyz."""

import socket
from collections.abc import Callable, Iterable, Mapping
from socketserver import TCPServer, ThreadingMixIn
from threading import Thread
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app

from streamnb.config.sections import MetricsSection
from streamnb.errors import StreamnbError, quote

Probe = Callable[[], str | None]
"""Says what is wrong, if anything is."""


class _Handler(WSGIRequestHandler):
    """Answers requests for metrics and health."""

    timeout = 10

    def log_message(self, format: str, *args: Any) -> None:
        """A line for every scrape and probe would drown the log."""


class Server(ThreadingMixIn, WSGIServer):
    """Serves from its construction, on threads of its own."""

    daemon_threads = True

    def __init__(
        self, section: MetricsSection, registry: CollectorRegistry, probes: Mapping[str, Probe]
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in section.host else socket.AF_INET
        try:
            super().__init__((section.host, section.port), _Handler)
        except (OSError, TypeError) as error:  # A host's name that cannot be encoded is the latter.
            raise StreamnbError(
                f"cannot serve metrics on {quote(section.host)}, port {section.port}: "
                f"{getattr(error, 'strerror', error)}; choose another metrics.port or "
                "metrics.host, or set metrics.port = 0 for no server"
            ) from None
        self._metrics: Callable[..., Iterable[bytes]] = make_wsgi_app(registry)
        self._probes = probes
        self.set_app(self._answer)
        Thread(target=self.serve_forever, args=(0.1,), name="streamnb-http", daemon=True).start()

    def server_bind(self) -> None:
        """As inherited, but with no look-up of the host's name, which a slow DNS would hold up."""
        TCPServer.server_bind(self)
        self.server_name, self.server_port = "streamnb", self.server_address[1]
        self.setup_environ()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Only a client that hangs up or falls silent gets here, which is no fault of ours."""

    def _answer(self, environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path == "/metrics":
            return self._metrics(environ, start)
        if path not in self._probes:
            status, text = "404 Not Found", "try /metrics, /healthz or /readyz"
        elif problem := self._probes[path]():
            status, text = "503 Service Unavailable", problem
        else:
            status, text = "200 OK", "ok"
        start(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{text}\n".encode()]
