"""Asking a server for JSON over HTTP: a schema registry, or an issuer of tokens.

The libraries for this weigh more than they would save. confluent-kafka 2.16 with its registry
client is 16 packages (36 MB), and `registry.client` written on it took 108 lines against 111, since
its settings and errors must be translated. Its OAuth client is private, and sends no audience.
httpx with Authlib is 12 packages (22 MB), and would replace only this file and a form of 3 fields.
"""

import ssl
from base64 import b64encode
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import msgspec

_SECONDS = 5
_REPLY_BYTES = 8 << 20


def ask(
    url: str, tls: ssl.SSLContext, login: tuple[str, str] | None, body: tuple[str, bytes] | None
) -> tuple[int, dict[str, Any]]:
    """The status, and the reply if it is a JSON object. Raises OSError if there is no answer.

    With a `body`, which is a media type and the content, the request is a POST.
    """
    request = Request(url, body[1], {"Content-Type": body[0]}) if body else Request(url)
    if login:  # A redirect must not carry the password to another host.
        secret = b64encode(":".join(login).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {secret}")
    try:
        try:
            response = urlopen(request, timeout=_SECONDS, context=tls)
        except HTTPError as refusal:
            response = refusal
        with response:
            status, reply = response.status, response.read(_REPLY_BYTES)
    except (OSError, HTTPException) as error:
        raise OSError(str(getattr(error, "reason", error))) from None
    try:
        return status, msgspec.json.decode(reply, type=dict)
    except (msgspec.DecodeError, ValueError):
        return status, {}
