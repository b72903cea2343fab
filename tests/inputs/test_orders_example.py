"""The orders-and-chargebacks example on real servers, with a worker killed in mid-stream."""

import runpy
import time
import tomllib
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from streamnb.ledger.entry import ENTRIES, decode_entry
from streamnb.model.decisions import rivals
from streamnb.replica.replica import stored_model
from streamnb.stores import open_store
from tests.servers.deployment import PATIENCE, QUICK_GROUP, Deployment
from tests.servers.support import wait_until
from tests.worker.rig import fresh_fit

FOLDER = Path(__file__).parents[2] / "examples/orders-and-chargebacks"


@pytest.mark.long
def test_it_ends_equal_to_a_fresh_fit(kafka_server, registry_server, redis_url, tmp_path):
    shop, now = runpy.run_path(str(FOLDER / "produce.py")), time.time() - 600
    shop["produce"](kafka_server.address(), registry_server, now)
    config = tomllib.loads((FOLDER / "streamnb.toml").read_text())
    config["kafka"] |= {"bootstrap_servers": kafka_server.address(), "delivery": "exactly_once"}
    config["kafka"]["settings"] = QUICK_GROUP | {"transaction.timeout.ms": 3_000}
    config |= {"registry": {"url": registry_server}, "store": {"url": redis_url}}

    with closing(Deployment(tmp_path, kafka_server, **config)) as site:
        doomed = site.start(STREAMNB_WORKER__BATCH_SIZE="12")
        assumed = partial(doomed.metric, "assumed_labels_total")
        wait_until(assumed, "assumptions", timeout=PATIENCE, interval=0.1)
        doomed.kill()
        assert sum(site.positions().values()) < 6_000
        for worker in [site.start("--drain"), site.start("--drain")]:
            worker.ends_with(0)
        # Nothing past the killed worker's transaction can be read until the broker has aborted it.
        wait_until(
            lambda: len(site.messages("predictions")) >= 6_000, "the abort", timeout=PATIENCE
        )
        decisions = site.messages("predictions")
        assert site.messages("dead_letter") == []
        model = stored_model(site.config).model
        with closing(open_store(site.config)) as store:
            rows = [row for page in store.scan(ENTRIES) for row in page.values()]
        # An order is assumed good after the mean delay of the chargebacks, which varies.
        pending = {int(entry.id) for entry in map(decode_entry, rows) if not entry.counted}

    served = {decision["id"]: decision for decision in decisions}
    assert len(served) == len(decisions) == 6_000
    assert all(one["fields"]["order_id"] == one["id"] for one in decisions)
    labelled = []
    for order, at, disputed in shop["history"](now):
        days, number = (now - at) / shop["DAY"], order["order_id"]
        has_waited = days > 31 or (days >= 1 and number not in pending)
        if disputed or (has_waited and served[number]["decision"] == "approve"):
            labelled.append(order | {"label": "fraud" if disputed else "legit"})
    assert 0 < sum(one["decision"] == "block" for one in decisions) < 1_000
    found = rivals(model, model.read(labelled[::20], {}))["plain"].probability_dicts()
    assert found == fresh_fit(labelled, labelled[::20], config["features"])
