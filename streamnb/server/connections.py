"""A connection: uvicorn's, with time limits, and without its fault on upgrades."""

from operator import attrgetter
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MOST_CONNECTIONS = 1_024
REQUEST_SECONDS = 10.0
"""For a request to arrive whole. It is checked this often, so one may get twice as long."""
KEEP_ALIVE_SECONDS = 620
"""A load balancer answers 502 if we close a connection as it sends. Most of them keep one for
60 seconds, and Google's for 600."""
_CROWDED = MOST_CONNECTIONS * 3 // 4


class Connection(HttpToolsProtocol):
    """Closes when its client has long sent no whole request, which uvicorn would wait for."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._due, self._is_idle = self.loop.time() + REQUEST_SECONDS, False
        self._timer = self.loop.call_later(REQUEST_SECONDS, self._check)
        if len(self.connections) > _CROWDED:
            self._close_longest_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        while True:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as offer:
                if self.parser.get_method() == b"CONNECT":
                    break
                # The parser skips the body of a request that offers another protocol, as Java's
                # HttpClient does by default. So the request is parsed again without the offer.
                data = self._head_without_upgrade() + data[offer.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
            except httptools.HttpParserError:
                break
        self.send_400_response("Invalid HTTP request received.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._due, self._is_idle = self.loop.time() + REQUEST_SECONDS, False

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
            self._due, self._is_idle = self.loop.time() + KEEP_ALIVE_SECONDS, True

    def _head_without_upgrade(self) -> bytes:
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        headers = (b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(headers))

    @property
    def _is_answering(self) -> bool:
        return bool(self.cycle and not (self.cycle.response_complete or self.cycle.more_body))

    def _check(self) -> None:
        if self.loop.time() >= self._due and not self._is_answering:
            self.transport.close()
        else:
            self._timer = self.loop.call_later(REQUEST_SECONDS, self._check)

    def _close_longest_idle(self) -> None:
        """Connections that are only kept alive must not take the room of those with a request."""
        others: set[Any] = self.connections
        if idle := [one for one in others if one._is_idle and not one._is_answering]:
            others.remove(longest := min(idle, key=attrgetter("_due")))
            longest.transport.close()
