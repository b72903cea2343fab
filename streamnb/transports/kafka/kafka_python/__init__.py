"""The client that is always installed, kafka-python."""

from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka import errors as kafka_errors
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from kafka.net.sasl.oauth import AbstractTokenProvider

from streamnb.config import KafkaSection
from streamnb.errors import ConfigError, StreamnbError, nearest, quote
from streamnb.transports.kafka.failures import bad_settings
from streamnb.transports.kafka.kafka_python.admin import PythonAdmin
from streamnb.transports.kafka.kafka_python.consumer import PythonConsumer
from streamnb.transports.kafka.kafka_python.failures import FirstContact, translated
from streamnb.transports.kafka.kafka_python.producer import PythonProducer
from streamnb.transports.kafka.oauth import Tokens
from streamnb.transports.kafka.settings import DEFAULTS
from streamnb.transports.kafka.waiting import REQUEST_SECONDS

_TYPES: dict[str, type] = {
    name: type(default)
    for name, default in (KafkaConsumer.DEFAULT_CONFIG | KafkaProducer.DEFAULT_CONFIG).items()
    if isinstance(default, str | int)
}
_TYPES |= dict.fromkeys(("receive_buffer_bytes", "send_buffer_bytes"), int)
_TYPES |= dict.fromkeys(("client_id", "compression_type", "group_instance_id", "proxy_url"), str)


class PythonClient:
    """Makes kafka-python's clients from the config."""

    description = "kafka-python"

    def __init__(
        self, section: KafkaSection, settings: dict[str, str], tokens: Tokens | None
    ) -> None:
        self._servers = section.bootstrap_servers
        self._given = list(settings)
        self._options: dict[str, Any] = {
            "batch_size": 256 << 10,
            "metrics_enabled": False,
            **dict(_typed(name, text) for name, text in (DEFAULTS | settings).items()),
            "bootstrap_servers": section.bootstrap_servers,
            "bootstrap_timeout_ms": FirstContact.ATTEMPT_SECONDS * (len(self._servers) + 1) * 1000,
            "max_block_ms": REQUEST_SECONDS * 1000,
            "security_protocol": section.security_protocol,
            "ssl_cafile": section.ssl_ca_file,
            "ssl_certfile": section.ssl_cert_file,
            "ssl_keyfile": section.ssl_key_file,
            "ssl_password": section.secret("ssl_key_password"),
        }
        if "SASL" in section.security_protocol:
            self._options["sasl_mechanism"] = section.sasl_mechanism
            self._options["sasl_plain_username"] = section.sasl_username
            self._options["sasl_plain_password"] = section.secret("sasl_password")
        if tokens:
            self._options["sasl_oauth_token_provider"] = _Provider(tokens, section.sasl_extensions)

    def admin(self) -> PythonAdmin:
        return PythonAdmin(self._connect(KafkaAdminClient)[0])

    def consumer(self, group_id: str, round_robin: bool = False) -> PythonConsumer:
        assignor = RoundRobinPartitionAssignor if round_robin else CooperativeStickyAssignor
        consumer, _ = self._connect(
            KafkaConsumer,
            group_id=group_id,
            auto_offset_reset="none",
            enable_auto_commit=False,
            isolation_level="read_committed",
            partition_assignment_strategy=[assignor],
        )
        return PythonConsumer(consumer, group_id, eager=round_robin)

    def producer(
        self, transactional_id: str | None = None, *, compress: bool = False
    ) -> PythonProducer:
        codec = self._options.get("compression_type", "zstd" if compress else "none")
        producer, network = self._connect(
            KafkaProducer,
            compression_type=None if codec == "none" else codec,
            enable_idempotence=True,
            transactional_id=transactional_id,
        )
        return PythonProducer(producer, network, transactional=transactional_id is not None)

    def _connect(self, kind: Any, **own: object) -> tuple[Any, Any]:
        """A client, and the network client beneath it."""
        known = {key: value for key, value in self._options.items() if key in kind.DEFAULT_CONFIG}
        contact, connected = FirstContact(self._servers), None
        with translated(f"connect to {', '.join(self._servers)}"):
            try:
                connected = kind(**(known | own), kafka_client=contact.network)
            except kafka_errors.KafkaTimeoutError:
                raise contact.explain() from None
            except (kafka_errors.KafkaConfigurationError, ValueError):
                raise bad_settings(self._given, "kafka-python") from None
            finally:
                contact.end(connected=connected is not None)
        return connected, contact.client


class _Provider(AbstractTokenProvider):  # type: ignore[misc]
    """Tokens, in the form that the client asks for them."""

    def __init__(self, tokens: Tokens, extensions: dict[str, str]) -> None:
        self._tokens, self._extensions = tokens, extensions

    def token(self) -> str:
        try:
            return self._tokens.current()[0]
        except StreamnbError as error:  # The client tries again after this kind.
            raise kafka_errors.KafkaConnectionError(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return self._extensions


def _typed(name: str, text: str) -> tuple[str, object]:
    key = name.replace(".", "_")
    if key == "ssl_crlfile":  # The client takes it, and then fails on it.
        raise ConfigError(
            f"kafka.settings: {quote(name)} does not work in kafka-python; "
            'use client = "confluent" and its ssl.crl.location'
        )
    if key not in _TYPES:
        closest = (nearest(key, _TYPES) or "").replace("_", ".")
        raise ConfigError(
            f"kafka.settings: kafka-python has no setting {quote(name)}; the nearest is {closest}"
        )
    try:
        if _TYPES[key] is bool:
            return key, {"true": True, "false": False}[text.lower()]
        return key, _TYPES[key](text)
    except (KeyError, ValueError):
        raise bad_settings([name], "kafka-python") from None
