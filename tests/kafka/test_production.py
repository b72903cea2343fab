"""What an ordinary cluster does to a worker: quotas, limits, ACLs, mirrors and rotated secrets."""

import logging
import random
import socket
from contextlib import closing
from functools import partial
from itertools import cycle
from select import select
from unittest.mock import Mock

import pytest
from kafka import OffsetAndMetadata, TopicPartition
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
)

from streamnb.errors import ConfigError, StreamnbError, UnavailableError, UnsafeError
from streamnb.positions import Move, Position
from streamnb.transports.kafka import KafkaTransport, Renewing, renewal
from streamnb.transports.kafka.client import NO_IDENTITY
from streamnb.transports.kafka.cursors import commit_at
from streamnb.transports.kafka.libraries import open_client
from streamnb.transports.kafka.recovery import recover
from tests.kafka.rig import numbered
from tests.servers.kafka import GUEST
from tests.servers.running_kafka import PASSWORD
from tests.servers.support import wait_until


def set_offset(rig, offset, metadata=""):
    offsets = {TopicPartition(rig.topic, 0): OffsetAndMetadata(offset, metadata)}
    rig.server.admin.alter_group_offsets(rig.kafka["group_id"], offsets)


def set_identity(rig, identity):
    old = rig.position()
    rig.store.advance({rig.stream: Move(old, Position(old.offset, identity))})
    set_offset(rig, old.offset, f"{commit_at(0, identity).metadata}\0")


def test_a_partition_added_later_is_read_from_its_start_even_under_latest(rig):
    rig.produce(numbered(0, 5))
    echo = rig.echo(drain=False, start="latest", settings={"metadata.max.age.ms": 500})
    echo.until_placed()
    rig.server.admin.create_partitions({rig.topic: 2})
    wait_until(lambda: len(rig.server.end_offsets(rig.topic)) == 2, ignoring=Exception)
    rig.produce(numbered(5, 105), partition=1)
    echo.until_learned(100)
    assert echo.learned == echo.published == numbered(5, 105)


def test_an_unknown_topic_id_is_not_a_different_one(rig):
    rig.produce(numbered(0, 3))
    rig.echo().drain()
    identity = rig.position().identity
    set_identity(rig, NO_IDENTITY)
    rig.produce(numbered(3, 5))
    echo = rig.echo()
    assert recover(rig.config(), rig.store) == [f"{rig.stream}: left at offset 3"]
    assert echo.drain().learned == echo.published == numbered(3, 5)
    assert rig.position().identity == identity


def test_on_a_mirror_recover_says_what_it_would_double_and_can_double_nothing(rig):
    rig.produce(numbered(0, 9))
    rig.echo().drain()
    set_identity(rig, "of-the-old-cluster")
    rig.produce(numbered(9, 12))
    echo = rig.echo()
    with pytest.raises(UnsafeError, match="--from-group"):
        echo.drain_through_outages()
    echo.transport.close()
    echo = rig.echo()
    assert (
        "up to 9 records would be learned twice"
        in recover(rig.config(), rig.store, dry_run=True)[0]
    )
    recover(rig.config(), rig.store, from_group=True)
    assert echo.drain().learned == echo.published == numbered(9, 12)


def test_an_offset_inside_an_open_transaction_is_waited_for(rig, caplog):
    rig.produce(numbered(0, 2))
    rig.echo().drain()
    with rig.server.producer(transactional_id=rig.topic) as upstream:
        upstream.init_transactions()
        upstream.begin_transaction()
        upstream.send(rig.topic, b"2").get(30)
        set_offset(rig, 3)
        echo = rig.echo(drain=False)
        echo.until_placed()
        upstream.commit_transaction()
    rig.produce([b"3"])
    echo.until_learned(2)
    assert (echo.learned, echo.published) == ([b"2", b"3"], [b"3"])
    assert "lost" not in caplog.text


@pytest.mark.parametrize("limit", [65_536, 4_096])
def test_a_topics_limit_on_a_batch_stops_no_small_message(new_rig, kafka_server, client, limit):
    topic = f"narrow-{client}-{limit}"
    kafka_server.create_topics([topic], settings={"max.message.bytes": str(limit)})
    rig = new_rig(client=client, predictions_topic=topic, settings={"linger.ms": 200})
    rig.produce(values := numbered(0, 8_000))
    assert rig.echo().drain_through_outages().learned == values
    assert set(rig.output()) == set(values)


@pytest.mark.covering
def test_a_quota_sets_the_pace_and_nothing_is_published_twice(new_rig, client, delivery, caplog):
    """The backlog is 13 seconds' worth, of which the broker lets ten through at once."""
    name = f"slow-{client}-{delivery}"
    rig = new_rig(client=client, delivery=delivery, settings={"client.id": name})
    rig.server.set_quota(name, 100_000)
    rig.produce(values := [value.rjust(100, b"0") for value in numbered(0, 6_000)])
    echo = rig.echo().drain_through_outages()
    assert sorted(rig.output()) == values
    assert "throttled" in caplog.text
    assert echo.transport.status().throttled_seconds > 0


def test_a_bootstrap_address_that_never_answers_does_not_stop_the_start(rig):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        servers = [f"127.0.0.1:{silent.getsockname()[1]}", rig.server.address()]
        with closing(open_client(rig.config(bootstrap_servers=servers).kafka).admin()) as admin:
            assert rig.topic in admin.topics([rig.topic])


