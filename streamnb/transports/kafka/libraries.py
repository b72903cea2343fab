"""Choosing between the two client libraries."""

import os
from importlib.metadata import version

from streamnb.config import KafkaSection
from streamnb.errors import ConfigError
from streamnb.transports.kafka.client import Client
from streamnb.transports.kafka.oauth import Tokens
from streamnb.transports.kafka.settings import check_security, further_settings

_OLDEST_CONFLUENT = 2, 14
"""An older one may skip a record at a rebalance."""


def open_client(section: KafkaSection) -> Client:
    """The one that is named; or else confluent, if it is installed and can follow the config."""
    settings = further_settings(section)
    check_security(section)
    tokens = Tokens(section) if section.sasl_mechanism == "OAUTHBEARER" else None
    reason = ""
    if section.client != "kafka-python":
        try:
            return _confluent(section, settings, tokens)
        except ConfigError as error:
            if section.client:
                raise
            reason = f" ({error})"

    from streamnb.transports.kafka.kafka_python import PythonClient

    client = PythonClient(section, settings, tokens)
    client.description += reason
    return client


def _confluent(section: KafkaSection, settings: dict[str, str], tokens: Tokens | None) -> Client:
    try:
        from streamnb.transports.kafka.confluent import ConfluentClient

        is_usable = tuple(map(int, version("confluent-kafka").split(".")[:2])) >= _OLDEST_CONFLUENT
    except ImportError:
        is_usable = False
    if not is_usable:
        raise ConfigError(
            'kafka.client: "confluent" is not installed, or is too old; it comes with '
            "streamnb[fast], or with `pip install --upgrade confluent-kafka`"
        )
    client = ConfluentClient(section, settings, tokens)
    if not section.client and (settings or "SSL" in section.security_protocol):
        _check_authorities(section, settings)
        client.check_options()
    return client


def _check_authorities(section: KafkaSection, settings: dict[str, str]) -> None:
    """Python finds authorities by OpenSSL's variables, and librdkafka in places of its own."""
    is_named = section.ssl_ca_file or any(name.startswith("ssl.ca.") for name in settings)
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        if "SSL" in section.security_protocol and os.environ.get(variable) and not is_named:
            raise ConfigError(f"confluent may not follow {variable}; set kafka.ssl_ca_file")
