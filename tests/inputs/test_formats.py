"""Avro, Protobuf and framed JSON, against a real registry."""

import json
import random
import sys
import tracemalloc
from base64 import b64encode

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from streamnb.errors import ConfigError, InputError
from streamnb.registry import avro, protobuf
from streamnb.registry.client import Schema
from tests.inputs.orders import FEATURES, as_json, avro_writer, orders, record, writer
from tests.servers.support import make_certificates
from tests.servers.web import answering
from tests.worker.rig import Message, Rig, configured

FORMATS = ["avro", "protobuf", "json"]
HUGE = b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f"
"""2⁶² − 1 as Avro writes it."""


def rig_for(url, format_name, features=FEATURES, shape=(), **sections):
    inputs = {"events": {"format": format_name, **dict(shape)}}
    sections.setdefault("registry", {"url": url})
    return Rig(configured(features=features, inputs=inputs, **sections))


def answers(predictions):
    return [(one["id"], one["probabilities"]) for one in predictions]


@pytest.mark.parametrize("format_name", FORMATS)
def test_the_same_events_give_the_same_predictions(registry_server, format_name):
    rig, plain = rig_for(registry_server, format_name), Rig(configured(features=FEATURES))
    found = rig.feed(*map(writer(registry_server, format_name), orders(200)))
    assert rig.letters() == []
    assert len(found) == 100
    assert answers(found) == answers(plain.feed(*map(as_json, orders(200))))


def test_a_schema_changes_in_mid_topic_and_the_id_is_in_an_avro_key(registry_server):
    old = avro_writer(registry_server, record("A", n="int", label="string"))
    new = avro_writer(registry_server, record("A", memo="string", n="double", label="string"))
    key = avro_writer(registry_server, record("Key", order_id="long"), MessageField.KEY)
    shape, features = {"id": "$key.order_id"}, {"memo": "text", "n": "categorical"}
    rig = rig_for(registry_server, "avro", features, shape)
    [answer] = rig.feed(
        old({"n": 1, "label": "a"}),
        new({"memo": "x", "n": 2.0, "label": "b"}),
        Message(old({"n": 2, "label": ""}), key({"order_id": 7})),
    )
    assert (answer["id"], answer["probabilities"]["b"]) == (7, pytest.approx(2 / 3))


@pytest.mark.parametrize("format_name", FORMATS)
def test_a_damaged_or_foreign_message_is_a_dead_letter(registry_server, format_name):
    good = writer(registry_server, format_name)(orders(2)[1])
    other = writer(registry_server, FORMATS[format_name == "avro"])(orders(1)[0])
    rig = rig_for(registry_server, format_name)
    bad = {
        good[:-3]: "valid JSON" if format_name == "json" else "cut short",
        b"\0\0\1\0\0" + good[5:]: "does not know the schema id 65536",
        b"\0\xff\xff\xff\xff" + good[5:]: "does not know the schema id",
        other: "looks like a registry-framed message",
        b"plain words": "valid JSON" if format_name == "json" else "begins with a zero byte",
    }
    assert len(rig.feed(*bad, good)) == 1
    for (reason, message), cause in zip(rig.letters(), bad.values(), strict=True):
        assert (reason, cause in message) == ("malformed", True), message

    draw, mutants = random.Random(1), [bytearray(good) for _ in range(2_000)]
    for mutant in mutants:
        for _ in range(draw.randint(1, 4)):
            mutant[draw.randrange(5, len(good))] = draw.choice([0, 255, draw.randrange(256)])
    rig.feed(*map(bytes, mutants))
    assert sum(rig.outcomes.values()) == 2_006


def test_json_reading_of_avro_says_so_and_framed_json_needs_no_registry():
    rig = Rig(configured())
    assert len(rig.feed(b"\0\0\0\0\7\x02\xff\xfe", b'\0\0\0\0\7{"text": "x"}')) == 1
    assert "this looks like a registry-framed message" in rig.letters()[0][1]


