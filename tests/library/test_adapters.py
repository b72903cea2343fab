"""The adapters under scikit-learn's and River's own checks and tools."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import checks, evaluate, metrics, naive_bayes
from river import datasets as streams
from sklearn.datasets import load_iris, load_wine
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from streamnb import InputError, river
from streamnb.sklearn import StreamNBClassifier


@parametrize_with_checks([StreamNBClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the field")
def test_each_of_rivers_checks_on_one_data_set():
    model = river.StreamNBClassifier()
    done = set(model._unit_test_skips())
    for check in checks.yield_checks(model):
        if check.__name__ not in done:
            done.add(check.__name__)
            check(model.clone())
    assert "check_learn_one" in done


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:the field")
def test_rivers_checks():
    checks.check_estimator(river.StreamNBClassifier())


def test_in_a_pipeline_it_scores_as_gaussian_naive_bayes_does():
    X, y = load_wine(return_X_y=True)
    ours = make_pipeline(StandardScaler(), StreamNBClassifier(prior="empirical", weigh=False))
    assert cross_val_score(ours, X, y).tolist() == cross_val_score(GaussianNB(), X, y).tolist()


@pytest.mark.slow
def test_a_grid_search_runs_in_other_processes_on_a_frame():
    X, y = load_iris(return_X_y=True, as_frame=True)
    search = GridSearchCV(StreamNBClassifier(), {"alpha": [1, 2]}, scoring="neg_log_loss", n_jobs=2)
    assert search.fit(X, y).best_score_ > -0.2
    assert search.best_estimator_.model_.predict_one(X.iloc[0]) == "0"


@pytest.mark.parametrize("column", [list, np.array, pd.Series, pl.Series])
def test_texts_give_what_multinomial_naive_bayes_gives(column):
    texts, y = ["lunch at noon", "win big prize", "prize lunch today"], [10, 9, 10]
    theirs = make_pipeline(CountVectorizer(), MultinomialNB()).fit(texts, y)
    ours = StreamNBClassifier(prior="empirical").fit(column(texts), y)
    assert ours.predict_proba(column(texts)) == pytest.approx(theirs.predict_proba(texts))


@pytest.mark.parametrize("labels", [[True, False], [10, 9], ["b", "A"], [2.0, 1.0]])
def test_labels_keep_their_type(labels):
    events = [{"city": "Oslo"}, {"city": "Lima"}]
    predicted = StreamNBClassifier().fit(pl.DataFrame(events), labels).predict(events).tolist()
    streaming = river.StreamNBClassifier()
    for event, label in zip(events, labels, strict=True):
        streaming.learn_one(event, label)
    assert repr(predicted) == repr([*map(streaming.predict_one, events)]) == repr(labels)


def test_labels_that_would_merge_are_refused():
    with pytest.raises(InputError, match="'A' and 'a' would be one class"):
        StreamNBClassifier().fit([[1], [2]], ["a", "A"])


def test_decisions_follow_the_costs():
    loss = {"pass": {0: 0, 1: 50}, "stop": {0: 1, 1: 0}}
    model = StreamNBClassifier(loss=loss).fit(["lunch at noon", "win a prize"], [0, 1])
    assert (model.predict(["lunch"]).tolist(), model.decide(["lunch"]).tolist()) == ([0], ["stop"])


def test_progressive_validation_is_as_good_as_rivers_own_model():
    def accuracy(model):
        return evaluate.progressive_val_score(streams.Phishing(), model, metrics.Accuracy()).get()

    assert accuracy(river.StreamNBClassifier()) > accuracy(naive_bayes.GaussianNB()) - 0.01


def test_a_field_that_comes_too_late_is_pointed_out():
    model = river.StreamNBClassifier()
    model.learn_one({"a": 1}, 0)
    with pytest.warns(UserWarning, match="'b' is ignored"):
        model.learn_one({"b": 1}, 1)


@pytest.mark.parametrize("values", [[1.0, 9.0, 2.0, 8.0], list("abab"), [True, False] * 2])
@pytest.mark.parametrize("blank", [np.nan, None])
def test_a_column_that_is_blank_at_first_is_kept(values, blank):
    events = [{"a": n % 3, "b": value} for n, value in enumerate([blank] * 4 + values)]
    y, probes, plain = [0, 1] * 4, pd.DataFrame(events[4:]), {"weigh": False}
    expected = StreamNBClassifier(**plain).fit(events, y).predict_proba(events[4:])
    assert expected[0, 0] > 0.6

    in_parts = StreamNBClassifier(**plain).partial_fit(pd.DataFrame(events[:4]), y[:4])
    assert in_parts.partial_fit(probes, y[4:]).predict_proba(probes) == pytest.approx(expected)
    streaming = river.StreamNBClassifier(**plain)
    for event, label in zip(events, y, strict=True):
        streaming.learn_one(event, label)
    assert streaming.predict_proba_one(events[4])[0] == pytest.approx(expected[0, 0])


@pytest.mark.parametrize("blank", [[1], [0, 1]])
def test_a_weighed_model_learns_from_an_array_whose_columns_began_as_nan(blank):
    y = np.arange(400) % 2
    X = np.random.default_rng(1).normal(size=(400, 2)) + np.outer(y, [0, 8])
    X[:100, blank] = np.nan
    model = StreamNBClassifier().partial_fit(X[:100], y[:100]).partial_fit(X[100:300], y[100:300])
    assert model.score(X[300:], y[300:]) > 0.95
