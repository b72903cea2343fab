"""The write lock: a lease that lapses if its holder dies or stalls.

It only saves wasted work, since a commit is safe without it. A writer that finds the lock taken
claims to be next, so one that commits and asks again at once goes behind those that were waiting.
"""

import random
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from streamnb.errors import UnavailableError

LEASE_SECONDS, LONGEST_LEASE_SECONDS = 2.0, 64.0
CLAIM_SECONDS = 0.1
"""How long a claim to be next outlives the last poll of the writer that made it."""

_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.0004, 0.004


class WriteLock:
    """One writer's side of the lease. The store says how to take it and how to give it back."""

    def __init__(self, take: Callable[[str, float], bool], give_back: Callable[[str], object]):
        self.writer, self._take, self._give_back = secrets.token_hex(8), take, give_back
        self._lease_seconds = LEASE_SECONDS
        self._threads = threading.RLock()
        self.is_held = False
        """A commit gives the lock back in the same step, and then clears this."""

    @contextmanager
    def __call__(self) -> Iterator[None]:
        """Wait for other writers, and have them wait until the block ends or commits."""
        # The store takes the threads that share this object for one writer, so they queue here.
        with self._threads, self._lease():
            yield

    @contextmanager
    def _lease(self) -> Iterator[None]:
        pause = _FIRST_POLL_SECONDS
        while not self._take(self.writer, self._lease_seconds):
            time.sleep(pause * random.uniform(0.5, 1.5))
            pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)
        self.is_held, start = True, time.monotonic()
        try:
            yield
        finally:
            # After an overrun, either this writer or the next works in vain. So the next lease is
            # well over the time that this one was held, and shrinks only by halves.
            longer = max(3 * (time.monotonic() - start), self._lease_seconds / 2, LEASE_SECONDS)
            self._lease_seconds = min(longer, LONGEST_LEASE_SECONDS)
            if self.is_held:
                with suppress(UnavailableError):  # It lapses by itself.
                    self._give_back(self.writer)
