"""A sentence encoder on Banking77 with few labels: accuracy, honesty, novelty and speed."""

import random
import time
from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.measure import load, medians, table, target, timed
from streamnb import Classifier
from streamnb.encoder import load_encoder
from streamnb.model.model import Model
from streamnb.model.spec import ModelSpec
from tests.worker.rig import Rig, configured

FEATURES = {"text": {"type": "text", "encoder": "Xenova/all-MiniLM-L6-v2"}}
ROUNDS = 9
DRAWS, TARGETS = 3, {0: 0.58, 1: 0.66, 3: 0.77, 10: 0.85, 30: 0.895, 1_000: 0.925}


def main():
    train, test = load("banking77-train"), load("banking77-test")
    _speed(test)
    # Events that carry their vectors are not encoded again.
    model = Model(ModelSpec.parse({"features": FEATURES}))
    train, test = model.with_vectors(train), model.with_vectors(test)
    classes, truths = sorted({e["label"] for e in train}), np.array([e["label"] for e in test])
    rows = []
    for each in TARGETS:
        figures = [
            _few(model, _some(train, classes, each, seed), test, classes) for seed in range(DRAWS)
        ]
        rows.append([str(each), *100 * np.mean(figures, axis=0)])
    table(
        "Percent", ["Labels a class", "streamnb", "Calibration error", "Logistic regression"], rows
    )
    for (_, accuracy, *_), (each, wanted) in zip(rows, TARGETS.items(), strict=True):
        target(f"accuracy with {each}", accuracy, at_least=round(100 * wanted, 1))
    aucs = []
    for seed in range(2 * DRAWS):
        known = random.Random(seed).sample(classes, 58)
        novelties = [
            one["novelty"]
            for one in _fitted(_some(train, known, 1_000, 0), known).decide_many(test)
        ]
        aucs.append(roc_auc_score(~np.isin(truths, known), novelties))
    target("novelty's AUC, in percent", 100 * np.mean(aucs), at_least=86)
    added = [_added(train, test, classes, seed) for seed in range(DRAWS)]
    table(
        "Classes added by name alone",
        ["", "Recall", "Precision"],
        [["Percent", *100 * np.mean(added, axis=0)]],
    )


def _added(train, test, classes, seed):
    """Five classes are declared after the others have had 30 labels each."""
    new = random.Random(seed).sample(classes, 5)
    old = [name for name in classes if name not in new]
    rig = Rig(configured(features=FEATURES, model={"classes": old}))
    events = _some(train, old, 30, seed)
    rig.feed(*random.Random(seed).sample(events, len(events)))
    answers = rig.restarted(configured(features=FEATURES, model={"classes": classes})).feed(
        *({key: event[key] for key in event if key != "label"} for event in test)
    )
    said, truths = (
        np.array([one["predicted"] for one in answers]),
        np.array([e["label"] for e in test]),
    )
    return [(said == truths)[np.isin(side, new)].mean() for side in (truths, said)]


def _some(events, classes, each, seed):
    shuffled = random.Random(seed).sample(events, len(events))
    return [e for name in classes for e in [e for e in shuffled if e["label"] == name][:each]]


def _fitted(events, classes):
    model = Classifier(FEATURES, classes=classes)
    model.learn_many(events, [event["label"] for event in events])
    return model


def _few(reader, events, test, classes):
    answers, truths = (
        _fitted(events, classes).decide_many(test),
        np.array([e["label"] for e in test]),
    )
    hits = truths == [one["predicted"] for one in answers]
    sure = np.array([max(one["probabilities"].values()) for one in answers])
    error = np.abs(np.bincount(np.minimum(10 * sure, 9).astype(int), hits - sure)).sum() / len(sure)
    if not events:
        return hits.mean(), error, np.nan
    peer = LogisticRegression(C=30, max_iter=300).fit(
        _vectors(reader, events), [e["label"] for e in events]
    )
    return hits.mean(), error, peer.score(_vectors(reader, test), truths)


def _vectors(reader, events):
    column = reader.read(events, {}).columns[reader.terms.index(reader.meanings[0])]
    return np.frombuffer(b"".join(column), "<f2").reshape(len(events), -1).astype(float)


def _speed(events):
    classes, texts = sorted({e["label"] for e in events}), [e["text"] for e in events]
    rig = Rig(configured(features=FEATURES, model={"classes": classes}))
    rig.now, rig.publish = time.time(), lambda *_: None
    rig.feed(*events[::10], {"text": "to compile what scoring needs"})
    encoder = load_encoder(FEATURES["text"]["encoder"])

    def trial(work):
        encoder.encode(["to make it forget the last batch"])
        return {"seconds": timed(work)[1]}

    works = {
        "bare": lambda: encoder.encode(texts),
        "worker": lambda: rig.feed(*({"text": text} for text in texts)),
    }
    found = medians({name: partial(trial, work) for name, work in works.items()}, ROUNDS)
    bare, worker = (found[name]["seconds"] for name in works)
    print(f"The encoder alone: {len(texts) / bare:,.0f} texts a second")
    target("a worker's rate over the encoder's", bare / worker, at_least=0.8)
