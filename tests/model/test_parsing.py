"""The quick ways of reading a batch agree with the careful ones."""

from decimal import Decimal

import numpy as np
import pytest

from streamnb import Classifier
from streamnb.fields.parsing import read_numbers


@pytest.mark.parametrize("neighbour", [2, "2"])
def test_a_number_is_read_alike_whatever_else_is_in_its_batch(neighbour):
    values = [Decimal("1.5"), np.float32(1.5), np.int8(1), 10**30, None, neighbour]
    problems = {}
    numbers = read_numbers([{"x": x} for x in [*values, True, 10**101]], ["x"], problems)
    assert sorted(problems) == [(6, "x"), (7, "x")]
    alone = read_numbers([{"x": x} for x in values], ["x"], problems)
    np.testing.assert_array_equal(alone[:, 0], [1.5, 1.5, 1, 1e30, np.nan, 2])
    np.testing.assert_array_equal(numbers[:6], alone)


def test_true_and_one_stay_apart_whichever_comes_first():
    for values in ([1, True, 1.0, "1"], [True, 1, "true", 1.0]):
        model = Classifier({"x": "categorical"}, alpha=0)
        labels = ["flag" if value is True or value == "true" else "number" for value in values]
        model.learn_many([{"x": value} for value in values], labels)
        assert model.predict_many([{"x": value} for value in values]) == labels
