"""An action with one cost for all classes, beside classes that are discovered."""

import json

import pytest

from streamnb import Classifier
from streamnb.errors import ConfigError
from streamnb.ledger.history import history
from tests.evaluation.support import write, write_config
from tests.worker.rig import Rig, configured

TEXT = {"text": "text"}
TICKETS = [
    {"id": f"{label}{n}", "text": text, "label": label, "shop": "acme"}
    for n in range(5)
    for label, text in (("billing", "invoice refund"), ("login", "password locked"))
]
SURE, DOUBTFUL = {"id": "a", "text": "invoice refund"}, {"id": "b", "text": "invoice locked"}


def test_doubtful_tickets_go_to_people_and_their_cost_is_counted():
    rig = Rig(configured(features=TEXT, loss={"review": 0.3}, feedback={}))
    rig.feed(*TICKETS)
    sure, doubtful = rig.feed(SURE, DOUBTFUL)
    assert (sure["decision"], doubtful["decision"]) == ("billing", "review")
    assert doubtful["risks"] == pytest.approx({"billing": 0.5, "login": 0.5, "review": 0.3})
    assert [one["id"] for one in rig.messages["reviews"]] == ["b"]
    served = history(rig.config, rig.store, "b", None).served
    assert served["risks"] == pytest.approx(doubtful["risks"])
    rig.feed({"id": "a", "label": "login"}, {"id": "b", "label": "shipping"})
    assert [loss for one in rig.verdicts[-2:] for loss in one.realised_loss] == [1, 0.3]
    assert list(rig.feed(SURE | {"id": "c"})[0]["risks"]) == [*rig.counts(), "review"]


def test_past_the_reviewers_capacity_a_ticket_gets_its_best_class():
    rig = Rig(configured(features=TEXT, loss={"review": 0.3}, review={"capacity": "1/d"}))
    rig.feed(*TICKETS)
    answers = rig.feed(*(DOUBTFUL | {"id": n} for n in range(9)))
    assert {"billing"} <= {one["decision"] for one in answers} <= {"billing", "review"}


@pytest.mark.parametrize("shared", [True, False])
def test_a_tenant_may_have_its_own_cost(shared):
    tenants = {"field": "shop", "shared": shared, "loss": {"acme": {"review": 0.6}}}
    model = Classifier(TEXT, loss={"review": 0.3}, tenants=tenants)
    events = [event | {"shop": shop} for shop in ("acme", "other") for event in TICKETS]
    model.learn_many(events, [event["label"] for event in events])
    answers = model.decide_many([DOUBTFUL | {"shop": shop} for shop in ("acme", "other")])
    assert [(one["decision"], one["risks"]["review"]) for one in answers] == [
        ("billing", 0.6),
        ("review", 0.3),
    ]


def test_beside_a_matrix_it_is_a_row_of_equal_costs():
    rows = {"pay": {"billing": 0, "login": 2}, "unlock": {"billing": 1, "login": 0}}
    answers = []
    for review in (0.3, {"billing": 0.3, "login": 0.3}):
        model = Classifier(TEXT, loss={"review": review, **rows})
        model.learn_many(TICKETS, [event["label"] for event in TICKETS])
        answers.append(model.decide_one(DOUBTFUL))
    assert answers[0] == answers[1]
    assert list(answers[0]["risks"]) == ["review", "pay", "unlock"]


def test_evaluate_holds_it_against_reviewing_everything(streamnb, tmp_path):
    write_config(features=TEXT, loss={"review": 0.3})
    events = [event | {"id": f"{n}{event['id']}"} for n in range(9) for event in TICKETS]
    file = write("old.jsonl", events)
    assert "review" in json.dumps(json.loads(streamnb("evaluate", file, "--json").out)["baselines"])
    streamnb("evaluate", file, "--report", "report.html")
    assert "costs 0.3" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"loss": {"review": -1}}, "loss.review"),
        ({"loss": {"a": 0.3}, "model": {"classes": ["a", "b"]}}, "an action already"),
        ({"loss": {"review": 1}, "tenants": {"field": "t", "loss": {"x": {"ask": 1}}}}, "ask"),
    ],
)
def test_costs_that_cannot_work_say_why(sections, cause):
    with pytest.raises(ConfigError, match=cause):
        configured(**sections)
