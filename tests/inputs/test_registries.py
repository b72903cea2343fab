"""What Confluent's registry does and the tests' own does not, and schemas as it serves them."""

import json
import struct
import uuid
from io import BytesIO
from urllib.parse import unquote

import fastavro
import pytest
from confluent_kafka.schema_registry import header_schema_id_serializer
from confluent_kafka.schema_registry.common.serde import SchemaId
from confluent_kafka.serialization import MessageField, SerializationContext

from streamnb.registry import avro, protobuf
from streamnb.registry.client import Schema
from tests.inputs.orders import record
from tests.servers.web import answering
from tests.worker.rig import Message, Rig, configured


def registry_of(replies):
    def answer(path, *_):
        return (
            (200, found) if (found := replies.get(unquote(path))) else (404, {"error_code": 40403})
        )

    return answering(answer)


def rig_for(url, **shape):
    sections = {"events": shape, "registry": {"url": url}, "output": {"copy": ["text"]}}
    return Rig(configured(features={"text": "text"}, **sections))


def test_an_id_is_looked_up_in_the_context_of_its_topics_subject():
    inner = {"schema": json.dumps(record("Inner", n="int"))}
    refers = {"references": [{"name": "Inner", "subject": "inner", "version": 1}]}
    ours = {"schema": json.dumps(record("A", x="Inner", text="string")), **refers}
    replies = {
        "/schemas/ids/1": {"schema": json.dumps(record("B", text="string"))},
        "/schemas/ids/1?subject=events-value": ours | {"subject": ":.shop:events-value"},
        "/schemas/ids/1?subject=events-key": {"schema": '"long"'},
        "/subjects/:.shop:inner/versions/1?deleted=true": inner,
    }
    with registry_of(replies) as url:
        rig = rig_for(url, format="avro", id="$key")
        [answer] = rig.feed(Message(b"\0\0\0\0\1\4\2a", b"\0\0\0\0\1\x0e"))
        assert (answer["id"], answer["fields"]) == (7, {"text": "a"})
        rig.stream = "other:0"  # Its producer does not name subjects after topics.
        assert rig.feed(b"\0\0\0\0\1\2b")[0]["fields"] == {"text": "b"}


@pytest.mark.parametrize(
    ("format_name", "schema", "indexes", "payload"),
    [
        ("avro", json.dumps(record("A", n="int", text="string")), None, b"\0\x08word"),
        ("protobuf", "message A {} message B { optional string text = 1; }", [1], b"\n\4word"),
        ("json", "{}", None, b'{"text": "word"}'),
    ],
)
def test_a_schemas_guid_may_be_in_a_header(format_name, schema, indexes, payload):
    of_value, of_key, headers = str(uuid.UUID(int=1)), str(uuid.UUID(int=2)), []
    for part, given in [
        (MessageField.VALUE, SchemaId(format_name.upper(), None, of_value, indexes)),
        (MessageField.KEY, SchemaId("AVRO", None, of_key)),
    ]:
        header_schema_id_serializer(b"", SerializationContext("events", part, headers), given)
    replies = {f"/schemas/guids/{of_value}": {"schema": schema, "schemaType": format_name.upper()}}
    with registry_of(replies | {f"/schemas/guids/{of_key}": {"schema": '"long"'}}) as url:
        rig = rig_for(url, format=format_name, id="$key")
        prefixed = Message(headers[0][1] + payload, headers[1][1] + b"\x0e")
        answers = rig.feed(Message(payload, b"\x0e", headers), prefixed)
    assert [(one["id"], one["fields"]) for one in answers] == [(7, {"text": "word"})] * 2


def test_no_message_passes_on_the_id_of_its_events_schema():
    rig, sent = Rig(configured()), []
    rig.publish = lambda channel, values, keys, headers: sent.append((channel, headers))
    kept = [("traceparent", b"00"), ("__key_schema_id", b"\0\0\0\0\2")]
    headers = [*kept, ("__value_schema_id", b"\0\0\0\0\1")]
    rig.feed(Message({"text": "x"}, b"k", headers), Message(b"{", b"k", headers))
    assert dict(sent) == {"predictions": [kept], "dead_letters": [kept]}


def read_proto(text, payload):
    return protobuf.reader(Schema("protobuf", f'syntax = "proto3"; {text}', {}))(payload)


