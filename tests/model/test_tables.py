"""Sparse rows act as a dense matrix, and features that share a table act as if each were alone."""

from random import Random

import numpy as np
import pytest

from streamnb import Classifier
from streamnb.model.tables.sparse import START, VALUE, SparseRows, locate
from streamnb.model.tables.stored import pack, unpack
from tests.model.kinds import KINDS


def dense(matrix, rows, slots):
    _, owners, columns, values = matrix.get(np.arange(rows))
    cells = np.zeros((rows, slots))
    cells[owners, columns] = values[:, 0]
    return cells


@pytest.mark.parametrize("slots", [1, 2, 70])
def test_sparse_rows_are_a_matrix_and_survive_packing(slots):
    random, matrix, copy = np.random.default_rng(slots), SparseRows(1), SparseRows(1)
    expected = np.zeros((40, slots))
    matrix.reserve(40), copy.reserve(40)
    for _ in range(60):
        rows, columns = random.integers(40, size=30), random.integers(slots, size=30)
        places, done = np.empty(30, np.int64), 0
        while done < 30:
            matrix.grow(2 * slots)
            given = rows, np.arange(31), columns.astype(float), places, done
            done, matrix.used = locate((matrix.rows, matrix.cells, matrix.used), *given)
        amounts = random.choice([-1.0, 1.0], 30)
        np.add.at(matrix.cells[:, VALUE], matrix.rows[rows, START] + places, amounts)
        np.add.at(expected, (rows, columns), amounts)
        changed = np.unique(rows)
        copy.put(changed, unpack(pack(matrix.get(changed)), 1))
        assert (dense(matrix, 40, slots) == expected).all()
        assert (dense(copy, 40, slots) == expected).all()


@pytest.mark.parametrize("half_life", [None, 30])
def test_a_wide_table_is_the_product_of_its_columns(half_life):
    random, kinds = Random(1), ["categorical", "bernoulli", "gaussian", "poisson", "histogram"]
    kind_of = {f"{kind}{n}": kind for kind in kinds for n in range(130 if kind == kinds[0] else 3)}
    features = {name: KINDS[kind][0] for name, kind in kind_of.items()}
    features["gaussian1"] = {"type": "gaussian", "variance": "sample"}
    features["categorical1"] = {"type": "categorical", "m": 3, "unseen": "smooth"}
    features["categorical2"] = {"type": "categorical", "max_vocabulary": 4}
    events = [
        {
            name: KINDS[k][1](random) if random.random() < 0.9 else None
            for name, k in kind_of.items()
        }
        for _ in range(60)
    ]
    labels = random.choices("ab", k=50)

    def log_odds(features):
        model = Classifier(features, prior="uniform", half_life=half_life, weigh=False)
        model.learn_many(events[:50], labels)
        return np.array([np.log(p["a"] / p["b"]) for p in model.predict_proba_many(events[50:])])

    apart = sum(log_odds({name: spec}) for name, spec in features.items())
    np.testing.assert_allclose(log_odds(features), apart, atol=1e-9)
