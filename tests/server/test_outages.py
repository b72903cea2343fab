"""The server goes on deciding whatever the store does, and loses no label that it acknowledged."""

import json
import signal
import socket
from contextlib import closing
from itertools import chain
from threading import Event, Thread

import pytest
from redis import ConnectionError as RedisConnectionError

from streamnb.server import connections, recent, service
from streamnb.server.replies import RefusedError
from tests.server.support import LESSONS, MAIL, Client
from tests.servers.deployment import Deployment
from tests.servers.postgres import PASSWORD
from tests.servers.proxy import Proxy
from tests.servers.redis import RedisServer
from tests.servers.support import free_port, wait_until
from tests.worker.rig import Rig, configured

pytestmark = pytest.mark.slow

PROBE = {"id": "p", "text": "free prize"}


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


def labelled(start, stop):
    return [{"id": n, "text": f"w{n}", "label": "ham"} for n in range(start, stop)]


@pytest.mark.parametrize("fault", ["full", "paused"])
def test_it_decides_from_memory_and_remembers_that_later(start, redis, fault):
    ask = start(redis.url + "?socket_timeout=600", **MAIL)
    ask("/v1/events", LESSONS)
    if fault == "full":
        redis.call("CONFIG", "SET", "maxmemory", 1)
        assert ask("/v1/events", labelled(0, 1)[0], 503)["reason"] == "unavailable"
    else:
        ask.service.decision_patience = service.DECIDE_SECONDS
        redis.process.send_signal(signal.SIGSTOP)
    served = ask("/v1/decide", PROBE)
    assert (served["stale"], served["predicted"]) == (True, "spam")
    assert [ask.raw(path)[0] for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
    assert ask.metric("stale_decisions_total") == [1]
    redis.process.send_signal(signal.SIGCONT)
    redis.call("CONFIG", "SET", "maxmemory", 0)
    wait_until(lambda: b"stale" in ask.raw("/v1/events/p")[1], "the decision to be stored")
    found = ask("/v1/events/p")["served"]
    assert {key: found[key] for key in served} == served
    assert ask("/v1/events", {"id": "p", "label": "spam"})["outcome"] == "learned"


@pytest.fixture
def after_a_stale_decision(start, monkeypatch):
    """A server whose store answers again, and which has not yet looked for it of its own accord."""
    monkeypatch.setattr(service, "_MAINTENANCE_SECONDS", 600)
    ask = start(**MAIL, tenants={"field": "t", "scoped_ids": False}, serve={"tenant_header": "T"})
    ask.headers = {"T": "acme"}
    ask("/v1/events", LESSONS)

    async def slow(*_):
        raise RefusedError(503, "unavailable", "the store does not answer")

    async def no_others(*_):
        return set()

    with monkeypatch.context() as patch:
        patch.setattr(ask.service, "foreign", no_others)
        patch.setattr(ask.service, "ask", slow)
        assert ask("/v1/decide", PROBE)["stale"]
    return ask


def test_a_stale_decision_can_be_looked_up_at_once(after_a_stale_decision):
    assert after_a_stale_decision("/v1/events/p")["served"]["stale"]


def test_a_stale_decision_can_be_reviewed_at_once(after_a_stale_decision):
    items = after_a_stale_decision("/v1/review/next", {"session": "s"})["items"]
    assert [item["id"] for item in items] == ["p"]


def test_the_id_of_a_stale_decision_is_not_free_for_another_tenant(after_a_stale_decision):
    ask = after_a_stale_decision
    refusal = ask("/v1/events", {"id": "p", "label": "ham"}, 422, headers={"T": "other"})
    assert "this id is in use" in refusal["message"]
    assert ask("/v1/events/p")["label"] is None


def test_sigterm_stops_it_while_the_store_is_paused(redis, tmp_path):
    store = {"url": redis.url + "?socket_timeout=600"}
    with closing(Deployment(tmp_path, None, store=store, **MAIL)) as site:
        server = site.launch("serve", "--port", port := free_port())
        (ask := Client(port).wait())("/v1/events", LESSONS)
        redis.process.send_signal(signal.SIGSTOP)
        assert ask("/v1/decide", PROBE)["stale"]
        server.signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
        assert "1 records did not reach the store" in server.log


def test_it_answers_and_stops_while_postgresql_is_silent(postgres_url, postgres_server, tmp_path):
    with closing(Proxy(postgres_server.port)) as proxy:
        store = {"url": postgres_url.replace(postgres_server.address, proxy.address)}
        with closing(Deployment(tmp_path, None, store=store, **MAIL)) as site:
            server = site.launch("serve", "--port", port := free_port())
            (ask := Client(port).wait())("/v1/events", LESSONS)
            with proxy.cut():
                assert ask("/v1/decide", PROBE)["stale"]
                assert [ask.raw(path)[0] for path in ("/healthz", "/metrics")] == [200] * 2
                server.signal(signal.SIGTERM)
                assert server.process.wait(120) == 0
            assert PASSWORD not in server.log


@pytest.mark.parametrize("feedback", [{"feedback": {}}, {}])
def test_it_writes_again_what_an_older_dump_lacks(start, redis, feedback):
    ask = start(redis.url, features={"text": "text"}, **feedback)
    ask("/v1/events", labelled(0, 5))
    dump = redis.dump()
    for event in labelled(5, 9):
        ask("/v1/events", event)
    redis.restart(dump)
    wait_until(lambda: b'"ham":9' in ask.raw("/v1/model")[1], "the labels")
    ask("/v1/events", labelled(9, 10))
    assert ask("/v1/model")["classes"] == {"ham": 10}


def test_it_says_what_it_no_longer_holds(start, redis, monkeypatch, caplog):
    monkeypatch.setattr(recent, "MOST_BYTES", 300)
    ask, dump = start(redis.url, features={"text": "text"}), redis.dump()
    for event in labelled(0, 9):
        ask("/v1/events", event)
    redis.restart(dump)
    [lost] = wait_until(lambda: [n for n in ask.metric("unlogged_records_total") if n], "a loss")
    wait_until(lambda: b'"ham":%d' % (9 - lost) in ask.raw("/v1/model")[1], "the rest")
    assert f"lost up to {lost:.0f} older records" in caplog.text


def test_no_acknowledged_label_is_lost_in_a_planned_failover(start, tmp_path):
    with (
        RedisServer(tmp_path, "repl-diskless-sync-delay 0") as primary,
        RedisServer(tmp_path, f"replicaof 127.0.0.1 {primary.port}") as replica,
    ):
        wait_until(lambda: "online" in str(primary.call("INFO", "replication")), "the replica")
        with RedisServer(
            tmp_path, f"sentinel monitor m 127.0.0.1 {primary.port} 1", sentinel=True
        ) as sentinel:
            ask, taken = start(f"redis+sentinel://{sentinel.address}/m/0", **MAIL), []
            wait_until(lambda: replica.call("DBSIZE"), "the replica to have the model")
            wait_until(
                lambda: sentinel.call("SENTINEL", "FAILOVER", "m"), "a failover", ignoring=Exception
            )
            for event in labelled(0, 5_000):
                if ask.raw("/v1/events", json.dumps(event).encode())[0] == 200:
                    # It is read at once, before the server could write again what was lost.
                    taken.append(event["id"])
                    promoted = is_primary(replica)
                    assert not promoted or entries_in(replica) >= len(taken)
                    if promoted and len(taken) > 300:
                        break
                else:
                    wait_until(lambda: ask.raw("/v1/model")[0] == 200, "the new primary")
            assert is_primary(replica)
            assert all(ask(f"/v1/events/{n}")["label"] == "ham" for n in taken)


def is_primary(server):
    """Sentinel hangs up on a replica's clients as it promotes it."""
    return wait_until(lambda: server.call("ROLE"), ignoring=RedisConnectionError)[0] == b"master"


def entries_in(server):
    [key] = server.call("KEYS", "*:entries")
    return server.call("HLEN", key)


def test_no_request_waits_for_the_model_to_be_described(start, monkeypatch):
    ask, began, may_end = start(**MAIL), Event(), Event()
    monkeypatch.setattr(service, "overview", lambda *_: (began.set(), may_end.wait(60)))
    (asking := Thread(target=ask.raw, args=["/v1/model"])).start()
    assert began.wait(60)
    assert [one["outcome"] for one in ask("/v1/events", LESSONS)] == ["learned"] * 2
    assert asking.is_alive()
    may_end.set()
    asking.join()


@pytest.mark.parametrize(
    "sent", [b"", b"GET /healthz HT", b"POST /v1/decide HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"]
)
def test_a_connection_that_sends_no_whole_request_is_closed(start, monkeypatch, sent):
    monkeypatch.setattr(connections, "REQUEST_SECONDS", 0.5)
    with socket.create_connection(("127.0.0.1", start(**MAIL).port), timeout=60) as idle:
        idle.sendall(sent)
        assert idle.recv(99) == b""


def test_an_event_is_looked_up_by_any_id_and_only_by_its_tenant(start):
    ask = start(tenants={"field": "t"}, **MAIL)
    ask("/v1/events", [lesson | {"t": "acme"} for lesson in LESSONS])
    served = ask("/v1/decide", PROBE | {"id": "a/b é", "t": "acme", "card": "4111"})
    found = ask("/v1/events/a%2Fb%20%C3%A9?tenant=acme")
    assert found["event"] == {"text": "free prize", "t": "acme"}
    assert (found["served"]["risks"], found["label"]) == (served["risks"], None)
    assert ask("/v1/events/a%2Fb%20%C3%A9?tenant=other", status=404)["reason"] == "not_found"


def test_what_was_deferred_is_written_in_few_batches():
    held, batches = recent.Recent(Rig(configured()).store, print), []
    for n in range(1_000):
        held.defer([b"%d" % n])
    held.restore(batches.append)
    assert (len(batches), list(chain(*batches))) == (5, [b"%d" % n for n in range(1_000)])
