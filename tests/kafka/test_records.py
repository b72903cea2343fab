"""What is read is what was written, and what is published arrives."""

import base64
import random
import struct
import time

import pytest
from kafka.consumer.fetcher import Fetcher
from kafka.partitioner.default import murmur2
from kafka.record import MemoryRecords

from streamnb.errors import StreamnbError, UnavailableError
from streamnb.limits import BATCH_BYTES, EVENT_BYTES
from streamnb.transports.kafka import KafkaSender, has_committed
from streamnb.transports.kafka.kafka_python.records import SturdyRecords
from tests.kafka.rig import numbered
from tests.servers.support import wait_until


def test_every_record_is_learned_published_and_committed_once(new_rig, client, delivery):
    rig = new_rig(client=client, delivery=delivery, partitions=3)
    rig.produce(numbered(0, 3000))
    echo = rig.echo()
    assert not has_committed(rig.config())
    assert not echo.transport.status().ready
    assert rig.store.positions() == {}

    echo.drain()

    assert sorted(echo.learned) == sorted(rig.output()) == sorted(numbered(0, 3000))
    assert list(rig.server.committed(rig.kafka["group_id"]).values()) == [1000] * 3
    # How far each partition is learned, and the copy of how far it is published.
    assert [position.offset for position in rig.store.positions().values()] == [1000] * 6
    again = rig.echo()
    assert has_committed(rig.config())
    assert again.drain().learned == again.published == []


def test_a_run_carries_keys_headers_times_and_tombstones(rig):
    rig.produce([b"a", None], keys=[None, b"k"], headers=[("traceparent", b"00-ab")])
    echo = rig.echo()
    [run] = wait_until(lambda: [one for one in echo.next_runs() if len(one.values) == 2])
    assert (run.place, list(run.offsets), run.end) == (rig.stream, [0, 1], 2)
    assert (run.values, run.keys) == ([b"a", b""], [None, b"k"])
    assert run.headers == [[("traceparent", b"00-ab")]] * 2
    assert run.timestamps == pytest.approx([time.time()] * 2, abs=60)
    assert echo.transport.status().lag == {(rig.topic, 0): 2}


def test_a_header_name_that_is_not_utf8_blocks_nothing(rig):
    class Latin1(str):
        def encode(self, *_):
            return super().encode("latin-1")

    rig.produce([b"a", b"b"], keys=[b"k", b"k"], headers=[(Latin1("café"), b"1")])
    rig.produce([b"c"])
    echo = rig.echo()
    runs = echo.next_runs()
    echo.transport.publish("dead_letters", runs[0].values, runs[0].keys, runs[0].headers)
    echo.handle(runs)
    assert echo.drain().learned == [b"a", b"b", b"c"]
    assert rig.output("dead_letter") == runs[0].values


def test_a_lone_message_goes_out_without_a_commit(rig):
    rig.echo().transport.publish("predictions", [b"alone"])
    assert wait_until(rig.output) == [b"alone"]


def test_several_topics_are_read(rig):
    other = f"{rig.topic}.more"
    rig.server.create_topics([other])
    rig.produce([b"a", b"b"])
    rig.server.produce(other, [b"c"])
    assert sorted(rig.echo(input_topics=[rig.topic, other]).drain().learned) == [b"a", b"b", b"c"]
    assert rig.store.positions()[f"{other}:0"].offset == 1


def test_a_batch_is_bounded_in_records_and_bytes(rig):
    values = [b"%d" % number * 300_000 for number in range(10)] + numbered(0, 30)
    with rig.server.producer(compression_type="zstd", batch_size=4 << 20, linger_ms=200) as out:
        for value in values:
            out.send(rig.topic, value)
    echo = rig.echo()
    while (runs := echo.step(20)) is not None:
        batch = [value for run in runs for value in run.values]
        assert len(batch) <= 20
        assert sum(map(len, batch[:-1])) < BATCH_BYTES
    assert echo.learned == values


def test_aborted_input_is_skipped_and_trailing_markers_are_passed(rig):
    with rig.server.producer(transactional_id=rig.topic) as producer:
        producer.init_transactions()
        for value in (b"kept", b"aborted", b"also kept", b"aborted last"):
            producer.begin_transaction()
            producer.send(rig.topic, value).get(10)
            (producer.commit_transaction if b"kept" in value else producer.abort_transaction)()
    wait_until(lambda: rig.server.end_offsets(rig.topic) == {0: 8})
    assert rig.echo().drain().learned == [b"kept", b"also kept"]
    assert rig.position().offset == rig.committed() == 8


