"""What the ledger takes in Redis, and how soon a server answers while Redis does not."""

import json
import signal
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks.measure import table, target
from streamnb.ledger.entry import encode
from streamnb.ledger.queues import Totals
from streamnb.stores.redis.keys import Keys
from tests.server.support import LESSONS, MAIL, Client
from tests.servers.deployment import Deployment
from tests.servers.redis import RedisServer
from tests.servers.support import free_port
from tests.worker.rig import Rig, configured

EVENTS, TEXT, DAY = 100_000, "see you at noon", 86_400


def main():
    with tempfile.TemporaryDirectory() as name:
        with RedisServer(Path(name)) as redis:
            _sizes(redis, Path(name))
        _outages(Path(name))


def _used(redis, *tables):
    keys = map(Keys("default").table, tables)
    return sum(redis.call("MEMORY", "USAGE", key, "SAMPLES", 0) or 0 for key in keys) / EVENTS


def _sizes(redis, folder):
    class Partition(Rig):
        def poll(self, limit):
            runs = super().poll(limit)
            for run in runs or ():
                run.log = "8-digest"
            return runs

    sections = {"model": {"weigh": False}, "feedback": {"window": "30d", "keep": "365d"}}
    rig = Partition(configured(redis.url, {"text": "text"}, **sections))
    rig.now, fields, rows = time.time(), len(encode({"text": TEXT})), []
    labels = [{"id": f"order-{n}", "label": "ab"[n % 2], "labeler": "ann"} for n in range(EVENTS)]
    rig.feed(*(one | {"text": TEXT} for one in labels[:2]))
    for state, days, records, total in (
        (
            "Waiting, with its prediction",
            0,
            [{"id": one["id"], "text": TEXT} for one in labels],
            "size",
        ),
        ("Kept, with its prediction and one statement", 1, labels, "kept"),
        ("The same, past the window", 31, [], "kept"),
        ("A receipt", 366, [], "receipts"),
    ):
        rig.now += days * DAY
        rig.feed(*records)
        assert getattr(Totals.read(rig.store), total) == EVENTS
        used = _used(redis, "entries", "served", "expiry", "kept")
        rows.append([state, used - fields * (total != "receipts")])

    redis.call("FLUSHALL")
    with closing(
        Deployment(folder, None, features={"text": "text"}, store={"url": redis.url})
    ) as site:
        (folder / "rows.jsonl").write_text(
            "\n".join(json.dumps(one | {"text": TEXT}) for one in labels)
        )
        site.command("run", "--input", "rows.jsonl")
    rows.append(["A file's row", _used(redis, "file-rows")])
    table("Bytes in Redis, beyond the fields, with two classes", ["", "Bytes"], rows)


def _outages(folder):
    rows = []
    for fault, begin in {
        "full": lambda redis: redis.call("CONFIG", "SET", "maxmemory", 1),
        "paused": lambda redis: redis.process.send_signal(signal.SIGSTOP),
        "away": lambda redis: redis.kill(),
    }.items():
        with (
            RedisServer(folder) as redis,
            closing(Deployment(folder / fault, None, store={"url": redis.url}, **MAIL)) as site,
        ):
            server = site.launch("serve", "--port", port := free_port())
            (ask := Client(port).wait())("/v1/events", LESSONS)
            before = _latencies(ask, "before")
            begin(redis)
            during, start = _latencies(ask, "during"), time.perf_counter()
            server.signal(signal.SIGTERM)
            server.ends_with(0)
            rows.append(
                [fault, median(before), median(during), max(during), time.perf_counter() - start]
            )
    header = ["Redis is", "Median ms before", "Median ms", "Longest ms", "Seconds to stop"]
    table("Deciding for three seconds while Redis cannot serve", header, rows)
    for fault, *_, longest, _ in rows:
        target(f"longest wait in ms, with Redis {fault}", longest, at_most=100)


def _latencies(ask, name):
    found, end = [], time.perf_counter() + 3
    while (start := time.perf_counter()) < end:
        body = json.dumps({"id": f"{name}{len(found)}", "text": TEXT})
        assert ask.raw("/v1/decide", body)[0] == 200
        found.append((time.perf_counter() - start) * 1_000)
    return found
