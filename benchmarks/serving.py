"""`POST /v1/decide` beside an empty route of the same server."""

import asyncio
import json
import sys
import tempfile
import time
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median

import uvloop

from benchmarks.cluster import running
from benchmarks.measure import batches, load, medians, table, target
from tests.server.support import Client
from tests.servers.redis import RedisServer
from tests.servers.support import free_port

ROUNDS, SECONDS = 5, 1.5
_SERVER = """
import sys, pathlib, types
from streamnb.cli import _options
from streamnb.config import load_config
from streamnb.server.application import _EXACT
from streamnb.server.replies import Reply
from streamnb.server.running import serve

async def empty(service, request):
    return Reply(200, b"")

_EXACT["POST", "/empty"] = types.SimpleNamespace(answer=empty)
_options()
serve(load_config(pathlib.Path(sys.argv[1])), int(sys.argv[2]))
"""
_ids = count()


def main():
    events, rows = load("movie-sentences"), []
    texts = [json.dumps(event["text"]).encode() for event in events[6_000:]]
    with tempfile.TemporaryDirectory() as name, RedisServer(Path(name)) as redis:
        for title, extra in (("plain", ""), ("with [feedback]", "[feedback]")):
            redis.call("FLUSHALL")
            config, port = Path(name, "streamnb.toml"), free_port()
            plain = 'model.weigh = false\nfeatures.text = "text"'
            config.write_text(f'{plain}\nstore.url = "{redis.url}"\n{extra}')
            with running([sys.executable, "-c", _SERVER, config, str(port)]):
                _teach(Client(port).wait(), events)
                trials = {
                    (path, connections): partial(_trial, port, path, connections, texts)
                    for connections in (32, 1)
                    for path in ("/empty", "/v1/decide")
                }
                idle, busy, idle_alone, alone = medians(trials, ROUNDS).values()
            rows.append(
                [title, idle["rate"], busy["rate"], idle_alone["latency"], alone["latency"]]
            )
    header = ["", "Empty, a second", "Decide, a second", "Empty, µs alone", "Decide, µs alone"]
    table("HTTP on movie-sentences, with 32 connections and with one", header, rows)
    for title, idle, busy, idle_alone, alone in rows:
        target(f"{title}: requests a second, over the empty route's", busy / idle, at_least=0.55)
        target(f"{title}: median latency, over the empty route's", alone / idle_alone, at_most=1.5)


def _teach(ask, events):
    for some in batches(events[:6_000], 1_000):
        assert ask.raw("/v1/events", json.dumps(some))[0] == 200
    answers = json.loads(ask.raw("/v1/decide", json.dumps(asked := events[6_000:7_000]))[1])
    assert sum(one["predicted"] == event["label"] for one, event in zip(answers, asked)) > 700


def _trial(port, path, connections, texts):
    latencies = []

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b".encode()
        end = time.perf_counter() + SECONDS
        while (start := time.perf_counter()) < end:
            body = b'{"id":"r%d","text":%b}' % (number := next(_ids), texts[number % len(texts)])
            writer.write(head % (len(body), body))
            reply = await reader.readuntil(b"\r\n\r\n")
            assert reply.startswith(b"HTTP/1.1 200"), reply
            if length := int(reply.partition(b"content-length: ")[2].partition(b"\r")[0]):
                assert (await reader.readexactly(length)).startswith(b'{"id":"r%d"' % number)
            latencies.append(time.perf_counter() - start)
        writer.close()

    async def clients():
        await asyncio.gather(*(client() for _ in range(connections)))

    uvloop.run(clients())
    return {"rate": len(latencies) / SECONDS, "latency": median(latencies) * 1e6}
