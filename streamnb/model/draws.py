"""Which labels are offered to the sample, and what their pairs then hold."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from streamnb.model.sample import LOWEST, Pair, Sample
from streamnb.model.tables.arrays import Bools, Ints, Singles

Offers = dict[int, tuple[bytes, Pair]]
"""By the place of its event: a pair that is to enter the sample, and its key."""

_MOST_REPEATS = 250_000


class Labelled(NamedTuple):
    """What a head knows some labelled events by, with an item in each list for each."""

    labels: list[str]
    contents: list[int]
    """A hash of each one's values."""
    tenants: list[str]
    heads: list[str]
    """Or just one, if all have the same. It is empty for an event that has none."""
    keys: Sequence[bytes]
    """The ledger's keys for them, if there is a ledger."""
    weights: list[float]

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
        sample.count(labels, [events.weights[place] for place in places], log_chance, rate)

        offers: Offers = {}
        for place, label in zip(places, labels, strict=True):
            content, weight = events.contents[place], events.weights[place]
            # Past a limit new events are not noted, since any that is common has come by then.
            repeats = self.repeats.get(event := xxh3_64_intdigest(label.encode(), content), 0)
            if repeats or len(self.repeats) < _MOST_REPEATS:
                self.repeats[event] = repeats + 1
            drawn = xxh3_64_intdigest(b"%d %d" % (event, repeats), seed)
            # The highest of such Gumbel variables are a draw in proportion to the chances.
            priority = log_chance - math.log(-math.log(((drawn >> 12) + 0.5) / 2**52) / weight)
            if priority >= state.floors.get(label, LOWEST):
                pair = Pair(label, priority, content, events.tenants[place], head, provisional)
                pair.weight = weight
                offers[place] = events.keys[place] if events.keys else drawn.to_bytes(8), pair
        return offers


def leads_of(evidence: Singles, labels: Ints, known: Bools | None) -> list[bytes]:
    """`Pair.leads` for each of (events, classes, weights), whose label is at that place, or −1."""
    leads = evidence - evidence[np.arange(len(labels)), labels, None]
    rivals = (labels[:, None] != np.arange(evidence.shape[1])) & (labels[:, None] >= 0)
    rivals = rivals if known is None else rivals & known
    data = leads[rivals].astype("<f2").tobytes()
    ends = accumulate((rivals.sum(axis=1) * (2 * evidence.shape[2])).tolist(), initial=0)
    return [data[start:end] for start, end in pairwise(ends)]
