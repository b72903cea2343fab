"""Tenants in the worker: ids, undoing, the commands, and erasure."""

import json
from contextlib import closing
from random import Random

import pytest

from streamnb.config.sections import FeedbackSection
from streamnb.errors import ConfigError
from streamnb.ledger.queues import Totals
from streamnb.model.tables.scopes import scope_of
from streamnb.snapshots.backup import copy_store
from tests.model.test_tenants import BY_ACCOUNT, trained
from tests.server.support import LESSONS, MAIL, serving
from tests.stores.kinds import on_every_store
from tests.worker.rig import Message, Rig, configured, erase

COUNTED = {"text": "text", "colour": "categorical", "shape": "categorical"}
FEATURES = COUNTED | {
    "size": "gaussian",
    "items": "poisson",
    "both": {"type": "multivariate_gaussian", "fields": ["size", "items"]},
}
NAMES = ["acme", "{a}:b/../*", "gone"]


def traffic(count=90, seed=0):
    random = Random(seed)
    return [
        {
            "id": number // 3,
            "account": (account := NAMES[number % 3]),
            "text": " ".join(random.choices(["a", "b", "c", f"only{account[0] * 4}"], k=3)),
            "colour": random.choice(["red", "blue", None]),
            "shape": random.choice(["red", account[0] * 4]),
            "size": random.gauss(0, 1e6 if account == "gone" else 1),
            "items": random.randrange(4),
            "label": random.choice(["x", "y", "theirs" if account == "gone" else "x"]),
        }
        for number in range(count)
    ]


def rig_for(url="memory://", features=FEATURES, read="replica", model=None, **tenants):
    sections = {"tenants": BY_ACCOUNT | tenants, "feedback": {}, "model": model or {}}
    return Rig(configured(url, features, read, **sections))


def without(event, *fields):
    return {field: event[field] for field in event if field not in fields}


def about(event, **said):
    return {"id": event["id"], "account": event["account"], **said}


def fresh(events, probes, features=FEATURES, **tenants):
    model = trained(features, events, {"max": 9} | tenants, weigh=False)
    return [pytest.approx(row, abs=1e-6) for row in model.predict_proba_many(probes)]


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(
    ("read", "features"), [("replica", FEATURES), ("lazy", FEATURES)], ids=["", "lazy"]
)
@pytest.mark.covering
def test_late_labels_corrections_and_retractions_equal_a_fresh_fit(
    store_url, read, features, shared
):
    events, rig = traffic(), rig_for(store_url, features, read, shared=shared)
    rig.feed(*(about(event, label="y") for event in events[:9]))
    made = rig.feed(*(without(event, "label") for event in events))
    assert [one["tenant"] for one in made] == [event["account"] for event in events]
    rig.beside("labels").feed(*(about(event, label=event["label"]) for event in events))
    fewer = configured(store_url, {"colour": "categorical"}, read, tenants=BY_ACCOUNT, feedback={})
    rig.restarted(fewer).feed(*(about(event, retract=True) for event in events[60:]))
    assert rig.probabilities(events) == fresh(events[:60], events, features, shared=shared)


def test_under_forgetting_an_undone_label_leaves_nothing():
    events, rig = traffic(), rig_for(model={"half_life": 40})
    rig.feed(*events)
    rig.feed(*(about(event, retract=True) for event in events[:45]))
    expected = trained(FEATURES, events[45:], {"max": 9}, half_life=40).predict_proba_many(events)
    assert rig.probabilities(events) == [pytest.approx(row, abs=1e-6) for row in expected]


def test_with_unscoped_ids_feedback_need_not_name_the_tenant():
    events, rig = [e | {"id": n} for n, e in enumerate(traffic(30))], rig_for(scoped_ids=False)
    rig.feed(*(without(event, "label") for event in events))
    rig.feed(*({"id": event["id"], "label": event["label"]} for event in events))
    assert rig.probabilities(events) == fresh(events, events)


@pytest.mark.parametrize("field", ["$key", "$header.account"])
def test_the_tenant_may_be_the_key_or_a_header(field):
    def sent(event):
        name = event["account"].replace("{", "(").encode()
        forged = {"$header.account": "forged"}
        return Message(without(event, "account") | forged, name, [("account", name)])

    events, rig = traffic(30), rig_for(field=field)
    rig.feed(*(sent(without(event, "label")) for event in events))
    rig.feed(*(sent(about(event, label=event["label"])) for event in events))
    made = rig.feed(*(sent(without(event, "label")) for event in events))
    assert [one["probabilities"] for one in made] == fresh(events, events)
    rig.feed(Message(events[0], b"x" * 513, [("account", b"x" * 513)]))
    assert "longer than 512 bytes" in rig.letters()[0][1]


