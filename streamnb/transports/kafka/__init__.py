"""Kafka as a source and a sink. A client library is imported only when it is used."""

from streamnb.transports.kafka.cluster import has_committed, has_journal
from streamnb.transports.kafka.commands import CommandsTopic
from streamnb.transports.kafka.renewal import Renewing
from streamnb.transports.kafka.sender import KafkaSender
from streamnb.transports.kafka.transport import KafkaTransport

__all__ = [
    "CommandsTopic",
    "KafkaSender",
    "KafkaTransport",
    "Renewing",
    "has_committed",
    "has_journal",
]
