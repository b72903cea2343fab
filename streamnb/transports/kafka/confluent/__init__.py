"""The faster client, confluent-kafka."""

import logging
import re
from typing import Any

import confluent_kafka
from confluent_kafka.admin import AdminClient

from streamnb.config import KafkaSection
from streamnb.errors import ConfigError, quote
from streamnb.transports.kafka.confluent.admin import ConfluentAdmin
from streamnb.transports.kafka.confluent.consumer import ConfluentConsumer
from streamnb.transports.kafka.confluent.failures import Complaints
from streamnb.transports.kafka.confluent.producer import ConfluentProducer, Reports
from streamnb.transports.kafka.failures import bad_settings
from streamnb.transports.kafka.oauth import Tokens
from streamnb.transports.kafka.settings import DEFAULTS

_NAMES = {
    "fetch.max.wait.ms": "fetch.wait.max.ms",
    "max.request.size": "message.max.bytes",
    "metadata.max.age.ms": "topic.metadata.refresh.interval.ms",
}

# No level keeps librdkafka from printing that a producer is fenced, which a worker gets over.
_SILENT = logging.Logger("librdkafka")
_SILENT.disabled = True


class ConfluentClient:
    """Makes confluent-kafka's clients from the config."""

    description = "confluent"

    def __init__(
        self, section: KafkaSection, settings: dict[str, str], tokens: Tokens | None
    ) -> None:
        self._servers = section.bootstrap_servers
        self._is_transactional = section.delivery == "exactly_once"
        self._given, self._tokens = list(settings), tokens
        security = {
            "security.protocol": section.security_protocol,
            "ssl.ca.location": section.ssl_ca_file,
            "ssl.certificate.location": section.ssl_cert_file,
            "ssl.key.location": section.ssl_key_file or section.ssl_cert_file,
            "ssl.key.password": section.secret("ssl_key_password"),
            "sasl.mechanism": (section.sasl_username or tokens) and section.sasl_mechanism,
            "sasl.username": section.sasl_username,
            "sasl.password": section.secret("sasl_password"),
        }
        # librdkafka takes every setting for every kind of client, and ignores what does not apply.
        self._options: dict[str, Any] = {
            "batch.size": 60_000,
            "fetch.queue.backoff.ms": 5,
            "linger.ms": 1,  # With none, steady traffic would swamp the broker with requests.
            "queued.max.messages.kbytes": 16 << 10,
            "socket.nagle.disable": True,
            **{_NAMES.get(name, name): text for name, text in (DEFAULTS | settings).items()},
            **{name: str(value) for name, value in security.items() if value},
            "allow.auto.create.topics": False,
            "bootstrap.servers": ",".join(section.bootstrap_servers),
            "log_level": 0,
        }
        if tokens:
            extensions = section.sasl_extensions
            self._options["oauth_cb"] = lambda _: (*tokens.current(), "streamnb", extensions)

    def check_options(self) -> None:
        """librdkafka judges its options only as it makes a client, so make some with no broker."""
        nowhere = {"bootstrap.servers": ""}
        self._make(confluent_kafka.Consumer, nowhere | {"group.id": "streamnb"}).close()
        nowhere |= {"transactional.id": "streamnb"} if self._is_transactional else {}
        self._make(confluent_kafka.Producer, nowhere | {"enable.idempotence": True})

    def admin(self) -> ConfluentAdmin:
        complaints = Complaints(self._servers)
        return ConfluentAdmin(self._make(AdminClient, {"error_cb": complaints.add}), complaints)

    def consumer(self, group_id: str, round_robin: bool = False) -> ConfluentConsumer:
        own = {
            "group.id": group_id,
            "auto.offset.reset": "error",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            "partition.assignment.strategy": "roundrobin" if round_robin else "cooperative-sticky",
        }
        return ConfluentConsumer(
            lambda more: self._make(confluent_kafka.Consumer, own | more), group_id, round_robin
        )

    def producer(
        self, transactional_id: str | None = None, *, compress: bool = False
    ) -> ConfluentProducer:
        reports = Reports()
        codec = self._options.get("compression.type", "zstd" if compress else "none")
        own = {
            "compression.type": codec,
            "delivery.report.only.error": True,
            "on_delivery": reports.failed,
            "throttle_cb": reports.throttled,
            "enable.idempotence": True,
            "logger": _SILENT,
            "partitioner": "murmur2_random",
        }
        if transactional_id:
            own["transactional.id"] = transactional_id
        producer = ConfluentProducer(
            self._make(confluent_kafka.Producer, own), reports, self._shrink
        )
        if transactional_id:
            producer.start_transactions()
        return producer

    def _shrink(self, largest_message: int) -> bool:
        """A topic's limit is on a batch, which librdkafka does not split when it is refused."""
        size = int(self._options["batch.size"])
        self._options["batch.size"] = max(size // 4, 1)
        return size > max(largest_message, 1)

    def _make(self, kind: Any, own: dict[str, Any]) -> Any:
        try:
            return kind(self._options | own)
        except (confluent_kafka.KafkaException, TypeError, ValueError) as error:
            text = str(error)
        if self._tokens:
            self._tokens.current()  # If there is none to be had, this says why.
        if unknown := re.search(r'No such configuration property: "(.*?)"', text):
            raise ConfigError(f"kafka.settings: confluent has no setting {quote(unknown[1])}")
        named = [name for name in self._given if _NAMES.get(name, name) in text]
        raise bad_settings(named or self._given, "confluent")
