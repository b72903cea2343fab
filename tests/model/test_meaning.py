"""Vectors, and the real sentence encoder, loaded by its name."""

import gzip
import json
import pickle
import random
import shutil

import numpy as np
import pytest
from huggingface_hub import try_to_load_from_cache
from sklearn.metrics import roc_auc_score

from streamnb import Classifier
from streamnb.encoder import Encoder, load_encoder
from streamnb.errors import ConfigError, InputError
from streamnb.ledger.history import history
from streamnb.model.analysis.information import summarise
from tests.evaluation.support import write, write_config
from tests.worker.rig import Rig, configured, erase, retract

pytestmark = pytest.mark.slow

NAME = "Xenova/all-MiniLM-L6-v2"
FEATURES = {"text": {"type": "text", "encoder": NAME}}
CLASSES = ["card_arrival", "refund-request", "forgotten password"]
TICKETS = {
    "card_arrival": [
        "still waiting for the delivery",
        "my new card has not come",
        "where is my card?",
    ],
    "refund-request": [
        "I want my money back",
        "please reimburse this purchase",
        "return my payment",
    ],
    "forgotten password": [
        "I cannot remember my login",
        "how do I reset my passcode?",
        "locked out",
    ],
}
LABELLED = [
    {"id": f"{label}{n}", "text": text, "label": label, "shop": f"shop{n % 2}"}
    for label, texts in TICKETS.items()
    for n, text in enumerate(texts)
]


def sums(model, key=b"shared"):
    [table] = [table for table in model.tables if table.names[0].startswith("vectors/")]
    own = table.get(key)
    return own and (own.dense(model.classes.slots)[model.classes.order], own.all_products())


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-9)


def points(count, size=8, seed=0):
    draw = np.random.default_rng(seed)
    return [
        {
            "id": n,
            "v": (draw.normal(0, 0.3, size) + np.eye(size)[n % 3]).tolist(),
            "label": "abc"[n % 3],
            "shop": f"s{n % 2}",
        }
        for n in range(count)
    ]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weigh": False},
        {"calibrate": True},
        {"recent": 5},
        {"tenants": {"field": "shop"}},
        {"tenants": {"field": "shop", "shared": False}},
    ],
)
def test_the_class_names_alone_decide(options):
    model = Classifier(FEATURES, classes=CLASSES, **options)
    asked = [event for event in LABELLED if event["id"].endswith("1")]
    answers = model.decide_many(asked)
    assert [(one["status"], one["decision"]) for one in answers] == [
        ("ok", name) for name in CLASSES
    ]
    assert {one["novelty"] for one in answers} == {None}


def test_descriptions_begin_classes_that_are_otherwise_discovered():
    model = Classifier(
        FEATURES, descriptions={"1": "My card has not arrived", "2": "I want a refund"}
    )
    assert model.predict_one({"text": "give me my money back"}) == "2"
    model.learn_one({"text": "I forgot my password"}, "3")
    copy = pickle.loads(pickle.dumps(model))
    assert copy.predict_many([{"text": "reset my password"}, {"text": "no card yet"}]) == ["3", "1"]
    assert (
        Classifier(FEATURES, classes=["0", "1"]).decide_one({"text": "x"})["status"] == "warming_up"
    )


def test_the_share_is_one_row_with_the_nearest_description_and_all_add_up():
    model = Classifier(FEATURES, classes=CLASSES)
    model.learn_many(LABELLED, [event["label"] for event in LABELLED])
    why = model.explain_one({"text": "can I be paid back?"})
    [row] = [one for one in why["contributions"] if one.get("feature") == "meaning of text"]
    assert [token["token"] for token in row["tokens"]] == ["near: refund request"]
    assert sum(one["share"] for one in why["contributions"]) == pytest.approx(why["log_odds"])


def test_a_class_that_is_added_with_only_a_description_is_found_at_once():
    rig = Rig(configured(features=FEATURES, model={"classes": CLASSES[:2]}))
    rig.feed(*LABELLED[:6] * 30)
    more = rig.restarted(
        configured(features=FEATURES, model={"classes": CLASSES}, output={"reasons": 9})
    )
    answers = more.feed(
        {"text": "I have forgotten my password"}, {"text": "has my card been sent?"}
    )
    assert [one["predicted"] for one in answers] == ["forgotten password", "card_arrival"]


