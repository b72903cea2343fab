"""`streamnb run` as real processes, between a real Kafka and a real Redis."""

import gzip
import json
import random
from base64 import b64decode
from collections import Counter
from contextlib import ExitStack, closing
from math import log
from statistics import fmean

import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB

from streamnb.model.tokens.tokenizer import prepare, tokenize
from tests.kafka.rig import CLIENTS
from tests.servers.deployment import PATIENCE, QUICK_GROUP, Deployment
from tests.servers.redis import RedisServer
from tests.servers.running_kafka import PASSWORD
from tests.servers.support import free_port, wait_until

SQLITE = ("--store", "sqlite:///other.db")


@pytest.fixture
def deploy(kafka_server, redis_url, tmp_path_factory, streamnb, monkeypatch):
    class Site(Deployment):
        def call(self, *arguments):
            """What a command prints. It runs in this process, which spares a start."""
            with monkeypatch.context() as patch:
                patch.chdir(self.folder)
                patch.setenv("STREAMNB_METRICS__PORT", "0")
                return streamnb(*arguments).out

    with ExitStack() as stack:

        def deploy(partitions=1, kafka=(), **sections):
            topics = kafka_server.new_config(partitions, logs=True)
            defaults = {
                "model": {"name": topics["group_id"]},
                "features": {"text": "text"},
                "store": {"url": redis_url},
                "kafka": topics | dict(kafka),
            }
            site = Site(tmp_path_factory.mktemp("site"), kafka_server, **defaults | sections)
            return stack.enter_context(closing(site))

        yield deploy


def write(path, events):
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


def produce(site, *events):
    values = [e if e is None or isinstance(e, bytes) else json.dumps(e).encode() for e in events]
    site.server.produce(site.kafka.input_topics[0], values)


def until(condition, what):
    return wait_until(condition, what, timeout=PATIENCE, interval=0.05)


def counts(site, *store):
    lines = map(json.loads, site.call("export", "-", *store).splitlines())
    rows = [line for line in lines if line.get("table") in ("classes", "counts/text")]
    classes = rows[0]["value"]
    tokens = {row["key"]: row["by_class"] for row in rows if row["key"]}
    return dict(zip(classes["names"], classes["labels"], strict=True)), tokens


def test_two_workers_agree_with_a_run_over_files_and_with_scikit_learn(deploy, data_dir):
    with gzip.open(data_dir / "sms.jsonl.gz", "rt") as file:
        events = list(map(json.loads, file))
    labelled = events[:4_000]
    unlabelled = [{"id": event["id"], "text": event["text"]} for event in events[4_000:]]
    site = deploy(partitions=4, model={"weigh": False})
    workers = [site.start(), site.start()]
    until(lambda: all(" took " in worker.log for worker in workers), "both to hold partitions")
    site.call("send", write(site.folder / "labels.jsonl", labelled))
    site.catch_up()
    until(lambda: all(worker.metric("model_version") == 4_000 for worker in workers), "replicas")
    site.call("send", write(site.folder / "rest.jsonl", unlabelled))
    site.catch_up()
    assert all(worker.metric("events_total", outcome="scored") for worker in workers)
    site.stop(*workers)

    site.call("run", "--input", "labels.jsonl", *SQLITE)
    over_files = site.call("run", "--input", "rest.jsonl", *SQLITE).splitlines()
    words = CountVectorizer(analyzer=lambda event: tokenize([prepare(event["text"])]).to_bytes())
    labels = [event["label"] for event in labelled]
    prior = [(labels.count(name) + 1) / (len(labels) + 2) for name in ("ham", "spam")]
    reference = MultinomialNB(class_prior=prior).fit(words.fit_transform(labelled), labels)
    expected = reference.predict_proba(words.transform(unlabelled))

    predictions = site.messages("predictions")
    found = {prediction["id"]: prediction["probabilities"] for prediction in predictions}
    assert len(predictions) == len(found) == len(unlabelled) == 1_574
    for event, line, (ham, spam) in zip(unlabelled, over_files, expected, strict=True):
        assert found[event["id"]] == pytest.approx(json.loads(line)["probabilities"], abs=1e-9)
        assert found[event["id"]] == pytest.approx({"ham": ham, "spam": spam}, abs=1e-9)

    summaries = site.messages("metrics")
    assert len({summary["worker"] for summary in summaries if summary["final"]}) == 2
    outcomes = sum((Counter(summary["events"]) for summary in summaries), Counter())
    assert outcomes == {"learned": 4_000, "scored": 1_574}


