"""Which labels are offered to the sample, and what their pairs then hold."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from streamnb.model.sample import LOWEST, Pair, Sample
from streamnb.model.tables.arrays import Bools, Ints, Singles
from streamnb.model.tables.vocabulary import hash_rows

Offers = dict[int, tuple[bytes, Pair]]
"""By the place of its event: a pair that is to enter the sample, and its key."""

_MOST_REPEATS = 250_000


class Labelled(NamedTuple):
    """What a head knows some labelled events by, with an item in each list for each."""

    labels: list[str]
    contents: Ints
    """A hash of each one's values."""
    tenants: list[str]
    heads: list[str]
    """Or just one, if all have the same. It is empty for an event that has none."""
    keys: Sequence[bytes]
    """The ledger's keys for them, if there is a ledger."""

    def by_head(self) -> dict[str, Sequence[int]]:
        if len(self.heads) == 1:
            return {head: range(len(self.labels)) for head in self.heads if head and self.labels}
        places = defaultdict[str, list[int]](list)
        for place, head in enumerate(self.heads):
            places[head].append(place)
        return {head: own for head, own in places.items() if head}


class Draws(Struct):
    """Gives the labels of one file or call their priorities, whatever order they come in."""

    provisional: bool = False
    """Whether they are a file's, and so come in batches."""
    starts: dict[str, tuple[int, float]] = {}
    """By head: a seed and `Sample.log_chance`, as they were before the file's first label."""
    repeats: dict[int, int] = {}
    """How often each event has come, so that those that are alike draw apart."""

    def offer(
        self, sample: Sample, head: str, events: Labelled, places: Sequence[int], rate: float
    ) -> Offers:
        """Count the labels at these places for a sample, and offer those that it has room for."""
        state, labels = sample.state, [events.labels[place] for place in places]
        start = int(sum(state.labels.values()) + abs(state.log_mass) * 1e6), sample.log_chance
        provisional = self.provisional and not rate
        seed, log_chance = self.starts.setdefault(head, start) if provisional else start
        sample.count(labels, log_chance, rate)

        contents, rows = events.contents[places].tolist(), np.empty((len(places), 3), np.int64)
        named = [content ^ _hash(label) for content, label in zip(contents, labels, strict=True)]
        rows[:, 0], rows[:, 1], rows[:, 2] = named, list(map(self._repeat, named)), seed
        hashes = hash_rows(rows)
        # These are Gumbel variables, whose highest are a draw in proportion to the chances.
        priorities = (
            log_chance - np.log(-np.log(((hashes & (1 << 52) - 1) + 0.5) / 2**52))
        ).tolist()
        own, floors = hashes.astype("<i8").tobytes(), state.floors
        return {
            place: (
                events.keys[place] if events.keys else own[8 * at : 8 * at + 8],
                Pair(label, priorities[at], contents[at], events.tenants[place], head, provisional),
            )
            for at, (place, label) in enumerate(zip(places, labels, strict=True))
            if priorities[at] >= floors.get(label, LOWEST)
        }

    def _repeat(self, event: int) -> int:
        """Past a limit new events are not noted, since any that is common has come by then."""
        before = self.repeats.get(event, 0)
        if before or len(self.repeats) < _MOST_REPEATS:
            self.repeats[event] = before + 1
        return before


def leads_of(evidence: Singles, is_label: Bools, known: Bools | None) -> list[bytes]:
    """`Pair.leads` for each of (events, classes, weights). Both masks are (events, classes)."""
    rivals = ~is_label & is_label.any(axis=1, keepdims=True) & (True if known is None else known)
    wide = evidence.astype(np.float32, copy=False)
    leads = wide - wide[np.arange(len(wide)), is_label.argmax(axis=1), None]
    data = leads[rivals].astype("<f2").tobytes()
    ends = (rivals.sum(axis=1).cumsum() * 2 * evidence.shape[2]).tolist()
    return [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]


@lru_cache(maxsize=4_096)
def _hash(label: str) -> int:
    return xxh3_64_intdigest(label.encode()) >> 1
