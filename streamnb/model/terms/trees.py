"""A term for fields that interact: random trees, whose nodes are counted like any other key.

No cut depends on the data. So the counts add, subtract and fade exactly, in any order, which those
of a grown tree cannot. A node's estimate of the classes is drawn towards its parent's, so a tree
is in effect as deep as the labels near an event allow.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from msgspec import structs
from xxhash import xxh3_64_intdigest

from streamnb.model.tables.arrays import Bools, Bytes, Floats, Ints, inline, kernel
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.scoped import Counted, ScopedCounts
from streamnb.model.tables.scopes import Scope
from streamnb.model.tables.sparse import LENGTH, SLOT, STAMP, START, VALUE, row_of
from streamnb.model.tables.vocabulary import mix
from streamnb.model.terms.bands import in_base_64
from streamnb.model.terms.extractor import Extractor, Sources
from streamnb.model.terms.term import DerivedSpec, Evidence, Output, Term

OWNER = "fields together"

# Stored keys depend on the next three, and on `_cuts`.
_TREES = 32
_DEPTHS = (3, 6, 12, 24)
"""The numbers of cuts after which a node is counted."""
_KEY = 4
"""Digits in base 64: two for the tree and the depth, and two for a hash of the node. So there are
at most 2¹⁹ keys, and none is ever removed for being rare."""

_LEVELS = len(_DEPTHS)
_BLOCK = 64
"""So many events go down each tree together."""
_SMOOTHING = 0.5
"""The imagined labels that a node takes from its parent."""
_LEAST_LIFT, _MOST_LIFT = 1e-4, 1e9
"""Bound what one tree can say, and keep the product over all trees within a float's range."""
_DOUBLING, _ONE = 52, 1023 << 52
"""In the bits of a float: how many make the fraction, and those of 1.0."""


class Trees(Term[DerivedSpec, Keys]):
    """An output for each depth, the trees' mean log lift; and the log of the deepest mean lift."""

    kinds = {"trees": None}

    def make_tables(self) -> Counted:
        self._sources = Sources(list(map(self.context.feature_of, self.spec.sources)))
        self._is_number = np.isin(range(len(self.fields)), self._sources.numbers)
        self._counts = ScopedCounts(
            self.classes, "counts", dict.fromkeys(self.specs, self.spec.limit)
        )
        return [self._counts]

    @property
    def outputs(self) -> list[Output]:
        return [Output(OWNER, "trees", "extra")] * (_LEVELS + 1)

    def read(self, batch: Extractor, fields: list[str]) -> Keys:
        (numbers, codes), sources = batch.mixed(fields, self._sources), self._sources
        values = np.empty((len(fields), len(numbers)))
        values[sources.numbers] = numbers.T
        values[sources.categories] = np.where(codes, codes >> 10, np.nan).T  # As a float holds.
        present = np.asarray(~np.isnan(values).all(axis=0))
        data, spans, offsets = _nodes(values, present, self._is_number, _cuts(len(fields)))
        return Keys(data, spans, offsets, present[:, None])

    def evidence(self, column: Keys, scope: Scope | None) -> Evidence:
        found = self._counts.read(column, scope)
        totals = found.totals() / (_TREES * _LEVELS)
        return Evidence(_evidence(structs.astuple(found), column.offsets, totals))


@cache
def _cuts(fields: int) -> Ints:
    """(trees, cuts, 4): the field, and for a number its scale, its bands' width and their offset.

    A number x is cut into bands of ±log₂(1 + |x| · scale), which suits any unit. A band is 1 to 8
    doublings wide, and half as wide for each earlier cut of that field in the tree. The draws are
    hashes, since a library may change its random numbers.
    """
    cuts = np.empty((_TREES, _DEPTHS[-1], 4), np.int64)
    for tree, cut in np.ndindex(cuts.shape[:2]):
        field, scale, width, offset = (
            xxh3_64_intdigest(bytes([tree, cut, part])) for part in range(4)
        )
        earlier = int((cuts[tree, :cut, 0] == field % fields).sum())
        width = _DOUBLING + width % 4 - earlier
        scale = _ONE + scale % (8 << _DOUBLING) - (4 << _DOUBLING)  # From 1/16 to 16.
        cuts[tree, cut] = field % fields, scale, width, offset % (1 << width)
    return cuts