@pytest.mark.parametrize("imports", ["", 'import "confluent/meta.proto";'])
def test_confluents_options_are_passed_over(imports):
    text = r"""
        option (confluent.file_meta) = { doc: "a; b }" };
        option java_package = "shop"; // Don't [(take) this.
        message Order {
          option (.confluent.message_meta) = {
            rules: [{name: "r", expr: "size(this.option) in [1, 2] && this.x != \"]\""}]; doc: "x"
          };
          string option = 1 [(confluent.field_meta).tags = "PII", deprecated = true];
          int32 n = 2 [json_name = "m", (confluent.field_meta) = {
            params: [ { key: "connect.type", value: "int16" } ], rules: [{name: 'r]'}]
          }];
          Kind kind = 3 [(buf.validate.field).required = true];
          enum Kind {
            option allow_alias = true;
            option (confluent.enum_meta).doc = "map_entry = true";
            A = 0 [(confluent.enum_value_meta) = {doc: "first"}]; B = 0;
          }
        }"""
    assert read_proto(imports + text, b"\0\n\1x\x10\2") == {"option": "x", "n": 2, "kind": "A"}


SPELT_OUT = """repeated .Order.CountsEntry counts = 1;
    message CountsEntry { option map_entry = true; string key = 1; float value = 2; }"""


@pytest.mark.parametrize(
    ("counts", "indexes"),
    [
        (SPELT_OUT, b"\4\0\2"),
        ("map<string, float> counts = 1;", b"\4\0\0"),
        ("map<string, float> counts = 1;", b"\4\0\2"),
    ],
    ids=["Confluent's text", "written by Java", "written by Python"],
)
def test_a_map_and_the_message_after_it(counts, indexes):
    text = f"message Order {{ {counts} message Line {{ string sku = 1; }} }}"
    assert read_proto(text, indexes + b"\n\1x") == {"sku": "x"}
    entry = b"\n\1a\x15" + struct.pack("<f", 0.7)
    assert read_proto(text, b"\0\n\x08" + entry) == {"counts": {"a": 0.7}}


def read_avro(schema, written_as, value):
    fastavro.schemaless_writer(stream := BytesIO(), written_as, value)
    return avro.reader(Schema("avro", json.dumps(schema), {}))(stream.getvalue())


def test_a_float_is_the_number_that_was_written():
    text = """import "google/protobuf/wrappers.proto";
        message A { float a = 1; repeated float b = 2; google.protobuf.FloatValue c = 3; }"""
    payload = b"\0\x0d%b\x12\4%b\x1a\5\x0d%b" % ((struct.pack("<f", 0.7),) * 3)
    assert read_proto(text, payload) == (expected := {"a": 0.7, "b": [0.7], "c": 0.7})
    kinds = {"b": {"type": "array", "items": "float"}, "c": ["null", {"type": "float"}]}
    schema = record("A", a="float", **kinds)
    assert read_avro(schema, schema, expected) == expected


@pytest.mark.parametrize(
    ("base", "more", "value", "expected"),
    [
        ("bytes", {"logicalType": "decimal", "precision": 1, "scale": 2}, b"\x7f", "1.27"),
        ("bytes", {"logicalType": "decimal", "scale": "2"}, b"\x7f", "1.27"),
        ("bytes", {"logicalType": "decimal", "scale": None}, b"x", "b'x'"),
        ("string", {"logicalType": "decimal", "scale": 2}, "1.5", "1.5"),
        ("string", {"logicalType": "uuid"}, "", ""),
        ("string", {"logicalType": "date"}, "soon", "soon"),
        ("string", {"logicalType": {"name": "varchar"}}, "x", "x"),
        ("int", {"logicalType": "date"}, 2**31 - 1, "None"),
        ("int", {"logicalType": "time-millis"}, 86_400_000, "00:00:00"),
        ("long", {"logicalType": "timestamp-millis"}, 2**63 - 1, "None"),
        ("long", {"logicalType": "timestamp-nanos"}, 10**9, "1970-01-01 00:00:01+00:00"),
    ],
)
def test_an_odd_logical_type_or_default_does_not_refuse_the_record(base, more, value, expected):
    enum = {"type": "enum", "name": "E", "symbols": ["A"]}
    schema = record("A", odd={"type": base, **more}, n=["null", "int"], e=enum | {"default": "B"})
    for field in schema["fields"]:
        field["default"] = {"type": ["wrong"]}
    plain = record("A", odd=base, n=["null", "int"], e=enum)
    found = read_avro(schema, plain, {"odd": value, "n": 1, "e": "A"})
    assert (str(found["odd"]), found["n"]) == (expected, 1)