def test_compacted_input_is_read_across_its_gaps(new_rig):
    rig = new_rig()
    rig.server.delete_topics([rig.topic])
    eager = {"segment.ms": "1", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "0"}
    rig.server.create_topics([rig.topic], settings={"cleanup.policy": "compact", **eager})
    with rig.server.producer(transactional_id=rig.topic) as producer:
        producer.init_transactions()
        for value in numbered(0, 3):
            producer.begin_transaction()
            producer.send(rig.topic, value, b"same key")
            producer.commit_transaction()
    rig.produce([b"3"], keys=[b"same key"])
    rig.produce([b"4"], keys=[b"another"])
    wait_until(lambda: len(rig.server.read_all(rig.topic)) == 2, "compaction", interval=0.3)
    for client in ("kafka-python", "confluent"):
        reader = new_rig(client=client, input_topics=[rig.topic])
        assert reader.echo().drain().learned == [b"3", b"4"]
        assert reader.position().offset == 8


def test_an_empty_control_batch_is_passed_over():
    transactional_control = 0x30
    batch = struct.pack(
        ">qiibIhiqqqhii", 5, 49, 0, 2, 0, transactional_control, 0, 0, 0, 7, 0, -1, 0
    )

    def read(kind):
        records = kind(5, ("t", 0), MemoryRecords(batch), check_crcs=False, isolation_level=1)
        return records.take(10), records.next_fetch_offset

    assert read(SturdyRecords) == ([], 6)
    with pytest.raises(RuntimeError):  # Once this stops failing, the subclass can go.
        read(Fetcher.PartitionRecords)


def test_keys_and_headers_go_out_unless_they_make_a_message_too_large(rig):
    transport = rig.echo().transport
    transport.publish(
        "predictions",
        [b"small", b"long key", b"long header", b"null header"],
        [b"k", b"k" * EVENT_BYTES, b"k", None],
        [[("h", b"1")], [("h", b"1")], [("h", b"1" * EVENT_BYTES)], [("h", None)]],
    )
    transport.flush()
    records = rig.server.read_all(rig.kafka["predictions_topic"])
    assert [(one.key, one.headers) for one in records[:3]] == [
        (b"k", [("h", b"1")]),
        (None, [("h", b"1")]),
        (b"k", []),
    ]
    assert records[3].headers in ([("h", None)], [("h", b"")])


def test_metrics_go_out_while_idle(rig, delivery):
    echo = rig.echo(drain=False, delivery=delivery)
    echo.until_placed()
    echo.transport.publish("metrics", [b"{}"])
    echo.until(lambda: rig.server.end_offsets(rig.kafka["metrics_topic"])[0])
    assert rig.output("metrics") == [b"{}"]


def test_a_message_that_the_topic_refuses_stops_the_worker_uncommitted(rig, delivery):
    small = f"{rig.topic}.small"
    rig.server.create_topics([small], settings={"max.message.bytes": "1000"})
    rig.produce([b"x" * 2000])
    with pytest.raises(StreamnbError, match=rf"{small}.*max\.message\.bytes") as caught:
        rig.echo(predictions_topic=small, delivery=delivery).drain_through_outages()
    assert not isinstance(caught.value, UnavailableError)
    assert rig.committed() == 0


def test_the_sender_partitions_by_murmur2_and_sends_the_largest_event(new_rig, client):
    rig = new_rig(client=client, partitions=5)
    keys = numbered(0, 200)
    largest = base64.b85encode(random.Random(1).randbytes(EVENT_BYTES))[:EVENT_BYTES]
    sender = KafkaSender(rig.config())
    sender.send(keys, keys)
    sender.send([largest] * 5, keys[:5])
    sender.close()
    records = rig.server.read_all(rig.topic)
    assert sorted(record.value for record in records) == sorted(keys + [largest] * 5)
    assert all(one.partition == (murmur2(one.key) & 0x7FFFFFFF) % 5 for one in records)


def test_the_sender_reports_an_event_that_the_broker_refuses(rig):
    sender = KafkaSender(rig.config())
    sender.send([random.Random(1).randbytes(EVENT_BYTES)], [None])
    with pytest.raises(StreamnbError, match=rf"{rig.topic}.*max\.message\.bytes"):
        sender.close()
