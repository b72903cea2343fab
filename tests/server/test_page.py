"""The review page in a real browser."""

import re
import sys
import time
from contextlib import closing
from subprocess import PIPE, Popen
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from streamnb.ledger.review_queue import ITEMS, decode_item
from streamnb.stores import open_store
from tests.server.browsing import (
    PHONE,
    alert,
    click,
    cut_off,
    learned,
    press,
    reconnect,
    renew,
    shows,
    sign_in,
)
from tests.server.support import LESSONS, MAIL, Client
from tests.server.test_review import doubtful
from tests.servers.support import free_port, wait_until

pytestmark = pytest.mark.slow

WORDS_ARE_WHOLE = """buttons => buttons.every(button => {
    const lines = word => {
        const range = document.createRange();
        range.selectNode(word);
        return range.getClientRects().length;
    };
    const words = [...button.querySelector("bdi").childNodes].filter(node => node.data);
    return words.every(word => lines(word) === 1) && button.scrollHeight <= button.offsetHeight;
})"""


@pytest.fixture
def ask(start):
    client = start(**MAIL)
    client("/v1/events", LESSONS)
    return client


def test_by_keyboard_alone_label_skip_and_undo(ask, visit):
    ask("/v1/decide", doubtful(3))
    page = visit(ask)
    shows(page, 3)
    expect(page.locator("#length")).to_have_text("3 in the queue")
    expect(page.locator("dd mark.against")).to_have_text("free")
    expect(page.locator("dd mark.for")).to_have_text("lunch")
    press(page, "2")
    shows(page, 2)
    expect(page.locator("#effect")).to_contain_text(re.compile(r"Saved 3 as spam.* to \d+%"))
    expect(page.locator("#tally")).to_have_text("1 label, 1 against the model")
    expect(page.locator("#length")).to_have_text("2 in the queue")
    press(page, "s")
    shows(page, 1)
    press(page, "uu")
    shows(page, 3)
    learned(page, ask, ham=1, spam=1)
    press(page, "111")
    learned(page, ask, ham=4, spam=1)
    expect(page.locator("#empty")).to_contain_text("Nothing is waiting")
    ask("/v1/decide", {"id": "new", "text": "free prize", "size": 9})
    shows(page, "new")
    page.get_by_role("link", name="Labelers").press("Enter")
    expect(page.locator("#rows tbody tr").first).to_contain_text("ann3")


def test_the_next_item_needs_no_server_and_a_failed_save_outlasts_a_reload(ask, visit):
    ask("/v1/decide", doubtful(4))
    page = visit(ask)
    shows(page, 4)
    cut_off(page)
    press(page, "21")
    shows(page, 2)
    expect(alert(page)).to_contain_text("2 answers not saved yet")
    page.reload()
    expect(alert(page)).to_contain_text("2 answers not saved yet")
    reconnect(page)
    learned(page, ask, ham=2, spam=2)
    expect(alert(page)).to_be_hidden()


def test_an_answer_that_is_refused_is_kept_until_it_is_discarded(start, visit):
    ask = start(**MAIL | {"feedback": {"blocked_labelers": ["ann"]}})
    ask("/v1/decide", doubtful(1))
    page = visit(ask)
    shows(page, 1)
    press(page, "1")
    expect(alert(page)).to_contain_text("for 1 does not count. The server says: this labeler is in")
    page.get_by_role("button", name="Discard it").click()
    expect(alert(page)).to_be_hidden()


def test_a_refused_answer_is_not_tried_again_over_its_correction(ask, visit):
    ask("/v1/decide", doubtful(2))
    page, refusal = (
        visit(ask),
        {"status": 403, "json": {"reason": "forbidden", "message": "signed out"}},
    )
    shows(page, 2)
    page.route("**/v1/review/label", lambda route: route.fulfill(**refusal), times=1)
    press(page, "1")
    expect(alert(page)).to_contain_text("signed out")
    press(page, "u2")
    learned(page, ask, ham=1, spam=2)
    expect(alert(page)).to_be_hidden()


def test_events_text_stays_text(start, visit):
    markup = "<img src=x onerror=alert(1)><script>alert(2)</script>"
    ask = start(
        features={"text": "text"},
        model={"classes": [markup, "ok"]},
        feedback={},
        review={"actions": [markup, "ok"], "fields": "all"},
    )
    ask("/v1/events", [{"text": word, "label": word, "labeler": markup} for word in (markup, "ok")])
    ask("/v1/decide", {"id": markup, "text": markup, markup: markup})
    page = visit(ask)
    shows(page, markup)
    expect(page.locator("#item dd")).to_have_text([markup, markup])
    press(page, "1")
    expect(page.locator("#effect")).to_contain_text(f"Saved {markup} as {markup}")
    page.get_by_role("link", name="Labelers").click()
    expect(page.locator("#rows")).to_contain_text(markup)
    page.get_by_role("link", name="Look up").click()
    page.get_by_label("The event's id").fill(markup)
    click(page, "Look up")
    expect(page.locator(".verdict")).to_have_text(f"{markup} is counted as {markup}.")
    assert page.locator("body img, body script").count() == 0


