"""`min_sharing`: which counts and classes reach a tenant, against the formula in plain Python."""

from collections import Counter
from random import Random

import numpy as np
import pytest

from streamnb import Classifier
from streamnb.replica.replica import replica_of
from streamnb.snapshots.backup import copy_store
from tests.model.test_relabelling import change
from tests.model.test_tenants import BY_ACCOUNT
from tests.worker.rig import Rig, configured, erase

FEATURES = {"text": "text", "plan": "categorical"}
ACCOUNTS, STRENGTH = ["p", "q", "r", "s", None], 5


def tickets(random, count, first=0):
    """Some words, values and classes are so rare that few tenants have them."""

    def draw(prefix, kinds):
        return f"{prefix}{int(kinds * random.random() ** 3)}"

    return [
        {
            "id": number,
            "account": random.choice(ACCOUNTS),
            "text": " ".join(draw("w", 40) for _ in range(random.randint(1, 3))),
            "plan": draw("v", 15),
            "label": draw("c", 9),
        }
        for number in range(first, first + count)
    ]


def by_formula(events, probe, least=2):
    tenant, every = probe["account"], Counter(event["label"] for event in events)
    own = [event for event in events if tenant and event["account"] == tenant]

    def reaching(field, key):
        having = [event for event in events if key in event[field].split()]
        if least == 1 or len({event["account"] for event in having} - {tenant, None}) >= least:
            return having
        return [event for event in having if event["account"] in (tenant, None)]

    def keys(some, field, label=None):
        return [k for e in some if label in (None, e["label"]) for k in e[field].split()]

    classes = [label for label in every if reaching("label", label)]
    usual = {c: (every[c] + 1) / sum(every[other] + 1 for other in classes) for c in classes}
    joint = {c: len(keys(own, "label", c)) + STRENGTH * usual[c] for c in classes}
    for field in FEATURES:
        size, imagined = len(set(found := keys(events, field))), STRENGTH * len(found) / len(events)
        for key in probe[field].split():
            for label in classes if (seen := reaching(field, key)) else ():
                count = keys(seen, field, label).count(key)
                shared = (count + 1) / (len(keys(events, field, label)) + size)
                held = keys(own, field, label)
                joint[label] *= (held.count(key) + imagined * shared) / (len(held) + imagined)
    return pytest.approx({label: one / sum(joint.values()) for label, one in joint.items()})


def rig_for(url="memory://", read="replica", features=FEATURES, model=None, **tenants):
    tenants = BY_ACCOUNT | {"strength": STRENGTH, "scoped_ids": False} | tenants
    return Rig(configured(url, features, read, tenants=tenants, feedback={}, model=model or {}))


def assert_follows_formula(rig, events, least=2):
    probes = [*tickets(Random(99), 15), *(e | {"account": "new"} for e in events[:5])]
    assert rig.probabilities(probes) == [by_formula(events, probe, least) for probe in probes]


@pytest.mark.parametrize("least", [1, 2, 3])
def test_keys_and_classes_reach_a_tenant_once_so_many_others_have_them(least, tmp_path):
    events, probes = tickets(Random(least), 70), tickets(Random(9), 30)
    tenants = BY_ACCOUNT | {"strength": STRENGTH} | ({"min_sharing": least} if least != 2 else {})
    model = Classifier(FEATURES, tenants=tenants, weigh=False)
    model.learn_many(events, labels := [event["label"] for event in events])
    model.unlearn_many(events[50:], labels[50:])
    model.save(tmp_path / "model.jsonl")
    expected = [by_formula(events[:50], probe, least) for probe in probes]
    assert model.predict_proba_many(probes) == expected
    assert Classifier.load(tmp_path / "model.jsonl").predict_proba_many(probes) == expected


@pytest.mark.parametrize("read", ["replica", "lazy"])
def test_it_follows_corrections_retractions_erasures_and_a_new_setting(store_url, read):
    random, rig = Random(read), rig_for(store_url, read)
    rig.feed(*(events := tickets(random, 80)))
    events[:20] = [event | {"label": f"c{random.randrange(12)}"} for event in events[:20]]
    rig.feed(*({"id": event["id"], "label": event["label"]} for event in events[:20]))
    rig.beside("undo").feed(*({"id": event["id"], "retract": True} for event in events[60:]))
    assert_follows_formula(rig, events := events[:60])

    erase(rig.config, rig.store, *map(str, range(5)))
    erase(rig.config, rig.store, tenant="q")
    events = [event for event in events[5:] if event["account"] != "q"]
    assert_follows_formula(rig, events)
    stricter = rig.config.tenants.model_copy(update={"min_sharing": 3})
    rig = rig.restarted(rig.config.model_copy(update={"tenants": stricter}))
    assert_follows_formula(rig, events, 3)

    rig.feed(*({"id": event["id"], "retract": True} for event in events))
    tables = copy_store(rig.store)[2]
    sharing = [name for name in tables if "-users/" in name or "-public/" in name]
    assert sharing
    assert {sum(map(bool, tables[name].values())) for name in sharing} == {1}  # Their summaries.


