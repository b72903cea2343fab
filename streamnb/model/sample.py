"""The bounded sample of pairs that a head is fitted to.

Each label draws a priority from a hash, and the sample holds the highest: of all labels, and of
each class, so that a rare class is heard too. So it does not depend on the order of arrival.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np
from msgspec import Struct, field

from streamnb.model.regression import Layout, fit
from streamnb.model.tables.arrays import Floats, Ints

FEWEST_PAIRS = 50
"""With fewer, the head has no weights."""
LOWEST = -1e300
"""Stands for −∞, which JSON cannot hold."""

_RECENCY = 4
"""A new label is so many times as likely to be drawn as the average one."""
_SIZE, _MOST_NUMBERS = 3_000, 1_000_000
"""The pairs of highest priority that are kept: fewer, if their evidence would be larger."""
_REFIT_AFTER = 0.1
"""The share of the sample that may be new before all of it is fitted again."""
_DRIFT = 0.002
"""Added to each weight's variance after such a fit, so that the next labels can show a change."""
_LEEWAY = 0.02
"""Until the next one, the weights move only so far that the sample's loss rises by this share."""
_USUAL_SQUARE = 4.0
"""A pair whose evidence is larger, in mean squares of the sample's, counts for less."""
_FEWEST_LABELS = 2
"""A class with fewer has hardly any counts, so the evidence for its labels says nothing."""
_MOST_SURPRISE = math.log(1e9)


class Pair(Struct, array_like=True, gc=False):
    """One label, and its event's evidence from before that label was counted."""

    label: str
    priority: float
    content: int
    """A hash of the event's values."""
    tenant: str
    """The scope of the event's tenant, if it has one."""
    head: str
    provisional: bool = False
    """Whether it is of a file whose load has not ended, and which will give it new evidence."""
    leads: bytes = b""
    """Each other class's evidence less the label's, in 16-bit floats. Empty if it says nothing."""
    weight: float = 1.0


class State(Struct):
    """What a store keeps of one head besides its pairs."""

    layout: str
    weights: list[float] = []
    fitted: list[float] = []
    precision: bytes = b""
    loss: float = 0.0
    squares: list[float] = []
    """These four are of the last full fit: the precision in 32-bit floats, and the mean square of
    each column's leads."""
    worth: dict[str, float] = {}
    """By class: how many pairs each of its pairs counted as in the last one."""
    carried: list[float] = []
    """By output: the weights under an earlier config, which serve until there are new ones."""
    labels: dict[str, float] = {}
    """By class: the labels that the sample stands for."""
    floors: dict[str, float] = {}
    """By class: the priority that a pair must pass."""
    log_mass: float = 0.0
    """The log of the sum of all labels' chances of being drawn, up to a factor."""
    unfitted: int = 0
    new: list[bytes] = []
    """The keys of the pairs that the weights have yet to see."""
    run: tuple[str, int] = ("", 0)
    """The latest label, and how many in a row were of that class."""


