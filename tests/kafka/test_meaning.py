"""An encoder behind both doors: a topic, and a server that writes a journal."""

import json
from contextlib import closing

import pytest

from tests.model.test_meaning import CLASSES, FEATURES, LABELLED
from tests.server.support import serving
from tests.servers.deployment import QUICK_GROUP, Deployment

pytestmark = pytest.mark.slow


def test_names_alone_decide_and_a_shadow_learns_what_came_by_either_door(
    kafka_server, redis_url, tmp_path, streamnb
):
    sections = {
        "features": FEATURES,
        "model": {"classes": CLASSES},
        "store": {"url": redis_url},
        "kafka": kafka_server.new_config(logs=True) | {"settings": QUICK_GROUP},
        "feedback": {},
        "metrics": {"port": 0},
    }
    with closing(Deployment(tmp_path, kafka_server, **sections)) as site:
        with kafka_server.producer() as producer:
            for event in ({"id": "first", "text": "I want my money back"}, *LABELLED[::3]):
                producer.send(site.config.input_topics[0], json.dumps(event).encode()).get(30)
        streamnb("run", "--drain")
        assert [one["decision"] for one in site.messages("predictions")] == ["refund-request"]
        with serving(**sections) as client:
            for event in LABELLED[1::3]:
                answer = client("/v1/decide", {"id": event["id"], "text": event["text"]})
                assert answer["decision"] == event["label"]
                client("/v1/events", {"id": event["id"], "label": event["label"]}, 202)
            assert "~vector" not in json.dumps(client(f"/v1/events/{LABELLED[1]['id']}"))
        streamnb("run", "--drain")
        probes = tmp_path / "probes.jsonl"
        probes.write_text("".join(json.dumps({"text": e["text"]}) + "\n" for e in LABELLED[2::3]))
        live = streamnb("explain", probes.name, "--json").out
        site.configure(sections | {"model": {"classes": CLASSES, "name": "next", "shadow": True}})
        streamnb("run", "--drain")
        assert json.loads(streamnb("inspect", "--json").out)["classes"] == dict.fromkeys(CLASSES, 2)
        rebuilt = streamnb("explain", probes.name, "--json").out
    live, rebuilt = (
        [json.loads(line)["log_odds"] for line in one.splitlines()] for one in (live, rebuilt)
    )
    # A quantised encoder's vectors depend a little on their batch.
    assert rebuilt == pytest.approx(live, rel=0.1)
    assert len(live) == 3
