"""Checks of `kafka.settings` and of the security options, the same for either client."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from streamnb.config import KafkaSection
from streamnb.errors import ConfigError, quote

DEFAULTS = {
    "client.id": "streamnb",
    "fetch.max.bytes": str(8 << 20),
    "fetch.max.wait.ms": "100",
    "heartbeat.interval.ms": "1000",
    "max.request.size": str(4 << 20),
    "metadata.max.age.ms": "30000",
    "reconnect.backoff.max.ms": "1000",
    "session.timeout.ms": "15000",
    "transaction.timeout.ms": "10000",
}
_JAVA_NAMES = {
    "compression.codec": "compression.type",
    "fetch.wait.max.ms": "fetch.max.wait.ms",
    "message.max.bytes": "max.request.size",
    "queue.buffering.max.ms": "linger.ms",
}
_GUARANTEED = re.compile(
    r"(request\.required\.)?acks|(message\.send\.max\.)?retries|enable\.idempotence"
    r"|(enable\.)?auto\.(commit|offset).*|offset\.store\..*|isolation\.level|transactional\.id"
    r"|partition\.assignment\.strategy|group\.(protocol|remote).*|partitioner.*"
    r"|allow\.auto\.create\.topics|enable\.partition\.eof|delivery\.report\.only\.error"
    r"|.*serializer|default\.topic\.config.*|api\.version|max\.block\.ms|bootstrap\.timeout\.ms"
    r"|.*\.cb|on\.(commit|delivery)|logger|test\..*"
)
_IN_THE_SECTION = re.compile(
    r"bootstrap\.servers|metadata\.broker\.list|group\.id|security\.protocol"
    r"|sasl\.(mechanisms?|(plain\.)?(username|password))"
    r"|ssl\.((ca|cert|key)file|(key\.)?password|(ca|certificate|key)\.location)"
)


def further_settings(section: KafkaSection) -> dict[str, str]:
    """The user's settings as text, under dotted names."""
    settings = {}
    for spelling, value in _flatten(section.settings):
        # librdkafka takes a topic's settings with or without the prefix.
        name = re.sub(r"^(topic\.)+(?!metadata|blacklist)", "", spelling.lower().replace("_", "."))
        if _GUARANTEED.fullmatch(name):
            raise ConfigError(
                f"kafka.settings: {quote(name)} cannot be set, "
                "since streamnb's guarantees depend on it; remove it"
            )
        if _IN_THE_SECTION.fullmatch(name):
            raise ConfigError(f"kafka.settings: {quote(name)} has a key in [kafka]; use that")
        if not isinstance(value, str | int | float):
            raise ConfigError(f"kafka.settings: {quote(name)} must be text, a number or a boolean")
        text = str(value).lower() if isinstance(value, bool) else str(value)
        settings[_JAVA_NAMES.get(name, name)] = text
    return settings


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def check_security(section: KafkaSection) -> None:
    """Refuse options that are incomplete, unreadable, or would silently protect nothing."""
    protocol = section.security_protocol
    login = (section.sasl_username, section.secret("sasl_password"))
    by_token = section.sasl_mechanism == "OAUTHBEARER"
    if by_token and any(login):
        raise ConfigError("kafka: OAUTHBEARER sends a token, not sasl_username and sasl_password")
    if not by_token and (section.sasl_token_url or section.sasl_token_file):
        raise ConfigError('kafka: a token needs sasl_mechanism = "OAUTHBEARER"')
    if "SASL" in protocol and not (by_token or all(login)):
        raise ConfigError(f"kafka: {protocol} needs sasl_username and sasl_password")
    if "SASL" not in protocol and (by_token or any(login)):
        raise ConfigError(f'kafka: {protocol} sends no login; set security_protocol = "SASL_SSL"')
    if "SSL" in protocol:
        section.tls("kafka")
    elif section.ssl_ca_file or section.ssl_cert_file or section.ssl_key_file:
        raise ConfigError(
            f'kafka: {protocol} uses no certificates; set security_protocol to "SSL" or "SASL_SSL"'
        )
