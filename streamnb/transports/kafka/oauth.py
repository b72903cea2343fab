"""Tokens for `sasl_mechanism = "OAUTHBEARER"`: by client credentials, or from a file."""

import time
from base64 import urlsafe_b64decode
from threading import Lock
from urllib.parse import quote_plus, urlencode

import msgspec

from streamnb import web
from streamnb.config import KafkaSection
from streamnb.errors import ConfigError, KafkaUnavailableError, StreamnbError, printable, quote

_UNKNOWN_LIFE_SECONDS = 300.0
_RENEWAL = 0.5
"""The share of its life after which a token is fetched anew. The clients ask at 0.8 or later."""


class Tokens:
    """Gives every connection a token that has time to run. The clients call it from any thread."""

    def __init__(self, section: KafkaSection) -> None:
        self._section, self._lock = section, Lock()
        self._token, self._expiry, self._renew_at = "", 0.0, 0.0
        login = section.sasl_token_url, section.sasl_client_id, section.secret("sasl_client_secret")
        if any(login) if section.sasl_token_file else not all(login):
            raise ConfigError(
                "kafka: OAUTHBEARER needs either sasl_token_file, "
                "or sasl_token_url, sasl_client_id and sasl_client_secret"
            )
        self.current()  # Inside a client, the cause of a failure would be lost.

    def current(self) -> tuple[str, float]:
        """A token, and when it expires. One that cannot be renewed serves while it lasts."""
        with self._lock:
            if (now := time.time()) >= self._renew_at:
                try:
                    self._renew(now)
                except StreamnbError:
                    if now >= self._expiry:
                        raise
            return self._token, self._expiry

    def _renew(self, now: float) -> None:
        if self._section.sasl_token_file:
            token, life = (self._section.text_of("sasl_token_file") or "").strip(), None
        else:
            token, life = self._fetch()
        expiry = _expiry_in(token) or now + (life or _UNKNOWN_LIFE_SECONDS)
        if not token or expiry <= now:
            raise KafkaUnavailableError("Kafka: the OAuth token is empty, or has expired")
        self._token, self._expiry = token, expiry
        # A file is cheap to read, and whoever writes it decides when it changes.
        self._renew_at = 0 if self._section.sasl_token_file else now + _RENEWAL * (expiry - now)

    def _fetch(self) -> tuple[str, float | None]:
        section, form = self._section, {"grant_type": "client_credentials"}
        form |= {"scope": section.sasl_scope} if section.sasl_scope else {}
        form |= {"audience": section.sasl_audience} if section.sasl_audience else {}
        body = "application/x-www-form-urlencoded", urlencode(form).encode()
        user, secret = section.sasl_client_id or "", section.secret("sasl_client_secret") or ""
        url = section.sasl_token_url.get_secret_value() if section.sasl_token_url else ""
        doing = "Kafka: cannot get a token from kafka.sasl_token_url"
        try:
            login = quote_plus(user), quote_plus(secret)  # As RFC 6749 has it, in section 2.3.1.
            status, reply = web.ask(url, section.tls("kafka"), login, body)
        except OSError as error:
            raise KafkaUnavailableError(f"{doing}: {printable(str(error))}") from None
        if status != 200 or not isinstance(reply.get("access_token"), str):
            raise KafkaUnavailableError(
                f"{doing}: it answers {status}, {quote(reply.get('error', 'with no token'))}; "
                "check sasl_client_id, sasl_client_secret, sasl_scope and sasl_audience"
            )
        life = str(reply.get("expires_in"))
        return reply["access_token"], float(life) if life.isdecimal() else None


def _expiry_in(token: str) -> float | None:
    """The `exp` of a JSON Web Token; None for any other kind."""
    try:
        return float(msgspec.json.decode(urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except (msgspec.DecodeError, ValueError, LookupError, TypeError):
        return None