def test_one_wrong_description_does_not_outweigh_ten_labels(data_dir):
    def read(name):
        with gzip.open(data_dir / f"banking77-{name}.jsonl.gz") as file:
            return [
                e for e in map(json.loads, file) if e["label"] in ("card_arrival", "change_pin")
            ]

    labelled = [
        e
        for name in ("card_arrival", "change_pin")
        for e in [e for e in read("train") if e["label"] == name][:10]
    ]
    model = Classifier(
        FEATURES,
        descriptions={"card_arrival": "I want to change my PIN", "change_pin": "change pin"},
    )
    model.learn_many(labelled, [event["label"] for event in labelled])
    assert (
        np.mean(np.array(model.predict_many(read("test"))) == [e["label"] for e in read("test")])
        > 0.95
    )


@pytest.mark.parametrize("read", ["replica", "lazy"])
def test_undoing_subtracts_the_vector_that_was_added_and_encodes_nothing_again(
    store_url, read, monkeypatch
):
    rig = Rig(configured(store_url, FEATURES, read, feedback={}, model={"classes": CLASSES}))
    rig.feed(*LABELLED[::3])
    before, others = sums(rig.model), [e for at, e in enumerate(LABELLED) if at % 3]
    rig.feed(*({"id": event["id"], "text": event["text"]} for event in others))
    monkeypatch.setattr(Encoder, "encode", None)
    rig.feed(*({"id": e["id"], "label": e["label"], "labeler": "bot"} for e in others))
    assert sums(rig.model)[0][:, -1].tolist() == [3, 3, 3]
    assert history(rig.config, rig.store, others[0]["id"], None).event == {
        "text": others[0]["text"]
    }
    monkeypatch.undo()
    erase(rig.config, rig.store, others[0]["id"])
    plain = configured(store_url, {"text": "text"}, read, feedback={}, model={"classes": CLASSES})
    retract(plain, rig.store, "bot")  # Its encoder has left the config.
    assert_same(sums(rig.model), before)


def test_the_library_unlearns_exactly_whatever_the_batches():
    model, labels = Classifier(FEATURES, classes=CLASSES), [event["label"] for event in LABELLED]
    model.learn_many(LABELLED[:2], labels[:2])
    before = sums(model._model)
    model.learn_many(LABELLED[2:], labels[2:])
    for event in LABELLED[2:]:
        model.unlearn_one(event, event["label"])
    assert_same(sums(model._model), before)
    assert all(len(event) == 4 for event in LABELLED)


def test_a_folder_is_the_same_encoder_and_the_store_refuses_another(streamnb, tmp_path):
    load_encoder(NAME)
    fetched = try_to_load_from_cache(NAME, "tokenizer.json").removesuffix("tokenizer.json")
    write_config(features=FEATURES, feedback={})
    streamnb("run", "--input", write("old.jsonl", LABELLED))
    assert "~vector" not in streamnb("labels").out
    streamnb("export", "copy.jsonl")
    for folder in ("same", "other"):
        shutil.copytree(fetched, folder)
    write_config(
        features={"text": {"type": "text", "encoder": "same"}}, store={"url": "sqlite:///copy.db"}
    )
    streamnb("import", "copy.jsonl")
    new = write("new.jsonl", [{"text": "refund me"}])
    assert json.loads(streamnb("run", "--input", new).out)["predicted"] == "refund-request"
    (tmp_path / "other/1_Pooling").mkdir()
    (tmp_path / "other/1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    write_config(features={"text": {"type": "text", "encoder": "other"}})
    assert "was trained with" in streamnb("run", "--input", new, status=2).err


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"features": {"text": {"type": "text", "encoder": "."}}}, "has none of"),
        (
            {"features": {"text": "text"}, "model": {"descriptions": {"a": "b"}}},
            "needs a text feature",
        ),
        (
            {"features": FEATURES, "model": {"classes": CLASSES, "descriptions": {"card": "b"}}},
            "card_arrival",
        ),
        ({"features": {"text": "text"}, "review": {"novel": 0.9}}, "review.novel needs"),
    ],
)
def test_a_config_that_cannot_work_says_why(sections, cause):
    with pytest.raises(ConfigError, match=cause):
        Rig(configured(**sections))


