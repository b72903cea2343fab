"""Who may ask: whoever has the token, and no page of another origin."""

import hmac
import ipaddress
import re
from contextlib import suppress
from importlib.resources import files
from urllib.parse import urlsplit

from starlette.types import Scope

from streamnb.server.replies import RefusedError

_FILES = [file.name for file in (files("streamnb.server") / "page").iterdir()]
PAGE = {"/review": "review.html"} | {
    f"/review/{name}": name for name in _FILES if name.endswith((".js", ".css"))
}
"""The review page's files, which hold nothing of a model's, so that any link may lead to them."""
_OPEN = {"/", "/metrics", "/healthz", "/readyz", *PAGE}
_OF_PROXY = re.compile(
    rb"forwarded|(?:^| )(?:via\b|cdn-loop|x-real-|x-original-|x-envoy-|x-amzn-|cf-|tailscale-)"
    rb"|client-?ip"
)
"""Finds the name of a header that only a proxy adds, among names with spaces between them."""


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Guard:
    """Refuses a request before any route sees it."""

    def __init__(self, token: str | None) -> None:
        self._token, self._known_host = token and token.encode(), b""

    def check(self, scope: Scope) -> None:
        headers = dict(scope["headers"])
        host = headers.get(b"host", b"localhost")
        # Any site can have its own name lead to 127.0.0.1, which makes it the same origin.
        if not self._token and host != self._known_host:
            with suppress(ValueError):
                if is_loopback(urlsplit(f"//{host.decode()}").hostname or ""):
                    self._known_host = host
            if host != self._known_host:
                why = "without serve.token, only requests for localhost are answered"
                raise RefusedError(403, "forbidden", why)
        if scope["path"] in _OPEN:
            return
        if not self._token and _is_forwarded(headers, scope["http_version"]):
            why = "a request that comes through a proxy needs a token; set serve.token"
            raise RefusedError(403, "forbidden", why)
        if _is_foreign(headers, host):
            raise RefusedError(403, "forbidden", "a page of another origin may not ask")
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if self._token and not (
            scheme.lower() == b"bearer" and hmac.compare_digest(given, self._token)
        ):
            raise RefusedError(401, "unauthorized", "send the header Authorization: Bearer TOKEN")


def _is_forwarded(headers: dict[bytes, bytes], version: str) -> bool:
    """A proxy on this machine connects from loopback, and may put its own `Host` on a request."""
    # A bare `proxy_pass` of nginx adds no header, but asks HTTP/1.0 to close, as it would anyway.
    is_nginx = version == "1.0" and headers.get(b"connection") == b"close"
    return is_nginx or bool(_OF_PROXY.search(b" ".join(headers)))


def _is_foreign(headers: dict[bytes, bytes], host: bytes) -> bool:
    """A browser's own verdict goes first, since a proxy may have changed the host."""
    if site := headers.get(b"sec-fetch-site"):
        return site not in (b"same-origin", b"none")
    return b"origin" in headers and headers[b"origin"].partition(b"://")[2] != host
