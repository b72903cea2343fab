"""Finding a labeler who inverts labels, gives them at random, or always presses the same key.

Agreeing with the model less often than others do proves nothing, since a labeler may be given only
the doubtful events. So each label is judged by how sure the model was, and by how often others
agreed with it on events that it saw alike.
"""

import math
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from streamnb.model.tables.classes import class_key

_CONFIDENCES = (0, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 0.99, 0.999, 0.99999, 1)
_MATURE = 2_048
"""Labels. Until then, how often a model is right changes with each doubling of them."""
_FEWEST_OWN, _FEWEST_OTHERS = 30, 5
_DEVIATIONS = 4
_LOG_ODDS = math.log(1_000)
"""Bad work must explain a labeler's labels so much better than honest work does."""
_PRIOR_LABELS = 10
"""The model's own confidence counts as much as this many labels by others."""
_MOST_TRUST = 0.9
_HABIT = 0.99
"""How often one who always presses the same key is taken to do so."""


class Opinion(NamedTuple):
    """A labeler's label, beside what the model had predicted before any label."""

    labeler: str
    label: str
    guess: str
    stratum: tuple[int, int]
    """How sure the model was, and how many labels it had, both roughly."""
    is_from_page: bool

    @classmethod
    def of(
        cls, labeler: str, label: str, guess: str, confidence: float, labels: int, on_page: bool
    ) -> Self:
        sureness = bisect(_CONFIDENCES[1:-1], confidence)
        stratum = sureness, min(labels, _MATURE).bit_length()
        return cls(class_key(labeler), class_key(label), class_key(guess), stratum, on_page)


class _Agreements:
    """For each guess and stratum: the opinions, and those that agreed."""

    def __init__(self) -> None:
        self.given, self.agreed = Counter[tuple[str, object]](), Counter[tuple[str, object]]()
        self.labels: Counter[str] = Counter()
        self.opinions: Counter[Opinion] = Counter()

    def add(self, opinion: Opinion, count: int) -> None:
        self.given[opinion.guess, opinion.stratum] += count
        self.agreed[opinion.guess, opinion.stratum] += count * (opinion.label == opinion.guess)
        self.labels[opinion.label] += count
        self.opinions[opinion] += count

    def by_chance(self, guess: str) -> float:
        """How often these labels would agree with a guess, were they shuffled."""
        return self.labels[guess] / self.labels.total()


def suspects(opinions: Mapping[Opinion, int]) -> set[str]:
    everyone, by_labeler = _Agreements(), defaultdict[str, _Agreements](_Agreements)
    for opinion, count in opinions.items():
        everyone.add(opinion, count)
        by_labeler[opinion.labeler].add(opinion, count)
    judged = {name: own for name, own in by_labeler.items() if own.labels.total() >= _FEWEST_OWN}
    if found := {name for name, own in judged.items() if _presses_one_key(own, everyone)}:
        # Beside one who always takes the model's guess, honest labelers would look careless.
        return found | suspects({one: n for one, n in opinions.items() if one.labeler not in found})
    return {
        labeler
        for labeler, own in judged.items()
        # One that only ever reports one class, as chargebacks do, cannot be told from a broken one.
        if len(own.labels) > 1
        if _is_below_chance(own, _DEVIATIONS)
        or _is_nearer_chance_than_others(own, everyone)
        or _is_always_wrong(own, everyone)
    }


def _is_below_chance(own: _Agreements, deviations: float) -> bool:
    chances = [(count, own.by_chance(guess)) for (guess, _), count in own.given.items()]
    expected = sum(count * chance for count, chance in chances)
    variance = sum(count * chance * (1 - chance) for count, chance in chances)
    return own.agreed.total() < expected - deviations * math.sqrt(variance)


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


def _is_always_wrong(own: _Agreements, everyone: _Agreements) -> bool:
    """One who is always wrong agrees with the model only where that is wrong in the same way."""
    wrong_classes, trials = max(len(everyone.labels) - 1, 1), []
    for one, count in own.opinions.items():
        right = _accuracy(one, own, everyone)[0]
        alike = min((1 - right) / wrong_classes, right)
        trials.append((one.label == one.guess, count, alike, right))
    # Whoever is clearly better than chance is honest, and it is the model that is overconfident.
    return _log_odds(trials) > _LOG_ODDS and _is_below_chance(own, -1)


def _presses_one_key(own: _Agreements, everyone: _Agreements) -> bool:
    """On the review page, a key stands for a class or, with many classes, for the model's guess.

    The model may be better or worse than it seems, so honest work is given a wide margin.
    """
    [(favourite, _)] = own.labels.most_common(1)
    same_class, same_rank = [], []
    for one, count in own.opinions.items():
        if one.is_from_page:
            least, most = _accuracy(one, own, everyone)
            agrees = min((1 + most) / 2, _HABIT)
            honest = agrees if one.guess == favourite else min(1 - least**2, _HABIT)
            same_class.append((one.label == favourite, count, _HABIT, honest))
            same_rank.append((one.label == one.guess, count, _HABIT, agrees))
    return max(_log_odds(same_class), _log_odds(same_rank)) > _LOG_ODDS


def _accuracy(one: Opinion, own: _Agreements, everyone: _Agreements) -> tuple[float, float]:
    """A low and a high estimate of how often the model is right on such an event."""
    alike, sureness = (one.guess, one.stratum), one.stratum[0]
    low, high = _CONFIDENCES[sureness : sureness + 2]
    agreed = everyone.agreed[alike] - own.agreed[alike]
    given = everyone.given[alike] - own.given[alike]
    usual = (agreed + _PRIOR_LABELS * low) / (given + _PRIOR_LABELS)
    return min(usual, high, _MOST_TRUST), max(usual, high)


def _log_odds(trials: Iterable[tuple[bool, int, float, float]]) -> float:
    """Each has whether a thing happened, how often, and its chance in bad and in honest work."""
    return sum(
        count * math.log(bad / honest if happened else (1 - bad) / (1 - honest))
        for happened, count, bad, honest in trials
        if bad != honest
    )
