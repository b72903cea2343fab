"""What Debezium 3.7 sent for a Postgres table, in each form: see debezium/Record.java."""

import gzip
import json
from base64 import b64decode
from pathlib import Path

import pytest

from streamnb import Classifier, InputError
from streamnb.events.codec import Codec
from streamnb.events.shape import batch_of
from streamnb.ledger.history import history
from streamnb.registry.framing import frame
from streamnb.transports.protocol import Run
from tests.evaluation.support import write_config
from tests.servers.web import answering
from tests.worker.rig import Message, Rig, configured, fresh_fit

_LINES = gzip.decompress((Path(__file__).parent / "debezium/changes.jsonl.gz").read_bytes())
RECORDED = list(map(json.loads, _LINES.splitlines()))
SCHEMAS = sorted(
    {
        part[0]
        for step in RECORDED
        for form in ("avro", "flat avro")
        for part in step[form] or ()
        if part
    }
)
LIFE = list(dict.fromkeys(one["step"] for one in RECORDED if "times" not in one["step"]))
FEATURES = {"memo": "text", "tags": "text", "sizes": "text", "scan": "text", "notes": "text"}
LARGE = {"memo": "gift cards " * 200, "tags": ["gift"] * 300, "sizes": [7] * 600}
WITH_SCHEMA = ["schemas", "avro", "flat schemas", "flat avro"]
FORMS = [*WITH_SCHEMA, "plain", "flat plain"]


def messages(form, *steps):
    def written(part):
        if isinstance(part, list):
            return frame(SCHEMAS.index(part[0])) + b64decode(part[1])
        return (part or "").encode()

    found = (one[form] for step in steps for one in RECORDED if one["step"] == step)
    return [Message(written(value), written(key)) for key, value in filter(None, found)]


@pytest.fixture(scope="module")
def config_for():
    def answer(path, *_):
        return 200, {"schema": SCHEMAS[int(path.partition("?")[0].rpartition("/")[2])]}

    def config_for(form, url="memory://", features=FEATURES, shape=(), **sections):
        own = {"format": "avro" if "avro" in form else "json", "on_delete": "skip"}
        own |= {} if "flat" in form else {"root": "after"}
        inputs = {"events": own | dict(shape)}
        return configured(url, features, inputs=inputs, registry={"url": registry}, **sections)

    with answering(answer) as registry:
        yield config_for


def row_of(config, message):
    run = Run(place="events:0", offsets=[0], values=[message.value], end=1)
    return batch_of([run], Codec(config), 0).events[0]


