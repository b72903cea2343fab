"""All that a model has counted, by class name and as of now, to hold against another model's."""

import re

import numpy as np
import pytest

from streamnb.model.tables.counts import Counts
from streamnb.model.tables.sparse import STAMP
from streamnb.model.tables.vectors import Scatters


def assert_same_counts(model, fresh, *, products=True):
    """Without `products`, it leaves out the sums of products that are not kept by class."""
    ours, theirs = contents(model, products), contents(fresh, products)
    assert ours.keys() == theirs.keys()
    for key, values in ours.items():
        assert np.allclose(values, theirs[key], rtol=1e-7, atol=1e-7), key
    assert model.classes.weights.sum() == pytest.approx(fresh.classes.weights.sum())


def contents(model, products):
    names = model.classes.stored_names
    found = {("labels", name): n for name, n in zip(names, model.classes.labels, strict=True) if n}
    parts = [part for term in model.terms for part in term.counted]
    pooled = [table for part in parts if getattr(part, "pooled", False) for table in part.tables]
    for table in model.tables:
        if isinstance(table, Scatters):
            found |= _vectors(table, names, products)
        elif table not in pooled or products:
            has_classes = table not in pooled and not re.search("-(sizes|users)/", table.names[0])
            found |= _cells(table, names if has_classes else [""] * len(names))
    return found


def _vectors(table, names, products):
    found = {}
    for key in table.whole_rows()[name := table.names[0]]:
        own = table.get(key)
        found |= {(name, key, names[slot]): sums for slot, sums in own.sums.items()}
        found |= {(name, key): own.all_products()} if products else {}
    return found


def _cells(table, names):
    rows, name, classes = table.filled(), table.names[0], table.classes
    keys, found = table.vocabulary.keys(rows).to_bytes(), {}
    marks, owners, slots, values = table.matrix.get(rows)
    decays = np.exp2((marks[owners, STAMP] - classes.now) * classes.rate)
    for owner, slot, decay, cell in zip(owners, slots, decays, values, strict=True):
        if isinstance(table, Counts):
            numbers = cell * decay
        else:
            numbers = [cell[0] * decay, cell[1], cell[3], cell[5] * decay]
        found[name, keys[owner], names[slot]] = numbers
    if isinstance(table, Counts):
        totals = enumerate(table.totals().T)
        found |= {(name, "totals", names[slot]): own for slot, own in totals if own.any()}
        found[name, "keys"] = table.sizes
    return found
