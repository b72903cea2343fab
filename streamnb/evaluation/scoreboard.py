"""Running sums of how a model and the baselines fare, in memory that does not grow."""

from collections import defaultdict, deque
from itertools import chain, groupby

import numpy as np

from streamnb.evaluation.ranking import Ranking
from streamnb.model.inputs import Inputs
from streamnb.model.predictions import Predictions
from streamnb.model.risk import LossMatrix, ZeroOneLoss
from streamnb.model.tables.arrays import Floats, Ints
from streamnb.model.verdicts import Verdicts
from streamnb.monitoring.protocol import Report
from streamnb.monitoring.sums import Sums, measure

_SUMMED_AT = 2_000
"""Events. Summing a batch of one would cost more than scoring it."""
_STRETCHES, _FEWEST_FIRSTS = 80, 30


class Scoreboard:
    """With a `delay` of None, events come out of order, and the caller feeds the baselines."""

    def __init__(self, loss: ZeroOneLoss, delay: int | None = 0, *, apart: bool = False) -> None:
        """With `apart`, it keeps a second board for the events that repeat no earlier one."""
        self.sums = Sums()
        self.firsts = Scoreboard(loss, delay) if apart else None
        self.rivals = defaultdict[str, Scoreboard](lambda: Scoreboard(loss, delay=None))
        """How simpler models over the same counts fare."""
        self.losses: list[tuple[Ints, Floats, Floats]] = []
        """If they are kept: events' places in their file, their losses, and their weights."""
        self.tenants = defaultdict[str, Floats](lambda: np.zeros(4))
        """The same four sums as `Curve` has."""
        self.decisions = defaultdict[str, float](float)
        self.baselines = Baselines(loss, delay or 0)
        self.curve, self.ranking = Curve(), Ranking()
        self.squares = np.zeros(2)
        """The sums of squares of the events' losses, and of how far each exceeded its risk."""
        self._in_order = delay is not None
        self._held: list[tuple[Verdicts, Floats, Predictions | None]] = []
        self._count = 0

    def add(
        self,
        verdicts: Verdicts,
        inputs: Inputs,
        made: Predictions | None = None,
        places: Ints | None = None,
    ) -> None:
        """Ranks and tenants are followed only with `made`, and each loss kept with `places`."""
        if places is not None:
            self.losses.append((places, verdicts.realised_loss, verdicts.weights))
        if made and inputs.tenants is not None:
            for tenant, sums in zip(inputs.tenants.tolist(), _sums(verdicts), strict=True):
                self.tenants[tenant] += sums
        self._held.append((verdicts, inputs.amounts, made))
        self._count += len(verdicts.truths)
        if self._count >= _SUMMED_AT:
            self._sum()

    def settle(self) -> None:
        """Bring the sums up to date."""
        self._sum()
        for board in filter(None, (self.firsts, *self.rivals.values())):
            board.settle()

    @property
    def accuracy(self) -> float:
        return self.sums.quality().accuracy or 0

    @property
    def without_copies(self) -> "Scoreboard":
        """The board of the first occurrences, if there are enough of those to go by."""
        firsts = self.firsts
        return firsts if firsts and firsts.sums.quality().labels >= _FEWEST_FIRSTS else self

    def _sum(self) -> None:
        if not self._held:
            return
        held = [verdicts for verdicts, *_ in self._held]
        self.sums.add(measure(Report(verdicts=held)))
        weights = np.concatenate([verdicts.weights for verdicts in held])
        decisions = chain.from_iterable(verdicts.decisions for verdicts in held)
        for decision, weight in zip(decisions, weights.tolist(), strict=True):
            self.decisions[decision or ""] += weight
        realised = np.concatenate([verdicts.realised_loss for verdicts in held])
        excess = realised - np.concatenate([verdicts.expected_loss for verdicts in held])
        self.squares += np.nansum(weights * np.square([realised, excess]), axis=1)
        ranked = ((verdicts, made) for verdicts, _, made in self._held if made)
        for classes, alike in groupby(ranked, lambda one: one[1].classes):
            parts = ((made.probabilities, own.truths, own.weights) for own, made in alike)
            chances, labels, counts = zip(*parts, strict=True)
            self.ranking.add(classes, np.vstack(chances), [*chain(*labels)], np.hstack(counts))
        if self._in_order:
            self.curve.add(np.concatenate([*map(_sums, held)]))
            truths = [truth for verdicts in held for truth in verdicts.truths]
            amounts = np.concatenate([amounts for _, amounts, _ in self._held])
            self.baselines.add(truths, amounts, weights)
        self._held, self._count = [], 0


def _sums(verdicts: Verdicts) -> Floats:
    """Times each event's weight: 1; whether it was a hit; whether its costs are known; its loss."""
    pairs = zip(verdicts.truths, verdicts.predicted, verdicts.realised_loss.tolist(), strict=True)
    sums = np.array([(1, a == b, x == x, x if x == x else 0) for a, b, x in pairs], np.float64)
    return sums * verdicts.weights[:, None]


class Baselines:
    """What needs no model: one action for all, or acting on the latest label that is known."""

    def __init__(self, loss: ZeroOneLoss, delay: int) -> None:
        self._loss, self._delay = loss, delay
        self._recent: deque[str] = deque()
        self.labels = defaultdict[str, float](float)
        self.repeat_hits = self.repeat_loss = 0.0
        self._constant_losses = defaultdict[str, float](float)

    def add(self, truths: list[str], amounts: Floats, weights: Floats) -> None:
        loss, recent = self._loss, self._recent
        believed: list[str | None] = []
        for truth, weight in zip(truths, weights.tolist(), strict=True):
            believed.append(recent.popleft() if len(recent) > self._delay else None)
            recent.append(truth)
            self.labels[truth] += weight
            self.repeat_hits += weight * (believed[-1] == truth)
        repeated = loss.if_certain(believed, amounts)
        self.repeat_loss += float(np.nansum(weights * loss.incurred(repeated, truths, amounts)))
        for action in loss.actions if isinstance(loss, LossMatrix) else loss.fixed:
            costs = loss.incurred([action] * len(truths), truths, amounts)
            self._constant_losses[action] += float(np.nansum(weights * costs))

    def best_constant(self) -> tuple[str, float]:
        """The action, chosen with hindsight, and its total loss."""
        losses = dict(self._constant_losses)
        if not isinstance(self._loss, LossMatrix):
            commonest = max(self.labels, key=self.labels.__getitem__)
            losses = {commonest: sum(self.labels.values()) - self.labels[commonest]} | losses
        return min(losses.items(), key=lambda item: item[1])


class Curve:
    """Sums over equal stretches of the stream, which double in width as it goes on."""

    def __init__(self) -> None:
        self._width = 1
        self._events = 0
        self._sums = np.zeros((_STRETCHES, 4))

    def add(self, sums: Floats) -> None:
        places = np.arange(self._events, self._events + len(sums))
        self._events += len(sums)
        while self._events > self._width * _STRETCHES:
            halved = self._sums[0::2] + self._sums[1::2]
            self._sums = np.concatenate([halved, np.zeros_like(halved)])
            self._width *= 2
        np.add.at(self._sums, places // self._width, sums)

    def stretches(self) -> Floats:
        """(stretches, 4): events, hits, events with known costs, and their loss."""
        sums = self._sums[: -(-self._events // self._width)].copy()
        # A stub would plot as a wild swing.
        if len(sums) > 1 and 0 < self._events % self._width < self._width / 2:
            sums[-2] += sums[-1]
            return sums[:-1]
        return sums
