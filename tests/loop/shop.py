"""The example's shop, played against real workers: only an approved fraud is ever reported."""

import heapq
import runpy
import time
import tomllib
from itertools import groupby

from streamnb.config import Config
from tests.programs import ROOT
from tests.worker.rig import Rig

FOLDER = ROOT / "examples/payments"
shop, DAY, START = map(runpy.run_path(str(FOLDER / "generate.py")).get, ("shop", "DAY", "START"))
SECTIONS = tomllib.loads((FOLDER / "streamnb.toml").read_text(encoding="utf-8"))
REVIEW_COST = 3
WITH_REVIEW = SECTIONS["loss"] | {"review": {"legit": REVIEW_COST, "fraud": REVIEW_COST}}


def sections(**changes):
    """The example's, with these in the place of its own. None leaves one out."""
    merged = SECTIONS | {"store": {"url": "memory://"}} | changes
    return {name: section for name, section in merged.items() if section is not None}


def worker(**changes):
    rig = Rig(Config.parse(sections(**changes)))
    rig.now = time.time()
    return rig


def cost(decision, payment):
    if decision == "review":
        return REVIEW_COST
    if decision == "approve":
        return payment["amount"] + 15 if payment["label"] == "fraud" else 0
    return 0.2 * payment["amount"] + 5 if payment["label"] == "legit" else 0


def total(played):
    return sum(cost(prediction["decision"], payment) for payment, prediction in played)


def play(feed, payments, step=DAY // 2):
    """Each payment with its prediction. `feed` takes labels and events, and predicts those."""
    due, played = [], []
    for _, some in groupby(payments, lambda payment: payment["time"] // step):
        batch, labels = list(some), []
        while due and due[0][0] <= batch[0]["time"]:
            at, given, label = heapq.heappop(due)
            labels.append({"id": given, "label": label, "labeled_at": at})
        hidden = [{k: v for k, v in one.items() if not k.startswith("label")} for one in batch]
        for payment, prediction in zip(batch, feed(labels, hidden), strict=True):
            if prediction["decision"] == "review":
                heapq.heappush(due, (payment["time"], payment["id"], payment["label"]))
            elif prediction["decision"] == "approve" and payment["label"] == "fraud":
                heapq.heappush(due, (payment["labeled_at"], payment["id"], "fraud"))
            played.append((payment, prediction))
    return played


def through(rig):
    return lambda labels, events: rig.feed(*labels, *events)
