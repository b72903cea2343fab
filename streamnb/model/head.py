"""The head: P(c|x) = softmax over c of Σ_k w_k · e_k(c), the e_k being the terms' outputs.

Its weights are a function of the labels that survive. A label adds a pair to a `Sample`, undoing
the label removes the pair, and `regression` fits the weights to the pairs that there are.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import structs
from xxhash import xxh3_64_hexdigest

from streamnb.model.draws import Draws, Labelled, Offers
from streamnb.model.regression import Layout
from streamnb.model.sample import Pair, Sample, State
from streamnb.model.samples import HEADS, Samples
from streamnb.model.tables.arrays import Floats
from streamnb.model.tables.classes import Classes
from streamnb.model.tables.stored import SUMMARY
from streamnb.model.terms.term import Output

SHARED = "shared"
"""The name of the one head. Tenants that share nothing have one each, named by their scopes."""

_LEAST_HALF_LIFE = 2_000
"""In labels. The weights need more of them than counts that forget quickly keep."""
_UPDATE_AFTER = 2
"""New pairs. A step by so many costs hardly more than a step by one."""
_PASSED_OVER = 1_000
"""Taken from the priority of a pair that says nothing, so that any other takes its place."""


class Head:
    """The weights of a model's outputs, with the samples that they are fitted to."""

    def __init__(
        self, outputs: list[Output], tables: list[str], classes: Classes, *, forgets: bool
    ) -> None:
        """With no `outputs` it only keeps a stored sample in step with what is undone."""
        self.name = xxh3_64_hexdigest(msgspec.json.encode([outputs, tables]))[:10]
        """Names the layout. Evidence under another name has other columns."""
        self.layout, self.samples = Layout(outputs), Samples()
        self._classes, self._forgets = classes, forgets
        self._latest: tuple[object, Floats | None] = None, None
        self.earlier: Floats | None = None
        """By output: the weights that format 2 stored, which serve until there are new ones."""

    def is_as_stored(self) -> bool:
        """Whether it has only the weights of format 2, no label having come since."""
        return self.earlier is not None and not self.samples.layouts

    def weights(self, heads: Sequence[str], is_long: Callable[[], Any]) -> tuple[Floats, Any]:
        """(heads, outputs), and which events are weighed: a mask, or just True.

        Until a head is fitted, an event that `is_long` gets the weights that it starts from.
        """
        if len(heads) == 1 and (own := self._weights(heads[0])) is not None:
            return own[None], True
        found = {head: self._weights(head) for head in set(heads)}
        fitted = np.array([found[head] is not None for head in heads], np.bool_)
        begun = [head in self.samples and not self._layout_of(head).late for head in heads]
        start: Any = self.layout.prior[0][self.layout.columns] if self.layout.outputs else []
        rows = np.array([start if found[head] is None else found[head] for head in heads])
        return rows.reshape(len(heads), len(start)), fitted | (
            np.array(begun, np.bool_) & is_long()
        )

    def offer(self, events: Labelled, draws: Draws) -> Offers:
        """Note new labels, and make a pair for each that its sample has room for."""
        offers: Offers = {}
        for head, places in events.by_head().items():
            offers |= draws.offer(self._sample(head), head, events, places, self._rate)
        return offers

    def add(self, events: Labelled, offers: Offers, held: Floats, patience: float) -> None:
        """Put pairs in their samples. `held` is (1 or events, slots): each head's labels so far."""
        for head, places in events.by_head().items():
            sample, own = self.samples[head], held[places[0] % len(held)]
            slots = {one: self._classes.slot(one) for one in {events.labels[i] for i in places}}
            counts = {label: own[slot] if slot >= 0 else 0 for label, slot in slots.items()}
            silent, is_run = sample.screen(len(places), counts, own.sum(), patience)
            pairs = dict(offers[place] for place in places if place in offers)
            for pair in (pair for pair in pairs.values() if pair.label in silent) if silent else ():
                pair.leads = b""
                pair.priority -= _PASSED_OVER * (is_run and not pair.provisional)
            self.samples.put(head, pairs)
            sample.state.new += pairs
            sample.state.unfitted += len(pairs)

    def remove(self, events: Labelled, ticks: Sequence[int]) -> None:
        """Take away labels that were counted at these ticks, with any pairs that they have."""
        for head, places in events.by_head().items():
            if head not in self.samples:
                continue
            alike, pairs = defaultdict(list), self.samples[head].pairs
            for key in () if events.keys else sorted(pairs):
                alike[pairs[key].content, pairs[key].label, pairs[key].weight].append(key)
            for place in places:
                label, age = events.labels[place], self._classes.clock - ticks[place]
                kind = events.contents[place], label, (weight := events.weights[place])
                self.samples[head].uncount({label: weight * 2.0 ** (-age * self._rate)})
                own = [events.keys[place]] if events.keys else alike[kind]
                if own:
                    self._withdraw(own.pop())

    def erase(self, tenant: str, labels: Mapping[str, float]) -> None:
        """Take away a tenant's pairs and its labels by class, and any head of its own."""
        if tenant in self.samples:
            self.samples.forget(tenant)
        elif sample := self.samples.get(SHARED):
            sample.uncount(labels)
            sample.state.run = "", 0  # It may name a class that only this tenant had.
        for head, sample in self.samples.items():
            if keys := [key for key, pair in sample.pairs.items() if pair.tenant == tenant]:
                self._withdraw(*keys)
            if keys or head == SHARED:
                self.refit([head])

    def relabel(self, labels: Mapping[str, float], new: str, tenant: str) -> None:
        """Give the pairs of some classes to another, or with no `new` take them away.

        With a `tenant`, that is done just for its own, which stand for so many `labels`.
        """
        going = {old: labels[old] if tenant else math.inf for old in labels if old != new}
        heads = [tenant if tenant in self.samples else SHARED] if tenant else list(self.samples)
        for head in self.samples.keys() & heads if going else ():
            sample = self.samples[head]
            pairs = {
                key: structs.replace(pair, label=new)
                for key, pair in sample.pairs.items()
                if pair.label in going and tenant in ("", pair.tenant)
            }
            weights_hold = [sample.relabel(old, new, most) for old, most in going.items()]
            if new:
                self.samples.put(head, pairs)
            else:
                self._withdraw(*pairs)
            if not all(weights_hold):
                sample.state.unfitted = len(sample.pairs)
                self.refit([head])
            self.samples.note(HEADS, head.encode())

    def settle(self, pairs: Mapping[bytes, Pair], *, only_provisional: bool = True) -> None:
        """Put these in the place of pairs that have not changed meanwhile, and fit."""
        self.trim(heads := {pair.head for pair in pairs.values()})
        for key, pair in pairs.items():
            old = self.samples[pair.head].pairs.get(key) if pair.head in self.samples else None
            is_same = old and (old.label, old.content) == (pair.label, pair.content)
            if old and is_same and (old.provisional or not only_provisional):
                self.samples.put(pair.head, {key: pair})
                self.samples[pair.head].state.run = "", 0
        self.refit(heads, afresh=True)

    def trim(self, heads: Iterable[str], offers: Offers | None = None) -> set[bytes]:
        """Drop the pairs that there is no room for. Returns their keys, and those of any offers."""
        offered, surplus = defaultdict[str, dict[bytes, Pair]](dict), set[bytes]()
        for key, pair in offers.values() if offers else ():
            offered[pair.head][key] = pair
        for head in self.samples.keys() & heads:
            surplus |= self.samples[head].select(self._layout_of(head), offered[head])
        self.samples.drop(*surplus)
        return surplus

    def refit(self, heads: Iterable[str], *, afresh: bool = False) -> None:
        """Bring these heads' weights up to date with their samples, or fit them all `afresh`."""
        for head in self.samples.keys() & heads:
            sample = self.samples[head]
            if afresh or sample.is_due:
                self.trim([head])
                sample.refit(self._layout_of(head), afresh=afresh, decays=self._forgets)
            elif len(sample.state.new) >= (1 if self._forgets else _UPDATE_AFTER):
                sample.update(self._layout_of(head))
            self.samples.note(HEADS, head.encode())

    @property
    def _rate(self) -> float:
        """Halvings for each label."""
        return min(self._classes.rate_in_labels or math.inf, self._forgets / _LEAST_HALF_LIFE)

    def _layout_of(self, head: str) -> Layout:
        return self.samples.layouts[self.samples[head].state.layout]

    def _weights(self, head: str) -> Floats | None:
        if head not in self.samples:
            return self.earlier if head == SHARED else None
        state = self.samples[head].state
        if not (stored := state.weights or state.carried):
            return None
        if self._latest[0] is not stored:
            layout = self._layout_of(head)
            own = np.array(stored)[layout.columns if state.weights else ...]
            is_own = state.layout == self.name
            self._latest = stored, own if is_own else self.layout.adopt(layout, own)
        return self._latest[1]

    def _sample(self, head: str) -> Sample:
        """A head's sample for adding to. It is begun anew if its evidence has other columns."""
        layouts = self.samples.layouts
        if self.name not in layouts:
            counted = any(o.role == "derived" for one in layouts.values() for o in one.outputs)
            late = self._classes.clock > 0 and self.earlier is None and not counted
            layouts[self.name] = Layout(self.layout.outputs, late)
            self.samples.note(HEADS, SUMMARY)
        if head not in self.samples or self.samples[head].state.layout != self.name:
            carried = self._weights(head)
            self.samples.forget(head)
            state = State(self.name, carried=[] if carried is None else carried.tolist())
            self.samples[head] = Sample(state)
        return self.samples[head]

    def _withdraw(self, *keys: bytes) -> None:
        """Remove pairs whose labels are gone. No trace may stay, so a full fit falls due."""
        for head in filter(None, map(self.samples.head_of.get, keys)):
            state = self.samples[head].state
            state.unfitted, state.fitted = len(self.samples[head].pairs), []
        self.samples.drop(*keys)
