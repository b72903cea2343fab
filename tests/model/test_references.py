"""Agreement with scikit-learn and SciPy, and with the formulas worked by hand."""

import math

import numpy as np
import pytest
from scipy import special, stats
from sklearn import naive_bayes

from streamnb import Classifier

random = np.random.default_rng(7)
Y = random.integers(0, 3, 300)
COUNTS = random.poisson(0.4 + random.random((3, 12))[Y])
TEXTS = [{"x": " ".join(f"w{i} " * n for i, n in enumerate(row)) + "."} for row in COUNTS]
NUMBERS = random.normal(Y[:, None], 1 + Y[:, None], (300, 3)) @ random.normal(size=(3, 3))


def posterior(features, events, labels=Y, probes=None, prior="empirical", **options):
    model = Classifier(features, prior=prior, weigh=False, **options)
    model.learn_many(events, labels)
    return np.array([list(row.values()) for row in model.predict_proba_many(probes or events)])


def rows(matrix):
    return [dict(zip("abc", row, strict=False)) for row in matrix.tolist()]


def from_densities(log_density):
    joint = np.stack([log_density(c == Y) + np.log(np.mean(c == Y)) for c in range(3)], axis=1)
    return special.softmax(joint, axis=1)


def agrees(expected):
    return pytest.approx(np.array(expected), abs=1e-9)


@pytest.mark.parametrize("alpha", [1, 0.3])
@pytest.mark.parametrize(
    ("event_model", "reference", "matrix"),
    [
        ("multinomial", naive_bayes.MultinomialNB, COUNTS),
        ("binary", naive_bayes.MultinomialNB, COUNTS > 0),
        ("bernoulli", naive_bayes.BernoulliNB, COUNTS),
    ],
)
def test_text_agrees_with_scikit_learn(alpha, event_model, reference, matrix):
    features = {"x": {"type": "text", "event_model": event_model, "alpha": alpha}}
    expected = reference(alpha=alpha).fit(matrix, Y).predict_proba(matrix)
    assert posterior(features, TEXTS) == agrees(expected)


def test_categorical_and_bernoulli_agree_with_scikit_learn():
    codes, flags = np.minimum(COUNTS[:, :3], 2), COUNTS[:, :3] > 0
    expected = naive_bayes.CategoricalNB().fit(codes, Y).predict_proba(codes)
    assert posterior(dict.fromkeys("abc", "categorical"), rows(codes)) == agrees(expected)
    expected = naive_bayes.BernoulliNB().fit(flags, Y).predict_proba(flags)
    assert posterior(dict.fromkeys("abc", "bernoulli"), rows(flags)) == agrees(expected)


def test_gaussian_agrees_with_scikit_learn():
    expected = naive_bayes.GaussianNB(var_smoothing=0).fit(NUMBERS, Y).predict_proba(NUMBERS)
    assert posterior(dict.fromkeys("abc", "gaussian"), rows(NUMBERS)) == agrees(expected)


def test_poisson_agrees_with_scipy():
    x = COUNTS[:, 0]
    expected = from_densities(lambda c: stats.poisson((x[c].sum() + 1) / (c.sum() + 1)).logpmf(x))
    assert posterior({"a": "poisson"}, rows(COUNTS)) == agrees(expected)


@pytest.mark.parametrize(("variance", "ddof"), [("mle", 0), ("sample", 1)])
@pytest.mark.parametrize("given", [3, 2])
def test_multivariate_gaussian_and_its_marginals_agree_with_scipy(variance, ddof, given):
    x = NUMBERS[:, :given]
    features = {"v": {"type": "multivariate_gaussian", "fields": [*"abc"], "variance": variance}}
    expected = from_densities(
        lambda c: stats.multivariate_normal(x[c].mean(axis=0), np.cov(x[c].T, ddof=ddof)).logpdf(x)
    )
    assert posterior(features, rows(NUMBERS), probes=rows(x)) == agrees(expected)


def test_a_singular_covariance_gives_what_its_one_free_field_gives():
    events = [{"a": a, "b": 2 * a + 1, "c": 5} for a in NUMBERS[:, 0].tolist()]
    joint = posterior({"v": {"type": "multivariate_gaussian", "fields": [*"abc"]}}, events)
    assert joint == pytest.approx(posterior({"a": "gaussian"}, events), abs=1e-6)


def accuracy(features, matrix, labels):
    scores = posterior(features, rows(matrix[:1000]), labels[:1000], rows(matrix[1000:]))
    return np.mean(scores.argmax(axis=1) == labels[1000:])


def test_full_covariance_beats_independent_gaussians_on_correlated_data():
    random = np.random.default_rng(1)
    labels, (a, noise) = random.integers(0, 2, 2000), random.normal(size=(2, 2000))
    data = np.stack([a, (2 * labels - 1) * a + 0.3 * noise], axis=1)
    full = accuracy({"v": {"type": "multivariate_gaussian", "fields": [*"ab"]}}, data, labels)
    assert full > accuracy(dict.fromkeys("ab", "gaussian"), data, labels) + 0.25


