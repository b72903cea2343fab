"""What clients, proxies and load balancers do with a connection."""

import json
import socket
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPResponse

import pytest

from streamnb.events.codec import Codec
from streamnb.server import connections
from tests.server.support import LESSONS, MAIL
from tests.servers.support import wait_until
from tests.servers.web import answering

BODY = b'{"id": 7, "text": "free prize"}'
# As the HttpClient of Java 17 sends it.
OFFER = (
    b"POST /v1/decide HTTP/1.1\r\nConnection: Upgrade, HTTP2-Settings\r\nHost: localhost\r\n"
    b"HTTP2-Settings: AAEAAEAAAAIAAAABAAMAAABkAAQBAAAAAAUAAEAA\r\nUpgrade: h2c\r\n"
)


def connected(client):
    return socket.create_connection(("127.0.0.1", client.port), timeout=60)


def reply_on(connection):
    (reply := HTTPResponse(connection)).begin()
    return reply.status, reply.read()


def test_a_request_that_offers_another_protocol_is_answered_in_this_one(start):
    sized = b"Content-Length: %d\r\n\r\n" % len(BODY)
    chunked = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY)
    with connected(start(**MAIL)) as connection:
        for request in (OFFER + sized + BODY, OFFER + chunked):
            connection.sendall(request)
            status, answer = reply_on(connection)
            assert (status, json.loads(answer)["id"]) == (200, 7)
        connection.sendall(OFFER + b"Expect: 100-continue\r\n" + sized)
        assert b"100 Continue" in connection.recv(999)
        connection.sendall(BODY)
        assert reply_on(connection)[0] == 200
        connection.sendall(b"CONNECT localhost:1 HTTP/1.1\r\n\r\n")
        assert reply_on(connection)[0] == 400


def test_a_connection_is_kept_alive_for_longer_than_a_load_balancer_keeps_it(start):
    ask = start(**MAIL)
    with connected(ask) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
        assert reply_on(connection)[0] == 200
        port = connection.getsockname()[1]
        [ours] = (one for one in set(ask.connections) if one.client[1] == port)
        assert min(ours.timeout_keep_alive, ours._due - ours.loop.time()) > 500


def test_the_longest_idle_connection_makes_room(start, monkeypatch):
    ask = start(**MAIL)
    wait_until(lambda: not ask.connections, "the first probes' connections to end")
    monkeypatch.setattr(connections, "_CROWDED", 1)
    with ExitStack() as stack:
        kept = []
        for _ in range(2):
            kept.append(stack.enter_context(closing(HTTPConnection("127.0.0.1", ask.port, 60))))
            kept[-1].request("GET", "/healthz")
            assert kept[-1].getresponse().read() == b"ok\n"
        assert kept[0].sock.recv(1) == b""


@pytest.mark.parametrize("token", [None, "sesame"])
def test_a_forwarded_request_needs_the_token(start, token):
    ask = start(headers={"Authorization": "Bearer sesame"}, serve={"token": token}, **MAIL)
    names = "Forwarded X-Forwarded-For X-Forwarded-Host X-Forwarded-Proto X-Real-IP Via"
    for name in [*names.split(), "CF-Connecting-IP", "True-Client-IP", "X-Envoy-Internal"]:
        assert ask.raw("/v1/model", headers={name: "x"})[0] == (200 if token else 403), name
        assert ask.raw("/healthz", headers={name: "x"})[0] == 200
    assert ask.raw("/v1/model", headers={"X-Trivia": "x", "X-Request-Id": "1"})[0] == 200
    for of_nginx in (b"Connection: close\r\n", b""):
        with connected(ask) as connection:
            connection.sendall(b"GET /v1/model HTTP/1.0\r\nHost: 127.0.0.1\r\n%b\r\n" % of_nginx)
            assert reply_on(connection)[0] == (401 if token else 403 if of_nginx else 200)


def test_a_server_builds_its_codec_once(start, monkeypatch):
    built, build = [], Codec.__init__
    monkeypatch.setattr(Codec, "__init__", lambda *given: built.append(build(*given)))
    with answering(lambda *_: (500, {})) as registry:
        ask = start(registry={"url": registry}, **MAIL)
        ask("/v1/events", LESSONS)
        assert ask("/v1/decide", BODY)["id"] == ask("/v1/explain", BODY)["id"] == 7
    assert len(built) == 1
