"""Several input topics: their balance over the workers, and their order in time."""

import json
from collections import Counter
from contextlib import ExitStack, closing

import pytest

from streamnb.replica.replica import stored_model
from tests.kafka.rig import numbered
from tests.servers.deployment import QUICK_GROUP, Deployment
from tests.servers.support import wait_until
from tests.tiers import long


def two_topics(rig, partitions):
    names = [f"{rig.topic}.{name}" for name in ("busy", "quiet")]
    rig.server.create_topics(names, partitions)
    rig._topics += names
    return names


@pytest.mark.covering
def test_each_topic_spreads_over_the_workers_and_nothing_is_repeated(new_rig, client, delivery):
    rig = new_rig(client=client, delivery=delivery)
    names = two_topics(rig, 4)
    echoes = [rig.echo(drain=False, input_topics=names) for _ in range(2)]
    rig.server.produce(names[0], numbered(0, 2_000))

    def held(echo):
        return Counter(topic for topic, _ in echo.transport.status().lag)

    with ExitStack() as stack:
        stack.enter_context(echoes[0].running(limit=10, pause=0.01))
        wait_until(lambda: echoes[0].learned, "the first to begin")
        stack.enter_context(echoes[1].running())
        wait_until(lambda: all(held(echo) == dict.fromkeys(names, 2) for echo in echoes), "balance")
        wait_until(lambda: sum(len(echo.learned) for echo in echoes) == 2_000, "the records")
    assert sorted(rig.output()) == sorted(numbered(0, 2_000))


@pytest.mark.parametrize(("workers", "client"), [long(1, "kafka-python"), (3, "confluent")])
def test_a_replay_five_times_the_ledger_finds_every_labels_event(
    new_rig, redis_url, tmp_path, workers, client
):
    """Each label comes 300 events after its own. The whole backlog is older than the window."""
    rig = new_rig(client=client, settings=QUICK_GROUP)
    names = two_topics(rig, 3)
    with rig.server.producer() as producer:
        for n in range(10_000):
            event, label = {"id": n, "text": f"only{n}"}, {"id": n, "label": "ab"[n % 2]}
            for topic, record, second in [(names[0], event, n), (names[1], label, n + 300)]:
                if record is event or n % 5 == 0:
                    at = (10**9 + second) * 1_000
                    producer.send(topic, json.dumps(record).encode(), timestamp_ms=at)
    sections = {"features": {"text": "text"}, "store": {"url": redis_url}}
    sections |= {"kafka": rig.kafka | {"input_topics": names}, "feedback": {"max_events": 2_000}}
    with closing(Deployment(tmp_path, rig.server, **sections)) as site:
        for worker in [site.start("--drain") for _ in range(workers)]:
            worker.ends_with(0)
        assert site.messages("dead_letter") == []
        assert stored_model(site.config).model.classes.labels.tolist() == [1_000, 1_000]