def test_an_item_with_no_field_to_show_says_so(start, visit):
    ask = start(**MAIL | {"review": MAIL["review"] | {"fields": ["summary"]}})
    ask("/v1/events", LESSONS)
    cheap, dear = doubtful(2)
    ask("/v1/decide", [cheap, dear | {"summary": "a free lunch"}])
    page = visit(ask)
    expect(page.locator("#item dd")).to_have_text(["a free lunch"])
    expect(page.locator("#no-fields")).to_be_hidden()
    press(page, "1")
    expect(page.locator("#no-fields")).to_be_visible()


def test_77_classes_by_typing_and_on_a_phone_either_way_up(start, visit):
    classes = ["top_up_failed", *(f"card_payment_not_recognised_{n}" for n in range(1, 77))]
    ask = start(
        features={"text": "text"},
        model={"classes": classes},
        feedback={},
        review={"actions": classes},
    )
    ask("/v1/events", [{"text": f"w{n}", "label": name} for n, name in enumerate(classes)])
    ask("/v1/decide", [{"id": n, "text": "w50 " + "x" * 300 + " long" * 900} for n in range(3)])
    page = visit(ask, color_scheme="dark", **PHONE)
    buttons = page.locator("#choices button")
    expect(buttons.first).to_contain_text("recognised_50")
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 22, 28)")
    for width, height in ((375, 553), (844, 340)):
        page.set_viewport_size({"width": width, "height": height})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("#item").bounding_box()["height"] > height * 0.45
        for part in (page.locator("#item"), page.locator("#skip"), buttons.nth(1)):
            expect(part).to_be_in_viewport(ratio=0.99)
        assert buttons.evaluate_all(WORDS_ARE_WHOLE)
    press(page, "sup")  # With few classes, these would skip and undo.
    expect(page.locator("#no-match")).to_be_visible()
    press(page, ["Escape", *"topup", "Enter", *"not rec 64", "Enter", "ArrowRight"])
    page.keyboard.press("ArrowLeft")
    buttons.first.tap()
    learned(page, ask, **dict.fromkeys(classes, 1) | {classes[n]: 2 for n in (0, 50, 64)})


def test_a_double_tap_gives_one_label(ask, visit):
    ask("/v1/decide", doubtful(3))
    page = visit(ask, clock=True, **PHONE)
    expect(spam := page.locator("#choices button").last).to_be_enabled()
    page.clock.pause_at(time.time() + 600)
    box = spam.bounding_box()
    for _ in range(2):
        page.touchscreen.tap(box["x"] + 20, box["y"] + 20)
        page.clock.run_for(300)
    expect(page.locator("#hasty")).to_be_visible()
    shows(page, 2)
    learned(page, ask, ham=1, spam=2)


def test_keys_stay_when_classes_come(start, visit):
    ask = start(features={"text": "text"}, feedback={}, review={"audit_share": 1})
    ask("/v1/events", LESSONS)
    ask("/v1/decide", doubtful(1))
    buttons = (page := visit(ask)).locator("#choices button")
    expect(buttons).to_have_text(["1 ham", "2 spam"])
    ask("/v1/events", [{"text": "a", "label": f"ad{n}"} for n in range(9)])
    for act in (renew, lambda page: page.reload()):
        act(page)
        expect(buttons).to_have_count(11)
        assert buttons.all_inner_texts()[:3] == ["1 ham", "2 spam", "3 ad0"]


def test_an_unsaved_answer_is_not_given_to_another_model_at_the_same_address(ask, start, visit):
    other = start(**MAIL, model={"name": "other"})
    for server in (ask, other):
        server("/v1/decide", doubtful(1))
    shows(page := visit(ask), 1)
    cut_off(page)
    press(page, "2")
    expect(alert(page)).to_contain_text("1 answer not saved yet")

    def pass_on(route):
        status, body = other.raw(urlsplit(route.request.url).path, route.request.post_data)
        route.fulfill(status=status, body=body)

    page.goto(f"{ask.url}/healthz")
    page.route("**/v1/review/*", pass_on)
    page.goto(ask.url)
    expect(alert(page)).to_contain_text("It was given for the model default, and this is other.")
    assert other("/v1/model")["model_version"] == 0


def test_an_undo_after_a_change_of_name_undoes(ask, visit):
    ask("/v1/decide", doubtful(2))
    press(page := visit(ask), "2")
    learned(page, ask, ham=1, spam=2)
    page.locator("#who").click()
    sign_in(page, "anna")
    press(page, "u")
    expect(page.locator("#effect")).to_have_text("Your label of 2 is undone.")
    learned(page, ask, ham=1, spam=1)


