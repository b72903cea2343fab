"""Frames and series give what dicts of plain values give."""

import subprocess
import sys
from collections import defaultdict
from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamnb import Classifier, InputError

FEATURES = {
    "memo": "text",
    "tags": "text",
    "city": "categorical",
    "items": "poisson",
    "amount": "gaussian",
    "paid": "bernoulli",
    "at": "time",
    "day": {"type": "time", "part": "weekday"},
}
ROWS = [
    ("weekly shop", ["a"], "Oslo", 1, 2.5, True, datetime(2026, 1, 1, 9), date(2026, 1, 1)),
    ("gift cards", ["b", "c"], "Lima", 7, 90.0, False, datetime(2026, 1, 2, 3), date(2026, 1, 2)),
    (None,) * 8,
    ("shop gift", ["c"], "Oslo", 2, 4.0, True, datetime(2026, 1, 3, 9), date(2026, 1, 8)),
]
EVENTS, LABELS = [dict(zip(FEATURES, row, strict=True)) for row in ROWS], [0, 1, 1, 0]
NULLABLE = {"memo": "string", "city": "category", "items": "Int64", "paid": "boolean"}


def typed():
    frame = pd.DataFrame(EVENTS, index=[9, 3, 3, 1]).astype(NULLABLE | {"amount": "Float32"})
    return frame.assign(tags=[tags and np.array(tags) for tags in frame.tags])


FORMS = {
    "pandas": lambda: (pd.DataFrame(EVENTS), pd.Series(LABELS)),
    "nullable": lambda: (typed(), pd.Series(LABELS, dtype="category")),
    "rows": lambda: ([dict(row) for _, row in typed().iterrows()], np.array(LABELS)),
    "polars": lambda: (pl.DataFrame(EVENTS).cast({"city": pl.Categorical}), pl.Series(LABELS)),
    "structs": lambda: (pl.DataFrame(EVENTS).to_struct(), LABELS),
}


def fitted(xs, ys, features=FEATURES, **settings):
    model = Classifier(features, **settings)
    model.learn_many(xs, ys)
    return model


@pytest.mark.parametrize("weigh", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_a_frame_is_its_rows(form, weigh):
    xs, ys = FORMS[form]()
    expected = fitted(EVENTS, LABELS, weigh=weigh).explain_many(EVENTS)
    assert fitted(xs, ys, weigh=weigh).explain_many(xs) == expected


def test_a_row_is_an_event():
    model = fitted(EVENTS, LABELS)
    assert [model.decide_one(typed().iloc[at]) for at in range(4)] == model.decide_many(EVENTS)


@pytest.mark.parametrize("series", [pd.Series, pl.Series])
def test_a_series_is_the_only_field(series):
    texts = series([event["memo"] for event in EVENTS])
    expected = fitted(EVENTS, LABELS, {"memo": "text"}).predict_proba_many(EVENTS)
    assert fitted(texts, LABELS, {"memo": "text"}).predict_proba_many(texts) == expected
    with pytest.raises(InputError, match="none of the configured fields"):
        fitted(texts, LABELS)


@pytest.mark.parametrize(
    ("xs", "ys", "cause"),
    [
        (pd.DataFrame(EVENTS), pd.Series([0, 1, pd.NA, 0]), "event 2: the label is missing"),
        (pd.DataFrame(EVENTS), pd.DataFrame({"y": LABELS}), "a series of labels"),
        (pd.DataFrame([["a", "b"]], columns=["memo", "memo"]), [0], "several columns"),
    ],
)
def test_misuse(xs, ys, cause):
    with pytest.raises(InputError, match=cause):
        fitted(xs, ys)


def test_the_library_imports_no_frame_library_and_no_driver():
    heavy = {"pandas", "polars", "sklearn", "river", "kafka", "redis"}
    code = f"import sys; from streamnb import Classifier; print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_mapping_that_makes_up_values_is_read_as_a_dict_and_left_as_it_was():
    model = Classifier({"a": "gaussian", "b": "gaussian"})
    model.learn_many([{"a": n, "b": n} for n in (1, 2, 8, 9)], ["low", "low", "high", "high"])
    event = defaultdict(int, a=8)
    assert model.predict_proba_one(event) == model.predict_proba_one({"a": 8})
    assert event == {"a": 8}