@inline
def _descend(nodes: Ints, values: Floats, is_number: bool, cut: Ints) -> None:
    """Take some events one cut further down a tree, which the processor does several at a time."""
    scale, width, offset = np.int64(cut[1]).view(np.float64), cut[2], cut[3]
    for event in range(len(nodes)):
        value = 0.0 if math.isnan(values[event]) else values[event]
        # A float's bits are nearly its logarithm, and are the same on every machine.
        log = np.float64(1 + abs(value) * scale).view(np.int64) - _ONE
        branch = (-log if value < 0 else log) + offset >> width if is_number else int(value)
        nodes[event] = mix(nodes[event] + (1 << 62 if math.isnan(values[event]) else branch))


@kernel
def _nodes(
    values: Floats, present: Bools, is_number: Bools, cuts: Ints
) -> tuple[Bytes, Ints, Ints]:
    """The keys of each event's nodes, as `Keys` has them. `values` is (fields, events)."""
    words, block = np.empty((len(present), _TREES * _LEVELS), np.uint32), np.empty(_BLOCK, np.int64)
    for first in range(0, len(present), _BLOCK):
        nodes = block[: len(present) - first]
        for key in range(_TREES * _LEVELS):
            tree, level = divmod(key, _LEVELS)
            if not level:
                nodes[:] = tree
            for cut in range(_DEPTHS[level - 1] if level else 0, _DEPTHS[level]):
                field = cuts[tree, cut, 0]
                _descend(nodes, values[field, first:], is_number[field], cuts[tree, cut])
            for event in range(len(nodes)):
                word = in_base_64(key << 12 | nodes[event] & 4095, _KEY)
                words[np.uint64(first + event), key] = word
    offsets = np.zeros(len(present) + 1, np.int64)
    offsets[1:] = present.cumsum() * words.shape[1]
    spans = np.empty((offsets[-1], 2), np.int64)
    for event in range(len(present)):
        own = spans[offsets[event] : offsets[event + 1]]
        for key in range(len(own)):
            own[key, 0] = (event * words.shape[1] + key) * _KEY
            own[key, 1] = own[key, 0] + _KEY
    return words.reshape(-1).view(np.uint8), spans, offsets


@kernel
def _evidence(lookup: Any, offsets: Ints, totals: Floats) -> Floats:
    """A lift is a class's share of a node over its share of all the labels, which `totals` has."""
    table, cells, rows, _, slots, clock, rate = lookup
    logs = np.zeros((len(offsets) - 1, _LEVELS + 1, slots))
    scales = totals.sum(axis=1).reshape(-1, 1) / np.maximum(totals, 1e-300)
    lifts, held, own = np.empty(slots), np.empty(slots), np.zeros(slots)
    for event in range(len(logs)):
        root, scale, out = totals[event % len(totals)], scales[event % len(totals)], logs[event]
        if offsets[event] == offsets[event + 1] or root.sum() <= 0:
            continue
        out[:_LEVELS] = 1.0
        for key in range(offsets[event], offsets[event + 1]):
            row, level, size = row_of(table, cells, rows, key), key % _LEVELS, _SMOOTHING
            if row >= 0:
                decay = 2.0 ** ((table[row, STAMP] - clock) * rate) if rate else 1.0
                for cell in range(table[row, START], table[row, START] + table[row, LENGTH]):
                    own[int(cells[np.uint64(cell), SLOT])] = cells[np.uint64(cell), VALUE] * decay
            for slot in range(slots):
                # A node holds no more than its parent. Any excess is another's with the same hash.
                held[slot], own[slot] = min(own[slot], held[slot] if level else root[slot]), 0.0
                size += held[slot]
            for slot in range(slots):
                parent = lifts[slot] if level else 1.0
                lifts[slot] = (held[slot] * scale[slot] + _SMOOTHING * parent) / size
                lift = min(lifts[slot] + _LEAST_LIFT, _MOST_LIFT)
                out[level, slot] *= lift
                out[_LEVELS, slot] += lift * (level == _LEVELS - 1)
        for slot in range(slots):
            for level in range(_LEVELS):
                out[level, slot] = math.log(out[level, slot]) / _TREES
            out[_LEVELS, slot] = math.log(out[_LEVELS, slot] / _TREES)
    return logs
