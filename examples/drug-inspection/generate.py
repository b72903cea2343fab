"""Print made-up inspections of tablet batches as CSV. No real product is behind them."""

import csv
import sys
from random import Random

REMARKS = ["nothing to note", "routine run", "press restarted", "tablets look mottled"]
random = Random(0)


def inspection(number):
    bad = random.random() < 0.05
    weight = random.gauss(500, 8)
    return {
        "batch": f"B{number:05}",
        "line": random.choices("ABC", [1, 1, 3 if bad else 1])[0],
        "tablet_mg": round(weight, 1),
        # In a well-mixed batch the dose follows the weight, which only a covariance can see.
        "active_mg": round(weight / 5 + random.gauss(0, 1.5 if bad else 0.3), 2),
        "impurity_percent": round(random.lognormvariate(-1.4 if bad else -2.5, 0.6), 3),
        "chipped_tablets": sum(random.random() < (0.03 if bad else 0.01) for _ in range(100)),
        "seal_intact": "yes" if random.random() < (0.8 if bad else 0.99) else "no",
        "remark": random.choices(REMARKS, [3, 3, 2, 2] if bad else [20, 20, 2, 1])[0],
        "quality": "bad" if bad else "good",
    }


rows = [inspection(number) for number in range(10_000)]
writer = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
writer.writeheader()
writer.writerows(rows)
