"""Classes change under running workers, and every rebuild from the topics arrives at the same."""

import json
from contextlib import closing
from random import Random

from streamnb import Classifier
from streamnb.replica.replica import stored_model
from tests.model.contents import assert_same_counts
from tests.server.support import serving
from tests.servers.deployment import PATIENCE, QUICK_GROUP, Deployment
from tests.servers.redis import RedisServer
from tests.servers.support import wait_until

FEATURES = {"text": "text", "size": "gaussian", "v": "vector"}
TENANTS = {"field": "shop"}


def test_changes_hold_under_traffic_and_in_every_rebuild(kafka_server, tmp_path, streamnb):
    random, events = Random(0), []

    def send(labels):
        new = [
            {"id": len(events) + n, "text": f"{label} w{random.randrange(9)}", "label": label}
            | {"shop": random.choice("st"), "size": random.random(), "v": [1, random.random()]}
            for n, label in enumerate(random.choices(labels, k=40))
        ]
        events.extend(new)
        with kafka_server.producer() as producer:
            for one in new:
                value, key = json.dumps(one).encode(), b"%d" % one["id"]
                producer.send(site.config.input_topics[0], value, key)
            producer.flush()

    def assert_is_a_fresh_fit():
        now = {"a": "z", "b": "c", "d": None}
        labels = [now.get(one["label"], one["label"]) for one in events]
        of_s = [one["shop"] == "s" for one in events]
        labels = ["c" if y == "e" and is_s else y for y, is_s in zip(labels, of_s, strict=True)]
        kept = [at for at, label in enumerate(labels) if label and at != erased]
        fresh = Classifier(FEATURES, classes=list("zce"), tenants=TENANTS)
        fresh.learn_many([events[at] for at in kept], [labels[at] for at in kept])
        assert_same_counts(stored_model(site.config).model, fresh._model)

    with RedisServer(tmp_path) as redis:
        sections = {
            "features": FEATURES,
            "model": {"classes": list("abcde")},
            "tenants": TENANTS,
            "store": {"url": redis.url},
            "kafka": kafka_server.new_config(partitions=2, logs=True) | {"settings": QUICK_GROUP},
            "feedback": {},
            "metrics": {"port": 0},
        }
        with closing(Deployment(tmp_path, kafka_server, **sections)) as site:
            workers = [site.start(), site.start()]
            wait_until(lambda: all(one.ready for one in workers), "workers", timeout=PATIENCE)
            send("abcde")
            site.catch_up()
            streamnb("export", "early.jsonl")
            early = redis.dump()
            for words in ("rename a z", "drop d", "merge e c --tenant s"):
                send("abcde")
                streamnb("classes", *words.split())
            with serving(**sections) as ask:
                send("abcde")
                assert not ask("/v1/classes/merge", {"old": "b", "into": "c"})["problems"]
            erased = next(one["id"] for one in events if one["label"] == "b")
            streamnb("erase", "--id", erased, "--tenant", events[erased]["shop"])
            send("abcdez")
            site.catch_up()
            site.stop(*workers)
            assert_is_a_fresh_fit()

            edited = sections | {"model": {"classes": list("zce")}}
            site.configure(edited)
            redis.restart(early)
            streamnb("run", "--drain")
            assert_is_a_fresh_fit()

            streamnb("import", "--rewind", "early.jsonl")
            streamnb("run", "--drain")
            assert_is_a_fresh_fit()

            redis.call("FLUSHALL")
            streamnb("recover")
            streamnb("run", "--drain")
            assert_is_a_fresh_fit()

            site.configure(edited | {"model": edited["model"] | {"name": "next", "shadow": True}})
            streamnb("run", "--drain")
            assert_is_a_fresh_fit()
            assert not site.messages("dead_letter")
