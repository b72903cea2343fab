"""Finding a labeler who inverts labels, or gives them at random.

Agreeing with the model less often than others do proves nothing, since a labeler may be given only
the doubtful events. So each is compared with others on events that the model saw alike.
"""

import math
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple, Self

from streamnb.model.tables.classes import class_key

_CONFIDENCES = (0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 0.99, 0.999, 0.99999)
_MATURE = 2_048
"""Labels. Until then, how often a model is right changes with each doubling of them."""
_FEWEST_OWN, _FEWEST_OTHERS = 30, 5
_DEVIATIONS = 4


class Opinion(NamedTuple):
    """A labeler's label, beside what the model had predicted before any label."""

    labeler: str
    label: str
    guess: str
    stratum: tuple[int, int]
    """How sure the model was, and how many labels it had, both roughly."""

    @classmethod
    def of(cls, labeler: str, label: str, guess: str, confidence: float, labels: int) -> Self:
        stratum = bisect(_CONFIDENCES, confidence), min(labels, _MATURE).bit_length()
        return cls(class_key(labeler), class_key(label), class_key(guess), stratum)


class _Agreements:
    """For each guess and stratum: the opinions, and those that agreed."""

    def __init__(self) -> None:
        self.given, self.agreed = Counter[tuple[str, object]](), Counter[tuple[str, object]]()
        self.labels: Counter[str] = Counter()

    def add(self, opinion: Opinion, count: int) -> None:
        self.given[opinion.guess, opinion.stratum] += count
        self.agreed[opinion.guess, opinion.stratum] += count * (opinion.label == opinion.guess)
        self.labels[opinion.label] += count

    def by_chance(self, guess: str) -> float:
        """How often these labels would agree with a guess, were they shuffled."""
        return self.labels[guess] / self.labels.total()


def suspects(opinions: Mapping[Opinion, int]) -> set[str]:
    everyone, by_labeler = _Agreements(), defaultdict[str, _Agreements](_Agreements)
    for opinion, count in opinions.items():
        everyone.add(opinion, count)
        by_labeler[opinion.labeler].add(opinion, count)
    return {
        labeler
        for labeler, own in by_labeler.items()
        # One that only ever reports one class, as chargebacks do, cannot be told from a broken one.
        if len(own.labels) > 1 and own.labels.total() >= _FEWEST_OWN
        if _is_below_chance(own) or _is_nearer_chance_than_others(own, everyone)
    }


def _is_below_chance(own: _Agreements) -> bool:
    chances = [(count, own.by_chance(guess)) for (guess, _), count in own.given.items()]
    expected = sum(count * chance for count, chance in chances)
    variance = sum(count * chance * (1 - chance) for count, chance in chances)
    return own.agreed.total() < expected - _DEVIATIONS * math.sqrt(variance)


def _is_nearer_chance_than_others(own: _Agreements, everyone: _Agreements) -> bool:
    agreed = expected = by_chance = variance = 0.0
    for alike, count in own.given.items():
        if (others := everyone.given[alike] - count) >= _FEWEST_OTHERS:
            usual = (everyone.agreed[alike] - own.agreed[alike] + 1) / (others + 2)
            agreed += own.agreed[alike]
            expected += count * usual
            by_chance += count * own.by_chance(alike[0])
            variance += count * usual * (1 - usual) * (1 + count / others)
    return agreed < min(expected - _DEVIATIONS * math.sqrt(variance), (expected + by_chance) / 2)
