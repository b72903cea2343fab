"""Writes the history of an invented shop, as JSON lines: `python generate.py [SEED]`.

Each payment has its true label, and a fraud the time of its chargeback. Customers keep their
habits, while each ring of fraudsters works for some weeks from a few countries and devices.
"""

import json
import random
import sys
from collections.abc import Iterator
from typing import Any

DAY, START = 86_400, 1_704_067_200
VALUES = {"country": 20, "product": 40, "device": 12}
RING_DAYS, NEW_RING_DAYS, RING_SHARE = 35, 14, 0.015


def habits(chance: random.Random, spread: float) -> dict[str, Any]:
    """A group's favourite values, and the logarithms of its usual amount and account's age."""
    favourites = {name: chance.sample(range(count), 2) for name, count in VALUES.items()}
    return favourites | {
        "amount": chance.gauss(4, spread),
        "account_days": chance.gauss(5, 2 * spread),
    }


def shop(seed: int, days: int = 120, per_day: int = 400) -> Iterator[dict[str, Any]]:
    chance = random.Random(seed)
    customers = [habits(chance, 0.3) for _ in range(12)]
    rings = {first: habits(chance, 0.7) for first in range(-NEW_RING_DAYS, days, NEW_RING_DAYS)}
    for number in range(days * per_day):
        day, time = number // per_day, START + number * DAY // per_day
        active = [ring for first, ring in rings.items() if 0 <= day - first < RING_DAYS]
        is_fraud = chance.random() < RING_SHARE * len(active)
        group = chance.choice(active if is_fraud else customers)
        payment: dict[str, Any] = {"id": f"pay-{number}", "time": time}
        for name, count in VALUES.items():
            is_habit = chance.random() < 0.8
            value = chance.choice(group[name]) if is_habit else chance.randrange(count)
            payment[name] = f"{name}-{value}"
        for name in ("amount", "account_days"):
            payment[name] = round(chance.lognormvariate(group[name], 0.7), 2)
        payment["label"] = "fraud" if is_fraud else "legit"
        if is_fraud:
            payment["labeled_at"] = time + round(DAY * chance.triangular(1, 25, 4))
        yield payment


if __name__ == "__main__":
    for one in shop(int(sys.argv[1]) if len(sys.argv) > 1 else 1):
        print(json.dumps(one))
