"""`[tenants.descriptions]`, with the real sentence encoder."""

import json

import pytest

from streamnb import Classifier
from streamnb.config.mentions import keys_naming
from streamnb.errors import ConfigError
from streamnb.model.analysis.information import overview
from streamnb.model.fingerprint import config_hash
from tests.model.test_meaning import FEATURES, LABELLED
from tests.worker.rig import Rig, configured, erase

pytestmark = pytest.mark.slow

OWN = {
    "vet": {"sick pet": "My dog or cat is ill", "grooming": "I would like my pet's fur trimmed"},
    "garage": {"breakdown": "My car will not start"},
}
TENANTS = {"field": "shop", "descriptions": OWN}
PET, CAR = "our puppy has been vomiting all night", "the engine of my van has died"


def asked(shop, *texts):
    return [{"shop": shop, "text": text} for text in texts]


@pytest.mark.parametrize("options", [{}, {"min_sharing": 1}, {"shared": False}], ids=str)
def test_with_no_labels_a_tenant_has_the_model_of_its_own_descriptions(options):
    common = {"payment": "A question about my bill"}
    model = Classifier(FEATURES, tenants=TENANTS | options, descriptions=common)
    for shop in ("vet", "garage", "other", None):
        alone = Classifier(FEATURES, descriptions=common | OWN.get(shop, {}))
        events = asked(shop, PET, CAR, "I was charged twice")
        for ours, theirs in zip(
            model.explain_many(events), alone.explain_many(events), strict=True
        ):
            assert ours["probabilities"] == pytest.approx(theirs["probabilities"])
            assert (ours["status"], ours["decision"]) == (theirs["status"], theirs["decision"])
            others = (texts for name, texts in OWN.items() if name != shop)
            secrets = (part for texts in others for pair in texts.items() for part in pair)
            assert not any(secret in json.dumps(ours) for secret in secrets)
    mixed = [*asked("vet", PET), *asked("other", PET), *asked("garage", CAR)]
    assert model.predict_many(mixed) == ["sick pet", "payment", "breakdown"]
    [why] = model.explain_many(mixed[:1])
    assert sum(part["share"] for part in why["contributions"]) == pytest.approx(why["log_odds"])
    assert "near: My dog or cat is ill" in json.dumps(why)


@pytest.mark.parametrize("read", ["replica", "lazy"])
def test_it_is_found_beside_trained_classes_and_follows_their_labels(read):
    rig = Rig(configured(features=FEATURES, read=read, tenants=TENANTS, feedback={}))
    shops = ["vet", "garage", "a", "b"]
    assert rig.feed(*asked("vet", PET))[0]["predicted"] == "sick pet"
    rig.feed(
        *(e | {"id": f"{n}{e['id']}", "shop": shops[n % 4]} for n in range(8) for e in LABELLED)
    )
    texts = PET, "I need to reset my password"
    vet, garage = (rig.feed(*asked(shop, *texts)) for shop in shops[:2])
    assert [one["predicted"] for one in vet] == ["sick pet", "forgotten password"]
    assert ("sick pet" in garage[0]["probabilities"], garage[0]["novelty"]) == (False, 1)

    rig.feed(*(event | {"id": "x", "label": "sick pet"} for event in asked("vet", PET)))
    assert "sick pet" not in rig.feed(*asked("garage", PET))[0]["probabilities"]
    held = overview(rig.model, "", "garage").classes
    assert (held["breakdown"], "sick pet" in held) == (0, False)
    erase(rig.config, rig.store, tenant="vet")
    assert rig.feed(*asked("vet", PET))[0]["predicted"] == "sick pet"


def test_two_tenants_may_mean_different_things_by_one_declared_class():
    pet, car = OWN["vet"]["sick pet"], OWN["garage"]["breakdown"]
    own = {"vet": {"1": pet, "2": car}, "garage": {"1": car}}
    tenants, common = TENANTS | {"descriptions": own}, {"2": pet}
    model = Classifier(FEATURES, classes=["1", "2"], descriptions=common, tenants=tenants)
    made = model.decide_many(
        [*asked("vet", PET, CAR), *asked("garage", PET, CAR), *asked("a", PET)]
    )
    assert [one["decision"] for one in made] == ["1", "2", "2", "1", None]
    model.rename_class("1", "3")
    assert model.predict_many(asked("vet", PET)) == ["3"]


def test_a_description_goes_with_its_class(tmp_path):
    model = Classifier(FEATURES, tenants=TENANTS)
    model.learn_many(asked("vet", "fleas", "a haircut"), ["sick pet", "grooming"])
    model.rename_class("sick pet", "illness", "vet")
    model.save(tmp_path / "model.jsonl")
    model = Classifier.load(tmp_path / "model.jsonl")
    [why] = model.explain_many(asked("vet", PET))
    assert (why["predicted"], why["against"]) == ("illness", "grooming")
    assert "near: My dog or cat is ill" in json.dumps(why)
    model.drop_class("illness", "vet")
    assert model.predict_proba_many(asked("vet", PET)) == [{"grooming": 1}]

    config = configured(features=FEATURES, tenants=TENANTS)
    assert keys_naming(config, ["Breakdown"]) == [("tenants", "descriptions", "garage")]
    assert config_hash(config) != config_hash(
        configured(features=FEATURES, tenants={"field": "shop"})
    )


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"features": {"text": "text"}}, "tenants.descriptions.vet needs a text feature"),
        ({"model": {"classes": ["a", "b"]}}, "tenants.descriptions.vet: 'sick pet' is not a class"),
        ({"tenants": TENANTS | {"descriptions": {"p": {"a": "x", "A": "y"}}}}, "given twice"),
        ({"tenants": TENANTS | {"descriptions": {n: {n: "x"} for n in range(1_001)}}}, "at most"),
    ],
)
def test_descriptions_that_cannot_work_say_why(sections, cause):
    with pytest.raises(ConfigError, match=cause):
        configured(**{"features": FEATURES, "tenants": TENANTS} | sections)
