"""Taking turns to write, by a lease that lapses if its holder dies or stalls.

A writer that finds the turn taken claims to be next, and then nobody else may take it. So one
that commits and asks again at once goes behind those that were waiting.
"""

import random
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from streamnb.errors import ConflictError, UnavailableError

LEASE_SECONDS = 2.0
LONGEST_LEASE_SECONDS = 64.0
CLAIM_SECONDS = 0.1
"""How long a claim to be next outlives the last poll of the writer that made it."""

_FIRST_POLL_SECONDS = 0.0004
_LONGEST_POLL_SECONDS = 0.004


class Turns:
    """One writer's side of the lease. The store says how to take it and how to give it back."""

    def __init__(self, take: Callable[[str, float], bool], give_back: Callable[[str], object]):
        self.writer = secrets.token_hex(8)
        self._take = take
        self._give_back = give_back
        self._lease_seconds = LEASE_SECONDS
        self._taken_at: float | None = None

    @contextmanager
    def turn(self) -> Iterator[None]:
        pause = _FIRST_POLL_SECONDS
        while not self._take(self.writer, self._lease_seconds):
            time.sleep(pause * random.uniform(0.5, 1.5))
            pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)
        self._taken_at = time.monotonic()
        try:
            yield
        finally:
            if self._taken_at is not None:
                self._taken_at = None
                with suppress(UnavailableError):  # It lapses by itself.
                    self._give_back(self.writer)

    @contextmanager
    def committing(self) -> Iterator[None]:
        """Surround a commit, which gives the turn back in the same step unless it is refused."""
        try:
            yield
        except ConflictError:
            self._lengthen_an_overrun_lease()
            raise
        self._lengthen_an_overrun_lease()
        if self._held_seconds() < self._lease_seconds / 4:
            self._lease_seconds = max(self._lease_seconds / 2, LEASE_SECONDS)
        self._taken_at = None

    def _lengthen_an_overrun_lease(self) -> None:
        """After an overrun, either this writer or the one that came next works in vain."""
        if (held := self._held_seconds()) > self._lease_seconds:
            self._lease_seconds = min(2 * held, LONGEST_LEASE_SECONDS)

    def _held_seconds(self) -> float:
        return 0.0 if self._taken_at is None else time.monotonic() - self._taken_at
