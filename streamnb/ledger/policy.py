"""What workers share to ration reviews and to explore: counts of recent events by their value."""

import math
from collections import Counter
from contextlib import suppress
from hashlib import blake2b
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import msgspec

from streamnb.config.sections import Capacity
from streamnb.errors import ConflictError, UnavailableError
from streamnb.ledger.review_queue import AUDIT_SHARE
from streamnb.stores.protocol import Edit, Store

POLICY = "policy"

_BINS_PER_DOUBLING = 8
_SLOTS = 48
"""In a period. Reviews are counted over one slot more, so no such stretch has too many."""
_PERIODS = 100
"""So many are kept, for a worker that is behind the others."""
_RANDOM = 1 << 20
"""The bin of the reviews that are drawn by lot."""
_GAPS, _REMEMBERED = b"gaps", 2_000
_TILT = 0.75
"""The cheapest event is explored with 1.75 times the mean chance, and the dearest with 0.25."""


def lot(given_id: object, purpose: bytes = b"") -> float:
    """A number from 0 up to 1 that every worker draws alike for an id."""
    digest = blake2b(str(given_id).encode(), digest_size=6, person=purpose).digest()
    return int.from_bytes(digest) / 2**48


def _bin(value: float) -> int:
    return round(math.log2(max(value, 1e-12)) * _BINS_PER_DOUBLING)


class Request(NamedTuple):
    """An event that asks for a review."""

    at: float
    saving: float | None
    """What the review is expected to save. None if the event was drawn by lot."""
    lot: float


class _Slot(msgspec.Struct, array_like=True):
    """A short stretch of time."""

    granted: int = 0
    requests: dict[int, int] = {}
    """By the bin of their saving."""


_decode_period = msgspec.json.Decoder(dict[int, _Slot]).decode
_decode_gaps = msgspec.json.Decoder(dict[int, float]).decode
_encode = msgspec.json.Encoder().encode


def grant(store: Store, capacity: Capacity, requests: list[Request]) -> list[float]:
    """Count reviews for all workers. Returns 0 for one that is declined, else the chance it had."""
    places = [math.floor(one.at / capacity.seconds * _SLOTS) for one in requests]
    own = {place // _SLOTS for place in places}

    def key(period: int) -> bytes:
        return b"%r/%d" % (capacity.seconds, period)

    while True:
        stored = store.rows(POLICY, [key(n + by) for n in own for by in range(-2, 3)])
        slots = {
            n: slot for row in stored.values() if row for n, slot in _decode_period(row).items()
        }
        granted: list[float] = []
        for place, some in groupby(zip(places, requests, strict=True), itemgetter(0)):
            granted += _grant_in(slots, place, capacity.reviews, [one for _, one in some])
        rows = {key(n - _PERIODS): b"" for n in own}
        rows |= {key(n): _encode({at: slots[at] for at in slots if at // _SLOTS == n}) for n in own}
        with suppress(ConflictError):
            store.advance({}, Edit({POLICY: stored}, rows={POLICY: rows}))
            return granted


def _grant_in(
    slots: dict[int, _Slot], place: int, most: int, requests: list[Request]
) -> list[float]:
    """A request is granted if it ranks among the last period's best `most`, and there is room."""
    slot, recent, granted = slots.setdefault(place, _Slot()), Counter[int](), []
    for at in slots.keys() & range(place - _SLOTS, place + 1):
        recent.update(slots[at].requests)
    used = [
        slots[at].granted if at in slots else 0 for at in range(place - _SLOTS, place + _SLOTS + 1)
    ]
    room = most - max(sum(used[start : start + _SLOTS + 1]) for start in range(_SLOTS + 1))
    # The last places go to ever better requests. Until a whole period has shown how good those
    # are, that begins at once.
    reach = math.sqrt(most) if min(slots) <= place - _SLOTS else 1
    for request in requests:
        own = _RANDOM if request.saving is None else _bin(request.saving)
        bar, chance = min(most, room * reach), 1.0
        if own == _RANDOM:
            rank = request.lot * recent[own] / AUDIT_SHARE
            chance = min(bar * AUDIT_SHARE / recent[own], 1) if recent[own] else 1
        else:
            better = sum(count for other, count in recent.items() if own < other < _RANDOM)
            rank = min(recent[_RANDOM], most * AUDIT_SHARE) + better + request.lot * recent[own]
        granted.append(chance * (is_granted := rank < bar))
        recent[own], slot.requests[own] = recent[own] + 1, slot.requests.get(own, 0) + 1
        room, slot.granted = room - is_granted, slot.granted + is_granted
    return granted


class Gaps:
    """What exploring each of the latest events was expected to cost."""

    def __init__(self) -> None:
        self._counts: dict[int, float] = {}

    def chances(self, store: Store | None, gaps: list[float], share: float) -> list[float]:
        """Chances that fall evenly with the rank of the gap, and so have `share` as their mean."""
        with suppress(UnavailableError):
            if store and (row := store.row(POLICY, _GAPS)):
                self._counts = _decode_gaps(row)
        counts, chances = self._counts, []
        for own in map(_bin, gaps):
            counts[own] = counts.get(own, 0) + 1
            cheaper = sum(count for other, count in counts.items() if other < own)
            rank = (cheaper + counts[own] / 2) / (total := sum(counts.values()))
            chances.append(round(share * (1 + _TILT * (1 - 2 * rank)), 6))
            if total > _REMEMBERED:
                counts = self._counts = {at: n / 2 for at, n in counts.items() if n > 0.01}
        # A write that is lost or overwritten only leaves the ranks a little older.
        with suppress(ConflictError, UnavailableError):
            if store:
                store.advance({}, Edit(rows={POLICY: {_GAPS: _encode(counts)}}))
        return chances
