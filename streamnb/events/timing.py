"""Event time: a clock that follows the times which records state, and trusts no single one."""

import time
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamnb.config import Config
from streamnb.config.sections import FeedbackSection
from streamnb.events.codec import Codec
from streamnb.events.shape import batch_of
from streamnb.transports.protocol import Run

_AGREEING = 5
"""The clock goes no further than the median of a record's time and those that follow it."""


class EventClock:
    """The time of one source of records. It never goes back, and is 0 until a record has one."""

    def __init__(self, config: Config, now: float = 0.0) -> None:
        bounds, self._config, self.now = config.feedback or FeedbackSection(), config, now
        self.step = bounds.step
        self._leap, self._doubted = 2 * bounds.window, 0.0

    @cached_property
    def _codec(self) -> Codec:
        return Codec(self._config)

    def of(self, run: Run) -> list[float]:
        """The clock at each record of a run."""
        return self.follow(batch_of([run], self._codec, time.time()).times)

    def follow(self, times: Sequence[float | None]) -> list[float]:
        if not (dated := list(filter(None, times))):
            return [self.now] * len(times)
        ahead = np.sort(sliding_window_view([*dated, *[np.inf] * (_AGREEING - 1)], _AGREEING))
        middles = (np.minimum(np.arange(len(dated), 0, -1), _AGREEING) - 1) // 2
        trusted = np.minimum(dated, ahead[np.arange(len(dated)), middles]).tolist()
        # Nothing follows the last record, so a leap must wait for the next one to agree.
        before, last = max([self.now, *trusted[:-1]]), trusted[-1]
        is_leap = 0 < before < last - self._leap
        trusted[-1] = min(last, self._doubted) if is_leap else last
        self._doubted = last if is_leap else 0.0
        start, each = max(self.now, trusted[0]), iter(trusted)
        paced = list(accumulate((next(each) if at else 0 for at in times), max, initial=start))
        self.now = paced[-1]
        return paced[1:]
