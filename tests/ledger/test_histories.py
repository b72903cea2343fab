"""Any history leaves the model that a fresh fit on the surviving labels would give."""

from datetime import UTC, datetime
from random import Random

import pytest

from streamnb import Classifier
from tests.worker.rig import Rig, close_to, configured, retract

FEATURES = {
    "text": "text",
    "colour": "categorical",
    "shape": "categorical",
    "size": "gaussian",
    "weight": "gaussian",
}
IDS = 12


class Expected:
    """What should be counted for each id, worked out in plain Python."""

    def __init__(self):
        self.fields, self.provisional, self.counted = {}, set(), {}
        self.statements = {n: {} for n in range(IDS)}

    def take(self, record, features):
        n, given = record["id"], {name: record[name] for name in features if name in record}
        is_statement = "labeler" in record
        if n not in self.fields and given:
            self.fields[n] = given
            self.provisional |= {n} if is_statement else set()
        elif n in self.provisional and not is_statement:
            self.provisional.remove(n)
            if given.keys() - self.fields[n].keys():
                self.fields[n] = given | self.fields[n]
                self.counted.pop(n, None)
        own = self.statements[n]
        if is_statement and own.get(record["labeler"], ("",))[0] <= record["labeled_at"]:
            own.pop(record["labeler"], None)
            own[record["labeler"]] = record["labeled_at"], record.get("label")
        self.recount(n, features)

    def recount(self, n, features):
        """A label is counted by the features that are configured when it comes to hold."""
        _, label = max(reversed(self.statements[n].values()), key=lambda s: s[0], default=(0, None))
        if n in self.fields and self.counted.get(n, (None, None))[1] != label:
            self.counted[n] = {f: v for f, v in self.fields[n].items() if f in features}, label

    def probabilities(self, probes):
        model = Classifier(FEATURES)
        for fields, label in self.counted.values():
            if label:
                model.learn_one({"text": None} | fields, label)
        return close_to(model.predict_proba_many(probes))


def random_config(random, url, name, read):
    features = dict(random.sample(list(FEATURES.items()), random.randint(1, len(FEATURES))))
    if "colour" in features and random.random() < 0.4:
        features["colour"] = {"type": "categorical", "values": ["red", "blue"]}
    sections = {"model": {"name": name}, "worker": {"batch_size": random.choice([1, 4, 2000])}}
    return configured(url, features, read, feedback={"features": "first"}, **sections)


def random_record(random, events):
    event = random.choice(events)
    said = {
        "labeler": random.choice(["ann", "bob", "bad"]),
        "labeled_at": datetime.fromtimestamp(random.randrange(9), UTC).isoformat(),
    }
    label, bare = {"label": random.choice("xyz")} | said, {"id": event["id"]}
    some = dict(random.sample(list(event.items()), 2)) | bare
    retraction = {"retract": True} | said
    return random.choice([event, event | label, some | label, bare | label, bare | retraction])


@pytest.mark.parametrize("read", ["replica", "lazy"])
@pytest.mark.parametrize("seed", range(10))
@pytest.mark.covering
def test_events_labels_corrections_retractions_config_changes_and_restarts(store_url, read, seed):
    random, expected = Random(seed), Expected()
    events = [
        {
            "id": n,
            "text": " ".join(random.choices("abcdefghij", k=3)),
            "colour": random.choice(["red", "blue", f"only{n}"]),
            "shape": random.choice(["red", "round"]),
            "size": random.gauss(10, 1),
            "weight": random.gauss(0, 300),
        }
        for n in range(IDS)
    ]
    observer = Rig(configured(store_url, FEATURES, feedback={}, model={"name": "m"}))
    rigs = [observer, observer]
    for turn in range(14):
        if turn < 2 or random.random() < 0.4:
            config = random_config(random, store_url, "m", read)
            rigs[turn % 2] = Rig(config, observer.store, f"events:{turn + 1}")
        rig = random.choice(rigs[: turn + 1])
        features = rig.config.features
        records = [random_record(random, events) for _ in range(random.randint(1, 12))]
        rig.feed(*records)
        declared = getattr(features.get("colour"), "values", None)
        for record in records:
            if not declared or record.get("colour", "red") in declared:
                expected.take(record, features)
        if random.random() < 0.15:
            retract(rig.config, rig.store, "bad")
            for n, own in expected.statements.items():
                own.pop("bad", None)
                expected.recount(n, features)
        assert observer.probabilities(events) == expected.probabilities(events)
