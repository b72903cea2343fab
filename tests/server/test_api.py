"""Asking and labelling over HTTP."""

import asyncio
import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from openapi_spec_validator import validate

from streamnb.config import Config
from streamnb.errors import ConfigError, StreamnbError
from streamnb.server.batching import Batcher
from streamnb.server.replies import Decided
from streamnb.server.running import Server
from tests.server.support import LESSONS, MAIL, Client
from tests.servers.deployment import PATIENCE, Deployment
from tests.servers.redis import RedisServer
from tests.servers.support import free_port, wait_until
from tests.stores.kinds import on_every_store
from tests.worker.rig import Rig, close_to, configured, fresh_fit

TEXT = {"features": {"text": "text"}}
PROBE = {"id": 7, "text": "free lunch prize", "size": 2}


@on_every_store
def test_it_gives_the_workers_answers_and_learns_nothing_by_deciding(start, store_url):
    ask, worker = (
        start(store_url, **MAIL),
        Rig(Config.parse(MAIL | {"store": {"url": "memory://"}})),
    )
    assert ask("/v1/decide", {"text": "hello"})["status"] == "warming_up"
    assert ask("/v1/events", LESSONS) == [{"id": name, "outcome": "learned"} for name in "ab"]
    worker.feed(*LESSONS)
    [expected] = worker.feed(PROBE)
    answer = ask("/v1/decide", PROBE | {"label": "ham", "retract": True})
    assert answer == expected | {"model_epoch": answer["model_epoch"]}
    assert ask("/v1/decide", [PROBE, PROBE]) == [answer, answer]
    assert ask("/v1/decide", []) == ask("/v1/events", []) == ask("/v1/explain", []) == []
    assert ask("/v1/model")["classes"] == {"ham": 1, "spam": 1}
    assert sum(ask.metric("decisions_total")) == 4

    statements = [{"label": "spam"}, {"label": "spam"}, {"label": "ham"}, {"retract": True}]
    outcomes = ask(
        "/v1/events", [*({"id": 7} | one for one in statements), {"id": 8, "label": "ham"}]
    )
    expected = ["learned", "repeated", "corrected", "retracted", "waiting"]
    assert [one["outcome"] for one in outcomes] == expected


def test_explain_and_model_are_what_the_commands_print(start, streamnb, tmp_path):
    (tmp_path / "streamnb.toml").write_text('features.text = "text"\nmodel.weigh = true')
    (tmp_path / "probe.jsonl").write_text(json.dumps(PROBE))
    ask = start(f"sqlite:///{tmp_path}/streamnb.db", model={"weigh": True}, **TEXT)
    ask("/v1/events", LESSONS)
    assert ask("/v1/explain", PROBE) == json.loads(streamnb("explain", "probe.jsonl", "--json").out)
    served, printed = ask("/v1/model"), json.loads(streamnb("inspect", "--json").out)
    # This one is estimated from draws, which follow the order of the rows.
    bits = [one["features"]["text"].pop("mutual_information") for one in (served, printed)]
    assert (served, bits[0]) == (printed, pytest.approx(bits[1], abs=0.02))


def test_the_document_is_valid_and_names_this_configs_own(start):
    document = start(**MAIL, events={"id": "key"}).document
    validate(document)
    schemas = {
        name: one.get("properties") for name, one in document["components"]["schemas"].items()
    }
    assert list(schemas["Event"]) == ["key", "size", "text"]
    assert schemas["Statement"]["label"] == {"enum": ["ham", "spam"]}
    assert schemas["Prediction"]["decision"] == {"enum": ["deliver", "junk", "review", None]}
    validate(start(**TEXT).document)


BAD = {
    "a value": (b'{"id": 1, "text": "a", "size": "big"}', 422, "bad_value"),
    "no feature": (b'{"id": 1, "txet": "a"}', 422, "no_features"),
    "cut short": (b'{"id": 1, "text": "a"', 422, "malformed"),
    "a list cut short": (b'[{"id": 1, "text": "a"}', 422, "malformed"),
    "no object": (b'"text"', 422, "malformed"),
    "nothing": (b"", 422, "malformed"),
    "framed": (b"\0\0\0\0\1{}", 422, "malformed"),
    "Latin-1": (b'{"text": "caf\xe9"}', 422, "not_utf8"),
    "a large event": (b'{"text": "%b"}' % (b"a" * (1 << 20)), 413, "too_large"),
    "a long list": (json.dumps([{"text": "a", "label": "ham"}] * 1_001).encode(), 413, "too_large"),
    "deep": (b'{"text": %b%b}' % (b"[" * 9_999, b"]" * 9_999), 413, "too_large"),
    # Too deep to be split into events, even where Python's limit is the size of the stack.
    "a deep list": (b"[" * 499_999 + b"]" * 499_999, 413, "too_large"),
}


