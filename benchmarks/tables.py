"""Log loss over the last half of each table, beside LightGBM refitted on all earlier rows."""

import math
import os
from pathlib import Path
from random import Random
from statistics import geometric_mean

import lightgbm
import numpy as np
import pandas as pd
from river import datasets as river
from sklearn import datasets as sklearn

from benchmarks.measure import load, table, target
from benchmarks.quality import FLOOR, losses_and_hits

GROWTH = 1.1
"""LightGBM is fitted again whenever the rows have grown by this factor."""
SETTINGS = (
    {"n_estimators": 100},
    {"n_estimators": 300, "learning_rate": 0.05, "num_leaves": 15, "colsample_bytree": 0.7},
    {"n_estimators": 150, "learning_rate": 0.05, "num_leaves": 7, "min_child_samples": 5},
)


def main():
    rows, ratios = [], []
    for name, events in tables().items():
        ours, theirs = later_loss(events), min(refitted(events, one) for one in SETTINGS)
        ratios.append(ours / theirs)
        rows.append([name, f"{len(events):,}", f"{ours:.4f}", f"{theirs:.4f}", ours / theirs])
    table("Log loss over the last half", ["", "Rows", "streamnb", "LightGBM", "Ratio"], rows)
    target("the ratios' geometric mean", geometric_mean(ratios), at_most=1.05)


def tables():
    """All but `electricity`, which is a stream in time, are shuffled."""
    found = {name: load(name) for name in ("adult-train", "german-credit")}
    bank = pd.read_csv(Path(os.environ["STREAMNB_DATA"], "as-saved/bank.csv"), sep=";")
    found["bank"] = bank.rename(columns={"y": "label"}).to_dict("records")
    for name in ("Bananas", "Phishing", "ImageSegments", "Shuttle"):
        rows = getattr(river, name)()
        found[name] = [{**{f"x{k}": v for k, v in x.items()}, "label": str(y)} for x, y in rows]
    for name in ("breast_cancer", "digits", "wine"):
        frame = getattr(sklearn, f"load_{name}")(as_frame=True).frame
        found[name] = frame.assign(label=frame.pop("target").astype(str)).to_dict("records")
    shuffled = {name: Random(0).sample(events, len(events)) for name, events in found.items()}
    return shuffled | {"electricity": load("electricity")}


def later_loss(events):
    """Labels come in a worker's steps. `recent` is left out, as LightGBM has no such terms."""
    return np.mean(losses_and_hits(events, batch=None, recent=None)[0][len(events) // 2 :])


def refitted(events, settings):
    frame = pd.DataFrame(events).drop(columns="id", errors="ignore")
    truths = pd.factorize(frame.pop("label"))[0]
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    frame.columns, start, given = range(frame.shape[1]), len(events) // 2, []
    while start < len(events):
        stop, model = (
            math.ceil(start * GROWTH),
            lightgbm.LGBMClassifier(verbose=-1, n_jobs=1, **settings),
        )
        chances = model.fit(frame[:start], truths[:start]).predict_proba(frame[start:stop])
        given += [*chances[np.arange(len(chances)), truths[start:stop]]]
        start = stop
    return -np.log(np.maximum(given, FLOOR)).mean()
