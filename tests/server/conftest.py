from contextlib import ExitStack

import pytest

from tests.server.support import serving


@pytest.fixture
def start():
    """Starts servers, which end with the test."""
    with ExitStack() as stack:
        yield lambda *url, **sections: stack.enter_context(serving(*url, **sections))


@pytest.fixture
def visit(browser):
    """Opens a server's page, and checks afterwards that it had no error and asked nobody else."""
    from tests.server.browsing import sign_in

    contexts, faults = [], []

    def open_(ask, name="ann", path="", clock=False, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda one: one.url.startswith(ask.url) or faults.append(one.url))
        # A page's first route takes hold a moment after the call returns, so a request can slip
        # past it. With this one in place before the page loads, a test's own hold at once.
        page.route("**/never-asked-for", lambda route: route.abort())
        page.on("dialog", lambda dialog: dialog.accept())  # Leaving with unsaved answers.
        if clock:
            page.clock.install()
        page.goto(ask.url + path)
        if name:
            sign_in(page, name)
        return page

    yield open_
    for context in contexts:
        context.close()
    assert faults == []
