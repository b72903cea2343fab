"""Keeping to the pace that a broker's quota sets."""

import logging
import time

logger = logging.getLogger(__name__)

_REMEMBERED_SECONDS = 60.0
_SHORT_SECONDS = 1.0
_FIRST_CUT = 256


class Quota:
    """A broker lets a client exceed its quota, and then ignores it for as long as that is worth.

    A long pause would outlast a transaction. So while a quota is felt, batches are kept small
    enough for short pauses, and each is committed by itself.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        """How long the worker has been held back in all."""
        self._paused_until = self._felt_until = 0.0
        self._records = float(_FIRST_CUT)

    @property
    def is_felt(self) -> bool:
        return time.monotonic() < self._felt_until

    @property
    def pause(self) -> float:
        return max(self._paused_until - time.monotonic(), 0)

    def records(self, limit: int) -> int:
        """How many the next batch may have."""
        self._records = min(self._records, limit)
        return int(self._records) if self.is_felt else limit

    def note(self, pause: float) -> None:
        """Take in the pause that followed a delivery."""
        now = time.monotonic()
        if pause > _SHORT_SECONDS:
            self._records = max(min(self._records, 2 * _FIRST_CUT) / 2, 1)
        elif not pause and self.is_felt:
            self._records += 1 + self._records / 16
        if pause:
            if not self.is_felt:
                logger.warning("throttled by a quota of Kafka's: publishing at its pace")
            self.seconds += max(pause - self.pause, 0)
            self._paused_until, self._felt_until = now + pause, now + pause + _REMEMBERED_SECONDS