def test_a_hidden_page_keeps_its_lease_until_it_is_left_for_an_hour(start, visit, redis_url):
    ask = start(redis_url, **MAIL)

    def until():
        page.wait_for_timeout(20)
        with closing(open_store(ask.service.config)) as store:
            [row] = store.read({ITEMS: None})[1][ITEMS].values()
        return decode_item(row).until

    ask("/v1/events", LESSONS)
    ask("/v1/decide", doubtful(1))
    shows(page := visit(ask, clock=True), 1)
    page.evaluate("Object.defineProperty(document, 'hidden', {value: true})")
    before = until()
    page.clock.fast_forward(60_000)  # A hidden tab's timers run once a minute.
    wait_until(lambda: until() > before, "a renewal")
    page.clock.fast_forward(3_600_000)
    expect(page.locator("#empty")).to_contain_text("You have been away")
    wait_until(lambda: until() == 0, "the item to be free")
    page.keyboard.press("1")
    shows(page, 1)
    expect(page.locator("#tally")).to_contain_text("0 labels")


def test_a_skip_that_is_undone_too_late_is_told_so_and_so_is_the_one_who_is_overruled(ask, visit):
    ask("/v1/decide", doubtful(1))
    press(ann := visit(ask), "s")
    expect(ann.get_by_role("button", name="Show the skipped again")).to_be_visible()
    shows(bob := visit(ask, "bob"), 1)
    ann.keyboard.press("u")
    expect(ann.locator("#taken")).to_be_visible()
    press(bob, "2")
    learned(bob, ask, ham=1, spam=2)
    press(ann, "1")
    expect(alert(ann)).to_contain_text("ham for 1 does not count")
    expect(alert(ann)).to_contain_text("'bob' has labelled it 'spam'")
    learned(ann, ask, ham=1, spam=2)
    click(ann, "Use mine")
    learned(ann, ask, ham=2, spam=1)
    bob.reload()
    expect(alert(bob)).to_contain_text("ann has put ham in place of your label spam for 1")
    click(bob, "OK")
    expect(alert(bob)).to_be_hidden()


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (None, "cannot be reached"),
        ({"status": 502, "body": "<h1>Bad gateway"}, "down or failing (HTTP 502)"),
        ({"status": 200, "body": "<h1>Sign in"}, "Reload the page to sign in again"),
    ],
)
def test_a_failure_says_what_happened_and_what_to_do(ask, visit, reply, advice):
    page = visit(ask)
    page.route("**/v1/**", lambda route: route.fulfill(**reply) if reply else route.abort())
    renew(page)
    expect(alert(page)).to_contain_text(advice)
    expect(page.locator("#why-empty")).to_have_text("No event can be fetched just now.")


def test_it_asks_for_the_token_and_takes_the_name_from_the_proxy(start, visit):
    headers = {"Authorization": "Bearer sesame"}
    ask = start(headers=headers, serve={"token": "sesame", "labeler_header": "X-User"}, **MAIL)
    ask("/v1/decide", doubtful(1))
    page = visit(ask, name=None, extra_http_headers={"X-User": "bob"})
    expect(page.locator("#token")).to_be_focused()
    expect(page.locator("#wrong-token")).to_be_hidden()
    page.keyboard.type("simsim\n")
    expect(page.locator("#wrong-token")).to_be_visible()
    page.keyboard.type("sesame\n")
    shows(page, 1)
    press(page, "1")
    learned(page, ask, ham=1, spam=0)
    assert ask("/v1/review/labelers")[0]["labeler"] == "bob"


def test_a_page_of_another_origin_can_neither_label_nor_frame(ask, start, visit):
    page = visit(other := start(**MAIL), name=None, bypass_csp=True).context.new_page()
    page.goto(f"{other.url}/healthz")
    send = "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', body}).catch(() => null)"
    with page.expect_response("**/v1/events") as reply:
        page.evaluate(send, [f"{ask.url}/v1/events", '{"text": "a", "label": "ham"}'])
    assert (reply.value.status, ask("/v1/model")["model_version"]) == (403, 2)
    policy = page.request.get(f"{ask.url}/review").headers["content-security-policy"]
    assert "frame-ancestors 'none'" in policy


def test_the_demo_opens_on_something_to_label(visit):
    command = [
        sys.executable,
        "-m",
        "streamnb",
        "demo",
        "--serve",
        "--port",
        str(port := free_port()),
    ]
    with Popen(command, stderr=PIPE, text=True) as demo:
        try:
            ask = Client(port).wait()
            wait_until(
                lambda: ask("/v1/model")["model_version"] > 800, "its head start", interval=0.5
            )
            page = visit(ask)
            expect(page.locator("dt").first).to_have_text("memo")
            press(page, "1")
            expect(page.locator("#effect")).to_contain_text("Saved")
        finally:
            demo.terminate()
        log = demo.communicate()[1]
    assert log.index("gone when it stops") < log.index(f"serving at {ask.url}/review")
    assert demo.returncode == 0