@pytest.mark.parametrize("weigh", [False, True])
@pytest.mark.parametrize("size", [8, 1_536])
def test_vectors_tell_classes_apart_and_a_new_kind_is_novel(weigh, size):
    def scaled(events):
        noise = 0.3 if size > 8 else 1
        return [
            e | {"v": [x * (1 if at < 8 else noise / 8) for at, x in enumerate(e["v"])]}
            for e in events
        ]

    model, probes = Classifier({"v": "vector"}, weigh=weigh), scaled(points(60, size, seed=1))
    model.learn_many(events := scaled(points(300, size)), [event["label"] for event in events])
    answers = model.decide_many(
        probes + [probe | {"v": np.roll(probe["v"], 4)} for probe in probes]
    )
    assert (
        np.mean([one["predicted"] == p["label"] for one, p in zip(answers, probes, strict=False)])
        > 0.9
    )
    novelties = [one["novelty"] for one in answers]
    assert 0.3 < np.mean(novelties[:60]) < 0.7
    assert roc_auc_score([0] * 60 + [1] * 60, novelties) > 0.9


def test_a_novel_event_goes_to_review():
    rig = Rig(configured(features={"v": "vector"}, review={"novel": 0.99}))
    rig.feed(*points(300))
    rig.feed(
        {"id": "usual", "v": [1] + [0] * 7},
        {"id": "new", "v": [0] * 7 + [1]},
        {"id": "none", "v": None},
    )
    assert [(one["id"], one["why"]) for one in rig.messages["reviews"]] == [("new", "novel")]


def test_history_has_the_novelty_that_was_served():
    rig = Rig(configured(features={"v": "vector"}, feedback={}))
    rig.feed(*points(300))
    answers = rig.feed({"id": "usual", "v": [1] + [0] * 7}, {"id": "new", "v": [0] * 7 + [1]})
    erase(rig.config, rig.store, "usual")
    assert history(rig.config, rig.store, "new", None).served["novelty"] == 1
    assert [one["novelty"] < 0.5 for one in answers] == [True, False]


def test_inspect_says_how_much_a_vector_tells():
    rig = Rig(configured(features={"v": "vector", "noise": "vector"}))
    noises = np.random.default_rng(1).normal(size=(600, 8)).tolist()
    rig.feed(*(event | {"noise": one} for event, one in zip(points(600), noises, strict=True)))
    found = summarise(rig.model)
    assert found["v"].size == 8
    assert found["v"].mutual_information > 1.3
    assert found["noise"].mutual_information < 0.2


@pytest.mark.parametrize("half_life", [None, 20])
@pytest.mark.parametrize("count", [6, 60])
def test_an_erased_tenant_leaves_the_sums_of_the_others(store_url, half_life, count):
    sections = {
        "tenants": {"field": "shop"},
        "model": {"half_life": half_life, "classes": list("abc")},
    }
    rig, events = Rig(configured(store_url, {"v": "vector"}, **sections)), points(count)
    random.Random(0).shuffle(events)
    rig.feed(*events)
    erase(rig.config, rig.store, tenant="s1")
    expected, products = np.zeros((3, 9)), np.zeros((8, 8))
    for age, event in enumerate(reversed(events)):
        weight = (event["shop"] == "s0") * (2 ** (-age / half_life) if half_life else 1)
        unit = (event["v"] / np.linalg.norm(event["v"])).astype(np.float16).astype(float)
        expected["abc".index(event["label"])] += weight * np.append(unit, 1)
        products += weight * np.outer(unit, unit)
    assert_same(sums(rig.restarted(rig.config).model), (expected, products))


def test_tenants_that_share_nothing_are_not_moved_by_each_other():
    events, answers = points(120), []
    for some in (events, events[::2]):
        model = Classifier({"v": "vector"}, weigh=False, tenants={"field": "shop", "shared": False})
        model.learn_many(some, [event["label"] for event in some])
        answers.append(model.predict_proba_one(events[0]))
    assert answers[0] == pytest.approx(answers[1])


@pytest.mark.parametrize(
    "bad",
    ["soon", [1, "x"], [[1]], [1, float("inf")], [1.0] * 9_000, [1, 2, 3], 7],
    ids=lambda one: str(one)[:9],
)
def test_a_bad_vector_is_refused(bad):
    model = Classifier({"v": "vector"})
    model.learn_many([{"v": "[1, 0]"}, {"v": [0, 1e300]}, {"v": [0, 0]}], list("abb"))
    with pytest.raises(InputError, match="'v'"):
        model.predict_one({"v": bad})


@pytest.mark.parametrize(("copies", "mentions"), [(10, True), (100, False)])
def test_init_mentions_the_encoder_for_few_labels(streamnb, copies, mentions):
    events = [
        {"text": f"{e['text']} {n}", "label": e["label"]} for e in LABELLED for n in range(copies)
    ]
    assert (
        NAME in streamnb("init", write("old.jsonl", events), "--label", "label").out
    ) == mentions
