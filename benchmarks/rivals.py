"""What the worker is held against on Kafka: `python -m benchmarks.rivals NAME SERVER IN OUT`.

A copy loop only consumes and produces, so it is the limit for its client. Each runs until killed.
"""

import sys
import tempfile
import uuid


def copy_with_kafka_python(server, source, sink):
    from kafka import KafkaConsumer, KafkaProducer

    shared = {"bootstrap_servers": server, "metrics_enabled": False}
    producer = KafkaProducer(**shared, batch_size=1 << 18)
    consumer = KafkaConsumer(
        source, **shared, group_id=uuid.uuid4().hex, auto_offset_reset="earliest"
    )
    while True:
        for records in consumer.poll(1_000, max_records=2_000).values():
            for record in records:
                producer.send(sink, record.value, record.key)


def copy_with_confluent(server, source, sink):
    from confluent_kafka import Consumer, Producer

    shared = {"bootstrap.servers": server, "socket.nagle.disable": True}
    producer = Producer(shared | {"enable.idempotence": True, "linger.ms": 1})
    reading = {"auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 10}
    consumer = Consumer(shared | reading | {"group.id": uuid.uuid4().hex})
    consumer.subscribe([source])
    while True:
        for record in consumer.consume(2_000, 0) or consumer.consume(1, 0.1):
            producer.produce(sink, record.value(), record.key())
        producer.poll(0)
        while len(producer) > 50_000:
            producer.poll(0.001)


def quix_with_river(server, source, sink):
    """The model is in memory alone, so this keeps none of streamnb's guarantees."""
    from quixstreams import Application

    from benchmarks.peers import RiverText, Task

    river = RiverText(Task([], 0))

    def handle(event):
        if "label" in event:
            river.learn([event])
            return []
        return [{"id": event["id"], "probabilities": river.score([event])[0]}]

    app = Application(
        server,
        consumer_group=uuid.uuid4().hex,
        auto_offset_reset="earliest",
        state_dir=tempfile.gettempdir(),
        loglevel="ERROR",
    )
    app.dataframe(app.topic(source)).apply(handle, expand=True).to_topic(app.topic(sink))
    app.run()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