def test_histogram_beats_gaussian_on_two_peaked_data():
    random = np.random.default_rng(1)
    labels = random.integers(0, 2, 2000)
    peaks = random.choice([-2, 2], 2000) + random.normal(0, 0.2, 2000)
    data = np.where(labels, peaks, random.normal(0, 2, 2000))[:, None]
    binned = {"a": {"type": "histogram", "edges": [-2.5, -1.5, 1.5, 2.5]}}
    assert accuracy(binned, data, labels) > accuracy({"a": "gaussian"}, data, labels) + 0.2


@pytest.mark.parametrize(
    ("feature", "probe", "a", "b"),
    [
        ({}, "p", 3 / 5, 1 / 3),
        ({"alpha": 0.5}, "p", 2.5 / 4, 0.5 / 2),
        ({"alpha": 0}, "q", 1 / 3, 1),
        ({"m": 4}, "p", 4 / 7, 2 / 5),
        ({"m": 4, "p": {"p": 0.1, "r": 0.6}}, "q", 2.2 / 7, 2.2 / 5),
        ({"m": 4, "p": {"p": 0.1, "r": 0.6}}, "r", 2.4 / 7, 2.4 / 5),
        ({"unseen": "smooth"}, "r", 1 / 6, 1 / 4),
        ({"values": [*"pqrs"]}, "r", 1 / 7, 1 / 5),
    ],
)
def test_smoothing(feature, probe, a, b):
    events, features = [{"x": x} for x in "ppqq"], {"x": {"type": "categorical", **feature}}
    scores = posterior(features, events, "aaab", [{"x": probe}], prior="uniform")
    assert scores[0, 0] == pytest.approx(a / (a + b))


def test_a_zero_denominator_gives_one_over_k():
    events = [{"x": "p"}, {"x": "p"}, {"x": "q"}, {"x": None}]
    scores = posterior({"x": "categorical"}, events, "aaab", events[:1], prior="uniform", alpha=0)
    assert scores[0, 0] == pytest.approx((2 / 3) / (2 / 3 + 1 / 2))


@pytest.mark.parametrize(
    ("prior", "a"),
    [("smoothed", 4 / 6), ("empirical", 3 / 4), ("uniform", 1 / 2), ({"a": 0.1, "b": 0.9}, 0.1)],
)
def test_priors(prior, a):
    assert posterior({"x": "text"}, [{"x": ""}] * 4, "aaab", prior=prior)[0, 0] == pytest.approx(a)


def test_histogram_bins_are_closed_on_the_left():
    features = {"x": {"type": "histogram", "edges": [0, 10]}}
    probes = [{"x": x} for x in (-1e-9, 0, 9.99, 10)]
    scores = posterior(features, [{"x": 5}, {"x": 50}], "ab", probes)
    assert scores[:, 0] == agrees([1 / 2, 2 / 3, 2 / 3, 1 / 3])


def test_positional_text_has_a_distribution_for_each_position():
    features = {"x": {"type": "text", "event_model": "positional"}}
    events = [{"x": "dog bites man"}, {"x": "man bites dog"}]
    assert posterior(features, events, "ab", [{"x": "dog eats man"}])[0, 0] == pytest.approx(0.8)


def test_another_models_likelihood_is_multiplied_in():
    probes = [{"x": {"A": math.log(0.2), "b": math.log(0.6)}}, {"x": {"a": 5}}]
    scores = posterior({"x": "likelihood"}, [{"x": None}] * 4, "aaab", probes)
    assert scores[:, 0] == agrees([0.5, 0.75])


def test_a_label_weighs_half_after_a_half_life():
    weights = 2.0 ** (-np.arange(300)[::-1] / 50)
    reference = naive_bayes.MultinomialNB().fit(COUNTS, Y, sample_weight=weights)
    assert posterior({"x": "text"}, TEXTS, half_life=50) == agrees(reference.predict_proba(COUNTS))
    reference = naive_bayes.GaussianNB(var_smoothing=0).fit(NUMBERS, Y, sample_weight=weights)
    scores = posterior(dict.fromkeys("abc", "gaussian"), rows(NUMBERS), half_life=50)
    assert scores == agrees(reference.predict_proba(NUMBERS))


@pytest.mark.parametrize("alpha", [1e-300, 1e-20, 1.0, 1e90])
def test_a_long_text_neither_overflows_nor_underflows(alpha):
    model = Classifier({"x": "text"}, alpha=alpha, prior="uniform")
    model.learn_many([{"x": "a " * 1000 + "b"}, {"x": "a " * 1000 + "c"}], ["first", "second"])
    odds = (1 + alpha) / alpha  # Only the one b more than c tells the classes apart.
    answer = model.predict_proba_one({"x": "a b c " * 3000 + "b"})
    assert answer["second"] == pytest.approx(1 / (1 + odds), rel=1e-6, abs=0)
