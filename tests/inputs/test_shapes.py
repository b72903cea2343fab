"""`[inputs]`: each topic's own shape."""

import json
from pathlib import Path

import pytest

from streamnb.errors import ConfigError
from tests.evaluation.support import write, write_config
from tests.worker.rig import Message, Rig, configured, fresh_fit

VERDICTS = {"field": "verdict", "map": {"won": "legit", "lost": "fraud"}}
INPUTS = {
    "events": {"root": "after", "id": "$key.order_id", "on_delete": "skip", "role": "events"},
    "chargebacks": {"role": "feedback", "id": "order_id", "label": {"value": "fraud"}},
    "disputes": {"role": "feedback", "id": "$header.order", "label": VERDICTS},
}


def order(number, text, **more):
    return Message({"after": {"text": text, **more}}, b'{"order_id": %d}' % number)


def test_each_topic_is_read_in_its_own_shape(store_url):
    rig = Rig(configured(store_url, inputs=INPUTS, feedback={}))
    deletes = Message({"after": None}, b'{"order_id": 1}'), Message(b"", b"\xff")
    answers = rig.feed(order(1, "cards", label="red"), order(2, "milk"), *deletes)
    assert [answer["id"] for answer in answers] == [1, 2]
    assert rig.outcomes == {"scored": 2, "skipped": 2}

    chargebacks, disputes = rig.beside("chargebacks"), rig.beside("disputes")
    chargebacks.feed({"order_id": 1, "text": "not the order's", "size": "odd"}, {"text": "x"})
    assert chargebacks.letters() == [("bad_value", "feedback needs the id of its event")]
    verdicts = [{"verdict": "WON"}, {"verdict": "pending"}, {"verdict": None}, {"verdikt": "lost"}]
    disputes.feed(*(Message(verdict, headers=[("order", b"2")]) for verdict in verdicts))
    assert disputes.outcomes == {"learned": 1, "skipped": 2, "rejected": 1}
    assert disputes.letters() == [("bad_value", "feedback needs the field 'verdict'")]
    labelled = [{"text": "cards", "label": "fraud"}, {"text": "milk", "label": "legit"}]
    probes = [{"text": "cards not"}]
    assert rig.probabilities(probes) == fresh_fit(labelled, probes)


def test_topics_of_different_shapes_share_a_batch():
    rig = Rig(configured(inputs=INPUTS, feedback={}))
    other, poll = rig.beside("chargebacks"), rig.poll
    other.records = [b"{", b'{"order_id": 2}']
    rig.poll = lambda limit: (own := poll(limit)) and [*own, *other.poll(limit)]
    rig.feed(order(1, "milk"), order(2, "cards"))
    assert rig.outcomes == {"scored": 2, "learned": 1, "rejected": 1}
    assert rig.messages["dead_letters"][0]["source"] == "chargebacks:0:0"


@pytest.mark.parametrize(
    ("field", "message", "expected"),
    [
        ("$key", Message({}, b"o-1"), "o-1"),
        ("$key", Message({}, b'"o-1"'), "o-1"),
        ("$key", Message({"$key": "own"}, b"o-1"), "own"),
        ("$key", Message({}), "events:0:0"),
        ("$key.payload.id", Message({}, b'{"payload": {"id": 5}}'), 5),
        ("$header.ce.id", Message({}, headers=[("ce.id", b"a"), ("ce.id", b"b")]), "b"),
        ("$key", Message({}, b"\xff"), "the key cannot be read"),
        ("$key", Message({}, b'{"id": 5}'), "an id is text or a number, not an object"),
        ("$header.id", Message({}, headers=[("id", b"\xff")]), "surrogate"),
    ],
)
def test_an_id_from_the_key_or_a_header(field, message, expected):
    rig = Rig(configured(events={"id": field}))
    answers = rig.feed(message._replace(value=message.value | {"text": "x"}))
    assert answers[0]["id"] == expected if answers else expected in rig.letters()[0][1]


def test_a_delete_or_a_wrong_root_is_rejected_by_default():
    rig = Rig(configured(inputs={"events": {"root": "after"}}))
    rig.feed({"after": None}, b"", {"text": "x"}, {"after": "{}"})
    causes = ["on_delete", "empty or null", "'after' is missing", "'after' is text"]
    assert all(cause in why for cause, (_, why) in zip(causes, rig.letters(), strict=True))


def test_a_topic_inherits_from_events_and_only_named_topics_are_read():
    config = configured(events={"label": "class"}, inputs={"a": {"id": "key"}})
    assert (config.shapes["a"].label, config.shapes["a"].id) == ("class", "key")
    assert config.input_topics == ["a"]
    assert configured(inputs={"a": {}}, kafka={"input_topics": "b,a"}).input_topics == ["b", "a"]


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ({"format": "avro"}, r"needs a \[registry\]"),
        ({"role": "feedback"}, r"needs a \[feedback\]"),
        ({"label": {"value": "frod"}}, "the nearest is 'fraud'"),
        ({"label": {"map": {"a": "fraud"}}}, "give {value"),
        ({"rot": "after"}, "the nearest valid one is inputs.t.root"),
    ],
)
def test_a_shape_that_cannot_work_is_refused(shape, cause):
    with pytest.raises(ConfigError, match=cause):
        configured(inputs={"t": shape}, model={"classes": ["legit", "fraud"]})


def test_a_file_takes_a_topics_shape(streamnb):
    write_config(features={"text": "text"}, inputs=INPUTS, feedback={})
    dump = write("dump.jsonl", [{"after": {"order_id": 1, "text": "cards"}}, {"after": None}])
    done = streamnb("run", "--input", dump, "--as", "events")
    assert json.loads(done.out)["id"] == 1
    assert done.err.startswith("2 records: 1 scored, 1 skipped")
    Path("table.csv").write_text("order_id,text\n2,milk\n")
    assert json.loads(streamnb("run", "--input", "table.csv", "--as", "events").out)["id"] == "2"
    Path("bank.csv").write_text("order_id,reason\n1,stolen\n2,stolen\n")
    assert "2 learned" in streamnb("run", "--input", "bank.csv", "--as", "chargebacks").err
    assert "nearest is 'events'" in streamnb("explain", dump, "--as", "event", status=2).err
