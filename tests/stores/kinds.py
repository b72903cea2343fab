"""The kinds of store, for tests that run on each."""

import pytest

KINDS = ["memory", "sqlite", "redis", "postgres"]

on_every_store = pytest.mark.parametrize("store_url", KINDS, indirect=True)


def empty_store(request, folder):
    """The URL of one of the kind that the request's parameter names."""
    if request.param in ("redis", "postgres"):
        return request.getfixturevalue(f"{request.param}_url")
    return "memory://" if request.param == "memory" else f"sqlite:///{folder / 'streamnb.db'}"