def test_bad_input_is_named_and_changes_nothing(start):
    ask = start(**MAIL)
    for name, (body, status, reason) in BAD.items():
        for path in ("/v1/decide", "/v1/events", "/v1/explain"):
            assert ask(path, body, status)["reason"] == reason, (name, path)
    assert (
        "the nearest is 'spam'" in ask("/v1/events", {"text": "a", "label": "spma"}, 422)["message"]
    )
    assert "/v1/decide" in ask("/v1/events", {"id": 1, "text": "a"}, 422)["message"]
    assert ask("/v1/review/next", {"session": "s", "count": 21}, 422)["reason"] == "malformed"
    assert ask("/v1/decide", b"{}", 413, {"Content-Length": str(3 << 20)})["reason"] == "too_large"
    assert [ask.raw(path)[0] for path in ("/v1/decide", "/v2")] == [405, 404]
    assert ask("/v1/model")["model_version"] == 0
    assert ask.metric("ledger_size") == [0]


def test_in_a_list_a_refusal_takes_the_bad_events_place(start):
    ask = start(**TEXT)
    replies = ask("/v1/events", [LESSONS[0], 5, {"text": {}, "label": "x"}, LESSONS[1]])
    assert [one.get("reason") or one["id"] for one in replies] == [
        "a",
        "malformed",
        "bad_value",
        "b",
    ]
    body = b'\xef\xbb\xbf [{"id": 1, "text": NaN}, {"text": "\\ud83d"}, {"id": 3, "text": "win"}]'
    first, second, third = ask("/v1/decide", body)
    assert (first["id"], second["reason"], third["predicted"]) == (1, "not_utf8", "spam")


def test_requests_of_one_round_share_a_batch_and_each_gets_its_own_replies():
    batches = []

    async def answer(values, _):
        batches.append(values)
        return Decided(values)

    async def ask():
        batcher = Batcher(answer, most=3)
        together = await asyncio.gather(*map(batcher, ([b"a"], [b"b", b"c"], [b"d"])))
        return together, await batcher([b"e"])

    assert asyncio.run(ask()) == ([[b"a"], [b"b", b"c"], [b"d"]], [b"e"])
    assert batches == [[b"a", b"b", b"c"], [b"d"], [b"e"]]


def test_requests_that_keep_coming_share_a_batch_of_bounded_size():
    sizes = []

    async def answer(values, _):
        sizes.append(len(values))
        return Decided(values)

    async def ask():
        batcher = Batcher(answer, most=1_000)
        async with asyncio.TaskGroup() as group:
            for number in range(50):
                for _ in range(2):
                    group.create_task(batcher([b"%d" % number]))
                await asyncio.sleep(0)

    asyncio.run(ask())
    assert sum(sizes) == 100
    assert 64 <= sizes[0] < 70


@pytest.mark.parametrize("read", ["replica", "lazy"])
@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_two_servers_and_a_worker_share_a_store(start, request, tmp_path, kind, read):
    url = request.getfixturevalue("redis_url") if kind == "redis" else f"sqlite:///{tmp_path}/m.db"
    servers = [start(url, store={"read": read}, feedback={}, **TEXT) for _ in range(2)]
    events = [{"id": n, "text": f"w{n % 7} v{n % 3}", "label": "ab"[n % 2]} for n in range(60)]

    def decide_and_label(event):
        assert servers[event["id"] % 2]("/v1/decide", event)["id"] == event["id"]
        return servers[event["id"] % 3 % 2](
            "/v1/events", {"id": event["id"], "label": event["label"]}
        )

    with ThreadPoolExecutor(8) as pool:
        assert {one["outcome"] for one in pool.map(decide_and_label, events[:50])} == {"learned"}
    (worker := Rig(configured(url, **TEXT, feedback={}))).feed(*events[50:])
    for ask in servers:
        wait_until(lambda ask=ask: ask("/v1/decide", PROBE | {"id": "p"})["model_version"] == 60)
        found = [one["probabilities"] for one in ask("/v1/decide", events)]
        assert found == close_to(worker.probabilities(events, textbook=False))
    assert worker.probabilities(events) == fresh_fit(events, events, TEXT["features"])


@pytest.mark.slow
def test_while_the_store_is_away_it_decides_from_memory_and_takes_no_label(start, tmp_path):
    with RedisServer(tmp_path, "appendonly yes", "appendfsync always") as redis:
        ask = start(redis.url, **MAIL)
        ask("/v1/events", LESSONS)
        before = ask("/v1/decide", PROBE)
        redis.kill()
        assert ask("/v1/decide", PROBE | {"id": 8}) == before | {"id": 8, "stale": True}
        assert ask("/v1/events", {"id": 7, "label": "ham"}, 503)["reason"] == "unavailable"
        assert ask("/v1/review/next", {"session": "s"}, 503)
        assert (ask.raw("/readyz")[0], max(ask.metric("outage{"))) == (200, 1)
        redis.start()
        wait_until(lambda: "stale" not in ask("/v1/decide", PROBE), "the store")
        assert ask("/v1/events", {"id": 7, "label": "ham"})["outcome"] == "learned"


