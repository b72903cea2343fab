"""The example's shop in a closed loop, beside a LightGBM that is refitted every other day."""

import lightgbm
import numpy as np

from benchmarks.measure import table, target
from tests.loop.shop import DAY, cost, play, shop, through, total, worker

SEEDS, WAITS, EVERY = range(1, 6), (3, 7, 14), 2
CATEGORIES, NUMBERS = ("country", "product", "device"), ("amount", "account_days")


class Refitted:
    """Learns the approved payments of so many days ago, as good unless they were charged back."""

    def __init__(self, wait):
        self.wait, self.days, self.frauds, self.trees = wait, [], set(), None

    def __call__(self, labels, events):
        self.frauds.update(label["id"] for label in labels)
        old = [event for day in self.days[: -self.wait] for event in day]
        truths = [event["id"] in self.frauds for event in old]
        if len(self.days) % EVERY == 0 and sum(truths) >= 10:
            data = lightgbm.Dataset(_rows(old), truths, categorical_feature=[0, 1, 2])
            options = {"objective": "binary", "learning_rate": 0.05, "num_leaves": 15}
            options |= {"lambda_l2": 5, "min_data_per_group": 10, "num_threads": 1, "verbose": -1}
            self.trees = lightgbm.train(options, data, 200)
        chances = self.trees.predict(_rows(events)) if self.trees else np.zeros(len(events))
        decisions = list(map(_least_risk, events, chances))
        self.days.append([e for e, one in zip(events, decisions, strict=True) if one == "approve"])
        return [{"decision": decision} for decision in decisions]


def _rows(events):
    codes = [[int(event[name].rpartition("-")[2]) for name in CATEGORIES] for event in events]
    return np.hstack([codes, [[event[name] for name in NUMBERS] for event in events]])


def _least_risk(event, chance):
    approving = chance * cost("approve", event | {"label": "fraud"})
    return (
        "block"
        if approving > (1 - chance) * cost("block", event | {"label": "legit"})
        else "approve"
    )


def main():
    policies = {"Approving all": lambda: lambda _, events: [{"decision": "approve"}] * len(events)}
    policies |= {f"LightGBM, waiting {n} days": lambda n=n: Refitted(n) for n in WAITS}
    policies["streamnb"] = lambda: through(worker(explore=None))
    policies["streamnb, exploring 5%"] = lambda: through(worker())
    losses = {
        name: [round(total(play(policy(), shop(seed), step=DAY))) for seed in SEEDS]
        for name, policy in policies.items()
    }
    rows = [[name, *own, round(np.mean(own))] for name, own in losses.items()]
    table("Total loss over 120 days", ["", *(f"Seed {seed}" for seed in SEEDS), "Mean"], rows)
    best = min(sum(own) for name, own in losses.items() if name.startswith("LightGBM"))
    target(
        "the best LightGBM's loss over streamnb's", best / sum(losses["streamnb"]), at_least=1.11
    )
