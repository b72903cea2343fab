"""Bad timestamps, expired offsets, and a deployment that gets its journal later."""

import json
import time
from contextlib import closing

import pytest

from tests.server.support import Client
from tests.servers.deployment import PATIENCE, QUICK_GROUP, Deployment
from tests.servers.support import free_port, wait_until

YEARS = 3e8


@pytest.fixture
def site(kafka_server, redis_url, tmp_path):
    sections = {
        "features": {"text": "text"},
        "model": {"weigh": False},
        "store": {"url": redis_url},
        "kafka": kafka_server.new_config(partitions=2) | {"settings": QUICK_GROUP},
        "feedback": {"max_events": 100},
        "metrics": {"port": 0},
    }
    with closing(Deployment(tmp_path, kafka_server, **sections)) as site:
        yield site


def classes(streamnb, *flags):
    return json.loads(streamnb("inspect", "--json", *flags).out)["classes"]


def produce(site, records):
    """Each is a partition, a time and a value."""
    with site.server.producer() as producer:
        [topic] = site.config.input_topics
        for sent in [
            producer.send(topic, json.dumps(v).encode(), None, None, p, int(t * 1e3))
            for p, t, v in records
        ]:
            sent.get(30)


@pytest.mark.parametrize("shift", [-YEARS, YEARS])
@pytest.mark.parametrize("place", [0, 700])
@pytest.mark.covering
def test_a_replay_is_not_misled_by_one_record(site, streamnb, shift, place):
    start, records = time.time() - 4_000, []
    for n in range(1_500):
        records.append((0, start + n + shift * (n == place), {"id": n, "text": "x"}))
        records.append((1, start + n + 5, {"id": n, "label": "ab"[n % 2]}))
    produce(site, records)
    streamnb("run", "--drain")
    assert sum(classes(streamnb).values()) == 1_500


def test_a_record_dated_years_ahead_holds_nothing_up(site):
    site.configure(site.sections | {"feedback": {"assume": {"a": "a"}}})
    worker, now = site.start(), time.time()
    produce(
        site, [(0, now + YEARS * (n == 3), {"id": n, "text": "x", "label": "a"}) for n in range(9)]
    )
    site.catch_up()
    assert worker.metric("future_records_total") == 1
    assert worker.metric("events_total", outcome="learned") == 9


def test_predictions_are_published_though_the_groups_offsets_have_expired(
    site, streamnb, monkeypatch
):
    produce(site, [(n % 2, time.time(), {"id": n, "text": "x"}) for n in range(10)])
    streamnb("run", "--drain")
    produce(site, [(n % 2, time.time(), {"id": n, "text": "x"}) for n in range(10, 30)])
    with monkeypatch.context() as patch:  # It dies between the store's write and the messages.
        patch.setattr("streamnb.ledger.scoring.score", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            streamnb("run", "--drain")
    assert sum(site.positions().values()) > 10
    site.server.admin.delete_groups([site.config.group_id])
    assert not site.server.committed(site.config.group_id)
    streamnb("run", "--drain")
    assert sorted(one["id"] for one in site.messages("predictions")) == list(range(30))


def test_the_new_topics_are_taken_up_when_they_come(site, streamnb, tmp_path):
    worker, server = site.start(), site.launch("serve", "--port", port := free_port())
    ask, kafka = Client(port).wait(), site.kafka
    card = "4111-1111"  # Digits alone could turn up in a time or a digest.
    said = [
        {"id": n, "text": "x", "label": "ab"[n], "labeler": "xy"[n], "card": card} for n in (0, 1)
    ]
    ask("/v1/events", said, 202)
    site.catch_up()
    assert not any(card.encode() in one.value for one in site.server.read_all(*kafka.input_topics))
    wait_until(lambda: worker.metric("missing_topic") == 2, "the metric")
    assert f"no topic {kafka.commands_topic}" in streamnb("retract", "--labeler", "y", status=1).err
    (tmp_path / "rows.csv").write_text("text,label\nfile,c\n")
    assert "A rebuild will lack" in streamnb("run", "--input", "rows.csv").err
    assert classes(streamnb) == {"a": 1, "c": 1}

    site.server.create_topics([kafka.journal_topic, kafka.commands_topic])
    wait_until(lambda: site.server.read_all(kafka.commands_topic), "the command", timeout=PATIENCE)
    assert "1 replayed" in streamnb("run", "--input", "rows.csv").err

    def is_journalled():
        ask("/v1/decide", {"id": "late", "text": "y"})
        return len(site.server.read_all(kafka.journal_topic)) > 1

    wait_until(is_journalled, "the server", timeout=PATIENCE)
    ask("/v1/events", {"id": "late", "label": "d"}, 202)
    wait_until(lambda: "d" in ask("/v1/model")["classes"], "the worker", timeout=PATIENCE)
    site.stop(worker, server)
    site.configure(site.sections | {"model": {"name": "new", "shadow": True, "weigh": False}})
    streamnb("run", "--drain")
    assert classes(streamnb) == {"a": 1, "c": 1, "d": 1}
    served = json.loads(streamnb("history", "--id", "late", "--json").out)["served"]
    assert (served["model"], len(served["config_hash"])) == ("default", 12)
    assert site.messages("predictions") == site.messages("dead_letter") == []


def test_another_streams_journal_and_commands_are_passed_over(site, streamnb, tmp_path):
    site.server.create_topics([site.kafka.journal_topic, site.kafka.commands_topic])
    produce(site, [(0, time.time(), {"id": 1, "text": "x", "label": "a"})])
    ours = site.sections
    site.configure(ours | {"model": {"name": "other"}, "events": {"label": "verdict"}})
    (tmp_path / "rows.csv").write_text("id,text,verdict\n2,file,c\n")
    streamnb("run", "--input", "rows.csv")
    streamnb("erase", "--id", "1")
    assert all(map(site.server.read_all, (site.kafka.journal_topic, site.kafka.commands_topic)))
    site.configure(ours)
    streamnb("run", "--drain")
    assert (classes(streamnb), site.messages("dead_letter")) == ({"a": 1}, [])


def test_a_topic_that_is_made_again_does_not_overwrite_the_events_that_had_no_id(site, streamnb):
    for label in "ab":
        produce(site, [(0, time.time(), {"text": "x", "label": label})])
        streamnb("recover")
        streamnb("run", "--drain")
        site.server.delete_topics(site.config.input_topics)
        site.server.create_topics(site.config.input_topics, 2)
    assert classes(streamnb) == {"a": 1, "b": 1}
