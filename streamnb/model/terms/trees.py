"""A term for fields that interact: random trees, whose nodes are counted like any other key.

No cut depends on the data. So the counts add, subtract and fade exactly, in any order, which those
of a grown tree cannot. A node's estimate of the classes is drawn towards its parent's, so a tree
is in effect as deep as the labels near an event allow.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from msgspec import structs
from xxhash import xxh3_64_intdigest

from streamnb.fields.parsing import CachedParser, parse_cells
from streamnb.fields.paths import cells_of
from streamnb.model.tables.arrays import AHEAD, Bytes, Floats, Ints, kernel, prefetch
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.scoped import Counted, ScopedCounts
from streamnb.model.tables.scopes import Scope
from streamnb.model.tables.sparse import LENGTH, SLOT, STAMP, START, VALUE
from streamnb.model.tables.vocabulary import mix
from streamnb.model.terms.bands import DIGIT, category_code
from streamnb.model.terms.extractor import Extractor
from streamnb.model.terms.term import Context, DerivedSpec, Evidence, Output, Term

OWNER = "fields together"

# Stored keys depend on the next three, and on `_cuts`.
_TREES = 32
_DEPTHS = (3, 6, 12, 24)
"""The numbers of cuts after which a node is counted."""
_KEY = 4
"""Digits in base 64: two for the tree and the depth, and two for a hash of the node. So there are
at most 2¹⁹ keys, and none is ever removed for being rare."""

_LEVELS = len(_DEPTHS)
_SMOOTHING = 0.5
"""The imagined labels that a node takes from its parent."""
_LEAST_LIFT, _MOST_LIFT = 1e-4, 1e9
"""Bound what one tree can say, and keep the product over all trees within a float's range."""
_DOUBLING, _ONE = 52, 1023 << 52
"""In the bits of a float: how many make the fraction, and those of 1.0."""


class Trees(Term[DerivedSpec, Keys]):
    """An output for each depth, the trees' mean log lift; and the log of the deepest mean lift."""

    kinds = {"trees": None}

    def __init__(
        self, specs: dict[str, DerivedSpec], context: Context, feature_of: Callable[[Any], Any]
    ) -> None:
        """`feature_of` gives the options of the feature that has a fingerprint."""
        super().__init__(specs, context)
        sources = [feature_of(source) for source in self.spec.sources]
        self._is_number = np.array([source.numeric for source in sources])
        self._parsers = [CachedParser(partial(category_code, s)) for s in sources if not s.numeric]

    def make_tables(self) -> Counted:
        self._counts = ScopedCounts(
            self.classes, "counts", dict.fromkeys(self.specs, self.spec.limit)
        )
        return [self._counts]

    @property
    def outputs(self) -> list[Output]:
        return [Output(OWNER, "trees", "extra")] * (_LEVELS + 1)

    def read(self, batch: Extractor, fields: list[str]) -> Keys:
        values, names = np.empty((len(batch.events), len(fields))), np.array(fields, object)
        values[:, self._is_number] = batch.numbers(names[self._is_number].tolist())
        if own := names[~self._is_number].tolist():
            parsed = parse_cells(cells_of(batch.events, own), self._parsers, own, {})
            codes = np.array(parsed, np.int64).reshape(-1, len(own))
            values[:, ~self._is_number] = np.where(codes, codes >> 10, np.nan)  # As a float holds.
        data, spans, offsets = _nodes(values, self._is_number, _cuts(len(fields)))
        return Keys(data, spans, offsets, np.diff(offsets)[:, None] > 0)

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


@kernel
def _nodes(values: Floats, is_number: Any, cuts: Ints) -> tuple[Bytes, Ints, Ints]:
    """The keys of each event's nodes, as `Keys` has them. An event with no value has none."""
    most, count = len(values) * _TREES * _LEVELS, 0
    data, spans = np.empty(most * _KEY + 8, np.uint8), np.empty((most, 2), np.int64)
    offsets = np.zeros(len(values) + 1, np.int64)
    for event in range(len(values)):
        for tree in range(0 if np.isnan(values[event]).all() else _TREES):
            node, level = tree, 0
            for cut in range(cuts.shape[1]):
                field = cuts[tree, cut, 0]
                value = values[event, field]
                if math.isnan(value):
                    branch = 1 << 62
                elif is_number[field]:
                    # A float's bits are nearly its logarithm, and are the same on every machine.
                    scale = np.int64(cuts[tree, cut, 1]).view(np.float64)
                    log = np.float64(1 + abs(value) * scale).view(np.int64) - _ONE
                    branch = (-log if value < 0 else log) + cuts[tree, cut, 3] >> cuts[tree, cut, 2]
                else:
                    branch = int(value)
                node = mix(np.int64(node) + branch)
                if cut + 1 == _DEPTHS[level]:
                    digits, at = (tree * _LEVELS + level) << 12 | node & 4095, count * _KEY
                    for digit in range(_KEY):
                        data[at + digit] = DIGIT + (digits >> 6 * (_KEY - 1 - digit) & 63)
                    spans[count, 0], spans[count, 1] = at, at + _KEY
                    count, level = count + 1, level + 1
        offsets[event + 1] = count
    return data, spans[:count], offsets


@kernel
def _evidence(lookup: Any, offsets: Ints, totals: Floats) -> Floats:
    """A lift is a class's share of a node over its share of all the labels, which `totals` has."""
    table, cells, rows, _, slots, clock, rate = lookup
    logs, last = np.zeros((len(offsets) - 1, _LEVELS + 1, slots)), len(rows) - 1
    lifts, held, own = np.empty(slots), np.empty(slots), np.zeros(slots)
    for event in range(len(logs)):
        root, out = totals[event % len(totals)], logs[event]
        if offsets[event] == offsets[event + 1] or root.sum() <= 0:
            continue
        scales, out[:_LEVELS] = root.sum() / np.maximum(root, 1e-300), 1.0
        for key in range(offsets[event], offsets[event + 1]):
            prefetch(table, rows[min(key + 2 * AHEAD, last)], START)
            prefetch(cells, table[max(rows[min(key + AHEAD, last)], 0), START], SLOT)
            row, level, size = rows[key], key % _LEVELS, 0.0
            if row >= 0:
                decay = 2.0 ** ((table[row, STAMP] - clock) * rate) if rate else 1.0
                for cell in range(table[row, START], table[row, START] + table[row, LENGTH]):
                    own[int(cells[cell, SLOT])] = cells[cell, VALUE] * decay
            for slot in range(slots):
                # A node holds no more than its parent. Any excess is another's with the same hash.
                held[slot], own[slot] = min(own[slot], held[slot] if level else root[slot]), 0.0
                size += held[slot]
            for slot in range(slots):
                parent = lifts[slot] if level else 1.0
                lifts[slot] = (held[slot] * scales[slot] + _SMOOTHING * parent) / (
                    size + _SMOOTHING
                )
                lift = min(lifts[slot] + _LEAST_LIFT, _MOST_LIFT)
                out[level, slot] *= lift
                out[_LEVELS, slot] += lift * (level == _LEVELS - 1)
        for slot in range(slots):
            for level in range(_LEVELS):
                out[level, slot] = math.log(out[level, slot]) / _TREES
            out[_LEVELS, slot] = math.log(out[_LEVELS, slot] / _TREES)
    return logs
