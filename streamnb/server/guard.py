"""Who may ask: whoever has the token, and no page of another origin."""

import hmac
import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from streamnb.server.replies import RefusedError

PAGE = {"/review": "review.html", "/review.css": "review.css", "/review.js": "review.js"}
"""The review page's files, which hold nothing of a model's, so that any link may lead to them."""
_OPEN = {"/", "/metrics", "/healthz", "/readyz", *PAGE}


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Guard:
    """Refuses a request before any route sees it."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token and token.encode()
        self._known_host = b""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if refusal := self._refusal(scope["path"], dict(scope["headers"])):
            status, body = refusal.reply
            headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
            await Response(body, status, headers, "application/json")(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _refusal(self, path: str, headers: dict[bytes, bytes]) -> RefusedError | None:
        host = headers.get(b"host", b"localhost")
        # Any site can have its own name lead to 127.0.0.1, which makes it the same origin.
        if not self._token and host != self._known_host:
            with suppress(ValueError):
                if is_loopback(urlsplit(f"//{host.decode()}").hostname or ""):
                    self._known_host = host
            if host != self._known_host:
                why = "without serve.token, only requests for localhost are answered"
                return RefusedError(403, "forbidden", why)
        if path in _OPEN:
            return None
        if _is_foreign(headers, host):
            return RefusedError(403, "forbidden", "a page of another origin may not ask")
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if self._token and not (
            scheme.lower() == b"bearer" and hmac.compare_digest(given, self._token)
        ):
            return RefusedError(401, "unauthorized", "send the header Authorization: Bearer TOKEN")
        return None


def _is_foreign(headers: dict[bytes, bytes], host: bytes) -> bool:
    """A browser's own verdict goes first, since a proxy may have changed the host."""
    if site := headers.get(b"sec-fetch-site"):
        return site not in (b"same-origin", b"none")
    return b"origin" in headers and headers[b"origin"].partition(b"://")[2] != host
