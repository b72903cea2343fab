"""The real worker under the real Telemetry, read as Prometheus would read it."""

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from streamnb.monitoring.telemetry import Telemetry
from streamnb.worker.loop import Worker
from tests.worker.rig import Rig, configured

LOSS = {
    "pass": {"ham": 0, "spam": 10},
    "drop": {"ham": 3, "spam": 0},
    "review": {"ham": 0.5, "spam": 0.5},
}


class Watched(Rig):
    def __init__(self, port=0, **sections):
        super().__init__(configured(metrics={"port": port}, **sections))
        self.telemetry = Telemetry(self.config, lambda: self.now)
        self.worker = Worker(self.config, self.store, self, self, self.telemetry, lambda: self.now)

    def exposition(self):
        return generate_latest(self.telemetry.registry).decode()

    def metric(self, name):
        """By label values, without the model's; a lone value where there are no others."""
        found = {}
        for family in text_string_to_metric_families(self.exposition()):
            for sample in family.samples:
                if sample.name == f"streamnb_{name}":
                    assert sample.labels.pop("model") == self.config.model.name
                    values = tuple(value for _, value in sorted(sample.labels.items()))
                    found[values[0] if len(values) == 1 else values] = sample.value
        return found.get((), found)

    def nonzero(self, name):
        return {labels: value for labels, value in self.metric(name).items() if value}