def test_switched_on_over_a_trained_model_its_counts_are_the_shared_ones(store_url):
    events = [event | {"id": number} for number, event in enumerate(traffic())]
    features = FEATURES | {"account": "categorical"}  # So the ledger had the field all along.
    before = Rig(configured(store_url, features, feedback={}))
    before.feed(*events[:45])
    tenants = BY_ACCOUNT | {"scoped_ids": False}
    rig = before.restarted(configured(store_url, features, tenants=tenants, feedback={}))
    assert rig.probabilities(events) == fresh(events[:45], events, features, field="none")
    rig.feed(*events[45:], *({"id": number, "retract": True} for number in range(45)))
    assert rig.probabilities(events) == fresh(events[45:], events, features)
    with pytest.raises(ConfigError, match="the stored model has tenants by 'account'"):
        rig.restarted(before.config)


def test_past_the_most_tenants_labels_go_to_the_shared_model_alone():
    events, rig = traffic(), rig_for(max=2)
    rig.feed(*events[:60])
    assert (rig.last_state.totals["tenants"], rig.last_state.totals["tenant_overflow_labels"]) == (
        2,
        20,
    )
    roomier = rig.restarted(rig_for().config)
    roomier.feed(*events[60:], *(about(event, retract=True) for event in events[2:60:3]))
    kept = [event for n, event in enumerate(events) if n >= 60 or event["account"] != "gone"]
    assert roomier.probabilities(events) == fresh(kept, events)


def test_a_batch_of_2000_tenants_takes_as_many_store_calls_as_one_of_2(monkeypatch):
    def calls(tenants, read):
        rig, made = rig_for(features=COUNTED, read=read), []
        rig.feed()
        for name in ("read", "follow", "advance", "commit"):
            real = getattr(rig.store, name)
            monkeypatch.setattr(rig.store, name, lambda *given, f=real: made.append(f) or f(*given))
        monkeypatch.setattr(rig.worker, "maintain", lambda **_: None)
        rig.feed(
            *(
                {"id": n, "account": n % tenants, "text": "a", "label": "xy"[n % 2]}
                for n in range(2_000)
            )
        )
        assert rig.model.tenants.count == tenants
        return len(made)

    assert [calls(2_000, read) for read in ("replica", "lazy")] == [
        calls(2, "replica"),
        calls(2, "lazy"),
    ]


@pytest.mark.parametrize("weigh", [False, True])
def test_a_class_that_only_an_erased_tenant_had_loses_its_name(weigh):
    rig = rig_for(model={"weigh": weigh})
    rig.feed(*traffic())
    rig.feed({"id": 99, "account": "gone", "text": "a", "label": "theirs"})
    assert erase(rig.config, rig.store, tenant="gone").tenant_labels == 31
    assert "theirs" not in repr(copy_store(rig.store))