@pytest.mark.parametrize("form", WITH_SCHEMA)
@pytest.mark.parametrize("step", ["snapshot", "connect times", "nanoseconds times"])
def test_times_and_decimals_are_read_by_their_schemas_names(config_for, form, step):
    expected = {"amount": 12.5, "rate": -0.125, "score": 0.7, "never": None}
    expected |= {"day": "2026-03-07", "days": ["2026-03-07"]}
    expected |= {"at_milli": "13:45:10.500000", "at_micro": "00:00:30"}
    expected |= {"made_milli": "1971-03-07T13:45:10Z", "made_micro": "2026-03-07T13:45:10.250000Z"}
    row = row_of(config_for(form), *messages(form, step))
    assert {name: row[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("form", "step"), [("schemas", "snapshot"), ("avro", "snapshot"), ("plain", "isostring times")]
)
def test_a_time_feature_reads_each_kind_of_column(config_for, form, step):
    hours = ("at_milli", "at_zone", "made_milli", "made_micro", "made_zone")
    features = dict.fromkeys(hours, "time") | {"day": {"type": "time", "part": "weekday"}}
    rig = Rig(config_for(form, features=features))
    other = dict.fromkeys(features, "2026-01-01T01:00Z") | {"label": "fraud"}
    rig.feed(*messages(form, step))
    rig.beside("other").feed(other)
    saturday = dict.fromkeys(features, "2026-01-03T13:00Z") | {"label": "legit"}
    assert rig.probabilities([saturday]) == fresh_fit([saturday, other], [saturday], features)


def test_a_time_of_day_is_on_the_wall_clock_unless_it_has_a_zone():
    model = Classifier({"at": {"type": "time", "zone": "Asia/Tokyo"}})
    model.learn_many([{"at": "2026-06-01T04:00Z"}, {"at": "2026-06-01T13:00Z"}], "ab")
    assert model.predict_many([{"at": at} for at in ("13:45", "04:45:10Z", "13:45Z")]) == [*"aab"]
    with pytest.raises(InputError, match="has no weekday"):
        Classifier({"at": {"type": "time", "part": "weekday"}}).learn_one({"at": "13:45"}, "a")


@pytest.mark.parametrize("form", ["plain", "flat plain"])
@pytest.mark.parametrize("column", ["day", "at_milli", "at_micro", "made_milli"])
def test_with_no_schema_a_number_that_cannot_be_a_time_is_named(config_for, form, column):
    features, [message] = {column: "time", "made_micro": "time"}, messages(form, "snapshot")
    for config in (config_for(form, features=features), config_for(form, shape={"time": column})):
        (rig := Rig(config)).feed(message)
        [(reason, why)] = rig.letters()
        assert (reason, f"'{column}'" in why, "send schemas" in why) == ("bad_value", True, True)
    lenient = Rig(config_for(form, features=features, shape={"on_bad_value": "missing"}))
    lenient.feed(message)
    assert (lenient.outcomes, lenient.reports[0].ignored) == ({"learned": 1}, {column: 1})


@pytest.mark.parametrize("form", FORMS)
def test_an_unchanged_large_column_is_missing_or_has_its_earlier_value(config_for, form):
    row = row_of(config_for(form), *messages(form, "label"))
    assert [row[name] for name in FEATURES] == [None] * 5

    for role in ("any", "events"):
        rig = Rig(config := config_for(form, shape={"role": role}, feedback={}))
        rig.feed(*messages(form, "insert", "label", "edit"))
        event = history(config, rig.store, "2", None).event
        assert {name: event[name] for name in LARGE} == LARGE
        assert "debezium" not in str(event)


def test_a_placeholder_takes_the_value_that_the_row_had_before(config_for):
    change = json.loads(messages("plain", "full label")[0].value)
    change["after"]["memo"] = "__debezium_unavailable_value"
    row = row_of(config_for("plain"), Message(json.dumps(change).encode()))
    assert row["memo"] == LARGE["memo"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("sections", [{}, {"feedback": {}}])
@pytest.mark.parametrize("id_field", ["id", "absent"])
def test_a_row_is_learned_once_however_often_it_comes(config_for, form, sections, id_field):
    rig = Rig(config_for(form, shape={"id": id_field}, **sections))
    rig.feed(*messages(form, *LIFE))
    assert (rig.counts(), rig.letters()) == ({"legit": 2, "fraud": 2}, [])
    assert (rig.outcomes["learned"], rig.outcomes["repeated"]) == (4, 6)


def test_it_is_learned_once_across_workers_but_each_table_has_its_own_keys(config_for, store_url):
    rig = Rig(config_for("plain", store_url, events={"root": "after"}))
    for message in messages("plain", *LIFE):
        rig.feed(message)
    (again := rig.restarted(rig.config)).feed(*messages("plain", "second snapshot"))
    assert again.outcomes == {"repeated": 3}
    (other := rig.beside("other")).feed(*messages("plain", "second snapshot"))
    assert other.outcomes == {"learned": 3}


def test_a_table_with_no_key_goes_by_the_row_as_it_was_before(config_for):
    rig = Rig(config_for("plain", shape={"id": "absent"}))
    rig.feed(*(one.value for one in messages("plain", "full insert", "full label", "full edit")))
    assert rig.counts() == {"fraud": 1}


def test_a_new_snapshot_does_not_overrule_a_later_label(config_for):
    rig = Rig(config_for("plain", feedback={}))
    rig.feed(*messages("plain", "snapshot"))
    (reviewer := rig.beside("reviews")).now += 1
    reviewer.feed({"id": 1, "label": "fraud", "labeler": "ann"})
    rig.now += 2
    rig.feed(messages("plain", "second snapshot")[0])
    assert rig.counts() == {"fraud": 1}


@pytest.mark.parametrize("root", ["after", "payload.after"])
@pytest.mark.parametrize("id_field", ["id", "ID", "$key.id", "$key.payload.id"])
def test_a_delete_in_connects_wrapper_erases_its_row(config_for, root, id_field):
    shape = {"root": root, "id": id_field, "on_delete": "erase"}
    rig = Rig(config := config_for("schemas", shape=shape, feedback={}))
    [answer] = rig.feed(*messages("schemas", "insert", "insert labelled", "delete"))
    assert (answer["id"], rig.outcomes["erased"], rig.counts()) == (2, 1, {})
    assert history(config, rig.store, "3", None).state == "erased"
    rig.feed(*messages("schemas", "tombstone"))
    assert rig.letters() == []


@pytest.mark.parametrize("form", ["schemas", "plain", "avro"])
def test_a_tombstone_alone_erases_the_row_that_its_key_names(config_for, form):
    rig = Rig(config_for(form, shape={"on_delete": "erase"}, feedback={}))
    rig.feed(*messages(form, "insert labelled", "tombstone"))
    assert (rig.outcomes, rig.counts()) == ({"learned": 1, "erased": 1}, {})


@pytest.mark.parametrize(("on_delete", "outcome"), [("erase", "erased"), ("reject", "rejected")])
def test_a_delete_that_was_rewritten_as_a_row_is_a_delete(config_for, on_delete, outcome):
    rig = Rig(config_for("flat plain", shape={"on_delete": on_delete}, feedback={}))
    row = json.loads(messages("flat plain", "insert labelled")[0].value)
    del row["__op"]
    rig.feed(row | {"__deleted": "false"}, row | {"__deleted": "true"})
    assert rig.outcomes == {"learned": 1, outcome: 1}


def flat_with_no_op(step, *headers):
    [message] = messages("flat plain", step)
    row = json.loads(message.value)
    op = row.pop("__op").encode()
    return Message(row, message.key, [(name, value or op) for name, value in headers])


def test_a_flattened_row_may_say_in_its_headers_what_it_is(config_for):
    rig = Rig(config_for("flat plain"))
    rig.feed(*(flat_with_no_op(step, ("__op", None)) for step in ("label", "edit")))
    assert rig.outcomes == {"learned": 1, "repeated": 1}

    rig = Rig(config_for("flat plain", features={"day": "time"}))
    rig.feed(flat_with_no_op("snapshot", ("__debezium.context.connectorName", b"postgresql")))
    assert "send schemas" in rig.letters()[0][1]


@pytest.mark.parametrize("column", ["memo", "scan"])
def test_a_placeholder_is_missing_in_a_row_that_has_no_other_sign_of_debezium(config_for, column):
    row = {"id": 2, column: flat_with_no_op("label").value[column]}
    assert row_of(config_for("flat plain"), Message(json.dumps(row).encode()))[column] is None


def test_a_null_in_connects_wrapper_is_a_delete(config_for):
    rig = Rig(
        config_for("flat schemas", shape={"id": "$key.id", "on_delete": "erase"}, feedback={})
    )
    [row] = messages("flat schemas", "insert labelled")
    assert rig.feed(row, Message(json.loads(row.value) | {"payload": None}, row.key)) == []
    assert (rig.outcomes["erased"], rig.counts()) == (1, {})


def test_an_update_corrects_the_label_where_there_is_a_ledger(config_for):
    rig, [update] = Rig(config_for("plain", feedback={})), messages("plain", "edit labelled")
    rig.feed(*messages("plain", "insert labelled"))
    rig.feed(update._replace(value=update.value.replace(b'"legit"', b'"fraud"')))
    assert rig.counts() == {"fraud": 1}


def test_a_column_named_payload_is_not_connects_wrapper(config_for):
    [message] = messages("schemas", "insert labelled")
    renamed = Message(message.value.replace(b'"memo"', b'"payload"'))
    assert row_of(config_for("schemas", features={"payload": "text"}), renamed)["payload"] == "milk"


def test_a_dump_of_the_topic_is_learned_once_too(streamnb):
    write_config(features=FEATURES, inputs={"orders": {"root": "after", "on_delete": "skip"}})
    values = filter(None, (one.value for one in messages("schemas", *LIFE)))
    Path("dump.jsonl").write_bytes(b"\n".join(values))
    assert "4 learned" in streamnb("run", "--input", "dump.jsonl", "--as", "orders").err
    assert "version 4" in streamnb("run", "--input", "dump.jsonl", "--as", "orders").err