@pytest.mark.long
def test_late_labels_by_id_through_two_workers_equal_a_fresh_fit(deploy, data_dir):
    with gzip.open(data_dir / "sms.jsonl.gz", "rt") as file:
        events = list(map(json.loads, file))
    site = deploy(partitions=4, feedback={})
    workers = [site.start(), site.start()]
    until(lambda: all(" took " in worker.log for worker in workers), "both to hold partitions")
    asked = [{"id": event["id"], "text": event["text"]} for event in events]
    site.call("send", write(site.folder / "events.jsonl", asked))
    # Without a key, a label lands on any partition, so it may reach the other worker, or be first.
    wrong = [{"id": e["id"], "label": "spam", "labeled_at": "2020-01-01"} for e in events[::7]]
    produce(site, *wrong, *({"id": event["id"], "label": event["label"]} for event in events))
    site.catch_up()
    assert all(worker.metric("events_total", outcome="scored") for worker in workers)
    site.stop(*workers)

    site.call("run", "--input", write(site.folder / "labelled.jsonl", events), *SQLITE)
    assert counts(site) == counts(site, *SQLITE)
    assert counts(site)[0] == {"ham": 4_827, "spam": 747}
    assert len({prediction["id"] for prediction in site.messages("predictions")}) == len(events)


@pytest.mark.long
def test_the_default_model_decides_well_after_a_kill_and_a_bad_labeler(deploy, data_dir):
    with gzip.open(data_dir / "sms.jsonl.gz", "rt") as file:
        events = list(map(json.loads, file))
    other = {"ham": "spam", "spam": "ham"}
    bad = [one | {"label": other[one["label"]], "labeler": "bad"} for one in events[3_000:3_300]]
    site = deploy(partitions=2, kafka={"settings": QUICK_GROUP}, feedback={})
    produce(site, *events[:3_000])
    worker = site.start(STREAMNB_WORKER__BATCH_SIZE="2")
    until(lambda: sum(site.positions().values()) > 100, "it to begin")
    worker.kill()
    worker = site.start()

    def quality(probes):
        site.catch_up()
        produce(site, *({"id": one["id"], "text": one["text"]} for one in probes))
        site.catch_up()
        made = {one["id"]: one for one in site.messages("predictions")}
        right = fmean(made[one["id"]]["decision"] == one["label"] for one in probes)
        return right, fmean(-log(made[one["id"]]["probabilities"][one["label"]]) for one in probes)

    site.catch_up()
    produce(site, *bad)
    assert quality(events[3_300:4_300])[0] >= 0.95
    assert "Withdrew 300" in site.call("retract", "--labeler", "bad")
    accuracy, log_loss = quality(events[4_300:])
    site.stop(worker)
    assert accuracy >= 0.985
    assert log_loss < 0.04


def test_a_killed_worker_ends_with_the_counts_of_an_undisturbed_run(deploy):
    draw = random.Random(1)
    events = [
        {"text": f"only{n} common{draw.randrange(50)}", "label": draw.choice("ab")}
        for n in range(10_000)
    ]
    site = deploy(partitions=2, kafka={"settings": QUICK_GROUP})
    produce(site, *events)
    worker = site.start(STREAMNB_WORKER__BATCH_SIZE="2")
    until(lambda: sum(site.positions().values()) > 100, "it to begin")
    worker.kill()
    assert sum(site.positions().values()) < len(events)

    site.start("--drain").ends_with(0)
    site.call("run", "--input", write(site.folder / "all.jsonl", events), *SQLITE)
    assert counts(site) == counts(site, *SQLITE)
    assert sum(counts(site)[0].values()) == len(events)


