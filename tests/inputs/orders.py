"""The same orders in every format, written by Confluent's own serializers."""

import json
import random
import subprocess
import sys
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

FEATURES = {
    "memo": "text",
    "amount": "gaussian",
    "tries": "poisson",
    "gift": "bernoulli",
    "channel": "categorical",
    "country": {"type": "categorical", "field": "user.country"},
    "skus": {"type": "text", "field": "items.sku"},
    "hour": {"type": "time", "field": "made"},
}


def record(name, **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


USER = record("shop.User", country=["null", "string"])
ORDER_FIELDS = {
    "id": "long",
    "memo": ["null", "string"],
    "amount": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    "tries": "int",
    "gift": "boolean",
    "channel": {"type": "enum", "name": "Channel", "symbols": ["WEB", "APP"]},
    "user": ["null", "shop.User"],
    "items": {"type": "array", "items": record("Item", sku="long")},
    "made": {"type": "long", "logicalType": "timestamp-micros"},
    "label": ["null", "string"],
}
USER_PROTO = 'syntax = "proto3"; package shop; message User { optional string country = 1; }'
ORDER_PROTO = """
syntax = "proto3";
package shop;
import "user.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
message Unused { string text = 1; }
message Outer {
  message Order {
    enum Channel { WEB = 0; APP = 1; }
    message Item { int64 sku = 1; }
    int64 id = 1;
    google.protobuf.StringValue memo = 2;
    double amount = 3;
    int32 tries = 4;
    bool gift = 5;
    Channel channel = 6;
    shop.User user = 7;
    repeated Item items = 8;
    google.protobuf.Timestamp made = 9;
    optional string label = 10;
  }
}
"""


def orders(count):
    """Every second one is labelled. Zeros, false and the first of an enum are common."""
    draw = random.Random(1)
    return [
        {
            "id": 2**60 + number,
            "memo": draw.choice(["gift cards", "weekly shop", "çay ve şeker", None]),
            "amount": Decimal(draw.choice([0, 1_250, 99_999])) / 100,
            "tries": draw.randrange(3),
            "gift": draw.random() < 0.5,
            "channel": draw.choice(["WEB", "APP"]),
            "user": draw.choice([None, {"country": None}, {"country": "NO"}, {"country": "PE"}]),
            "items": [{"sku": draw.randrange(5)} for _ in range(draw.randrange(3))],
            "made": datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=draw.randrange(4)),
            "label": None if number % 2 else draw.choice(["legit", "fraud"]),
        }
        for number in range(count)
    ]


def as_json(order):
    return order | {"amount": float(order["amount"]), "made": order["made"].isoformat()}


def context(part=MessageField.VALUE):
    return SerializationContext(uuid.uuid4().hex, part)


def avro_writer(url, schema, part=MessageField.VALUE):
    client, where = SchemaRegistryClient({"url": url}), context(part)
    references = []
    if "shop.User" in (text := json.dumps(schema)):
        client.register_schema("user", Schema(json.dumps(USER), "AVRO"))
        references = [SchemaReference("shop.User", "user", 1)]
    serialize = AvroSerializer(client, Schema(text, "AVRO", references))
    return lambda value: serialize(value, where)


@cache
def order_message():
    with TemporaryDirectory() as folder:
        Path(folder, "user.proto").write_text(USER_PROTO)
        Path(folder, "order.proto").write_text(ORDER_PROTO)
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--python_out=."]
        subprocess.run([*protoc, "user.proto", "order.proto"], cwd=folder, check=True)
        sys.path.append(folder)
        try:
            return import_module("order_pb2").Outer.Order
        finally:
            sys.path.remove(folder)


def writer(url, format_name):
    """A function from an order to its message."""
    client, where = SchemaRegistryClient({"url": url}), context()
    if format_name == "avro":
        return avro_writer(url, record("shop.Order", **ORDER_FIELDS))
    if format_name == "json":
        schema = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Order"}
        schema |= {"type": "object", "properties": {"id": {"type": "integer"}}}
        serialize = JSONSerializer(json.dumps(schema), client)
        return lambda order: serialize(as_json(order), where)
    message, serialize = order_message(), ProtobufSerializer(order_message(), client)

    def write(order):
        memo = order["memo"] and {"value": order["memo"]}
        return serialize(message(**order | {"memo": memo, "amount": float(order["amount"])}), where)

    return write
