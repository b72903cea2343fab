"""Imported once by the process that workers are forked from, so that each need not load these."""

from importlib import import_module

from streamnb import Classifier
from tests.faults.traffic import CLASSES, FEATURES, Events

for _name in ("monitoring.telemetry", "transports.files", "snapshots.backup", "worker.loop"):
    import_module(f"streamnb.{_name}")
_model, _event = Classifier(FEATURES), Events(0, feedback=False).features(0)
_model.learn_many([_event] * len(CLASSES) * 20, CLASSES * 20)
_model.predict_one(_event)
