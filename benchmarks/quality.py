"""Test-then-train log loss from an empty model, beside the best of the online peers."""

import json
import os
import tempfile
import tomllib
from pathlib import Path
from random import Random

import numpy as np

from benchmarks.measure import load, table, target
from benchmarks.online import peers_for
from streamnb.config import Config
from streamnb.evaluation import Dataset
from streamnb.evaluation.methods import predict_then_learn
from streamnb.inference import propose, render
from streamnb.model.model import Model
from streamnb.transports.files import ReadOptions
from tests.model.tables import GENERATED

TEXTS = ("sms", "movie-sentences", "movie-reviews", "takeaway-zh", "banking77-train")
PUBLIC = (*TEXTS, "adult-train", "german-credit", "electricity")
FLOOR = 1e-4
WAYS = {"one at a time": 1, "a worker's steps": None, "batches of 100": 100}


def main():
    wanted = os.environ.get("SETS", "").split(",")
    rows, ratios = [], {}
    for name in (name for name in (*PUBLIC, *GENERATED) if name in wanted or wanted == [""]):
        events = events_of(name)
        classes = sorted({event["label"] for event in events})
        truths = np.array([classes.index(event["label"]) for event in events])
        peers = {
            who: _of_chances(run(events, classes), truths)
            for who, run in peers_for(events[0]).items()
        }
        best = min(peers, key=peers.get)
        ours = [figures(events, batch=batch) for batch in WAYS.values()]
        calibrated = figures(events, weigh=False, recent=None, calibrate=True)
        rows.append([name, *map(_shown, (*ours, calibrated, peers[best])), best])
        ratios[name] = ours[0][0] / peers[best][0]
    header = ["", *(f"Default, {way}" for way in WAYS), "Calibrated", "Best peer", "Which is"]
    table("Log loss (accuracy)", header, rows)
    for name, ratio in ratios.items():
        target(f"{name}: log loss over the best peer's", ratio, at_most=1)
    if "electricity" in ratios:
        _late_labels(events_of("electricity"))


def events_of(name):
    events = GENERATED[name]() if name in GENERATED else load(name)
    if name == "movie-reviews":  # Its labels come in runs.
        Random(0).shuffle(events)
    return events


def figures(events, batch=1, delay=0, **options):
    """Log loss and accuracy."""
    return tuple(map(np.mean, losses_and_hits(events, batch, delay, **options)))


def losses_and_hits(events, batch=1, delay=0, **options):
    """Of each event, under `init`'s own config with the classes declared."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "events.jsonl")
        path.write_text("\n".join(map(json.dumps, events)))
        settings = tomllib.loads(render(propose(path, "label", ReadOptions())))
        settings["model"] |= {"classes": sorted({event["label"] for event in events}), **options}
        config, losses, hits = Config.parse(settings), [], []

        def note(model, examples, made):
            own = model.classes.slots_of(examples.labels)[:, None] == made.slots
            losses.extend(-np.log(np.maximum(made.probabilities[own], FLOOR)))
            hits.extend(map(str.__eq__, examples.labels, made.predicted))

        predict_then_learn(Model(config), Dataset(path, config, ReadOptions()), note, batch, delay)
    assert len(losses) == len(events)
    return losses, hits


def _of_chances(chances, truths):
    given = chances[np.arange(len(truths)), truths]
    return -np.log(np.maximum(given, FLOOR)).mean(), (chances.argmax(axis=1) == truths).mean()


def _shown(pair):
    return f"{pair[0]:.3f} ({pair[1]:.1%})"


def _late_labels(events):
    rows = [
        [
            f"{delay:,}",
            *(_shown(figures(events, 1, delay, **own)) for own in ({}, {"recent": None})),
        ]
        for delay in (1, 48, 1_000)
    ]
    table("electricity, with late labels", ["Events late", "With recent", "Without"], rows)
