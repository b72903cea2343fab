"""Reviewers of two tenants in real browsers, with two servers, a worker, Kafka and Redis."""

import json
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.server.browsing import (
    PHONE,
    alert,
    click,
    cut_off,
    go_to,
    learned,
    press,
    reconnect,
    renew,
    row_of,
    shows,
)
from tests.server.support import Client
from tests.servers.deployment import PATIENCE, Deployment
from tests.servers.support import wait_until

pytestmark = pytest.mark.slow

HELPDESK = {
    "features": {"text": "text"},
    "tenants": {"field": "shop"},
    "feedback": {},
    "metrics": {"port": 0},
    "review": {"audit_share": 1},
    "serve": {"tenant_header": "X-Shop", "labeler_header": "X-User"},
}
CLASSES = {"acme": ["bill", "bug", "crash"], "zeta": ["secret-a", "secret-b"]}


@pytest.fixture
def site(kafka_server, redis_url, tmp_path):
    sections = HELPDESK | {"kafka": kafka_server.new_config(logs=True), "store": {"url": redis_url}}
    with closing(Deployment(tmp_path, kafka_server, **sections)) as deployment:
        yield deployment


def test_a_teams_day(site, start, visit, streamnb):
    servers = [start(**site.sections) for _ in range(2)]
    worker = site.start()  # Afterwards, so that it finds the loops compiled.
    acme, zeta = (Client(servers[0].port, {"X-Shop": shop, "X-User": "lead"}) for shop in CLASSES)

    def open_page(name, shop, server, **options):
        headers = {"X-Shop": shop, "X-User": name}
        return visit(servers[server], None, extra_http_headers=headers, **options)

    def arrives(given):
        """Each tenant gets a ticket with this id."""
        events = [{"id": given, "shop": shop, "text": f"help {shop}"} for shop in CLASSES]
        site.server.produce(site.config.input_topics[0], [json.dumps(e).encode() for e in events])

    for ask, names in zip((acme, zeta), CLASSES.values(), strict=True):
        ask("/v1/events", [{"text": name, "label": name} for name in names], 202)
    wait_until(lambda: len(zeta("/v1/classes")["classes"]) == 2, "labels", timeout=3 * PATIENCE)
    wait_until(lambda: len(acme("/v1/classes")["classes"]) == 3, "labels", timeout=PATIENCE)

    # An answer that was given offline does not replace a newer one from the other server.
    arrives("t1")
    shows(ann := open_page("ann", "acme", 0, **PHONE), "t1")
    expect(ann.locator("#choices button")).to_have_text(["1 bill", "2 bug", "3 crash"])
    bob, other = open_page("bob", "acme", 1), open_page("ann", "zeta", 1)
    expect(bob.locator("#empty")).to_contain_text("with other reviewers")
    press(ann, "s")
    shows(bob, "t1")
    cut_off(ann)
    press(ann, "u1")
    expect(alert(ann)).to_contain_text("1 answer not saved yet")
    press(bob, "3")
    expect(bob.locator("#effect")).to_contain_text("Saved t1 as crash")
    reconnect(ann)
    expect(alert(ann)).to_contain_text("'bob' has labelled it 'crash'")
    click(ann, "Keep theirs")
    learned(ann, acme, bill=1, bug=1, crash=2)

    # Nor does it reach another tenant's ticket, if the proxy has signed the reviewer in there.
    cut_off(other)
    press(other, "1")
    expect(alert(other)).to_contain_text("1 answer not saved yet")
    other.context.set_extra_http_headers({"X-Shop": "acme", "X-User": "ann"})
    reconnect(other)
    expect(alert(other)).to_contain_text("an event of another tenant")
    other.context.set_extra_http_headers({"X-Shop": "zeta", "X-User": "ann"})
    click(other, "Try again")
    learned(other, zeta, **{"secret-a": 2, "secret-b": 1})

    # A lead merges two classes on one server while a reviewer has a ticket open on the other.
    go_to(bob, "Classes")
    bob.route("**/v1/review/next*", lambda route: route.abort())  # So that he takes no ticket.
    bob.reload()
    arrives("t2")
    shows(ann, "t2")
    click(row_of(bob, "crash"), "Merge…")
    bob.get_by_label("Into").select_option("bug")
    click(bob, "Count first")
    expect(bob.locator("#counts")).to_contain_text("merge crash (2 labels) into bug, making 3.")
    click(bob, "Merge it")
    expect(bob.locator("#counts")).to_have_text("Merged crash (2 labels) into bug, making 3.")
    click(bob, "Close")
    learned(ann, acme, bill=1, bug=3)
    renew(ann)
    expect(ann.locator("#choices button")).to_have_text(["1 bill", "2 bug"])
    press(ann, "1u2")
    learned(ann, acme, bill=1, bug=4)

    # A labeler is undone while no worker runs, and one of her answers is still in the journal.
    arrives("t3")
    shows(ann, "t3")
    site.stop(worker)
    press(ann, "1")
    expect(ann.locator("#effect")).to_contain_text("Saved t3 as bill")
    late = {"session": "s", "id": "t3", "label": "bug"}
    refusal = Client(servers[1].port, acme.headers)("/v1/review/label", late, 409)
    assert refusal["message"] == "'ann' has labelled it 'bill'"
    go_to(bob, "Labelers")
    click(row_of(bob, "ann"), "Undo…")
    expect(bob.locator("#counts")).to_contain_text("1 label removed")
    click(bob, "Undo them")
    expect(bob.locator("#counts")).to_contain_text("Withdrew")
    streamnb("run", "--drain")
    learned(ann, acme, bill=1, bug=3)
    learned(other, zeta, **{"secret-a": 2, "secret-b": 1})
    renew(ann)
    expect(ann.locator("#length")).to_have_text("2 in the queue")
    expect(alert(ann)).to_contain_text("2 of your labels no longer count")
    assert len(site.messages("commands")) >= 2
    assert "secret" not in ann.content() + bob.content()


def test_in_a_queue_of_all_tenants_each_event_is_offered_its_own_tenants_classes(start, visit):
    ask = start(**HELPDESK | {"serve": {}})
    for shop, names in CLASSES.items():
        ask("/v1/events", [{"shop": shop, "text": name, "label": name} for name in names])
    ask("/v1/decide", {"id": 1, "shop": "zeta", "text": "help"})
    names = (page := visit(ask)).locator("#choices bdi")
    expect(names).to_have_text(CLASSES["zeta"])
    ask("/v1/classes/rename", {"old": "secret-b", "new": "secret-c"})
    renew(page)
    expect(names).to_have_text(["secret-a", "secret-c"])
    page.get_by_role("button", name="secret-c").click()
    expect(page.locator("#effect")).to_contain_text("Saved 1 as secret-c")
    page.locator("#effect a").click()
    expect(page.locator(".verdict")).to_have_text("1 is counted as secret-c.")
    page.goto(f"{ask.url}/review?tenant=acme#classes")
    expect(page.locator("#classes bdi")).to_have_text(CLASSES["acme"])