def test_a_token_is_needed_for_all_but_the_probes_the_metrics_and_the_bare_page(start, tmp_path):
    (tmp_path / "token").write_text("sesame\n")
    serve = {"token_file": tmp_path / "token"}
    ask = start(headers={"Authorization": "Bearer sesame"}, serve=serve, **MAIL)
    assert ask("/v1/decide", PROBE, headers={"Host": "review.example"})
    for path, operations in ask.document["paths"].items():
        method = next(iter(operations))
        for given in ("", "Bearer", "Bearer sesam", "Basic sesame"):
            assert ask(path, {} if method == "post" else None, 401, {"Authorization": given})
    paths = ("/healthz", "/readyz", "/metrics", "/review", "/openapi.json")
    assert [Client(ask.port).raw(path)[0] for path in paths] == [200, 200, 200, 200, 401]


def test_a_page_of_another_origin_can_do_nothing(start):
    ask = start(**MAIL)
    for headers in (
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.example", "Sec-Fetch-Site": "same-origin"},
    ):
        assert ask("/v1/events", LESSONS, 403, headers)["reason"] == "forbidden"
    assert ask("/v1/model", headers={"Origin": ask.url})["model_version"] == 0


def test_the_proxys_header_names_the_labeler_whatever_the_body_says(start):
    ask = start(serve={"labeler_header": "X-User"}, **MAIL)
    assert "X-User" in ask("/v1/events", LESSONS, 403)["message"]
    forged = [lesson | {"labeler": "boss"} for lesson in LESSONS]
    ask("/v1/events", forged, headers={"X-User": "Zoë".encode()})
    assert [(one["labeler"], one["statements"]) for one in ask("/v1/review/labelers")] == [
        ("Zoë", 2)
    ]


def test_what_keeps_it_from_starting_is_named():
    def refusal(kind, **sections):
        with pytest.raises(kind) as error:
            Server(configured(**sections), port)
        return str(error.value)

    with socket.create_server(("127.0.0.1", port := free_port())):
        assert "set serve.token" in refusal(ConfigError, serve={"host": "0.0.0.0"})
        assert "not empty" in refusal(ConfigError, serve={"token": " "})
        assert "choose another with --port" in refusal(StreamnbError)


@pytest.mark.slow
def test_sigterm_finishes_the_request_in_hand(tmp_path):
    with closing(Deployment(tmp_path, None, **TEXT)) as site:
        server, body = (
            site.launch("serve", "--port", port := free_port()),
            json.dumps(LESSONS).encode(),
        )
        Client(port).wait()
        with socket.create_connection(("127.0.0.1", port)) as half:
            head = b"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
            half.sendall(head + b"Content-Length: %d\r\n\r\n" % len(body))
            assert b"100 Continue" in half.recv(999)
            server.signal(signal.SIGTERM)
            wait_until(lambda: _is_closed(port), "the port to close")
            half.sendall(body)
            assert half.makefile("rb").read().count(b'"learned"') == 2
        assert "stopped at model version 2" in server.ends_with(0).log


def _is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_with_no_journal_and_no_plain_topic_it_says_what_to_create(kafka_config):
    inputs = {kafka_config["input_topics"][0]: {"root": "after"}}
    with pytest.raises(ConfigError, match=f"create {kafka_config['journal_topic']}, or add"):
        Server(configured(kafka=kafka_config, inputs=inputs), free_port())


def test_with_kafka_and_no_journal_labels_go_through_the_input_topic(
    start, kafka_server, kafka_config, redis_url, tmp_path
):
    sections = MAIL | {"kafka": kafka_config}
    ask = start(redis_url, **sections)
    assert ask("/v1/events", LESSONS, 202) == [{"id": name, "outcome": "sent"} for name in "ab"]
    assert ask("/v1/events", {"id": 1, "label": "eggs"}, 422)["reason"] == "unknown_label"
    assert (ask("/v1/model")["model_version"], ask.metric("ready")) == (0, [])
    with closing(Deployment(tmp_path, kafka_server, store={"url": redis_url}, **sections)) as site:
        [topic], worker = site.config.input_topics, site.start()
        assert [record.key for record in kafka_server.read_all(topic)] == [b"a", b"b"]
        kafka_server.produce(topic, [json.dumps(PROBE).encode()])
        next_items = {"session": "s", "count": 1}
        wait_until(
            lambda: ask("/v1/review/next", next_items)["items"], "a review", timeout=PATIENCE
        )
        answer = {"session": "s", "id": "7", "label": "spam", "labeler": "ann"}
        assert ask("/v1/review/label", answer, 202)["outcome"] == "sent"
        assert ask("/v1/review/next", next_items)["length"] == 0
        wait_until(lambda: ask("/v1/model")["classes"] == {"ham": 1, "spam": 2}, "the worker")
        site.stop(worker)
    with pytest.raises(StreamnbError, match="is empty, though the group"):
        start(**sections)
