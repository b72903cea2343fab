"""The classes over HTTP."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.server.support import LESSONS, MAIL, Client, serving
from tests.servers.support import wait_until

TICKETS = {"features": {"text": "text"}, "model": {"min_labels": 1}, "feedback": {}}


def tickets(labels, prefix=""):
    return [{"id": f"{prefix}{n}", "text": f"on {y}", "label": y} for n, y in enumerate(labels)]


def held(ask):
    return {one["name"]: one["labels"] for one in ask("/v1/classes")["classes"]}


def test_a_change_is_counted_first_and_then_holds_for_the_next_request(start):
    ask = start(**TICKETS)
    ask("/v1/events", tickets("aabcde"))
    merge = {"old": ["a", "b"], "into": "C"}
    counted = ask("/v1/classes/merge", merge | {"dry_run": True})
    expected = {"action": "merge", "old": {"a": 2, "b": 1}, "new": "c", "labels": 4}
    assert counted == expected | {"edit": [], "problems": []}
    assert len(held(ask)) == 5
    assert ask("/v1/classes/merge", merge) == counted
    assert ask("/v1/classes/merge", merge)["old"] == {}
    ask("/v1/classes/rename", {"old": "c", "new": "z"})
    ask("/v1/classes/drop", {"old": "d"})
    assert ask("/v1/decide", {"text": "on a"})["probabilities"].keys() == {"e", "z"}
    assert [one["outcome"] for one in ask("/v1/events", tickets("ad", "late"))] == [
        "learned",
        "skipped",
    ]
    listing = ask("/v1/classes")
    assert {"name": "z", "labels": 5, "aliases": ["a", "b", "c"]} in listing["classes"]
    assert listing["dropped"] == ["d"]


@pytest.mark.parametrize("sections", [TICKETS, TICKETS | {"feedback": None}])
def test_no_label_is_lost_that_comes_during_changes(start, sections):
    ask = start(**{name: section for name, section in sections.items() if section is not None})
    ask("/v1/events", tickets("abcde"))
    with ThreadPoolExecutor(2) as pool:
        sent = [pool.submit(ask, "/v1/events", tickets("abcde", f"{n}-")) for n in range(20)]
        for old, into in ("ab", "bc", "cd"):
            ask("/v1/classes/merge", {"old": old, "into": into})
    assert {one["outcome"] for reply in sent for one in reply.result()} == {"learned"}
    assert held(ask) == {"d": 84, "e": 21}


def test_a_slip_is_refused_and_a_declared_class_names_its_keys(start):
    ask = start(**MAIL)
    ask("/v1/events", LESSONS)
    for route, body, complaint in [
        ("rename", {"old": "spma", "new": "junk"}, "the nearest is 'spam'"),
        ("rename", {"old": "spam", "new": "ham"}, "merge them"),
        ("rename", {"old": ["spam", "ham"], "new": "x"}, "Expected `str`"),
        ("drop", {"old": "spam"}, "at least two classes"),
        ("drop", {"old": "spam", "dryrun": True}, "unknown field"),
    ]:
        assert complaint in ask(f"/v1/classes/{route}", body, 422)["message"]
    changed = ask("/v1/classes/rename", {"old": "spam", "new": "junk"})
    assert changed["edit"] == ["loss.deliver", "loss.junk", "loss.review"]
    assert held(ask) == {"ham": 1, "junk": 1}


def test_a_store_that_goes_back_to_before_a_rename_gets_it_again(start, tmp_path):
    url = f"sqlite:///{tmp_path / 'model.db'}"
    with (
        closing(sqlite3.connect(tmp_path / "model.db")) as live,
        closing(sqlite3.connect(":memory:")) as backup,
    ):
        with serving(url, **TICKETS | {"model": {"classes": ["a", "b"]}}) as ask:
            ask("/v1/events", tickets("ab"))
            live.backup(backup)
            ask("/v1/classes/rename", {"old": "a", "new": "z"})
        ask = start(url, **TICKETS | {"model": {"classes": ["z", "b"]}})
        backup.backup(live)
    wait_until(lambda: b'"z","labels":1' in ask.raw("/v1/classes")[1], "the rename", timeout=120)
    wait_until(lambda: ask.raw("/v1/decide", b'{"text": "a"}')[0] == 200, "answers", timeout=120)
    assert ask.service.failure is None


def test_a_tenant_sees_and_changes_only_its_own_classes(start):
    port = start(**TICKETS, tenants={"field": "shop"}, serve={"tenant_header": "X-Shop"}).port
    own, other = (Client(port, {"X-Shop": name}) for name in "st")
    own("/v1/events", tickets("aab"))
    other("/v1/events", tickets(["a", "b", "private"]))
    assert own("/v1/classes/merge", {"old": "a", "into": "b"})["labels"] == 3
    assert "private" not in own("/v1/classes/drop", {"old": "privat"}, 422)["message"]
    own("/v1/classes/drop", {"old": "private"}, 422)
    for ask in (own, other):
        ask("/v1/events", tickets("a", "late"))
    assert (held(own), held(other)) == ({"b": 4}, {"a": 2, "b": 1, "private": 1})


def test_a_change_for_all_tenants_tells_none_of_anothers_class(start):
    ask = start(**TICKETS, tenants={"field": "shop"})
    ask("/v1/events", [{"shop": y[0], "text": "a", "label": y} for y in ("s1", "t1", "t2")])
    ask("/v1/classes/merge", {"old": "t1", "into": "s1"})
    ask("/v1/classes/drop", {"old": "t2"})
    assert b"t" not in ask.raw("/v1/classes?tenant=s")[1]