@pytest.mark.parametrize("client", CLIENTS)
def test_poison_becomes_dead_letters_and_its_neighbours_are_handled(deploy, client):
    site = deploy(
        kafka={"client": client}, model={"classes": ["a", "b"]}, output={"originals": True}
    )
    roomy = {"max.message.bytes": str(4 << 20)}
    site.server.delete_topics(site.kafka.input_topics)
    site.server.create_topics(site.kafka.input_topics, settings=roomy)
    oversized = json.dumps({"text": "x" * (2 << 20)}).encode()
    poison = [
        (b'{"text": ', "malformed", "not valid JSON"),
        (b'{"text": "\xff"}', "not_utf8", "byte 11 is 0xff"),
        (None, "malformed", "empty or null"),
        (b'{"text": {"a": 1}}', "bad_value", "'text'"),
        (b'{"text": "x", "label": "c\\u001b[31m"}', "unknown_label", "'c\\x1b[31m'"),
        (oversized, "too_large", "1 MiB"),
    ]
    records = []
    for number, (value, *_) in enumerate(poison):
        records += [{"text": "good", "label": "a"}, value, {"id": number, "text": "good"}]
    with site.server.producer() as producer:  # A null value needs a key.
        for record in records:
            value = json.dumps(record).encode() if isinstance(record, dict) else record
            producer.send(site.kafka.input_topics[0], value, b"key").get(30)
    worker = site.start("--drain").ends_with(0)

    letters = site.messages("dead_letter")
    for number, (letter, (value, reason, cause)) in enumerate(zip(letters, poison, strict=True)):
        assert letter["source"] == f"{site.kafka.input_topics[0]}:0:{3 * number + 1}"
        assert letter["reason"] == reason
        assert cause in letter["message"]
        assert b64decode(letter["original_base64"]) == (value or b"")[:700_000]
        assert letter["truncated"] == (value is oversized)
    assert [prediction["id"] for prediction in site.messages("predictions")] == list(range(6))
    assert "stopped at model version 6" in worker.log
    assert "\x1b" not in worker.log


def test_what_is_missing_at_the_start_is_named_in_one_line(deploy):
    site, closed = deploy(), f"127.0.0.1:{free_port()}"
    cases = [({"STREAMNB_STORE__URL": f"redis://{closed}"}, ["Redis", closed])]
    for client in ({"STREAMNB_KAFKA__CLIENT": name} for name in CLIENTS):
        cases += [
            (client | {"STREAMNB_KAFKA__BOOTSTRAP_SERVERS": closed}, ["Kafka", closed]),
            (client | {"STREAMNB_KAFKA__INPUT_TOPICS": "absent"}, ["no topic absent"]),
        ]
    for worker, named in [(site.start(**variables), named) for variables, named in cases]:
        [line] = worker.ends_with(1).log.splitlines()
        assert all(name in line for name in named), line


def test_workers_outwait_a_redis_outage_that_costs_them_their_place_in_the_group(
    deploy, kafka_server, tmp_path
):
    def members(site):
        [group] = kafka_server.admin.describe_groups([site.config.group_id]).values()
        return group["members"]

    with RedisServer(tmp_path) as redis:
        settings = QUICK_GROUP | {"max.poll.interval.ms": 3_000}
        sites = [
            deploy(kafka={"client": client, "settings": settings}, store={"url": redis.url})
            for client in CLIENTS
        ]
        workers = [site.start() for site in sites]
        until(lambda: all(worker.ready for worker in workers), "them to join")
        redis.stop()
        for site in sites:
            produce(site, {"text": "x", "label": "a"}, {"id": 1, "text": "x"})
        until(lambda: not any(map(members, sites)), "them to be put out")
        assert all(worker.waits_for("store") for worker in workers)
        assert all(worker.metric("outage", part="store") for worker in workers)
        redis.start()
        for site, worker in zip(sites, workers, strict=True):
            site.catch_up()
            assert {(p["id"], p["model_version"]) for p in site.messages("predictions")} == {(1, 1)}
            until(lambda one=worker: one.ready, "it to be ready again")


