"""Fills Numba's cache, so that the test processes do not all compile the same loops at once."""

from random import Random

from streamnb import Classifier
from tests.model.kinds import KINDS, events_of
from tests.worker.rig import Rig, configured

if __name__ == "__main__":
    random, features = Random(0), {kind: feature for kind, (feature, _) in KINDS.items()}
    events = [
        event | {kind: make(random) for kind, (_, make) in KINDS.items()}
        for event in events_of("multivariate", random, 200)
    ]
    for options in ({}, {"half_life": 50, "recent": 9}, {"tenants": {"field": "k"}}):
        model = Classifier(features, **options)
        model.learn_many(events, [event["label"] for event in events])
        model.explain_one(events[0])
    Rig(configured(features=features, feedback={})).feed(*events, events[0] | {"label": None})
