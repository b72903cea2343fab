"""What a lead does on the review page, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.server.browsing import PHONE, alert, click, fits, go_to, learned, press, row_of, shows
from tests.server.support import LESSONS, MAIL
from tests.server.test_review import doubtful

pytestmark = pytest.mark.slow

SMALL = PHONE | {"viewport": {"width": 375, "height": 553}}


def test_an_event_is_looked_up_by_its_id(start, visit):
    ask = start(**MAIL)
    ask("/v1/events", LESSONS)
    ask("/v1/decide", {"id": (given := "a/b?c#d é"), "text": "free lunch", "size": 9})
    for labeler, label in (("ann", "ham"), ("bob", "spam")):
        ask("/v1/events", {"id": given, "label": label, "labeler": labeler})
    go_to(page := visit(ask, **SMALL), "Look up")
    found = page.locator("#history")
    for typed, told in (("nope", "no event with this id"), (given, "is counted as spam")):
        page.get_by_label("The event's id").fill(typed)
        click(page, "Look up")
        expect(found).to_contain_text(told)
    page.reload()
    expect(found.locator("dd")).to_contain_text(["free lunch", "9", "review"])
    expect(row_of(page, "ann")).to_contain_text("overruled by another labeler")
    assert fits(page)


def test_classes_change_only_as_counted_and_keep_their_keys(start, visit):
    ask = start(features={"text": "text"}, feedback={}, review={"audit_share": 1})
    ask("/v1/events", [{"text": name, "label": name} for name in "abbcd"])
    ask("/v1/decide", doubtful(1))
    shows(page := visit(ask, **SMALL), 1)
    counts, apply = page.locator("#counts"), page.locator("#apply")
    go_to(page, "Classes")

    click(row_of(page, "a"), "Merge…")
    expect(apply).to_be_disabled()
    page.get_by_label("Into").select_option("b")
    click(page, "Count first")
    expect(counts).to_contain_text("This would merge a (1 label) into b, making 3.")
    learned(page, ask, a=1, b=2, c=1, d=1)
    assert fits(page)
    apply.click()
    expect(counts).to_have_text("Merged a (1 label) into b, making 3.")
    expect(page.locator("#choices button")).to_have_count(3)
    click(page, "Close")

    click(row_of(page, "c"), "Rename…")
    for name, told in (("b", "is a class already"), ("y", "to y."), ("z", "to z.")):
        page.get_by_label("Its new name").fill(name)
        expect(apply).to_be_disabled()
        click(page, "Count first")
        expect(counts).to_contain_text(told)
    apply.click()
    expect(page.locator("#choices button")).to_have_text(["2 b", "3 z", "4 d"])
    click(page, "Close")

    click(row_of(page, "d"), "Drop…")
    apply.click()
    expect(page.locator("#choices button")).to_have_count(2)
    click(page, "Close")
    expect(page.locator("#classes")).to_contain_text("Dropped: d")
    assert fits(page)

    go_to(page, "Review")
    page.get_by_label("Find a class").fill("e")
    click(page, "New class: e")
    learned(page, ask, b=3, z=1, e=1)
    expect(page.locator("#choices button")).to_have_text(["2 b", "3 z", "5 e"])


def test_a_suspect_comes_with_the_command_and_is_undone_from_a_phone(start, visit):
    ask = start(**MAIL)
    ask("/v1/events", [one | {"id": f"{one['id']}{n}"} for n in range(30) for one in LESSONS])
    texts = [one["text"] for one in LESSONS]
    inverted = [{"text": texts[n % 2], "label": ["spam", "ham"][n % 2]} for n in range(40)]
    ask("/v1/decide", doubtful(1)[0] | {"text": "unheard of"})
    ask("/v1/events", [one | {"labeler": "eve $HOME"} for one in inverted])
    page = visit(ask, "eve $HOME", permissions=["clipboard-read", "clipboard-write"], **SMALL)
    press(page, "2")
    learned(page, ask, ham=50, spam=51)
    go_to(page, "Labelers")
    click(page, "Copy")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    command = page.evaluate("navigator.clipboard.readText()")
    assert (command, fits(page)) == ("streamnb retract --labeler 'eve $HOME'", True)
    click(row_of(page, "eve $HOME"), "Undo…")
    lines = ["would withdraw 41", "41 labels removed", "0 labels of others", "1 event back"]
    expect(page.locator("#counts p")).to_contain_text(lines)
    learned(page, ask, ham=50, spam=51)
    click(page, "Undo them")
    learned(page, ask, ham=30, spam=30)
    click(page, "Close")
    expect(alert(page)).to_contain_text("has removed your label spam for 1")
    go_to(page, "Review")
    shows(page, 1)