@pytest.mark.parametrize(("picks", "tried"), [("bs", 0), ("sssb", 1)])
def test_kafka_python_tries_each_address_once_until_one_answers(new_rig, monkeypatch, picks, tried):
    """The client picks the broker or the silent address at random; here, in this order."""
    rig = new_rig(client="kafka-python")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ports = {"s": silent.getsockname()[1], "b": rig.server.ports["PLAINTEXT"]}
        order = cycle(map(ports.get, picks))

        def pick(brokers):
            return {broker.port: broker for broker in brokers}[next(order)]

        monkeypatch.setattr("kafka.net.manager.random", Mock(wraps=random, choice=pick))
        servers = [f"127.0.0.1:{port}" for port in ports.values()]
        open_client(rig.config(bootstrap_servers=servers).kafka).admin().close()
        for _ in range(tried):
            silent.accept()[0].close()
        assert not select([silent], [], [], 0)[0]


def test_a_revocation_list_is_refused_by_name_where_it_cannot_work(new_rig):
    with pytest.raises(ConfigError, match=r"'ssl\.crlfile' does not work in kafka-python"):
        new_rig(client="kafka-python").echo(settings={"ssl.crlfile": "revoked.pem"})


def renewing(rig, **kafka):
    echo = rig.echo(drain=False)
    echo.transport.close()
    echo.transport = Renewing(
        rig.config(**kafka), partial(KafkaTransport, positions=echo, drain=False)
    )
    return echo


def test_stalled_clients_are_replaced_and_idle_ones_are_not(rig, monkeypatch, caplog):
    echo = renewing(rig)
    rig.produce(numbered(0, 3))
    echo.until(lambda: rig.committed() == 3)
    first = echo.transport.transport
    echo.until(lambda: first.progress() is None)
    monkeypatch.setattr(renewal, "STALL_SECONDS", 2)
    for _ in range(30):
        echo.step()
    assert echo.transport.transport is first

    monkeypatch.setattr(first._consumer, "read", lambda _: {})
    rig.produce(numbered(3, 6))
    echo.until(lambda: echo.transport.transport is not first)
    monkeypatch.undo()
    echo.until_learned(6)
    assert echo.learned == echo.published == numbered(0, 6)
    assert "no progress" in caplog.text


def test_a_rotated_password_is_taken_up(rig, tmp_path, caplog):
    caplog.set_level(logging.WARNING)
    (secret := tmp_path / "password").write_text(PASSWORD)
    login = rig.server.login("SASL_PLAINTEXT") | {"sasl_password": None}
    echo = renewing(rig, **login, sasl_password_file=str(secret))
    first = echo.transport.transport
    secret.write_text("not yet known to the broker")
    with pytest.raises(UnavailableError, match="login"):
        echo.until(lambda: False)
    rig.produce([b"0"])
    echo.until_learned(1)
    secret.write_text(f"{PASSWORD}\n")
    echo.until(lambda: echo.transport.transport is not first)
    rig.produce([b"1"])
    echo.until_learned(2)
    assert echo.learned == echo.published == numbered(0, 2)


@pytest.mark.parametrize(
    ("missing", "named"),
    [
        (None, None),
        ("input", r"events|input topics"),
        ("output", "predictions"),
        ("group", "for the group; grant Read"),
        ("transactions", "transactional ids"),
    ],
)
def test_the_documented_rights_suffice_and_each_missing_one_is_named(rig, missing, named):
    name, read, write = rig.kafka["group_id"], ACLOperation.READ, ACLOperation.WRITE
    topic, prefixed = partial(ResourcePattern, ResourceType.TOPIC), ACLResourcePatternType.PREFIXED
    others = [rig.kafka[f"{kind}_topic"] for kind in ("metrics", "dead_letter")]
    rights = {
        "input": (read, topic(rig.topic)),
        "output": (write, topic(rig.kafka["predictions_topic"])),
        "group": (read, ResourcePattern(ResourceType.GROUP, name)),
        "transactions": (write, ResourcePattern(ResourceType.TRANSACTIONAL_ID, name, prefixed)),
    } | {other: (write, topic(other)) for other in others}
    # A resource that has any ACL is closed to all who have none.
    rules = [
        ACL(f"User:{'other' if key == missing else GUEST}", "*", verb, ACLPermissionType.ALLOW, on)
        for key, (verb, on) in rights.items()
    ]
    cluster = ResourcePattern(ResourceType.CLUSTER, "kafka-cluster")
    rules.append(ACL("User:other", "*", ACLOperation.ALL, ACLPermissionType.ALLOW, cluster))
    assert not rig.server.admin.create_acls(rules)["failed"]
    for rule in rules:  # The broker applies them a moment after the controller has them.
        wait_until(lambda rule=rule: rig.server.admin.describe_acls(rule)[0], "the rule")
    rig.produce(numbered(0, 3))
    login = rig.server.login("SASL_PLAINTEXT") | {"sasl_username": GUEST}
    if missing is None:
        rig.echo(**login, delivery="exactly_once").drain()
        assert rig.output() == numbered(0, 3)
        return
    with pytest.raises(StreamnbError, match=named) as refusal:
        rig.echo(**login, delivery="exactly_once").drain()
    assert "not authorised" in str(refusal.value)
    assert not isinstance(refusal.value, UnavailableError)
