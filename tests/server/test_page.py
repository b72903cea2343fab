"""The review page in a real browser."""

import re
import sys
from subprocess import PIPE, Popen

import pytest
from playwright.sync_api import expect

from tests.server.support import LESSONS, MAIL, Client
from tests.server.test_review import doubtful
from tests.servers.support import free_port, wait_until

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)


@pytest.fixture
def visit(browser):
    """Opens a server's page, and checks afterwards that it had no error and asked nobody else."""
    contexts, faults = [], []

    def open_(ask, name="ann", **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda one: one.url.startswith(ask.url) or faults.append(one.url))
        # A page's first route takes hold a moment after the call returns, so a request can slip
        # past it. With this one in place before the page loads, a test's own hold at once.
        page.route("**/never-asked-for", lambda route: route.abort())
        page.goto(ask.url)
        if name:
            expect(page.locator("#name")).to_be_focused()
            page.keyboard.type(f"{name}\n")
            expect(page.locator("#who")).to_have_text(name)
        return page

    yield open_
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def ask(start):
    client = start(**MAIL)
    client("/v1/events", LESSONS)
    return client


def shows(page, given):
    expect(page.locator("#about bdi")).to_have_text(str(given))


def learned(page, ask, **classes):
    def are_counted():
        page.wait_for_timeout(20)  # Playwright passes a routed request on only within its calls.
        return ask("/v1/model")["classes"] == classes

    wait_until(are_counted, f"the labels {classes}", interval=0)


def test_by_keyboard_alone_label_skip_and_undo(ask, visit):
    ask("/v1/decide", doubtful(3))
    page = visit(ask)
    shows(page, 3)
    expect(page.locator("#length")).to_have_text("3 in the queue")
    expect(page.locator("dd mark.against")).to_have_text("free")
    expect(page.locator("dd mark.for")).to_have_text("lunch")
    page.keyboard.press("2")
    shows(page, 2)
    expect(page.locator("#effect")).to_contain_text(re.compile(r"Saved 3 as spam.* to \d+%"))
    expect(page.locator("#tally")).to_have_text("1 label, 1 against the model")
    expect(page.locator("#length")).to_have_text("2 in the queue")
    page.keyboard.press("s")
    shows(page, 1)
    page.keyboard.type("uu")
    shows(page, 3)
    learned(page, ask, ham=1, spam=1)
    page.keyboard.type("111")
    learned(page, ask, ham=4, spam=1)
    expect(page.locator("#empty")).to_contain_text("Nothing is waiting")
    ask("/v1/decide", {"id": "new", "text": "free prize", "size": 9})
    shows(page, "new")
    page.get_by_role("link", name="Labelers").press("Enter")
    expect(page.locator("#rows tr").first).to_contain_text("ann3")


def test_the_next_item_needs_no_server_and_a_failed_save_outlasts_a_reload(ask, visit):
    ask("/v1/decide", doubtful(4))
    page = visit(ask)
    shows(page, 4)
    page.route("**/v1/review/*", lambda route: route.abort())
    page.keyboard.type("21")
    shows(page, 2)
    expect(page.get_by_role("alert")).to_contain_text("2 answers not saved yet")
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("2 answers not saved yet")
    page.unroute("**/v1/review/*")
    learned(page, ask, ham=2, spam=2)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_an_answer_that_is_refused_is_kept_until_it_is_discarded(start, visit):
    ask = start(**MAIL | {"feedback": {"blocked_labelers": ["ann"]}})
    ask("/v1/decide", doubtful(1))
    page = visit(ask)
    shows(page, 1)
    page.keyboard.press("1")
    expect(page.get_by_role("alert")).to_contain_text("for 1 was refused: this labeler is in")
    page.get_by_role("button", name="Discard it").click()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_refused_answer_is_not_tried_again_over_its_correction(ask, visit):
    ask("/v1/decide", doubtful(2))
    page, refusal = visit(ask), {"status": 403, "json": {"message": "signed out"}}
    shows(page, 2)
    page.route("**/v1/review/label", lambda route: route.fulfill(**refusal), times=1)
    page.keyboard.press("1")
    expect(page.get_by_role("alert")).to_contain_text("signed out")
    page.keyboard.type("u2")
    learned(page, ask, ham=1, spam=2)
    expect(page.get_by_role("alert")).to_be_hidden()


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
    expect(page.locator("dd")).to_have_text([markup, markup])
    page.keyboard.press("1")
    expect(page.locator("#effect")).to_contain_text(f"Saved {markup} as {markup}")
    page.get_by_role("link", name="Labelers").click()
    expect(page.locator("#rows")).to_contain_text(markup)
    assert page.locator("body img, body script").count() == 0


def test_77_classes_on_a_phone_in_the_dark(start, visit):
    classes = [f"card_payment_not_recognised_{n}" for n in range(77)]
    ask = start(
        features={"text": "text"},
        model={"classes": classes},
        feedback={},
        review={"actions": classes},
    )
    ask("/v1/events", [{"text": f"w{n}", "label": name} for n, name in enumerate(classes)])
    ask("/v1/decide", [{"id": n, "text": "w50 " + "x" * 300 + " long" * 900} for n in (1, 2)])
    phone = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "is_mobile": True}
    page = visit(ask, color_scheme="dark", **phone)
    expect(page.locator("#classes button").first).to_contain_text("recognised_50")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    are_whole = "all => all.every(one => one.scrollHeight <= one.offsetHeight)"
    assert page.locator("#classes button").evaluate_all(are_whole)
    expect(page.locator("#skip")).to_be_in_viewport()
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 22, 28)")
    page.keyboard.type("/not rec 64\n")
    page.locator("#classes button").first.tap()
    learned(page, ask, **dict.fromkeys(classes, 1) | {classes[64]: 2, classes[50]: 2})


def test_it_asks_for_the_token_and_takes_the_name_from_the_proxy(start, visit):
    headers = {"Authorization": "Bearer sesame"}
    ask = start(headers=headers, serve={"token": "sesame", "labeler_header": "X-User"}, **MAIL)
    ask("/v1/decide", doubtful(1))
    page = visit(ask, name=None, extra_http_headers={"X-User": "bob"})
    expect(page.locator("#token")).to_be_focused()
    page.keyboard.type("sesame\n")
    shows(page, 1)
    page.keyboard.press("1")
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
            page.keyboard.press("1")
            expect(page.locator("#effect")).to_contain_text("Saved")
        finally:
            demo.terminate()
        assert f"serving at {ask.url}/review" in demo.communicate()[1]
    assert demo.returncode == 0
