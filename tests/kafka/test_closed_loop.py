"""A closed loop on real Kafka and Redis: history in event time, several workers, and a shadow."""

import json
from collections import Counter
from contextlib import closing

import pytest

from streamnb.ledger.review_queue import ITEMS
from streamnb.replica.replica import stored_model
from streamnb.stores import open_store
from tests.loop.shop import DAY, SECTIONS, START, WITH_REVIEW, shop
from tests.servers.deployment import PATIENCE, QUICK_GROUP, Deployment
from tests.servers.support import wait_until


@pytest.fixture
def site(kafka_server, redis_url, tmp_path):
    sections = SECTIONS | {
        "model": {"min_labels": 0, "weigh": False},
        "loss": WITH_REVIEW,
        "review": {"actions": ["review"], "capacity": "10/d"},
        "explore": SECTIONS["explore"] | {"share": 0.3},
        "feedback": SECTIONS["feedback"] | {"window": "5d"},
        "store": {"url": redis_url},
        "kafka": kafka_server.new_config(partitions=2, logs=True)
        | {"settings": QUICK_GROUP, "client": "kafka-python"},
        "metrics": {"port": 0},
    }
    with closing(Deployment(tmp_path, kafka_server, **sections)) as site:
        yield site


def produce(site, records):
    with site.server.producer() as producer:
        [topic] = site.config.input_topics
        for number, record in enumerate(records):
            producer.send(topic, json.dumps(record).encode(), partition=number % 2)
        producer.flush()


def weights(config):
    classes = stored_model(config).model.classes
    return dict(zip(classes.listed, classes.weights[classes.order].tolist(), strict=True))


def test_workers_share_a_capacity_and_a_shadow_assumes_what_they_served(site, streamnb):
    payments = [{k: v for k, v in p.items() if "label" not in k} for p in shop(1, 8, 150)]
    workers = [site.start(), site.start()]
    wait_until(lambda: all(worker.ready for worker in workers), "the workers", timeout=PATIENCE)
    produce(site, payments)
    site.catch_up()
    served = {one["id"]: one for one in site.messages("predictions")}
    reviewed = [one for one in payments if served[one["id"]]["decision"] == "review"]
    assert 0 < max(Counter(one["time"] // DAY for one in reviewed).values()) <= 10
    assert {one["id"] for one in site.messages("review")} == {one["id"] for one in reviewed}
    with closing(open_store(site.config)) as store:
        assert store.read({ITEMS: None})[1][ITEMS]

    approved = [one for one in served.values() if one["decision"] == "approve"]
    assert any("explored" in one for one in approved)
    fraud = approved.pop()
    label = {"id": fraud["id"], "label": "fraud", "labeled_at": START + 8 * DAY}
    produce(site, [label] * 2 + [{"id": "x", "retract": True, "labeled_at": START + 15 * DAY}] * 2)
    expected = {
        "legit": sum(1 / p["propensity"] for p in approved),
        "fraud": 1 / fraud["propensity"],
    }
    wait_until(
        lambda: weights(site.config) == pytest.approx(expected),
        "every assumption",
        timeout=PATIENCE,
    )
    site.stop(*workers)

    contrary = {
        "name": "next",
        "shadow": True,
        "fallback": "block",
        "min_labels": 10**9,
        "weigh": False,
    }
    site.configure(site.sections | {"model": contrary})
    streamnb("run", "--drain")
    assert weights(site.config) == pytest.approx(expected)
