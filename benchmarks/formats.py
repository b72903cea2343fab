"""Kafka to Kafka in each input format, with reasons, and beside the release of format 2."""

import json
import sys
from functools import partial
from io import BytesIO

import fastavro
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

from benchmarks.cluster import start
from benchmarks.measure import STREAMNB, medians, table, target
from benchmarks.pipeline import ROUNDS, backlog, trial
from tests.formats.released import FORMAT_2, Released
from tests.servers.registry import running_registry

FIELDS = ("id", "text", "label")
AVRO = {
    "type": "record",
    "name": "Sentence",
    "fields": [{"name": name, "type": ["null", "string"], "default": None} for name in FIELDS],
}
PROTOBUF = """syntax = "proto3";
message Sentence { optional string id = 1; optional string text = 2; optional string label = 3; }"""


def main():
    with start() as cluster, running_registry(cluster.folder) as url:
        register, fast = SchemaRegistryClient({"url": url}).register_schema, cluster.worker
        frames = {
            kind: b"\0" + register(kind, Schema(text, kind.upper())).to_bytes(4)
            for kind, text in (("avro", json.dumps(AVRO)), ("protobuf", PROTOBUF))
        }
        plain = backlog(cluster, 10)
        weighed = fast("confluent", extra="model.weigh = true")
        runs = {
            "JSON": (fast("confluent"), plain),
            "JSON, the release of format 2": (_as_released(fast("confluent")), plain),
            "JSON, weighed": (weighed, plain),
            "JSON, weighed, the release of format 2": (_as_released(weighed), plain),
            "JSON, reasons = 3": (fast("confluent", extra="output.reasons = 3"), plain),
        }
        encoders = {"avro": partial(_avro, fastavro.parse_schema(AVRO)), "protobuf": _protobuf}
        for kind, encode in encoders.items():
            worker = fast("confluent", extra=f'events.format = "{kind}"\nregistry.url = "{url}"')
            runs[kind.title()] = worker, backlog(cluster, 10, partial(encode, frames[kind]))
        trials = {name: partial(trial, cluster, name, *run, 0.9) for name, run in runs.items()}
        rates = {name: own["rate"] for name, own in medians(trials, ROUNDS).items()}
    table("Kafka to Kafka with confluent, by format", ["", "Events a second"], rates.items())
    as_json, released, default, released_weighed, reasons, avro, protobuf = rates.values()
    target("JSON, over the release of format 2", as_json / released, at_least=1)
    target("weighed, over the release of format 2", default / released_weighed, at_least=1)
    target("with reasons, over without", reasons / as_json, at_least=0.5)
    target("Avro, over JSON", avro / as_json, at_least=0.6)
    target("Protobuf, over JSON", protobuf / as_json, at_least=0.6)


def _as_released(command):
    python = ["env", f"PYTHONPATH={Released(FORMAT_2).folder}", sys.executable, "-P"]
    return lambda *topics: [*python, *STREAMNB[1:], *command(*topics)[len(STREAMNB) :]]


def _avro(schema, frame, text):
    fastavro.schemaless_writer(body := BytesIO(), schema, json.loads(text))
    return frame + body.getvalue()


def _protobuf(frame, text):
    """The first message of its file, whose fields are all texts of less than 16 KiB."""
    event, parts = json.loads(text), [frame, b"\0"]
    for number, name in enumerate(FIELDS, 1):
        if name in event:
            high, low = divmod(len(value := event[name].encode()), 128)
            parts += bytes([number << 3 | 2, *([low | 128, high] if high else [low])]), value
    return b"".join(parts)