def test_it_follows_changes_of_classes_for_all_tenants_and_for_one():
    events, probes = tickets(Random(5), 70), tickets(Random(9), 20)
    model = Classifier(FEATURES, tenants=BY_ACCOUNT | {"strength": STRENGTH}, weigh=False)
    model.learn_many(events, [event["label"] for event in events])
    for old, new, tenant in (
        ("c0", "own", "p"),
        ("c0", "own", "q"),
        ("c1", "c2", None),
        ("c0", "", "r"),
        ("c2", "", None),
    ):
        change(model, old, new, tenant)
        events = [
            event | {"label": new}
            if event["label"] == old and tenant in (None, event["account"])
            else event
            for event in events
        ]
        events = [event for event in events if event["label"]]
        assert model.predict_proba_many(probes) == [by_formula(events, one) for one in probes]


@pytest.mark.parametrize("read", ["replica", "lazy"])
def test_labels_from_before_tenants_were_switched_on_reach_every_tenant(store_url, read):
    """That holds for a feature too that was out of the config at the time."""
    old = [event | {"account": None} for event in tickets(Random(1), 30)]
    (before := Rig(configured(store_url, FEATURES, read, feedback={}))).feed(*old)
    fewer = rig_for(read=read, features={"text": "text"}).config
    (reader := replica_of(rig_for(read=read).config, before.store, read)).sync()
    rig = before.restarted(fewer).restarted(rig_for(read=read).config)
    assert_follows_formula(rig, old)

    rig.feed(*(new := tickets(Random(2), 40, first=30)))
    rig.feed(*({"id": number, "retract": True} for number in range(15)))
    assert_follows_formula(rig, [*old[15:], *new])
    rig.worker.replica = reader  # It had worked the same out for itself, and must not add to that.
    assert_follows_formula(rig, [*old[15:], *new])


def test_a_word_is_hidden_again_once_the_others_have_forgotten_it():
    rig = rig_for(model={"half_life": 5})

    def says(account):
        probes = [{"account": account, "text": text} for text in ("rare", "unknown")]
        return not np.allclose(*(list(row.values()) for row in rig.probabilities(probes)))

    def label(*texts):
        first = len(rig.records)
        rig.feed(
            *(
                {"id": first + n, "account": "pq"[n % 2], "text": text, "label": "xxyy"[n % 4]}
                for n, text in enumerate(texts)
            )
        )

    label("rare", "rare", "usual", "usual")
    assert says("new")
    label(*["usual"] * 200)
    label("rare")
    assert (says("p"), says("q"), says("new")) == (True, False, False)


def test_no_ticket_goes_to_another_tenants_class():
    random, model = Random(0), Classifier(FEATURES, tenants=BY_ACCOUNT)

    def ticket(account):
        label = random.choice(["billing", "login", f"{account}-a", f"{account}-b"])
        words = [label.rpartition("-")[2], *random.choices(["my", "the", "help", "a", "b"], k=2)]
        return {"account": account, "text": " ".join(words), "label": label}

    events = [ticket(f"t{n % 20}") for n in range(600)]
    model.learn_many(events, [event["label"] for event in events])
    probes = [ticket(f"t{n % 21}") for n in range(210)]
    made = model.decide_many(probes)
    for probe, one in zip(probes, made, strict=True):
        own = {f"{probe['account']}-{end}" for end in "ab" if probe["account"] != "t20"}
        assert one["probabilities"].keys() == one["risks"].keys() == {"billing", "login", *own}
        assert sum(one["probabilities"].values()) == pytest.approx(1)
    right = [one["decision"] == probe["label"] for probe, one in zip(probes, made, strict=True)]
    assert np.mean(right) > 0.8


def test_a_tenant_warms_up_by_the_classes_that_reach_it():
    events = [{"account": "p", "text": text} for text in "ab"]
    asked = [{"account": account, "text": "a"} for account in "pq"]
    for classes, status, predicted in ((None, "warming_up", None), (["y", "x"], "ok", "y")):
        model = Classifier(FEATURES, tenants=BY_ACCOUNT, classes=classes)
        model.learn_many(events, ["x", "y"])
        found = [(one["status"], one["predicted"]) for one in model.decide_many(asked)]
        assert found == [("ok", "x"), (status, predicted)]


def test_a_ticket_that_finds_no_reviewer_gets_no_other_tenants_class():
    """It is surely of the class that is reviewed, so every other class has the same risk."""
    model, review = {"weigh": False, "fallback": "fraud"}, {"actions": ["fraud"], "capacity": "1/d"}
    sections = {"tenants": BY_ACCOUNT, "model": model, "loss": {"ask": 2}, "review": review}
    rig = Rig(configured(features=FEATURES, **sections))
    labels = [("p", "legit"), ("p", "fraud"), ("q", "a class of theirs")]
    rig.feed(*({"account": account, "text": label, "label": label} for account, label in labels))
    made = rig.feed(*({"id": n, "account": "p", "text": "fraud " * 200} for n in range(9)))
    assert {"legit"} <= {one["decision"] for one in made} <= {"legit", "fraud"}
