"""The image, Kafka, Redis, two workers and Prometheus, fed by the Compose file's producer.

The tests share one stack, and the last of them stops its workers.
"""

import json
import math
import re
from collections import Counter

import pytest

from streamnb.demo.stream import records
from tests.deploy.files import alerts, panels, query_of, services
from tests.deploy.image import Image
from tests.deploy.stack import Stack, get
from tests.programs import ROOT, output, program
from tests.server.support import Client

pytestmark = pytest.mark.timeout(900)  # The first test waits for a whole install.

EVENTS = 9_000
CLOSED_LOOP = ["The other model is", "Events that cannot be compared", "Cost of exploring"]
CLOSED_LOOP += ["Estimated loss", "Estimated loss of the other model"]
"""The demo's labels come whatever is decided, so these are left to `tests/loop`."""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return Image(tmp_path_factory.mktemp("image"))


@pytest.fixture(scope="module")
def stack(request):
    program("prometheus")
    compose = services(DEMO_RATE="1500", DEMO_EVENTS=str(EVENTS))
    with Stack(compose, request.getfixturevalue("image")) as stack:
        stack.start()
        # A worker is ready before it has partitions, and each must have a share of the stream.
        holders = "count(count by (instance) (streamnb_consumer_lag_messages))"
        stack.wait(lambda: stack.query(holders) == {(): 2}, "partitions for both workers")
        stack.run("producer").ends_well()
        done = 'sum(streamnb_events_total{outcome!="replayed"})'
        stack.wait(lambda: stack.query(done).get((), 0) >= EVENTS, "the whole stream")
        # The gauges are up to a second older than the counters.
        version = {(): sum(map(sent().get, ("learned", "corrected", "retracted")))}
        settled = "min(streamnb_model_version) and sum(streamnb_consumer_lag_messages) == 0"
        stack.wait(lambda: stack.query(settled) == version, "every label, and no lag")
        yield stack


def sent():
    """What must become of each record, worked out from the stream alone."""
    outcomes, labels = Counter(), {}
    for record in records(EVENTS):
        name = record["id"]
        if record.get("amount") == "lots":
            outcome = "rejected"
        elif "memo" in record:
            outcome, labels[name] = "scored", None
        elif name not in labels:
            outcome = "waiting"
        else:
            change = "corrected" if labels[name] else "learned"
            outcome = "retracted" if "retract" in record else change
            labels[name] = record.get("label")
        outcomes[outcome] += 1
    return outcomes


def by_label(found):
    return {value: number for ((_, value),), number in found.items() if number}


def panel(stack, title, index=0):
    return stack.query(query_of(title, index, "payments", "payments"))


def test_the_image_holds_every_file_of_the_package_and_is_not_root(image):
    def files(folder):
        found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
        return {path for path in found if "__pycache__" not in path.parts and path.name[0] != "."}

    [installed] = image.root.glob("opt/streamnb/lib/*/site-packages/streamnb")
    assert files(installed) == files(ROOT / "streamnb")
    assert int(image.user) > 0  # Kubernetes can only check a number.


def test_totals_over_both_workers_are_what_was_sent(stack):
    outcomes = sent()
    assert by_label(stack.query("sum by (outcome) (streamnb_events_total)")) == outcomes
    assert len(by_label(stack.query("sum by (instance) (streamnb_events_total)"))) == 2
    for metric, outcome in [
        ("decisions_total", "scored"),
        ("rejects_total", "rejected"),
        ("confusion_total", "learned"),
        ("label_delay_seconds_count", "learned"),
    ]:
        assert stack.query(f"sum(streamnb_{metric})") == {(): outcomes[outcome]}, metric


def test_gauges_are_not_doubled_by_a_second_worker(stack):
    outcomes = sent()
    assert panel(stack, "Workers ready") == {(): 2}
    assert sum(panel(stack, "Labels held").values()) == outcomes["learned"] - outcomes["retracted"]
    assert list(panel(stack, "Lag by partition").values()) == [0] * 12  # With the journal's.
    assert panel(stack, "Store memory", 1) == {(): 512 << 20}


def test_ratios_are_those_of_the_totals(stack):
    hits = stack.query("sum(streamnb_class_hits_total)")[()]
    # Prometheus stretches each series' rate to the edges of its window, and not all alike.
    assert panel(stack, "Accuracy")[()] == pytest.approx(hits / sent()["learned"], abs=0.05)
    assert sum(panel(stack, "Mix of actions").values()) == pytest.approx(1)
    assert panel(stack, "Loss", 0)[()] < panel(stack, "Loss", 2)[()]


@pytest.mark.parametrize("title", [title for title in panels() if title not in CLOSED_LOOP])
def test_each_query_of_each_panel_has_data_and_a_legend_that_tells_its_lines_apart(stack, title):
    for index, target in enumerate(panels()[title]["targets"]):
        found = panel(stack, title, index)
        assert any(map(math.isfinite, found.values())), target["expr"]
        names = re.findall(r"{{(\w+)}}", target["legendFormat"])
        assert len({tuple(dict(labels)[name] for name in names) for labels in found}) == len(found)


def test_the_model_variable_offers_the_model(stack):
    assert stack.prometheus("label/model/values", **{"match[]": "streamnb_model_version"}) == [
        "payments"
    ]


@pytest.mark.parametrize("name", alerts())
def test_each_alert_is_loaded_reads_series_that_exist_and_is_quiet(stack, name):
    groups = stack.prometheus("rules")["groups"]
    assert name in [rule["name"] for group in groups for rule in group["rules"]]
    expression = alerts()[name]["expr"]
    for selector in re.findall(r"streamnb_\w+(?:{.*?})?", expression):
        assert stack.query(selector), selector
    assert stack.query(expression) == {}


def test_promtool_accepts_a_workers_page(stack):
    output("promtool", "check", "metrics", input=get(stack.workers[0].port, "/metrics"))


def test_the_server_offers_the_workers_model_to_whoever_has_the_token(stack):
    server = stack.run("server")
    ask = Client(server.port, {"Authorization": "Bearer demo"}).wait()
    assert ask("/v1/model")["model_version"] == stack.query("max(streamnb_model_version)")[()]
    assert ask("/v1/review/next", {"session": "s"})["items"]
    assert Client(server.port).raw("/v1/model")[0] == 401
    server.process.terminate()
    server.ends_well()


def test_a_stop_leaves_every_message_published_json_logs_and_an_alert(stack):
    reviews = stack.query("sum(streamnb_reviews_total)")[()]
    for worker in stack.workers:
        worker.process.terminate()
    for worker in stack.workers:
        worker.ends_well()
        lines = [json.loads(line)["message"] for line in worker.log.read_text().splitlines()]
        assert lines[0].startswith("model payments in ")
        assert "the Kafka client is confluent" in lines
        assert any(line.startswith("stopped at model version") for line in lines)
    assert stack.count("streamnb.predictions") == sent()["scored"]
    assert stack.count("streamnb.dead-letters") == sent()["rejected"]
    assert stack.count("streamnb.review") == reviews
    assert stack.count("streamnb.metrics") >= 2
    down = stack.wait(lambda: stack.query(alerts()["StreamnbDown"]["expr"]), "the alert")
    assert list(down) == [(("model", "payments"),)]
    assert panel(stack, "Workers ready") == {(): 0}