@pytest.mark.parametrize("interrupted", [False, True])
@on_every_store
@pytest.mark.covering
def test_after_an_erasure_nothing_of_the_tenant_is_left(
    store_url, tmp_path, monkeypatch, request, interrupted
):
    events = traffic()
    rig = Rig(
        rig_for(store_url).config.model_copy(update={"feedback": FeedbackSection(window="1d")})
    )
    rig.feed(*events[:45])
    rig.now += 90_000  # These leave only receipts, and must be erased all the same.
    rig.feed()
    rig.feed(*events[45:], {"id": 99, "account": "gone", "label": "x"})
    config = configured(store_url, {"colour": "categorical"}, tenants=BY_ACCOUNT, feedback={})
    planned = erase(config, rig.store, tenant="gone", dry_run=True)
    assert (planned.tenant_labels, planned.changes.total(), planned.receipts) == (30, 16, 15)
    if interrupted:
        with monkeypatch.context() as patch:
            patch.setattr(rig.store, "commit", lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                erase(config, rig.store, tenant="gone")
    assert erase(config, rig.store, tenant="gone").tenant_labels == 30

    kept = [event for event in events if event["account"] != "gone"]
    assert rig.probabilities(events) == fresh(kept, events)
    assert Totals.read(rig.store).waiting == 0
    stored = [
        repr(copy_store(rig.store)).encode(),
        *(file.read_bytes() for file in tmp_path.iterdir()),
    ]
    if store_url.startswith("postgres"):
        stored += request.getfixturevalue("postgres_server").files()
    if store_url.startswith("redis"):
        with closing(request.getfixturevalue("redis_server").client()) as redis:
            stored += redis.lrange("streamnb:{default}:log", 0, -1)
    tables = copy_store(rig.store)[2]
    assert [name for name in tables if scope_of("gone") in repr(tables[name])] == ["commands"]
    for trace in (b"gone", b"gggg", b"theirs"):
        assert not any(trace in part for part in stored), trace
    rig.feed(events[-1] | {"id": 99, "account": "gone"}, events[2] | {"id": "new"})
    assert rig.probabilities(events) == fresh([*kept, events[2]], events)


def test_the_commands_take_a_tenant(streamnb, tmp_path):
    events = [event | {"labeler": "ann"} for event in traffic()]
    config = 'features = {text = "text", size = "gaussian"}\ntenants.field = "account"\n[feedback]'
    config = f"model.weigh = false\n{config}"
    (tmp_path / "streamnb.toml").write_text(config)
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, events)))
    scores = json.loads(streamnb("evaluate", "in.jsonl", "--json").out)
    assert (
        len({scores["log_loss"], *(scores[n]["log_loss"] for n in ("shared_alone", "each_alone"))})
        == 3
    )
    losses = [one["mean_loss"] for one in scores["worst_tenants"]]
    assert (losses, sum(losses) / 3) == (sorted(losses)[::-1], pytest.approx(scores["mean_loss"]))
    assert "tenants that fare worst" in streamnb("evaluate", "in.jsonl", "--folds", 3).out

    streamnb("run", "--input", "in.jsonl")
    streamnb("export", "copy.jsonl")
    streamnb("import", "copy.jsonl", "--replace")
    own = json.loads(streamnb("inspect", "--tenant", "acme", "--json").out)
    assert (own["tenant"], sum(own["classes"].values()), own["features"]["text"]["size"]) == (
        "acme",
        30,
        4,
    )
    assert "its 3 tenants share" in streamnb("inspect").out
    lines = streamnb("explain", "in.jsonl", "--tenant", "acme", "--json").out.splitlines()
    asked = [event | {"account": "acme"} for event in events]
    expected = fresh(events, asked, {"text": "text", "size": "gaussian"})
    assert [json.loads(line)["probabilities"] for line in lines] == expected
    assert "the tenant's own" in streamnb("explain", "in.jsonl").out

    streamnb("import", "copy.jsonl", "--rewind")
    assert (
        "Withdrew 30 statements" in streamnb("retract", "--labeler", "ann", "--tenant", "acme").out
    )
    assert json.loads(streamnb("labelers", "--tenant", "gone", "--json").out)[0]["statements"] == 30
    assert "Erased 30 labels and 30 remembered ids" in streamnb("erase", "--tenant", "gone").out
    assert sum(json.loads(streamnb("inspect", "--json").out)["classes"].values()) == 30
    (tmp_path / "plain.toml").write_text('features.text = "text"')
    assert "[tenants]" in streamnb("erase", "--tenant", "a", "-c", "plain.toml", status=2).err


def test_over_http_and_on_the_review_page_the_same_id_is_each_tenants_own():
    with serving(**MAIL, tenants={"field": "$header.X-Account", "strength": 1}) as ask:
        ask("/v1/events", LESSONS)
        event = {"id": 1, "text": "free lunch", "$header.X-Account": "forged"}
        for name in ("p", "q"):
            assert ask("/v1/decide", event, headers={"X-Account": name})["tenant"] == name
        for item in ask("/v1/review/next", {"session": "s", "count": 2})["items"]:
            label = "spam" if item["tenant"] == "p" else "ham"
            ask(
                "/v1/review/label",
                {"session": "s", "id": "1", "tenant": item["tenant"], "label": label},
            )
        answers = [ask("/v1/decide", event, headers={"X-Account": name}) for name in ("p", "q")]
        assert [answer["predicted"] for answer in answers] == ["spam", "ham"]
        assert (
            ask("/v1/model")["tenants"],
            ask("/v1/review/next", {"session": "s"})["length"],
        ) == (2, 0)
