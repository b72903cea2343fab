"""Keeping work that takes several writes on one connection.

A server loses writes only by a restart or a failover, and either ends the connection. So the last
write on a connection is never kept without those before it.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from streamnb.errors import UnavailableError


class Pin:
    """While any thread holds it, a store that has lost its connection makes no new one."""

    def __init__(self) -> None:
        self._holders: list[None] = []  # Unlike a counter, a list needs no lock.

    @contextmanager
    def __call__(self) -> Iterator[None]:
        self._holders.append(None)
        try:
            yield
        finally:
            self._holders.pop()

    def check_before_connecting(self, store: str) -> None:
        if self._holders:
            raise UnavailableError(f"{store} went away meanwhile, and may have lost writes")
