"""`[output]` and `[review] fields`: what a consumer can act on without a join."""

import json
import random

import pytest

from tests.evaluation.support import write, write_config
from tests.model.kinds import KINDS, events_of, features_of, unlabelled
from tests.worker.rig import Rig, configured

EVENT = {"id": 1, "text": "x", "user": {"country": "NO", "email": "private"}}


def test_copies_and_stamps():
    def answer(**sections):
        output = {"copy": ["user.country", "absent"], "stamp": True, "reasons": 1}
        return Rig(configured(output=output, **sections)).feed(EVENT)[0]

    found = answer()
    assert (found["fields"], found["reasons"]) == ({"user.country": "NO", "absent": None}, [])
    assert found["decided_at"] == "1970-01-01T00:16:40.000Z"
    assert found["config_hash"] == answer(log={"level": "debug"})["config_hash"]
    assert found["config_hash"] != answer(loss={"hold": {"a": 1, "b": 0}})["config_hash"]
    assert found.keys() - Rig(configured()).feed(EVENT)[0].keys() == {
        *("fields", "reasons", "decided_at", "config_hash")
    }


def test_a_copy_cannot_make_a_message_that_the_broker_would_refuse():
    rig = Rig(configured(output={"copy": ["text"]}, review={"audit_share": 1}))
    assert rig.feed({"text": "x" * 1_000_000})[0]["fields"] == {"text": None}
    assert len(json.dumps(rig.messages["reviews"])) < 1_000


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("all", EVENT),
        ("configured", {"text": "x", "colour": None, "size": None}),
        (["user.country"], {"user.country": "NO"}),
    ],
)
def test_what_a_review_message_holds(fields, expected):
    rig = Rig(configured(review={"audit_share": 1, "fields": fields}))
    rig.feed(EVENT)
    assert rig.messages["reviews"][0]["event"] == expected


@pytest.mark.parametrize("kind", KINDS)
def test_reasons_are_the_largest_shares_of_explain(streamnb, kind):
    write_config(features=features_of(kind), output={"reasons": 3})
    events = events_of(kind, random.Random(1), 80)
    streamnb("run", "--input", write("old.jsonl", events[:60]))
    new = write("new.jsonl", unlabelled(events[60:]))
    answers = map(json.loads, streamnb("run", "--input", new).out.splitlines())
    explained = map(json.loads, streamnb("explain", new, "--json").out.splitlines())
    for answer, why in zip(answers, explained, strict=True):
        shares = {
            (part["feature"], token.get("token")): token["share"]
            for part in why["contributions"][1:]
            for token in part.get("tokens", [part])
        }
        largest = sorted(filter(None, map(abs, shares.values())), reverse=True)[:3]
        assert [abs(reason["share"]) for reason in answer["reasons"]] == pytest.approx(largest)
        assert all(
            shares[one["feature"], one["token"]] == one["share"] for one in answer["reasons"]
        )


def test_an_event_whose_label_is_in_its_batch_has_the_reasons_of_its_own_prediction():
    rig = Rig(configured(output={"reasons": 5}, feedback={}))
    rig.feed({"text": "win", "label": "spam"}, {"text": "lunch", "label": "ham"})
    [answer] = rig.feed({"id": 1, "text": "win new"}, {"id": 1, "label": "ham"})
    assert [reason["token"] for reason in answer["reasons"]] == ["win"]
