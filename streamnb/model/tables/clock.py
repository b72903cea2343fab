"""The clock of a half-life in time, which follows the labels' times but trusts no single one."""

from collections.abc import Sequence
from itertools import groupby

from msgspec import Struct

_FAR = 2
"""So many half-lives from the clock, a label needs others to agree with it."""
_AGREEING, _DISAGREEING = 5, 10
"""So many labels in a row move the clock far ahead; or show that one label has set it wrongly."""
_FEW_LABELS = 20
"""A model with fewer has little to lose, and takes every time as it is given."""


class Clock(Struct, omit_defaults=True):
    """What is needed to tell a wrong time from a real gap. Times are in seconds."""

    ahead: int = 0
    """How many of the latest labels in a row were far ahead."""
    behind: int | None = None
    """The same for those far behind, while the clock rests on the word of one label."""
    shift: float = 0.0
    """What is added to every label's time, as the clock cannot be put back."""

    def settle(
        self, times: Sequence[float], now: float, half_life: float, counted: int
    ) -> list[float]:
        """The times to count these labels at. So many have been `counted`, up to the time `now`."""
        far, reach, settled = _FAR * half_life, now, list[float]()
        for at in sorted(times):  # In a shuffled batch, the other labels bridge the gap.
            reach = max(reach, at + self.shift) if at + self.shift - reach <= far else reach

        def lies_ahead(at: float) -> bool:
            return at + self.shift > max(reach, now + far)

        for is_ahead, run in groupby(times, lies_ahead):
            together = list(run)
            self.ahead = self.ahead + len(together) if is_ahead else 0
            for at in together:
                given, is_early = at + self.shift, counted + len(settled) < _FEW_LABELS
                if is_ahead and self.ahead < _AGREEING and not is_early:
                    given = now
                elif given > now + far:
                    self.behind = 0 if given > reach else None
                elif given >= now - far:
                    self.behind = None
                elif self.behind is not None:
                    self.behind += 1
                    if self.behind == _DISAGREEING:
                        given, self.shift, self.behind = now, now - at, None
                settled.append(given)
                now = max(now, given)
            self.ahead *= now < together[-1] + self.shift  # Else the clock has followed them.
        return settled