def test_a_running_worker_follows_a_replaced_model(deploy):
    site = deploy()
    worker = site.start()
    produce(site, {"text": "x", "label": "old"}, {"text": "x"})
    other = write(site.folder / "other.jsonl", [{"text": "x", "label": "new"}])
    site.call("run", "--input", other, *SQLITE)
    site.call("export", "snapshot.jsonl", *SQLITE)
    site.catch_up()
    site.call("import", "--replace", "snapshot.jsonl")
    produce(site, {"text": "x"})
    site.catch_up()
    site.stop(worker)
    before, after = site.messages("predictions")
    assert (before["probabilities"], after["probabilities"]) == ({"old": 1}, {"new": 1})
    assert before["model_epoch"] != after["model_epoch"]


def test_late_labels_reviews_and_unmatched_feedback_go_through_kafka(deploy):
    sections = {"feedback": {"max_events": 2}, "review": {"audit_share": 1.0}}
    site = deploy(kafka={"delivery": "exactly_once"}, **sections)
    worker = site.start()
    produce(site, {"id": "stray", "label": "a"}, {"id": 1, "text": "x"}, {"id": 1, "label": "b"})
    site.catch_up()
    produce(site, {"id": 2, "text": "y", "label": "a"}, *({"id": n, "label": "a"} for n in (8, 9)))
    until(lambda: worker.metric("rejects_total", reason="unmatched_feedback"), "a dead letter")
    site.stop(worker)
    assert [letter["reason"] for letter in site.messages("dead_letter")] == ["unmatched_feedback"]
    assert [review["event"] for review in site.messages("review")] == [{"text": "x"}]
    assert counts(site) == ({"a": 1, "b": 1}, {"x": {"b": 1}, "y": {"a": 1}})


@pytest.mark.parametrize("client", CLIENTS)
def test_secrets_appear_in_no_log_error_metric_or_export(deploy, kafka_server, tmp_path, client):
    secret, wrong = "redis-sesame-0815", "wrong-sesame-1234"
    with RedisServer(tmp_path, f"requirepass {secret}", password=secret) as redis:
        site = deploy(
            kafka=kafka_server.login("SASL_SSL") | {"client": client},
            store={"url": f"redis://:{secret}@{redis.address}"},
            log={"level": "debug"},
        )
        worker = site.start()
        refused = [
            site.start(STREAMNB_KAFKA__SASL_PASSWORD=wrong),
            site.start(STREAMNB_STORE__PASSWORD=wrong),
        ]
        produce(site, {"text": "x", "label": "a"}, {"text": "x"}, b"poison")
        site.catch_up()
        site.command("export", "-")
        assert "login" in refused[0].ends_with(1).log
        assert "login" in refused[1].ends_with(2).log
        redis.stop()
        until(lambda: worker.waits_for("store"), "the outage")
        shown = [worker.get(path)[1] for path in ("/metrics", "/readyz", "/healthz")]
        redis.start()
        until(lambda: worker.ready, "the outage to end")
        site.stop(worker)

    shown.append(site.printed())
    shown += [str(site.messages(kind)) for kind in ("predictions", "dead_letter", "metrics")]
    assert all("sesame" in password for password in (secret, wrong, PASSWORD))
    assert not [text for text in shown if "sesame" in text]
