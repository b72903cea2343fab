"""What Kafka's error codes mean for a worker, whichever client reports them."""

from collections.abc import Iterable

from streamnb.errors import ConfigError, KafkaUnavailableError, StreamnbError, printable
from streamnb.transports.kafka.waiting import DELIVERY_SECONDS


class RebalancedError(KafkaUnavailableError):
    """The group has moved on. Reading again will tell which partitions are still held."""


class OutOfRangeError(KafkaUnavailableError):
    """The log does not hold the offset that was asked for."""


OFFSET_OUT_OF_RANGE = 1
UNKNOWN_GROUP = 69
UNKNOWN_TOPIC = 3
ILLEGAL_GENERATION = 22
UNKNOWN_MEMBER = 25
REBALANCE_IN_PROGRESS = 27
TOPIC_EXISTS = 36
MESSAGE_TOO_LARGE = 10
LOGIN_REFUSED = 58

_TOO_LARGE = "the message is too large; raise the topic's max.message.bytes"
_BAD_LOGIN = (
    "the login was refused; check kafka.sasl_mechanism, "
    "and sasl_username and sasl_password or the token"
)
_INCURABLE = {
    MESSAGE_TOO_LARGE: _TOO_LARGE,
    17: "the topic's name is not allowed; choose another",
    18: _TOO_LARGE,
    23: "the group has members of another kind; stop any that read another number of topics, "
    "or give streamnb a kafka.group_id of its own",
    26: "the broker does not allow this session.timeout.ms; change it in kafka.settings",
    29: "not authorised for the topic; grant Read on inputs and Write on outputs in the ACLs",
    30: "not authorised for the group; grant Read on it in the broker's ACLs",
    31: "not authorised for the cluster; grant access in the broker's ACLs",
    33: "the broker does not offer this kafka.sasl_mechanism; choose one that it does",
    34: "the listener does not expect a login; check kafka.security_protocol",
    35: "the broker is too old; streamnb needs Kafka 2.8 or later",
    38: "the broker's default replication factor cannot be met; create the topic yourself",
    44: "the broker's policy forbids it; create the topic yourself",
    50: "the broker does not allow this transaction.timeout.ms; change it in kafka.settings",
    53: "not authorised for transactional ids that start with the group's; grant Write",
    82: "another worker has the same group.instance.id; give each its own",
    87: "the topic refuses the message, as a compacted one does without a key; "
    "set its cleanup.policy to delete",
}


def failure(doing: str, code: int | None, detail: str) -> StreamnbError:
    """The error for a failed attempt to do something, such as `write to topic x`."""
    if code in _INCURABLE:
        return StreamnbError(f"Kafka: cannot {doing}: {_INCURABLE[code]}")
    # A login that has worked may be refused later because its token expired on the way, or its
    # password is being rotated. The client logs in again, so that is an outage like any other.
    message = f"Kafka: cannot {doing}: {_BAD_LOGIN if code == LOGIN_REFUSED else printable(detail)}"
    if code in (ILLEGAL_GENERATION, UNKNOWN_MEMBER, REBALANCE_IN_PROGRESS):
        return RebalancedError(message)
    return (OutOfRangeError if code == OFFSET_OUT_OF_RANGE else KafkaUnavailableError)(message)


def refused(servers: list[str], code: int) -> StreamnbError:
    """The error for a first connection that the broker turned down."""
    cause = _INCURABLE.get(code, _BAD_LOGIN)
    return StreamnbError(f"Kafka: cannot connect to {', '.join(servers)}: {cause}")


def unreachable(servers: list[str], cause: str) -> StreamnbError:
    """The error for a first connection that failed, given the client's last complaint."""
    where = printable(", ".join(servers))
    if "certificate" in cause.lower():
        return StreamnbError(
            f"Kafka: cannot connect to {where}: a TLS certificate was refused "
            f"({printable(cause)}); check kafka.ssl_ca_file, ssl_cert_file and ssl_key_file"
        )
    return KafkaUnavailableError(
        f"Kafka: cannot connect to {where}: {printable(cause)}; check that it is running, "
        "and kafka.bootstrap_servers and security_protocol"
    )


def unacknowledged(topics: Iterable[str]) -> StreamnbError:
    doing = f"write to topic {' or '.join(sorted(topics))}"
    return failure(doing, None, f"no acknowledgement within {DELIVERY_SECONDS:g} s")


def bad_settings(names: list[str], client: str) -> ConfigError:
    """A client's own complaint may quote a value, so only names are passed on."""
    return ConfigError(
        f"kafka.settings: {client} refuses the value of {printable(' or '.join(names))}; "
        "check it against the client's documentation"
    )
