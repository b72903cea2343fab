"""Write 90 days of generated orders and chargebacks to Kafka, as Debezium and a bank would.

Usage: python produce.py BOOTSTRAP_SERVERS REGISTRY_URL
"""

import json
import random
import sys
import time
from contextlib import suppress
from decimal import Decimal

from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewTopic
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import SerializationContext

ORDERS, CHARGEBACKS, DAY = "shop.public.orders", "shop.chargebacks", 86_400


def record(name, **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


ROW = record(
    "Value",
    order_id="long",
    country=["null", "string"],
    amount=["null", {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}],
    created_at={"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"},
    items={"type": "array", "items": record("Item", sku="string")},
)
ENVELOPE = record("Envelope", before=["null", ROW], after=["null", "Value"], op="string")


def history(now, count=6_000):
    """Each order with its time, and the time of its chargeback if it has had one."""
    draw = random.Random(1)
    for number in range(count):
        at, fraud = now - 90 * DAY * (1 - number / count), draw.random() < 0.06
        skus = ["giftcard", "phone", "socks"] if fraud else ["socks", "book", "tea", "pan", "phone"]
        order = {
            "order_id": number,
            "country": draw.choices(["NO", "SE", "XX"], [1, 1, 3] if fraud else [9, 5, 1])[0],
            "amount": Decimal(int(draw.lognormvariate(9.8 if fraud else 8.3, 0.7))) / 100,
            "created_at": int(at * 1e6),
            "items": [{"sku": sku} for sku in draw.choices(skus, k=draw.randint(1, 3))],
        }
        disputed = at + draw.uniform(1, 20) * DAY
        yield order, at, disputed if fraud and disputed < now else None


def produce(servers, registry_url, now):
    admin, producer = (kind({"bootstrap.servers": servers}) for kind in (AdminClient, Producer))
    topics = [NewTopic(name, 2, config={"retention.ms": "-1"}) for name in (ORDERS, CHARGEBACKS)]
    for made in admin.create_topics(topics).values():
        with suppress(KafkaException):  # It is there already.
            made.result()
    registry = SchemaRegistryClient({"url": registry_url})
    as_key = AvroSerializer(registry, json.dumps(record("Key", order_id="long")))
    as_value = AvroSerializer(registry, json.dumps(ENVELOPE))

    def change(at, before, after):
        key = as_key(before or after, SerializationContext(ORDERS, "key"))
        envelope = {"before": before, "after": after, "op": "c" if after else "d"}
        value = as_value(envelope, SerializationContext(ORDERS, "value"))
        for payload in [value] if after else [value, None]:
            producer.produce(ORDERS, payload, key, timestamp=int(at * 1000))

    chargebacks = []
    for order, at, disputed in history(now):
        change(at, None, order)
        if order["order_id"] % 100 == 0:
            change(at, order, None)
        if disputed:
            chargebacks.append((disputed, {"order_id": order["order_id"], "amount": "EUR 15"}))
    for at, chargeback in sorted(chargebacks, key=lambda pair: pair[0]):
        producer.produce(CHARGEBACKS, json.dumps(chargeback), timestamp=int(at * 1000))
    producer.flush()


if __name__ == "__main__":
    produce(*sys.argv[1:], time.time())