@pytest.mark.parametrize(
    ("kind", "payload", "cause"),
    [
        ("string", HUGE + b"abc", "cut short"),
        ({"type": "array", "items": "int"}, HUGE + b"\2\2", "cut short"),
        ({"type": "map", "values": "null"}, HUGE + b"\2a", "cut short"),
        ({"type": "array", "items": "null"}, HUGE, "no bound"),
        ({"type": "array", "items": record("Nothing", n="null")}, HUGE, "no bound"),
        (["null", "A"], b"\2" * 1_000_000 + b"\0", "recursion"),
        ({"type": "bytes", "logicalType": "decimal"}, b"\x80\x80\x40" + b"9" * 2**19, "longer"),
        ("int", b"\2\2", "left over"),
    ],
    ids=range(8),
)
def test_a_few_bytes_of_avro_cannot_cost_much(kind, payload, cause):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            avro.reader(Schema("avro", json.dumps(record("A", x=kind)), {}))(payload)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_protobuf_as_text_with_types_that_a_registry_takes_for_granted(monkeypatch):
    monkeypatch.setenv("TMPDIR", "/nowhere")
    text = """syntax = "proto3";
        import "confluent/meta.proto"; import "confluent/type/decimal.proto";
        import "google/type/date.proto"; import "a/b.proto";
        message A {
          confluent.type.Decimal price = 1 [(confluent.field_meta) = {doc: "net"}];
          google.type.Date day = 2; map<int32, B> by_size = 3; repeated B many = 4;
          oneof either { int32 left = 5; int32 right = 6; }
        }"""
    fields = " ".join(f"int32 f{n} = {n};" for n in range(1, 40))
    other = {"a/b.proto": f'syntax = "proto3"; message B {{ {fields} }}'}
    read = protobuf.reader(Schema("protobuf", text, other))
    event = read(b"\0\n\6\n\2\4\xe2\x18\2\x12\7\x08\xea\x0f\x10\1\x18\2\x1a\2\x08\3\x28\0")
    assert (str(event["price"]), str(event["day"])) == ("12.50", "2026-01-02")
    assert (event["by_size"]["3"]["f1"], event["left"], event["right"]) == (0, 0, None)
    for payload, cause in [
        (b"\0" + b"\x22\0" * 400_000, "larger than 1 MiB"),
        (b"\0\n\xff\xff\xff\xff\7", "cut short"),
        (b"\2\x10", "no message type"),
        (HUGE, "indexes"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(payload)
    with pytest.raises(InputError, match="schema cannot be used"):
        protobuf.reader(Schema("protobuf", text, {}))


def test_a_registry_that_is_away_loses_nothing_and_makes_no_dead_letter(tmp_path):
    schema = {"schema": json.dumps(record("A", memo="string"))}
    replies = [(500, {}), (404, {"error_code": 404}), (401, {}), (200, "a proxy's page")]
    logins, certificates = [], make_certificates(tmp_path)

    def answer(path, headers, _):
        logins.append((path, headers["Authorization"]))
        return replies.pop() if replies else (200, schema)

    with answering(answer, certificates) as url:
        registry = {"url": url.replace("//", "//me:p%40ss@"), "ssl_ca_file": certificates.ca}
        rig = rig_for(url, "avro", registry=registry)
        assert len(rig.feed(*[b"\0\0\0\0\1\2x"] * 3)) == 3
    assert (rig.outages, rig.letters()) == (["registry"] * 4, [])
    login = f"Basic {b64encode(b'me:p@ss').decode()}"
    assert logins == [("/schemas/ids/1?subject=events-value", login)] * 5

    rig.outage = lambda *_: rig.worker.stop()
    rig.feed(b"\0\0\0\0\2\2x")
    assert (rig.cursor, rig.letters()) == (3, [])


def test_predictions_in_avro_are_read_by_confluents_deserializer(registry_server):
    output = {"copy": ["user.country", "items", "amount"], "reasons": 2, "stamp": True}
    sections = {"features": FEATURES, "registry": {"url": registry_server}}
    as_avro, plain = (
        Rig(configured(**sections, output=output | {"format": name})).feed(
            *map(as_json, orders(20))
        )
        for name in ("avro", "json")
    )
    read = AvroDeserializer(SchemaRegistryClient({"url": registry_server}))
    where = SerializationContext("streamnb.predictions", MessageField.VALUE)
    assert len(plain) == 10
    for message, expected in zip(as_avro, plain, strict=True):
        found = read(message, where)
        found["fields"]["items"] = json.loads(found["fields"]["items"])
        differing = dict.fromkeys(
            ("ignored", "tenant", "novelty", "propensity", "explored", "instead_of")
        )
        differing["id"] = str(expected["id"])
        assert found == expected | differing | {"model_epoch": found["model_epoch"]}


@pytest.mark.parametrize(("format_name", "library"), [("avro", "fastavro"), ("protobuf", "google")])
def test_a_missing_extra_is_named(monkeypatch, format_name, library):
    monkeypatch.delitem(sys.modules, f"streamnb.registry.{format_name}")
    for name in [name for name in sys.modules if name.partition(".")[0] == library]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ConfigError, match=rf"streamnb\[{format_name}\]"):
        rig_for("http://127.0.0.1:1", format_name)
