"""What a reviewer does on the page, and waits to see there."""

from playwright.sync_api import expect

from tests.servers.support import wait_until

expect.set_options(timeout=60_000)

PHONE = {"has_touch": True, "is_mobile": True}


def shows(page, given):
    expect(page.locator("#about bdi")).to_have_text(str(given))


def learned(page, ask, **classes):
    def are_counted():
        page.wait_for_timeout(20)  # Playwright passes a routed request on only within its calls.
        return ask("/v1/model")["classes"] == classes

    wait_until(are_counted, f"the labels {classes}", timeout=120, interval=0)


def press(page, keys):
    """Each key once the page takes answers, which is a moment after it shows an event."""
    for key in keys:
        if key != "u":  # An undo needs no event.
            expect(page.locator("#skip")).to_have_attribute("aria-disabled", "false")
        page.keyboard.press(key)


def sign_in(page, name):
    expect(page.locator("#name")).to_be_focused()
    page.keyboard.type(f"{name}\n")
    expect(page.locator("#who")).to_have_text(name)


def cut_off(page):
    page.route("**/v1/review/*", lambda route: route.abort())


def reconnect(page):
    page.unroute("**/v1/review/*")
    renew(page)


def renew(page):
    """Have the page ask the server now, and not when its leases are next due."""
    page.evaluate("dispatchEvent(new Event('online'))")


def alert(page):
    return page.get_by_role("alert")


def click(part, name):
    part.get_by_role("button", name=name, exact=True).click()


def go_to(page, view):
    page.get_by_role("link", name=view, exact=True).click()


def row_of(page, name):
    return page.locator(
        "main:visible tr", has=page.locator(f"td:first-child bdi:text-is('{name}')")
    )


def fits(page):
    """Whether nothing has to be scrolled sideways."""
    parts = page.locator("html, main:visible, dialog:visible")
    return parts.evaluate_all("parts => parts.every(one => one.scrollWidth <= one.clientWidth)")