class Sample(Struct):
    """The pairs of one head, by their events' keys."""

    state: State
    pairs: dict[bytes, Pair] = field(default_factory=dict)

    @property
    def log_chance(self) -> float:
        """That of a new label. Newer evidence is more like what the model gives now."""
        labels = sum(self.state.labels.values())
        return self.state.log_mass + math.log(_RECENCY / labels) if labels >= 1 else 0.0

    def count(
        self, labels: Sequence[str], weights: Sequence[float], log_chance: float, rate: float
    ) -> None:
        """Note new labels, each of which ages those before it by `rate` halvings."""
        state, decay = self.state, 2.0 ** (-rate * len(labels))
        before = state.log_mass if state.labels else -math.inf
        state.log_mass = float(np.logaddexp(before, log_chance + math.log(sum(weights))))
        if rate:
            state.labels = {label: held * decay for label, held in state.labels.items()}
        for label, weight in sorted(zip(labels, weights, strict=True)):
            state.labels[label] = state.labels.get(label, 0) + weight

    def uncount(self, labels: Mapping[str, float]) -> None:
        """Note that so much of each class's labels is gone."""
        held = self.state.labels
        for label in labels.keys() & held.keys():
            held[label] -= labels[label]
            if held[label] <= 1e-9:
                del held[label]
                self.state.floors.pop(label, None)

    def relabel(self, old: str, new: str, most: float) -> bool:
        """Note that up to so many of a class's labels are another's, or with no `new` are gone.

        Returns whether the weights still hold, as they do if the class has only changed its name.
        """
        state = self.state
        moved = min(held := state.labels.get(old, 0), most)
        is_renamed = bool(new) and new not in state.labels and held - moved <= 1e-9
        for by_class in (state.floors, state.worth) if is_renamed else ():
            by_class.update({new: by_class.pop(old)} if old in by_class else {})
        self.uncount({old: moved})
        if new and moved:
            state.labels[new] = state.labels.get(new, 0) + moved
        if state.run[0] == old:
            state.run = (new, state.run[1]) if is_renamed else ("", 0)
        return is_renamed or not moved

    def screen(
        self, step: int, held: Mapping[str, float], total: float, patience: float
    ) -> tuple[set[str], bool]:
        """The classes whose evidence says nothing in a step, and whether that is for a run.

        Labels that come sorted would teach that the latest class is right whatever the evidence,
        so a run that is too long for chance is passed over. `held` are the step's classes so far.
        """
        (last, length), first = self.state.run, next(iter(held))
        if len(held) > 1:
            self.state.run = "", 0
        else:
            length *= last == first
            self.state.run = first, length + step
            before, others = max(held[first] - length, 0), total - held[first]
            surprise = (length + step - 1) * math.log((before + others + 2) / (before + 1))
            if min(before, others) < _FEWEST_LABELS or surprise > _MOST_SURPRISE * patience:
                return {first}, length + step > _FEWEST_LABELS
        return {label for label in held if held[label] < _FEWEST_LABELS}, False

    def select(self, layout: Layout, offered: dict[bytes, Pair]) -> set[bytes]:
        """The keys of its own pairs and of these that there is no room for. It sets the floors."""
        classes, width = max(len(self.state.labels), 2), len(layout.pooling)
        size = max(min(_SIZE, _MOST_NUMBERS // (classes * width)), 4 * FEWEST_PAIRS)
        quota = max(size // (2 * classes), 1)
        pairs, self.state.floors = self.pairs | offered, {}
        if len(pairs) <= size:
            return set()
        by_class: dict[str, list[float]] = {}
        for pair in pairs.values():
            by_class.setdefault(pair.label, []).append(pair.priority)
        floor = float(np.partition(np.concatenate([*by_class.values()]), -size)[-size])
        self.state.floors = floors = {
            label: min(floor, float(np.partition(own, -quota)[-quota]))
            if len(own) >= quota
            else LOWEST
            for label, own in sorted(by_class.items())
        }
        return {key for key, pair in pairs.items() if pair.priority < floors[pair.label]}

    @property
    def is_due(self) -> bool:
        state, size = self.state, len(self.pairs)
        is_enough = size >= FEWEST_PAIRS
        return state.unfitted >= _REFIT_AFTER * size or bool(state.weights) != is_enough

    def refit(self, layout: Layout, *, afresh: bool, decays: bool) -> None:
        """Fit the weights to all the pairs, from where they stand unless it is `afresh`."""
        state, state.unfitted, state.new = self.state, 0, []
        if len(self.pairs) < FEWEST_PAIRS:
            state.weights, state.fitted, state.precision, state.worth = [], [], b"", {}
            return
        # A class's pairs stand for all its labels. Unequal pairs tell less than so many equal ones.
        sizes, squares = defaultdict[str, float](float), defaultdict[str, float](float)
        for pair in (pair for pair in self.pairs.values() if pair.leads):
            sizes[pair.label] += (mass := self._mass(pair))
            squares[pair.label] += mass**2
        # Pairs of one class, or of only the rare ones, would teach that those are always right.
        heard = sum(state.labels.get(label, 0) for label in sizes)
        if len(sizes) < 2 or heard < sum(state.labels.values()) / 2:
            sizes.clear()
        least = dict.fromkeys(sizes, 1e-3) if decays else sizes
        held = {one: max(state.labels.get(one, 0), least[one]) for one in sorted(sizes)}
        spread = sum(held[one] ** 2 / sizes[one] * (squares[one] / sizes[one]) for one in held)
        scale = sum(held.values()) / (spread or 1)
        state.worth = {one: held[one] / sizes[one] * scale for one in held}
        mean, precision, state.squares = *layout.prior, []
        start = None if afresh or not state.fitted else np.array(state.fitted)
        arrays = self._arrays(layout, self.pairs if sizes else ())
        weights, precision, state.loss = fit(mean, precision, *arrays, start)
        state.weights = state.fitted = weights.tolist()
        state.precision, state.carried = precision.astype("<f4").tobytes(), []

    def update(self, layout: Layout) -> None:
        """Between full fits, move the weights a little by just the new pairs."""
        state, keys, state.new = self.state, self.pairs.keys() & self.state.new, []
        if not state.weights:
            return
        fitted, arrays = np.array(state.fitted), self._arrays(layout, keys)
        precision, loosened = _precisions(state.precision, len(fitted))
        change = fit(np.array(state.weights), loosened, *arrays, None)[0] - fitted
        rise, allowed = change @ precision @ change / 2, _LEEWAY * state.loss
        scale = math.sqrt(allowed / rise) if rise > allowed else 1
        state.weights = (fitted + change * scale).tolist()

    def _mass(self, pair: Pair) -> float:
        """A pair's weight, less that part of it which has only made it likelier to be drawn."""
        if pair.weight == 1:
            return 1.0
        floor = self.state.floors.get(pair.label, LOWEST)
        draws = math.exp(min(max(self.log_chance - floor, -50), 50)) / _RECENCY
        return pair.weight * math.expm1(-draws) / math.expm1(-draws * pair.weight)

    def _arrays(self, layout: Layout, keys: Iterable[bytes]) -> tuple[Any, Ints, Floats]:
        """As `fit` takes them, in the order of their priorities, so that all workers add alike."""
        pairs = [pair for pair in map(self.pairs.__getitem__, keys) if pair.leads]
        pairs.sort(key=attrgetter("priority"))
        width, rows, worth = len(layout.pooling), [pair.leads for pair in pairs], self.state.worth
        leads = np.frombuffer(b"".join(rows), "<f2").astype(np.float32).reshape(-1, width)
        rivals = np.fromiter(map(len, rows), np.int64, len(rows)) // (2 * width)
        if not pairs:
            return leads, rivals, np.empty(0)
        # One wild event's evidence may be so large that it would set a weight alone.
        squares = leads * leads
        self.state.squares = self.state.squares or (squares.mean(axis=0) + 0.01).tolist()
        sizes = squares @ np.reciprocal(self.state.squares, dtype=np.float32) / width
        sizes = np.add.reduceat(sizes, rivals.cumsum() - rivals) / rivals
        by_class = np.array([worth.get(pair.label, 1.0) * self._mass(pair) for pair in pairs])
        return leads, rivals, by_class / np.maximum(sizes / _USUAL_SQUARE, 1) ** 2


@lru_cache(maxsize=64)
def _precisions(stored: bytes, size: int) -> tuple[Floats, Any]:
    """That of the last full fit, and the same with `_DRIFT`."""
    precision = np.frombuffer(stored, "<f4").reshape(size, size).astype(np.float64)
    return precision, np.linalg.solve(np.eye(size) + _DRIFT * precision, precision)
