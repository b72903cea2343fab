from contextlib import ExitStack

import pytest

from tests.server.support import serving


@pytest.fixture
def start():
    """Starts servers, which end with the test."""
    with ExitStack() as stack:
        yield lambda *url, **sections: stack.enter_context(serving(*url, **sections))


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """On a busy machine any call may be slow, and most tests want no stale decision."""
    monkeypatch.setattr("streamnb.server.service.DECIDE_SECONDS", 60)
