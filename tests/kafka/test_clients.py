"""What the client libraries would get wrong if left to their defaults."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from threading import Event, current_thread
from unittest.mock import MagicMock, Mock

import crc32c
import pytest
from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, TopicPartition
from kafka.record import util

from streamnb.errors import KafkaUnavailableError, StreamnbError
from streamnb.transports.kafka import outbox, waiting
from streamnb.transports.kafka.client import Commit
from streamnb.transports.kafka.confluent import admin as confluent_admin
from streamnb.transports.kafka.confluent import producer as confluent_producer
from streamnb.transports.kafka.confluent.consumer import ConfluentConsumer
from streamnb.transports.kafka.libraries import open_client
from tests.kafka.rig import CLIENTS, DELIVERIES, Rig
from tests.servers.kafka import KafkaServer
from tests.servers.support import wait_until


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    """Like a broker with Kafka's defaults, it makes any topic that a client asks it to."""
    folder = tmp_path_factory.mktemp("kafka")
    with KafkaServer(folder, **{"auto.create.topics.enable": "true"}) as server:
        yield server


def test_input_may_be_compressed_in_any_way(rig):
    codecs = ("gzip", "lz4", "snappy", "zstd")
    values = [codec.encode() * 200 for codec in codecs]
    for codec, value in zip(codecs, values, strict=True):
        with rig.server.producer(compression_type=codec) as producer:
            producer.send(rig.topic, value).get(30)
    assert rig.echo().drain().learned == values


def test_checksums_are_not_computed_in_python():
    assert util.crc32c_c is crc32c.crc32c


def test_unsent_messages_are_bounded_in_bytes(rig, monkeypatch):
    monkeypatch.setattr(outbox, "time", type("Stopped", (), {"monotonic": float}))
    box = outbox.Outbox(open_client(rig.config().kafka), "group", transactional=False)
    message, due = bytes(outbox.UNSENT_BYTES // 8), []
    for _ in range(8):
        box.send(rig.kafka["predictions_topic"], [message], None, None)
        due.append(box.due)
    box.deliver({}, None)
    assert [*due, box.due] == [*[False] * 7, True, False]
    box.discard()


@pytest.mark.parametrize("call", ["send_offsets_to_transaction", "commit_transaction"])
def test_a_confluent_call_that_overruns_its_time_limit_is_left_behind(monkeypatch, call):
    monkeypatch.setattr(confluent_producer, "REQUEST_SECONDS", 0)
    back, stuck = Event(), Mock()
    getattr(stuck, call).side_effect = lambda *_: back.wait(60)
    producer = confluent_producer.ConfluentProducer(stuck, Mock(), Mock())
    with pytest.raises(KafkaUnavailableError, match="did not answer"):
        producer.commit({("events", 0): Commit(1, "")}, None)
    back.set()


def test_a_confluent_admin_that_never_answers_is_left_behind(monkeypatch):
    monkeypatch.setattr(confluent_admin, "REQUEST_SECONDS", 0)
    monkeypatch.setattr(waiting, "CLOSE_SECONDS", 0)
    inner, answer = MagicMock(), Future()
    inner.describe_topics.return_value = {"events": answer}
    admin = confluent_admin.ConfluentAdmin(inner, Mock())
    with pytest.raises(KafkaUnavailableError, match="did not answer"):
        admin.topics(["events"])
    admin.close()
    assert not inner.__exit__.called
    answer.set_result(None)
    wait_until(lambda: inner.__exit__.called, "the client's end")


def test_a_confluent_producer_ends_on_a_thread_of_its_own_even_after_an_error():
    ended_on = []

    class Inner:
        list_topics = purge = flush = Mock()
        produce = Mock(side_effect=KafkaException(KafkaError(KafkaError._TRANSPORT)))

        def __del__(self):
            ended_on.append(current_thread().name)

    producer = confluent_producer.ConfluentProducer(Inner(), Mock(), Mock())
    with pytest.raises(KafkaUnavailableError), closing(producer):
        producer.send("predictions", [(b"{}", None, None)])
    assert wait_until(lambda: ended_on) == ["streamnb-kafka"]


def test_a_closing_confluent_consumer_leaves_its_listener_alone():
    inner, listener = Mock(), Mock()
    (consumer := ConfluentConsumer(lambda _: inner, "group", eager=False)).subscribe([], listener)
    consumer.close()
    inner.subscribe.call_args.kwargs["on_revoke"](inner, [TopicPartition("events", 0)])
    assert not listener.mock_calls


def test_a_number_of_unsent_messages_that_only_wavers_is_no_progress(monkeypatch):
    monkeypatch.setattr(waiting, "DELIVERY_SECONDS", -1)
    left = iter([5, 6, 5, 0])
    assert not waiting.wait_for_delivery(lambda _: next(left), lambda: 0)


def test_an_assignment_that_overrides_a_seek_cannot_take_confluent_forwards():
    inner, partitions = Mock(), [TopicPartition("events", 0)]
    ConfluentConsumer(lambda _: inner, "group", eager=False).subscribe(["events"], Mock())
    inner.subscribe.call_args.kwargs["on_assign"](inner, partitions)
    assert inner.incremental_assign.call_args.args[0][0].offset == OFFSET_BEGINNING


def test_a_missing_topic_is_not_made_by_asking_for_it(own_server, tmp_path, client):
    with closing(Rig(own_server, tmp_path, client=client)) as rig:
        with pytest.raises(StreamnbError, match="no topic absent"):
            rig.echo(input_topics=["absent"])
        echo = rig.echo(drain=False)
        echo.until_placed()
        deleted = rig.kafka["dead_letter_topic"]
        own_server.delete_topics([deleted])
        echo.transport.publish("dead_letters", [b"{}"])
        with pytest.raises(KafkaUnavailableError):
            echo.transport.flush()
        assert not {"absent", deleted} & set(own_server.admin.list_topics())


def test_no_commit_waits_for_ever_on_a_silent_broker(own_server, tmp_path):
    with ExitStack() as stack:
        echoes = []
        for kafka in ({"client": one, "delivery": way} for one in CLIENTS for way in DELIVERIES):
            rig = stack.enter_context(closing(Rig(own_server, tmp_path, **kafka)))
            rig.produce([b"1"])
            echoes.append(echo := rig.echo(drain=False))
            # With no message to wait for, a flush gets as far as the commit.
            echo.transport._checkpoints.take_if_due = lambda: None
            echo.transport.done(echo.next_runs(), {})
        pool = stack.enter_context(ThreadPoolExecutor(len(echoes)))
        with own_server.frozen():
            for flush in [pool.submit(echo.transport.flush) for echo in echoes]:
                assert isinstance(flush.exception(60), KafkaUnavailableError)
