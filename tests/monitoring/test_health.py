"""The routes, and the summaries on the metrics topic."""

import json
import socket
from collections import Counter
from contextlib import closing
from http.client import HTTPConnection

import pytest
from msgspec.structs import replace

from streamnb.errors import StreamnbError
from streamnb.monitoring.protocol import Report
from streamnb.monitoring.telemetry import HUNG_SECONDS, SUMMARY_SECONDS
from tests.monitoring.watched import LOSS, Watched
from tests.servers.support import free_port
from tests.worker.rig import Rig


@pytest.fixture
def worker():
    worker = Watched(free_port(), loss=LOSS, model={"name": "mail"})
    with closing(worker.telemetry):
        yield worker


def get(worker, path):
    with closing(HTTPConnection("127.0.0.1", worker.config.metrics.port, timeout=30)) as http:
        http.request("GET", path)
        reply = http.getresponse()
        return reply.status, reply.read().decode().strip()


def lagging(worker, lag):
    rig = Rig(worker.config)
    rig.feed()
    return replace(rig.last_state, lag=lag)


def test_a_starting_worker_is_alive_however_long_it_takes_but_not_ready(worker):
    worker.now += 10 * HUNG_SECONDS
    assert get(worker, "/healthz") == (200, "ok")
    assert get(worker, "/readyz") == (503, "loading the model or joining the group")
    assert worker.metric("ready") == 0
    worker.feed()
    assert get(worker, "/readyz") == (200, "ok")
    assert 'streamnb_ready{model="mail"} 1.0' in get(worker, "/metrics")[1]


@pytest.mark.parametrize("part", ["store", "kafka"])
def test_an_outage_is_counted_once_and_is_no_cause_for_a_restart(worker, part):
    worker.feed()
    for lag in (10, 20, 30):
        worker.now += HUNG_SECONDS
        worker.telemetry.outage(part, {("events", 0): lag})
    assert list(worker.nonzero("consumer_lag_messages").values()) == [30]
    assert get(worker, "/healthz") == (200, "ok")
    assert get(worker, "/readyz") == (503, f"waiting for {part}")
    assert worker.nonzero("outage") == worker.nonzero("outages_total") == {part: 1}
    worker.feed()
    assert get(worker, "/readyz") == (200, "ok")
    assert worker.nonzero("outage") == {}


def test_a_loop_that_hangs_fails_both_probes(worker):
    worker.feed()
    worker.now += HUNG_SECONDS + 1
    silent = (503, "the loop has been silent for 301 s")
    assert get(worker, "/healthz") == get(worker, "/readyz") == silent


def test_another_path_names_the_routes(worker):
    assert get(worker, "/") == (404, "try /metrics, /healthz or /readyz")


def test_a_silent_client_holds_up_no_other(worker):
    with socket.create_connection(("127.0.0.1", worker.config.metrics.port)):
        assert get(worker, "/healthz") == (200, "ok")


def test_a_port_in_use_is_a_clear_error(worker):
    port = worker.config.metrics.port
    with pytest.raises(StreamnbError, match=f"port {port}: .* choose another metrics.port"):
        Watched(port)


def test_progress_is_a_finished_batch_or_having_nothing_to_do(worker):
    def progresses(call, argument):
        before = worker.metric("last_progress_timestamp_seconds")
        call(argument)
        return worker.metric("last_progress_timestamp_seconds") > before

    telemetry, idle = worker.telemetry, lagging(worker, {("events", 0): 0})
    assert not progresses(telemetry.state, idle)  # Not yet in the group.
    telemetry.working(ready=True)
    assert progresses(telemetry.state, idle)
    assert not progresses(telemetry.state, lagging(worker, {("events", 0): 5}))
    assert progresses(telemetry.batch, Report(Counter(scored=1)))


def test_the_lag_of_a_partition_goes_with_it(worker):
    worker.telemetry.state(lagging(worker, {("events", 0): 5, ("events", 1): 7}))
    worker.telemetry.state(lagging(worker, {("events", 1): 3}))
    assert worker.metric("consumer_lag_messages") == {("1", "events"): 3}


def test_a_summary_covers_its_own_interval(worker):
    worker.feed({"text": "win", "label": "spam"}, {"text": "mum", "label": "ham"})
    [served] = worker.feed({"text": "win"}, b"{")
    worker.feed({"text": "win", "label": "ham"})
    first, second, third = worker.messages["metrics"]

    assert (first["events"], first["model_version"]) == ({"learned": 2}, 2)
    assert (second["model"], second["model_epoch"]) == ("mail", served["model_epoch"])
    assert second["events"] == {"scored": 1, "rejected": 1}
    assert (second["decisions"], second["rejects"]) == ({"review": 1}, {"malformed": 1})
    assert set(second["quality"].values()) == {0, None}
    assert (second["start"], second["end"]) == (first["end"], third["start"])
    assert third["quality"] == pytest.approx(
        {
            "labels": 1,
            "accuracy": 0,
            "log_loss": 1.0986123,  # −ln ⅓
            "calibration_error": 2 / 3,
            "mean_loss": 0.5,
            "expected_loss": 0.5,
            "most_probable_loss": 3,
        }
    )


def test_a_summary_is_due_every_ten_seconds(worker):
    worker.now += SUMMARY_SECONDS - 1
    assert worker.telemetry.summary(final=False) is None
    worker.now += 1
    assert json.loads(worker.telemetry.summary(final=False))["final"] is False
    assert worker.telemetry.summary(final=False) is None


@pytest.mark.parametrize("waits", [False, True])
def test_a_worker_with_a_backlog_and_no_progress_is_unhealthy(worker, waits):
    worker.feed()
    state = replace(lagging(worker, {("events", 0): 5}), waits=waits)
    for _ in range(13):
        worker.now += 10
        worker.telemetry.state(state)
        worker.telemetry.working(ready=True)
    assert get(worker, "/healthz") == ((200, "ok") if waits else (503, "no progress for 130 s"))
    assert worker.metric("stalled") == (not waits)
    worker.feed({"text": "x"})
    assert get(worker, "/healthz") == (200, "ok")
